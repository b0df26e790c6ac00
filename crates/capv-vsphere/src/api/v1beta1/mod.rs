//! The kinds at `v1beta1`, which is served and converted, but no longer stored.
//!
//! What one version cannot say travels in an annotation of the other, so a round trip loses nothing.

mod differences;
mod fields;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::differences::Difference;
use self::fields::{lower, raise};
pub(super) use self::schema::add_to;

pub const VERSION: &str = "v1beta1";
/// On a v1beta1 object: the v1beta2 object that it was made of, as Cluster API's providers write it.
const ORIGINAL: &str = "cluster.x-k8s.io/conversion-data";
/// On a v1beta2 object: where the v1beta1 object that it was made of differed, by JSON pointer.
const REMAINDER: &str = "keelson/v1beta1";
/// The API server refuses the whole list if the annotations of one object are longer.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

/// The value of a field that only v1beta1 has, such as `/spec/failureDomain`. Null if it was not set.
pub fn remainder(meta: &ObjectMeta, pointer: &str) -> Value {
    let annotation = meta.annotations.as_ref().and_then(|annotations| annotations.get(REMAINDER));
    let all = annotation.and_then(|text| serde_json::from_str::<BTreeMap<String, Difference>>(text).ok());
    all.and_then(|mut all| all.remove(pointer)).map_or(Value::Null, |difference| difference.was)
}

pub fn to_stored(object: &mut Value) {
    let original = take_annotation::<serde_json::Map<_, _>>(object, ORIGINAL).map(Value::Object);
    let original = original.filter(|original| !is_from_older_release(original));
    convert_body(object, REMAINDER, |old, namespace| {
        let mut new = raise(old);
        if let Some(mut original) = original {
            (original["kind"], original["apiVersion"]) = (old["kind"].clone(), old["apiVersion"].clone());
            fields::take(&mut original, "metadata");
            let mut unedited = raise(&lower(&original, namespace));
            differences::undo(&mut new, differences::between(&original, &unedited));
            fields::omit_as_go_does(&mut unedited);
            differences::undo(&mut new, differences::between(&original, &unedited));
        }
        let lost = differences::between(old, &lower(&new, namespace));
        (new, (!lost.is_empty()).then(|| json!(lost)))
    });
}

/// Releases that served v1alpha3 and v1alpha4 used the same annotation, for an object of their own time.
fn is_from_older_release(original: &Value) -> bool {
    let version = original["apiVersion"].as_str().and_then(|text| text.rsplit('/').next());
    matches!(version, Some("v1alpha3" | "v1alpha4" | VERSION))
}

pub fn to_older(object: &mut Value) {
    let remainder = take_annotation::<BTreeMap<String, Difference>>(object, REMAINDER);
    convert_body(object, ORIGINAL, |new, namespace| {
        let mut old = lower(new, namespace);
        let meaning = raise(&old);
        for difference in remainder.into_iter().flatten() {
            let mut restored = old.clone();
            differences::undo(&mut restored, [difference]);
            // Or an edit of the annotation could change a field that is immutable.
            if raise(&restored) == meaning {
                old = restored;
            }
        }
        (old, (meaning != *new).then(|| new.clone()))
    });
}

/// `convert` gets all but the metadata, and the namespace. What else it returns goes into `annotation`.
fn convert_body(
    object: &mut Value,
    annotation: &str,
    convert: impl FnOnce(&Value, &str) -> (Value, Option<Value>),
) {
    let mut metadata = fields::take(object, "metadata").filter(Value::is_object).unwrap_or_else(|| json!({}));
    let (converted, note) = convert(object, metadata["namespace"].as_str().unwrap_or_default());
    fields::take(&mut metadata, &format!("annotations|{annotation}"));
    let fits = |note: &String| {
        note.len() + metadata["annotations"].to_string().len() + annotation.len() < MAX_ANNOTATION_BYTES
    };
    if let Some(note) = note.map(|note| note.to_string()).filter(fits) {
        fields::put(&mut metadata, &format!("annotations|{annotation}"), note.into());
    }
    *object = converted;
    object["metadata"] = metadata;
}

/// One that cannot be read only told how to spell what the object says anyway.
fn take_annotation<T: DeserializeOwned>(object: &mut Value, key: &str) -> Option<T> {
    let text = fields::take(object.get_mut("metadata")?, &format!("annotations|{key}"))?;
    serde_json::from_str(text.as_str()?).ok()
}
