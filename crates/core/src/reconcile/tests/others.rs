use futures::FutureExt;
use kube::runtime::watcher::Event;

use super::*;
use crate::LazyCache;
use crate::cache::Informer;
use crate::testing::{FakeApi, key};

/// Labels the Widget `ignored`, then creates the Widget `child`.
fn label_and_create(cache: Cache<Widget>) -> Script {
    Box::new(move |pass| {
        let cache = cache.clone();
        async move {
            let other = pass.get(&cache, &key("ignored"))?.unwrap();
            let label = |meta: &mut ObjectMeta| meta.labels = Some([("seen".into(), "yes".into())].into());
            pass.edit_metadata(&cache, &other.metadata, "label the other", label).await?;
            if pass.fetch::<Widget>(&key("child")).await?.is_none() {
                let meta = ObjectMeta {
                    name: Some("child".into()),
                    namespace: Some("default".into()),
                    ..ObjectMeta::default()
                };
                pass.create::<Widget>(vec![(meta, json!({"spec": {"size": 3}}))], "it is missing").await?;
            }
            Ok(Outcome::Done)
        }
        .boxed()
    })
}

#[tokio::test(start_paused = true)]
async fn a_label_is_written_once_even_if_the_other_object_has_changed() {
    let bench = Bench::with([widget("a"), widget("ignored")]).await;
    bench.edit_unseen("ignored", &json!({"spec": {"size": 2}}));
    bench.run_as(Leadership::uncontested(), label_and_create(bench.cache.clone()));
    after(RESYNC * 2).await;
    assert_eq!(bench.stored("ignored")["metadata"]["labels"]["seen"], "yes");
    assert_eq!(bench.api.count("PATCH /apis/test/v1/namespaces/default/widgets/ignored"), 1);
    assert_eq!(
        (&bench.stored("child")["spec"]["size"], bench.notes()),
        (&json!(3), vec!["Created Widget default/child: it is missing".into()])
    );
}

#[tokio::test(start_paused = true)]
async fn a_plan_lists_a_label_as_bookkeeping_and_a_new_object_as_a_change() {
    let bench = Bench::with([widget("a"), widget("ignored")]).await;
    let entry = &bench.plan(label_and_create(bench.cache.clone())).await[0];
    assert_eq!(entry["bookkeeping"], json!(["add the finalizer", "label the other"]));
    assert_eq!(
        entry["changes"],
        json!([{"action": "create", "resource": "Widget", "detail": "default/child", "reason": "it is missing", "destructive": false,
            "name": "child", "id": null, "fields": []}])
    );
}

#[tokio::test(start_paused = true)]
async fn a_lazily_cached_object_is_fetched_again_only_after_it_changed() {
    let bench = Bench::with([widget("a"), widget("ignored")]).await;
    let lazy = LazyCache::<Widget>::new(String::new());
    let source = lazy.clone();
    bench.run(move |pass| {
        let source = source.clone();
        async move {
            pass.status_mut().turns =
                pass.get_lazy(&source, &key("ignored")).await?.map(|other| other.spec.size);
            Ok(Outcome::Done)
        }
        .boxed()
    });
    after(RESYNC * 3).await;
    let reads = || bench.api.count("GET /apis/test/v1/namespaces/default/widgets/ignored");
    assert_eq!(reads(), 1);

    let changed: Widget =
        serde_json::from_value(bench.edit_unseen("ignored", &json!({"spec": {"size": 2}}))).unwrap();
    lazy.on_event(Event::Apply(changed));
    after(0).await;
    assert_eq!((reads(), &bench.stored("a")["status"]["turns"]), (2, &json!(2)));
}

#[tokio::test(start_paused = true)]
async fn a_status_that_is_retried_survives_a_conflict() {
    let bench = Bench::with([widget_with("a", &json!({"metadata": {"finalizers": [FINALIZER]}}))]).await;
    bench.edit_unseen("a", &json!({"spec": {"size": 2}}));
    bench.run(|pass| {
        if pass.object().spec.size == 1 {
            pass.status_mut().turns = Some(7);
            pass.retry_status_on_conflict();
        }
        async { Ok(Outcome::Done) }.boxed()
    });
    after(0).await;
    assert_eq!(
        (&bench.stored("a")["status"]["turns"], &bench.synced("a")["status"]),
        (&json!(7), &json!("True"))
    );
}

#[tokio::test(start_paused = true)]
async fn an_optional_kind_that_is_not_installed_is_empty() {
    use k8s_openapi::api::core::v1::Node;

    let api = FakeApi::default();
    api.uninstall::<Node>();
    let client = api.client();
    assert!(Cache::<Node>::new().load(&client, "").await.is_err());
    assert!(Cache::<Node>::optional().load(&client, "").await.is_ok());
    let watched = Cache::<Node>::optional();
    let _ = tokio::time::timeout(Duration::from_secs(1), watched.watch(&client, "")).await;
    assert!(watched.is_loaded());
}

#[tokio::test(start_paused = true)]
async fn a_status_that_is_retried_keeps_its_conditions_after_a_conflict() {
    let bench = Bench::with([widget_with("a", &json!({"metadata": {"finalizers": [FINALIZER]}}))]).await;
    bench.edit_unseen("a", &json!({"spec": {"size": 2}}));
    bench.run(|pass| {
        if pass.object().spec.size == 1 {
            pass.status_mut().conditions.set(keelson_conditions::Condition::yes("Turned", "Turned"));
            pass.retry_status_on_conflict();
        }
        async { Ok(Outcome::Done) }.boxed()
    });
    after(0).await;
    let conditions = bench.stored("a")["status"]["conditions"].as_array().unwrap().clone();
    assert!(conditions.iter().any(|condition| condition["type"] == "Turned"), "{conditions:?}");
}

#[tokio::test(start_paused = true)]
async fn a_live_list_is_empty_for_a_kind_that_is_not_installed_but_not_for_one_that_is_forbidden() {
    let bench = Bench::with([widget("a")]).await;
    bench.api.uninstall::<k8s_openapi::api::core::v1::Pod>();
    bench.run(|pass| {
        async move {
            let absent = pass.fetch_all_if_installed::<k8s_openapi::api::core::v1::Pod>().await?;
            let present = pass.fetch_all_if_installed::<Widget>().await?;
            pass.emit_event("Counted", format!("{} and {}", absent.len(), present.len()));
            Ok(Outcome::polling("to count again", Duration::from_secs(5)))
        }
        .boxed()
    });
    after(0).await;
    assert_eq!(bench.notes(), ["0 and 1"]);
    bench.api.forbid(Some("pods"));
    after(5).await;
    assert_eq!(bench.synced("a")["status"], "False");
}
