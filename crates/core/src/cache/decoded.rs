//! Decodes objects one by one, so that an invalid object does not affect the others.
//!
//! A plain watch restarts its list for ever when one item does not parse. kube's `DeserializeGuard`
//! prevents that, but does not say which field is wrong.

use std::borrow::Cow;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Resource};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::undecoded::Undecoded;
use crate::kind::Scope;
use crate::{Failure, Key, Kind};

/// An object as the API server sent it, without its `managedFields`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Decoded<K> {
    Valid(Arc<K>),
    Invalid(Arc<Undecodable>),
}

/// The parts that are kept of an object that does not match its type.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Undecodable {
    pub metadata: ObjectMeta,
    /// The status is kept so that the error can be added without erasing the other fields.
    pub status: Value,
    error: String,
}

impl Undecodable {
    pub fn failure<K: Kind>(&self) -> Failure {
        let attempt = format!("decode {} {}", K::kind(&()), Key::of(&self.metadata));
        Failure::new(attempt, format!("{}; correct that field", self.error)).permanent()
    }
}

impl<K: Kind> Decoded<K> {
    /// The API of the kind in one namespace, or in all if `namespace` is empty.
    pub fn api(client: &Client, namespace: &str) -> Api<Self> {
        if K::Scope::NAMESPACED && !namespace.is_empty() {
            Api::namespaced_with(client.clone(), namespace, &())
        } else {
            Api::all_with(client.clone(), &())
        }
    }

    /// The metadata, and the whole object if it could be decoded.
    pub fn parts(&self) -> (&ObjectMeta, Option<&K>) {
        match self {
            Self::Valid(object) => (object.meta(), Some(object)),
            Self::Invalid(object) => (&object.metadata, None),
        }
    }

    pub fn into_valid(self) -> Result<Arc<K>, Failure> {
        match self {
            Self::Valid(object) => Ok(object),
            Self::Invalid(object) => Err(object.failure::<K>()),
        }
    }
}

impl<K: Kind> TryFrom<Undecoded> for Decoded<K> {
    type Error = serde_json::Error;

    /// Fails only if not even the metadata can be decoded.
    fn try_from(Undecoded(raw): Undecoded) -> serde_json::Result<Self> {
        match serde_path_to_error::deserialize(&raw) {
            Ok(object) => Ok(Self::Valid(Arc::new(object))),
            Err(error) => Ok(Self::Invalid(Arc::new(Undecodable {
                metadata: ObjectMeta::deserialize(&raw["metadata"])?,
                status: raw["status"].clone(),
                error: error.to_string(),
            }))),
        }
    }
}

impl<'de, K: Kind> Deserialize<'de> for Decoded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Undecoded::deserialize(deserializer)?.try_into().map_err(de::Error::custom)
    }
}

impl<K: Kind> Resource for Decoded<K> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind(dt: &()) -> Cow<'_, str> {
        K::kind(dt)
    }

    fn group(dt: &()) -> Cow<'_, str> {
        K::group(dt)
    }

    fn version(dt: &()) -> Cow<'_, str> {
        K::version(dt)
    }

    fn plural(dt: &()) -> Cow<'_, str> {
        K::plural(dt)
    }

    fn meta(&self) -> &ObjectMeta {
        self.parts().0
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Valid(object) => Arc::make_mut(object).meta_mut(),
            Self::Invalid(object) => &mut Arc::make_mut(object).metadata,
        }
    }
}
