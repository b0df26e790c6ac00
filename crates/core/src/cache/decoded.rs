//! Decodes objects one by one, so that an invalid object does not affect the others.
//!
//! A plain watch restarts its list for ever when one item does not parse. kube's `DeserializeGuard`
//! prevents that, but does not say which field is wrong.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Resource};
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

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

impl<'de, K: Kind> Deserialize<'de> for Decoded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Part::Object.deserialize(deserializer)?;
        match serde_path_to_error::deserialize(&raw) {
            Ok(object) => Ok(Self::Valid(Arc::new(object))),
            Err(error) => Ok(Self::Invalid(Arc::new(Undecodable {
                metadata: ObjectMeta::deserialize(&raw["metadata"]).map_err(de::Error::custom)?,
                status: raw["status"].clone(),
                error: error.to_string(),
            }))),
        }
    }
}

/// Skips `managedFields`. They are often more than half of an object, and a controller does not need them.
#[derive(Clone, Copy)]
enum Part {
    Object,
    Metadata,
}

impl<'de> DeserializeSeed<'de> for Part {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Part {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = entries.next_key::<String>()? {
            let value = match (self, &*name) {
                (Self::Object, "metadata") => entries.next_value_seed(Self::Metadata)?,
                (Self::Metadata, "managedFields") => {
                    entries.next_value::<IgnoredAny>()?;
                    continue;
                }
                _ => entries.next_value()?,
            };
            fields.insert(name, value);
        }
        Ok(fields.into())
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
