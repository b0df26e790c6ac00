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
async fn an_unsettled_intent_holds_the_finalizer() {
    let mut object = widget_with("a", &deleting());
    object["metadata"]["annotations"] = json!({ANNOTATION: "2026-01-01T00:00:00Z"});
    let bench = Bench::with([object]).await;
    bench.run(done);
    after(SETTLE_TIME + 1).await;
    assert_eq!((bench.api.get(&path("a")), bench.runs_of("a")), (None, vec![0, SETTLE_TIME]));
}

#[tokio::test(start_paused = true)]
async fn cleanup_does_not_run_on_the_caches_word_alone() {
    let bench = Bench::with([widget_with("a", &deleting())]).await;
    // As a move does: it takes the finalizer off, so that the resource stays.
    bench.edit_unseen("a", &json!({"metadata": {"finalizers": null}}));
    bench.run(done);
    after(RESYNC * 2).await;
    assert!(bench.runs_of("a").is_empty());
    assert_eq!(bench.api.count("GET /apis/test/v1/namespaces/default/widgets/a"), 2, "then it is forgotten");
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_deletion_back() {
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
