use std::collections::HashSet;

use kube::core::ObjectList;
use kube::runtime::watcher::Event;
use serde_json::{Value, json};

use super::*;
use crate::testing::{Widget, counting_waker, key, widget};

fn at_version(name: &str, version: u32, size: u32) -> Decoded<Widget> {
    let mut object = widget(name);
    object["metadata"]["resourceVersion"] = json!(version.to_string());
    object["spec"]["size"] = json!(size);
    serde_json::from_value(object).unwrap()
}

fn feed(cache: &Cache<Widget>, events: impl IntoIterator<Item = Event<Decoded<Widget>>>) {
    let mut listed = HashSet::new();
    for event in events {
        cache.on_event(event, &mut listed);
    }
}

fn size_of(cache: &Cache<Widget>, name: &str) -> Option<u32> {
    cache.get(&key(name)).map(|object| object.into_valid().unwrap().spec.size)
}

#[test]
fn an_invalid_object_names_its_field_and_the_rest_of_the_list_decodes() {
    let mut bad = widget("bad");
    bad["spec"]["size"] = json!("large");
    let list = json!({"metadata": {}, "items": [bad, widget("good")]});
    let mut items = serde_json::from_value::<ObjectList<Decoded<Widget>>>(list).unwrap().items;
    assert!(items.pop().unwrap().into_valid().is_ok());
    assert_eq!(
        items.pop().unwrap().into_valid().unwrap_err().to_string(),
        "failed to decode Widget default/bad: spec.size: invalid type: string \"large\", expected u32; \
         correct that field"
    );
}

#[test]
fn managed_fields_are_not_kept() {
    let mut object: Value = widget("a");
    object["metadata"]["managedFields"] = json!([{"manager": "kubectl"}]);
    let decoded: Decoded<Widget> = serde_json::from_value(object).unwrap();
    assert_eq!(decoded.meta().managed_fields, None);
}

#[test]
fn a_lagging_watch_does_not_undo_our_own_write() {
    let cache = Cache::new();
    feed(&cache, [Event::Apply(at_version("a", 8, 1))]);
    cache.refresh(at_version("a", 10, 3));
    feed(&cache, [Event::Apply(at_version("a", 9, 2))]);
    assert_eq!(size_of(&cache, "a"), Some(3));
}

#[test]
fn a_late_reply_does_not_bring_a_deleted_object_back() {
    let cache = Cache::new();
    feed(&cache, [Event::Apply(at_version("a", 1, 1)), Event::Delete(at_version("a", 3, 1))]);
    cache.refresh(at_version("a", 2, 1));
    assert_eq!(size_of(&cache, "a"), None);
}

#[test]
fn a_relist_works_in_place_and_reports_what_vanished() {
    let cache = Cache::new();
    feed(&cache, [Event::Apply(at_version("kept", 5, 1)), Event::Apply(at_version("gone", 6, 1))]);
    let (waker, wakes) = counting_waker();
    let _subscription = cache.readers().subscribe(&Topic::Object(key("gone")), waker);

    let mut listed = HashSet::new();
    cache.on_event(Event::Init, &mut listed);
    // An older version, as after etcd is restored from a backup.
    cache.on_event(Event::InitApply(at_version("kept", 2, 7)), &mut listed);
    assert_eq!((size_of(&cache, "kept"), size_of(&cache, "gone")), (Some(7), Some(1)));
    cache.on_event(Event::InitDone, &mut listed);
    assert_eq!((size_of(&cache, "gone"), wakes()), (None, 1));
}

#[test]
fn readers_are_woken_only_by_what_the_view_holds() {
    let cache = Cache::new();
    feed(&cache, [Event::Apply(at_version("a", 1, 1))]);
    let (waker, wakes) = counting_waker();
    let _subscription = cache.readers().subscribe(&Topic::Namespace("default".into()), waker);
    feed(&cache, [Event::Apply(at_version("a", 2, 1))]);
    assert_eq!(wakes(), 0);
    assert_eq!(cache.get(&key("a")).unwrap().meta().resource_version.as_deref(), Some("2"));
    feed(&cache, [Event::Apply(at_version("a", 3, 2))]);
    assert_eq!(wakes(), 1);
}

#[test]
fn a_list_returns_only_its_namespace() {
    let cache = Cache::new();
    for namespace in ["a", "b", "b2", "c"] {
        let mut object = at_version("x", 1, 1);
        object.meta_mut().namespace = Some(namespace.into());
        cache.replace(object);
    }
    assert_eq!((cache.list("b").len(), cache.list("").len()), (1, 4));
}

#[test]
fn a_late_404_does_not_remove_a_newer_object_with_the_same_name() {
    let with_uid = |uid: &str| -> Decoded<Widget> {
        let mut object = widget("a");
        object["metadata"]["uid"] = json!(uid);
        serde_json::from_value(object).unwrap()
    };
    let cache = Cache::new();
    feed(&cache, [Event::Apply(with_uid("second"))]);

    cache.remove_gone(&with_uid("first"));
    assert!(cache.get(&key("a")).is_some());

    cache.remove_gone(&with_uid("second"));
    assert!(cache.get(&key("a")).is_none());
}

#[test]
fn an_index_follows_its_objects_and_wakes_only_the_readers_of_their_terms() {
    const BY_SIZE: Index<Widget> = Index { name: "size", term: |_, it| Some(it?.spec.size.to_string()) };
    let cache = Cache::new();
    let of_size = |namespace, size| -> Vec<_> {
        let found = cache.lookup(BY_SIZE, &BY_SIZE.key_for(namespace, size));
        found.iter().filter_map(|object| object.meta().name.clone()).collect()
    };
    feed(&cache, [Event::Apply(at_version("early", 1, 1)), Event::Apply(at_version("other", 2, 2))]);
    let (waker, wakes) = counting_waker();
    let _subscription = cache.readers().subscribe(&Topic::Indexed(BY_SIZE.key_for("default", "1")), waker);
    assert_eq!((of_size("default", "1"), of_size("elsewhere", "1")), (vec!["early".into()], vec![]));
    assert_eq!(["0", "1", "2"].map(|size| cache.lookup_in_all_namespaces(BY_SIZE, size).len()), [0, 1, 1]);

    feed(&cache, [Event::Apply(at_version("other", 3, 3))]);
    assert_eq!((wakes(), of_size("default", "2")), (0, vec![]));

    feed(&cache, [Event::Apply(at_version("other", 4, 1)), Event::Apply(at_version("early", 5, 3))]);
    assert_eq!((wakes(), of_size("default", "1")), (2, vec!["other".into()]));

    feed(&cache, [Event::Delete(at_version("other", 6, 1))]);
    assert_eq!((wakes(), of_size("default", "1")), (3, vec![]));
}
