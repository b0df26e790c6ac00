//! How an object records its cloud resources, and which of two objects has the better claim to a resource.

use std::marker::PhantomData;

use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Failure, Key};

/// An annotation that holds facts `T` about an object's resources, as a JSON object.
///
/// A restore or a `clusterctl move` keeps annotations, but drops the status and the UID. A copy of the object
/// keeps annotations too. The record therefore names the object that it was written for.
pub struct Record<T> {
    annotation: &'static str,
    facts: PhantomData<fn() -> T>,
}

/// What a [`Record`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recorded<T> {
    /// There is no such annotation.
    Nothing,
    /// The record was written for an object with this namespace and name.
    Own(T),
    /// The record was copied from another object.
    Copied {
        /// The namespace and name of that object.
        from: String,
        /// What is recorded of that object's resources.
        facts: T,
    },
}

#[derive(Deserialize, Serialize)]
struct Stored<T> {
    holder: String,
    #[serde(flatten)]
    facts: T,
}

impl<T> Recorded<T> {
    /// The facts, unless they were copied from another object.
    pub fn own(self) -> Option<T> {
        if let Self::Own(facts) = self { Some(facts) } else { None }
    }
}

impl<T: Serialize + DeserializeOwned> Record<T> {
    /// The record under this annotation.
    pub const fn new(annotation: &'static str) -> Self {
        Self { annotation, facts: PhantomData }
    }

    /// The annotation's name.
    pub fn annotation(&self) -> &'static str {
        self.annotation
    }

    /// A record that cannot be decoded is an error, never "nothing".
    pub fn read(&self, meta: &ObjectMeta) -> Result<Recorded<T>, Failure> {
        let Some(text) = meta.annotations.as_ref().and_then(|all| all.get(self.annotation)) else {
            return Ok(Recorded::Nothing);
        };
        let Stored { holder, facts } = serde_json::from_str(text).map_err(|error| {
            let cause = format!("{error}; restore it, or remove it to have it recorded anew");
            Failure::new(format!("read the annotation {}", self.annotation), cause).permanent()
        })?;
        let is_own = holder == Key::of(meta).to_string();
        Ok(if is_own { Recorded::Own(facts) } else { Recorded::Copied { from: holder, facts } })
    }

    /// Writes the record, and names this object as its holder.
    pub fn write(&self, meta: &mut ObjectMeta, facts: &T) {
        let text = json!(Stored { holder: Key::of(meta).to_string(), facts }).to_string();
        meta.annotations.get_or_insert_default().insert(self.annotation.into(), text);
    }

    /// Drops the record.
    pub fn remove(&self, meta: &mut ObjectMeta) {
        if let Some(annotations) = &mut meta.annotations {
            annotations.remove(self.annotation);
        }
    }
}

/// The evidence that a resource belongs to an object, from weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// The object's spec names the resource. The spec of a copy would name it too.
    Spec,
    /// The object's own [`Record`] names the resource.
    Record,
    /// The resource's tags or other marks identify exactly this object, for example by its UID.
    Marks,
}

impl Claim {
    /// The first of `others` whose claim prevents an object with this claim from using the resource.
    ///
    /// An equal claim prevents it too, because neither age nor order survives a restore. The exception is an
    /// equal claim of an object that is being deleted. Otherwise two objects that are deleted together would
    /// each leave the resource to the other.
    pub fn other_claimant<'a>(self, others: impl IntoIterator<Item = (Self, &'a ObjectMeta)>) -> Option<Key> {
        let prevails = |(claim, meta): &(Self, &ObjectMeta)| {
            *claim > self || *claim == self && meta.deletion_timestamp.is_none()
        };
        others.into_iter().filter(prevails).map(|(_, meta)| Key::of(meta)).min()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize, Serialize)]
    struct Gear {
        id: u32,
    }

    const GEAR: Record<Gear> = Record::new("test/gear");

    fn named(name: &str) -> ObjectMeta {
        ObjectMeta { namespace: Some("default".into()), name: Some(name.into()), ..ObjectMeta::default() }
    }

    #[test]
    fn a_record_survives_a_restore_and_identifies_a_copy() {
        let mut original = ObjectMeta { uid: Some("1".into()), ..named("a") };
        assert_eq!(GEAR.read(&original), Ok(Recorded::Nothing));
        GEAR.write(&mut original, &Gear { id: 7 });
        let with_annotations = |name| ObjectMeta { annotations: original.annotations.clone(), ..named(name) };
        assert_eq!(GEAR.read(&with_annotations("a")), Ok(Recorded::Own(Gear { id: 7 })));
        let copied = Recorded::Copied { from: "default/a".into(), facts: Gear { id: 7 } };
        assert_eq!(GEAR.read(&with_annotations("b")), Ok(copied));
    }

    #[test]
    fn a_mistyped_record_is_an_error_that_names_it() {
        let meta = ObjectMeta { annotations: Some([("test/gear".into(), "{".into())].into()), ..named("a") };
        assert!(GEAR.read(&meta).unwrap_err().to_string().contains("annotation test/gear"));
    }

    #[test]
    fn an_equal_claim_counts_unless_its_object_is_being_deleted() {
        let live = named("live");
        let going = ObjectMeta { deletion_timestamp: Some(Time(Timestamp::UNIX_EPOCH)), ..named("going") };
        assert_eq!(Claim::Record.other_claimant([(Claim::Spec, &live), (Claim::Record, &going)]), None);
        assert_eq!(Claim::Record.other_claimant([(Claim::Record, &live)]), Some(Key::of(&live)));
        assert_eq!(Claim::Record.other_claimant([(Claim::Marks, &going)]), Some(Key::of(&going)));
    }
}
