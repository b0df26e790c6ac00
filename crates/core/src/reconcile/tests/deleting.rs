use futures::FutureExt;

use super::*;
use crate::reconcile::intent::ANNOTATION;

fn done(_: &mut Pass<Widget>) -> BoxFuture<'_, Result<Outcome>> {
    async { Ok(Outcome::Done) }.boxed()
}

#[tokio::test(start_paused = true)]
async fn the_finalizer_stays_until_cleanup_is_done() {
    let bench = Bench::with([widget_with("a", &deleting())]).await;
    let start = Instant::now();
    bench.run(move |_| {
        let result = match start.elapsed().as_secs() {
            0 => Ok(Outcome::polling("still deleting", Duration::from_secs(10))),
            10 => Err(Failure::new("delete", "refused").into()),
            _ => Ok(Outcome::Done),
        };
        std::future::ready(result).boxed()
    });
    after(10).await;
    assert_eq!(bench.stored("a")["metadata"]["finalizers"], json!([FINALIZER]));
    after(2).await;
    assert_eq!((bench.api.get(&path("a")), bench.runs_of("a")), (None, vec![0, 10, 11]));
}

#[tokio::test(start_paused = true)]
async fn a_pending_intent_keeps_the_finalizer() {
    let mut object = widget_with("a", &deleting());
    object["metadata"]["annotations"] = json!({ANNOTATION: "2026-01-01T00:00:00Z"});
    let bench = Bench::with([object]).await;
    bench.run_on(&Cloud::default());
    after(SETTLE_TIME - 1).await;
    assert!(bench.api.get(&path("a")).is_some());
    after(2).await;
    assert_eq!(bench.api.get(&path("a")), None);
}

/// Deletes a Widget that records gear 7. Returns whether the Widget is gone.
async fn delete_with(cloud: &Cloud) -> (bool, Bench) {
    let mut object = widget_with("a", &deleting());
    object["spec"]["id"] = json!("7");
    let bench = Bench::with([object]).await;
    bench.run_on(cloud);
    after(RESYNC).await;
    (bench.api.get(&path("a")).is_none(), bench)
}

fn gears(ids: &[&str]) -> Vec<String> {
    ids.iter().map(ToString::to_string).collect()
}

#[tokio::test(start_paused = true)]
async fn an_unlisted_resource_is_destroyed_by_its_id_and_one_more_search_finds_its_duplicate() {
    let cloud = Cloud::with(|cloud| (cloud.gears, cloud.unlisted) = (gears(&["7", "8"]), gears(&["7", "8"])));
    assert!(delete_with(&cloud).await.0);
    assert_eq!(cloud.state().gears, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_destroy_that_was_only_acknowledged_keeps_the_finalizer() {
    let cloud = Cloud::with(|cloud| (cloud.gears, cloud.ignores_destroys) = (gears(&["7"]), true));
    let (went, bench) = delete_with(&cloud).await;
    assert_eq!(
        (went, &bench.synced("a")["message"]),
        (false, &json!("failed to destroy gear 7: it still exists"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_foreign_resource_is_left_alone_and_does_not_block_the_deletion() {
    let cloud = Cloud::with(|cloud| (cloud.gears, cloud.foreign) = (gears(&["7"]), gears(&["7"])));
    let (went, bench) = delete_with(&cloud).await;
    assert_eq!((went, cloud.state().gears.len()), (true, 1));
    assert_eq!(bench.notes(), ["Not destroyed: failed to use it: it is b's"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_search_keeps_the_finalizer_but_not_the_recorded_resource() {
    let cloud = Cloud::with(|cloud| (cloud.gears, cloud.refuses_searches) = (gears(&["7"]), true));
    assert!(!delete_with(&cloud).await.0);
    assert_eq!(cloud.state().gears, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_never_requested_a_create_is_deleted_even_if_the_search_fails() {
    let bench = Bench::with([widget_with("a", &deleting())]).await;
    bench.run_on(&Cloud::with(|cloud| cloud.refuses_searches = true));
    after(1).await;
    assert_eq!(bench.api.get(&path("a")), None);
}

#[tokio::test(start_paused = true)]
async fn cleanup_does_not_run_on_an_outdated_cached_object() {
    let bench = Bench::with([widget_with("a", &deleting())]).await;
    // `clusterctl move` removes the finalizer like this, so that the resource stays.
    bench.edit_unseen("a", &json!({"metadata": {"finalizers": null}}));
    bench.run(done);
    after(RESYNC * 2).await;
    assert!(bench.runs_of("a").is_empty());
    assert_eq!(bench.api.count("GET /apis/test/v1/namespaces/default/widgets/a"), 2, "then it is forgotten");
}

#[tokio::test(start_paused = true)]
async fn a_pause_blocks_deletion() {
    let bench = Bench::with([widget_with("paused", &deleting())]).await;
    bench.run(done);
    after(1).await;
    assert!(bench.runs_of("paused").is_empty());
    assert_eq!(bench.stored("paused")["metadata"]["finalizers"], json!([FINALIZER]));
}

#[tokio::test(start_paused = true)]
async fn objects_that_are_not_ours_yet_get_no_write() {
    let bench = Bench::with([widget("ignored"), widget("unowned")]).await;
    bench.run(done);
    after(RESYNC * 2).await;
    assert_eq!(bench.api.count("PATCH"), 0);
}

#[tokio::test(start_paused = true)]
async fn an_unrecorded_resource_that_only_a_later_search_finds_is_destroyed() {
    let bench = Bench::with([widget_with("a", &deleting())]).await;
    let cloud = Cloud::with(|cloud| (cloud.gears, cloud.unlisted) = (gears(&["7"]), gears(&["7"])));
    cloud.state().is_taken_over = true;
    bench.run_on(&cloud);
    after(SETTLE_TIME - 5).await;
    cloud.state().unlisted.clear();
    after(5).await;
    assert_eq!((bench.api.get(&path("a")), cloud.state().gears.len()), (None, 0));
}
