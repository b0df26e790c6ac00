//! Edits the finalizers in an object's metadata. To read them, use kube's `FinalizerExt`.
//!
//! The edits of `FinalizerExt` need the whole object, and its `add_finalizer` also adds to an object that is
//! being deleted.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// Adds the finalizer if it is missing. It does nothing to an object that is being deleted, because the API
/// server would refuse that.
pub fn add(meta: &mut ObjectMeta, finalizer: &str) {
    if meta.deletion_timestamp.is_none() && !meta.finalizers.iter().flatten().any(|name| name == finalizer) {
        meta.finalizers.get_or_insert_default().push(finalizer.into());
    }
}

/// Removes the finalizer, and keeps all others.
pub fn remove(meta: &mut ObjectMeta, finalizer: &str) {
    if let Some(finalizers) = &mut meta.finalizers {
        finalizers.retain(|name| name != finalizer);
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    #[test]
    fn a_finalizer_is_added_once_and_its_removal_keeps_the_others() {
        let mut meta = ObjectMeta { finalizers: Some(vec!["theirs".into()]), ..ObjectMeta::default() };
        add(&mut meta, "ours");
        add(&mut meta, "ours");
        assert_eq!(meta.finalizers.as_deref().unwrap(), ["theirs", "ours"]);
        remove(&mut meta, "ours");
        assert_eq!(meta.finalizers.unwrap(), ["theirs"]);
    }

    #[test]
    fn none_is_added_to_an_object_being_deleted() {
        let deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        let mut meta = ObjectMeta { deletion_timestamp, ..ObjectMeta::default() };
        add(&mut meta, "ours");
        assert_eq!(meta.finalizers, None);
    }
}
