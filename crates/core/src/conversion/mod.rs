//! Serving an older version of the provider's kinds beside the stored one.

mod certificate;
pub(crate) mod storage;
pub(crate) mod translation;
mod webhook;

use serde_json::Value;

pub use self::webhook::WebhookFlags;

/// How a provider's objects get from one version to the other.
#[derive(Clone, Copy)]
pub struct Conversion {
    /// The version that is served, and no longer stored: `v1beta1`.
    pub older: &'static str,
    /// The names of the CRDs that have both versions.
    pub crd_names: fn() -> Vec<&'static str>,
    /// Turns an object of that version into the stored one, but for its `apiVersion`. It cannot fail, since
    /// one refused object would make its whole kind unreadable.
    pub to_stored: fn(&mut Value),
    /// The way back.
    pub to_older: fn(&mut Value),
}

impl Conversion {
    fn convert(self, object: &mut Value, api_version: &str) {
        if !object.is_object() || object["apiVersion"] == api_version {
            return;
        }
        if api_version.rsplit('/').next() == Some(self.older) {
            (self.to_older)(object);
        } else {
            (self.to_stored)(object);
        }
        object["apiVersion"] = api_version.into();
    }
}
