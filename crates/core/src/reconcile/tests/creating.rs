use futures::FutureExt;

use super::*;
use crate::reconcile::intent::ANNOTATION;

fn with_intent() -> Value {
    widget_with("a", &json!({"metadata": {"annotations": {ANNOTATION: "2001-01-01T00:00:00Z"}}}))
}

#[tokio::test(start_paused = true)]
async fn after_a_lost_reply_no_second_create_follows_within_the_settle_time() {
    let bench = Bench::with([widget("a")]).await;
    let cloud = Cloud::with(|cloud| (cloud.loses_replies, cloud.unlisted) = (true, vec!["1".into()]));
    bench.run_on(&cloud);
    after(SETTLE_TIME).await;
    assert_eq!(cloud.state().creates, 1);
    after(2).await;
    assert_eq!(cloud.state().creates, 2);
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_is_listed_late_is_adopted_without_the_whole_wait() {
    let bench = Bench::with([widget("a")]).await;
    let cloud = Cloud::with(|cloud| (cloud.loses_replies, cloud.unlisted) = (true, vec!["1".into()]));
    bench.run_on(&cloud);
    after(5).await;
    cloud.state().unlisted.clear();
    after(5).await;
    assert_eq!((cloud.state().creates, &bench.stored("a")["spec"]["id"]), (1, &json!("1")));
    assert_eq!(bench.stored("a")["metadata"]["annotations"][ANNOTATION], Value::Null);
}

#[tokio::test(start_paused = true)]
async fn an_inherited_intent_gets_the_full_settle_time_regardless_of_its_timestamp() {
    let (bench, cloud) = (Bench::with([with_intent()]).await, Cloud::default());
    bench.run_on(&cloud);
    after(SETTLE_TIME - 1).await;
    assert_eq!(cloud.state().creates, 0);
    after(2).await;
    assert_eq!(cloud.state().creates, 1);
}

#[tokio::test(start_paused = true)]
async fn the_settle_time_runs_from_the_first_search_that_was_answered() {
    let (bench, cloud) =
        (Bench::with([with_intent()]).await, Cloud::with(|cloud| cloud.refuses_searches = true));
    bench.run_on(&cloud);
    after(SETTLE_TIME * 2).await;
    cloud.state().refuses_searches = false;
    after(SETTLE_TIME).await;
    assert_eq!(cloud.state().creates, 0);
    after(SETTLE_TIME).await;
    assert_eq!(cloud.state().creates, 1);
}

#[tokio::test(start_paused = true)]
async fn a_recorded_resource_is_read_by_its_id_and_never_made_again() {
    let bench = Bench::with([widget_with("a", &json!({"spec": {"id": "7"}}))]).await;
    let cloud = Cloud::with(|cloud| (cloud.gears, cloud.unlisted) = (vec!["7".into()], vec!["7".into()]));
    bench.run_on(&cloud);
    after(1).await;
    assert_eq!(bench.synced("a")["status"], "True");
    cloud.state().gears.clear();
    after(RESYNC * 2).await;
    assert_eq!(bench.synced("a")["message"], "failed to find the gear: it is gone");
    assert_eq!(cloud.state().creates, 0);
}

#[tokio::test(start_paused = true)]
async fn a_foreign_resource_is_neither_adopted_nor_replaced() {
    let bench = Bench::with([widget("a")]).await;
    let cloud = Cloud::with(|cloud| (cloud.gears, cloud.foreign) = (vec!["7".into()], vec!["7".into()]));
    bench.run_on(&cloud);
    after(RESYNC).await;
    assert_eq!(bench.synced("a")["message"], "failed to use it: it is b's");
    assert_eq!((cloud.state().creates, &bench.stored("a")["spec"]["id"]), (0, &Value::Null));
}

#[tokio::test(start_paused = true)]
async fn a_stale_object_creates_nothing_even_if_the_watch_never_catches_up() {
    let bench = Bench::with([widget_with("a", &json!({"metadata": {"finalizers": [FINALIZER]}}))]).await;
    bench.edit_unseen("a", &json!({"spec": {"id": "7"}}));
    let cloud = Cloud::with(|cloud| (cloud.gears, cloud.unlisted) = (vec!["7".into()], vec!["7".into()]));
    bench.run_on(&cloud);
    after(1).await;
    assert_eq!((cloud.state().creates, bench.runs_of("a")), (0, vec![0, 0]));
    assert_eq!(bench.synced("a")["status"], "True");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_created_while_the_finalizer_cannot_be_stored() {
    let (bench, cloud) = (Bench::with([widget("a")]).await, Cloud::default());
    bench.api.forbid(Some("PATCH"));
    bench.run_on(&cloud);
    after(5).await;
    assert!(bench.runs_of("a").is_empty());
    bench.api.forbid(None);
    after(5).await;
    assert_eq!(
        (cloud.state().creates, &bench.stored("a")["metadata"]["finalizers"]),
        (1, &json!([FINALIZER]))
    );
}

#[tokio::test(start_paused = true)]
async fn once_leadership_has_lapsed_nothing_is_created_and_no_event_is_sent() {
    let (bench, cloud) = (Bench::with([widget("a")]).await, Cloud::default());
    let script: Script = Box::new({
        let cloud = cloud.clone();
        move |pass| {
            let keep_gear = cloud.script();
            async move {
                pass.emit_event("Late", "too late".into());
                sleep(Duration::from_secs(11)).await;
                keep_gear(pass).await
            }
            .boxed()
        }
    });
    bench.run_as(Leadership::until(Instant::now() + Duration::from_secs(10)), script);
    after(120).await;
    assert_eq!((cloud.state().creates, bench.api.count("PATCH")), (0, 1), "only the finalizer was in time");
    assert_eq!(bench.notes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_plan_records_the_change_and_writes_nothing() {
    let bench = Bench::with([widget("a"), widget("paused")]).await;
    let entries = bench.plan(Cloud::default().script()).await;
    assert_eq!(
        entries[0]["changes"],
        json!([{"action": "create", "resource": "gear", "detail": "a", "reason": "it is missing", "destructive": false,
            "name": null, "id": null, "fields": []}])
    );
    assert_eq!(entries[0]["bookkeeping"], json!(["add the finalizer", "record the intent to create"]));
    assert_eq!(entries[1]["state"], "skipped");
    assert_eq!(bench.api.count("PATCH") + bench.api.count("POST"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_may_exist_unrecorded_is_searched_for_twice_before_a_create() {
    let (bench, cloud) = (Bench::with([widget("a")]).await, Cloud::with(|cloud| cloud.is_taken_over = true));
    bench.run_on(&cloud);
    after(SETTLE_TIME - 1).await;
    assert_eq!(cloud.state().creates, 0);
    after(2).await;
    assert_eq!(cloud.state().creates, 1);
}
