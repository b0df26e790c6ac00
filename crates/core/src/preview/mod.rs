//! `plan -f`: lays the objects of files over the stored ones, so that the controllers see the cluster as it
//! would be after `kubectl apply` or `kubectl delete`.

mod documents;
mod dry_run;
mod edits;
mod overlay;
mod three_way;

use futures::future::BoxFuture;
use kube::Client;
use kube::api::{ApiResource, ObjectMeta};
use serde_json::Value;

pub(crate) use self::documents::read_documents;
pub(crate) use self::dry_run::may;
pub use self::edits::Edit;
pub(crate) use self::edits::{EditSummary, Edits, Resolver};
pub(crate) use self::overlay::{Effect, Overlay, Target};
use crate::{Change, Failure};

/// What `plan` must know about kinds that other controllers own, and about versions and pausing.
pub trait PreviewRules: Send + Sync + 'static {
    /// Whether to take this kind from files, although no cache holds it.
    fn reads(&self, _group: &str, _kind: &str) -> bool {
        false
    }

    /// Converts an object from a file to the version in which a controller reads it. Only the fields that
    /// the controller reads matter. The caller sets `apiVersion` afterwards.
    fn convert(&self, _object: &mut Value, _api_version: &str) {}

    /// Removes whatever pauses this object, for `--unpause`.
    fn unpause(&self, _object: &mut Value) {}

    /// Says what other controllers will do about the edits. It may complete an edit's result as they would,
    /// for example with an owner reference. `stored` reads the cluster without the edits.
    fn forecast<'a>(
        &'a self,
        _edits: &'a mut [Edit],
        _stored: &'a Client,
    ) -> BoxFuture<'a, Result<Forecast, Failure>> {
        Box::pin(async { Ok(Forecast::default()) })
    }
}

/// What other controllers will do.
#[derive(Default)]
pub struct Forecast {
    /// Their changes, each with the position of the edit that causes it.
    pub changes: Vec<(usize, Change)>,
    /// The objects that they will delete. What those own is deleted too.
    pub deletions: Vec<(ApiResource, ObjectMeta)>,
}
