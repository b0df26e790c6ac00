//! The kinds at `v1beta1`. This version is served through conversion, and is not stored.
//!
//! Values that the target version cannot express are saved in an annotation, so a round trip loses nothing.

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
use self::fields::{convert_down, convert_up};
pub(super) use self::schema::add_to;

pub const VERSION: &str = "v1beta1";
/// An annotation on a v1beta1 object. It holds the v1beta2 original, in the format of Cluster API's
/// providers.
const ORIGINAL: &str = "cluster.x-k8s.io/conversion-data";
/// An annotation on a v1beta2 object. It holds the values of the v1beta1 original that the conversion lost.
const DIFFERENCES: &str = "keelson/v1beta1";
/// If one converted object has more annotations than this, the API server fails the whole list.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
/// More than any kind has fields. Restoring a difference costs a conversion of the whole object, so an
/// annotation with more is ignored.
const MAX_DIFFERENCES: usize = 128;

/// The value of a field that only v1beta1 has, such as `/spec/failureDomain`. Null if it was not set.
pub fn saved_field(meta: &ObjectMeta, pointer: &str) -> Value {
    let annotation = meta.annotations.as_ref().and_then(|annotations| annotations.get(DIFFERENCES));
    let all = annotation.and_then(|text| serde_json::from_str::<BTreeMap<String, Difference>>(text).ok());
    all.and_then(|mut all| all.remove(pointer)).map_or(Value::Null, |difference| difference.was)
}

pub fn to_v1beta2(object: &mut Value) {
    let original = take_annotation::<serde_json::Map<_, _>>(object, ORIGINAL).map(Value::Object);
    let original = original.filter(|original| !is_from_older_release(original));
    convert_body(object, DIFFERENCES, |old, namespace| {
        let mut new = convert_up(old);
        if let Some(mut original) = original {
            (original["kind"], original["apiVersion"]) = (old["kind"].clone(), old["apiVersion"].clone());
            fields::take(&mut original, "metadata");
            let mut unedited = convert_up(&convert_down(&original, namespace));
            differences::undo(&mut new, differences::between(&original, &unedited));
            fields::omit_as_go_does(&mut unedited);
            differences::undo(&mut new, differences::between(&original, &unedited));
        }
        let lost = differences::between(old, &convert_down(&new, namespace));
        (new, (!lost.is_empty()).then(|| json!(lost)))
    });
}

/// Releases that served v1alpha3 and v1alpha4 used the same annotation, but it does not hold a v1beta2
/// object.
fn is_from_older_release(original: &Value) -> bool {
    let version = original["apiVersion"].as_str().and_then(|text| text.rsplit('/').next());
    matches!(version, Some("v1alpha3" | "v1alpha4" | VERSION))
}

pub fn to_v1beta1(object: &mut Value) {
    let saved = take_annotation::<BTreeMap<String, Difference>>(object, DIFFERENCES);
    let saved = saved.filter(|saved| saved.len() <= MAX_DIFFERENCES);
    convert_body(object, ORIGINAL, |new, namespace| {
        let mut old = convert_down(new, namespace);
        let round_trip = convert_up(&old);
        for difference in saved.into_iter().flatten() {
            let mut restored = old.clone();
            differences::undo(&mut restored, [difference]);
            // Restore a value only if it means the same. Otherwise an edit of the annotation could change an
            // immutable field.
            if convert_up(&restored) == round_trip {
                old = restored;
            }
        }
        (old, (round_trip != *new).then(|| new.clone()))
    });
}

/// Converts everything except the metadata. `convert` gets the object and its namespace. It returns the
/// converted object, and optionally the content of `annotation`.
fn convert_body(
    object: &mut Value,
    annotation: &str,
    convert: impl FnOnce(&Value, &str) -> (Value, Option<Value>),
) {
    let mut metadata = fields::take(object, "metadata").filter(Value::is_object).unwrap_or_else(|| json!({}));
    let (converted, content) = convert(object, metadata["namespace"].as_str().unwrap_or_default());
    fields::take(&mut metadata, &format!("annotations|{annotation}"));
    let fits = |content: &String| {
        content.len() + metadata["annotations"].to_string().len() + annotation.len() < MAX_ANNOTATION_BYTES
    };
    if let Some(content) = content.map(|content| content.to_string()).filter(fits) {
        fields::put(&mut metadata, &format!("annotations|{annotation}"), content.into());
    }
    *object = converted;
    object["metadata"] = metadata;
}

/// Removes and parses an annotation. An invalid one is ignored, because the object is usable without it.
fn take_annotation<T: DeserializeOwned>(object: &mut Value, key: &str) -> Option<T> {
    let text = fields::take(object.get_mut("metadata")?, &format!("annotations|{key}"))?;
    serde_json::from_str(text.as_str()?).ok()
}
