//! An object of any kind, as the API server sent it.

use std::fmt;

use kube::api::DynamicObject;
use kube::core::PartialObjectMeta;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// The JSON of an object, without its `managedFields`.
#[derive(Clone)]
pub(crate) struct Undecoded(pub(super) Value);

impl Undecoded {
    pub(super) fn resource_version(&self) -> String {
        self.0["metadata"]["resourceVersion"].as_str().unwrap_or_default().into()
    }
}

impl<'de> Deserialize<'de> for Undecoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Part::Object.deserialize(deserializer).map(Self)
    }
}

impl TryFrom<Undecoded> for DynamicObject {
    type Error = serde_json::Error;

    fn try_from(object: Undecoded) -> serde_json::Result<Self> {
        Self::deserialize(&object.0)
    }
}

impl<T> TryFrom<Undecoded> for PartialObjectMeta<T> {
    type Error = serde_json::Error;

    fn try_from(object: Undecoded) -> serde_json::Result<Self> {
        let metadata = Deserialize::deserialize(&object.0["metadata"])?;
        Ok(Self { types: None, metadata, _phantom: std::marker::PhantomData })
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
