use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;

use super::*;
use crate::cache::Informer;
use crate::testing::{FakeApi, key};

/// Fails, and changes the status each time.
fn fail_and_change_status(pass: &mut Pass<Widget>) -> BoxFuture<'_, Result<Outcome>> {
    *pass.status_mut().turns.get_or_insert(0) += 1;
    async { Err(Failure::new("turn", "stuck").into()) }.boxed()
}

#[tokio::test(start_paused = true)]
async fn its_own_status_writes_do_not_cut_an_objects_backoff_short() {
    let bench = Bench::with([widget("a")]).await;
    bench.run(fail_and_change_status);
    after(14).await;
    assert_eq!(bench.runs_of("a"), [0, 1, 3, 7]);
    assert_eq!(bench.stored("a")["status"]["turns"], 4);
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_leaves_the_generation_alone_wakes_the_object() {
    let bench = Bench::with([widget("a")]).await;
    bench.run(|_| async { Ok(Outcome::Done) }.boxed());
    after(5).await;
    bench.edit("a", &json!({"metadata": {"annotations": {"paused": ""}}}));
    after(1).await;
    assert_eq!(bench.runs_of("a"), [0, 5]);
}

#[tokio::test(start_paused = true)]
async fn what_a_pass_read_wakes_it_and_nothing_else_does() {
    let bench = Bench::with([widget("reader"), widget("ignored"), widget("unowned")]).await;
    let cache = bench.cache.clone();
    bench.run(move |pass| {
        let read = pass.get(&cache, &key("ignored"));
        async { Ok(read.map(|_| Outcome::waiting("for the other"))?) }.boxed()
    });
    after(5).await;
    bench.edit("unowned", &json!({"spec": {"size": 2}}));
    after(5).await;
    bench.edit("ignored", &json!({"spec": {"size": 2}}));
    after(1).await;
    assert_eq!(bench.runs_of("reader"), [0, 10]);
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_object_is_resynced_without_a_write() {
    let bench = Bench::with([widget("a")]).await;
    bench.run(|_| async { Ok(Outcome::Done) }.boxed());
    after(RESYNC * 3).await;
    assert_eq!((bench.runs_of("a").len(), bench.api.count("PATCH")), (3, 2), "the finalizer and one status");
}

#[tokio::test(start_paused = true)]
async fn a_pass_that_is_done_can_ask_for_an_earlier_requeue() {
    let bench = Bench::with([widget("a")]).await;
    bench.run(|pass| {
        pass.requeue_after(Duration::from_secs(20));
        pass.requeue_after(Duration::from_secs(50));
        async { Ok(Outcome::Done) }.boxed()
    });
    after(45).await;
    assert_eq!(bench.runs_of("a"), [0, 20, 40]);
}

#[tokio::test(start_paused = true)]
async fn a_permanent_failure_is_not_retried_unless_its_report_was_lost() {
    let bench = Bench::with([widget("a")]).await;
    bench.api.forbid(Some("/status"));
    bench.run(|_| async { Err(Failure::new("parse", "nonsense").permanent().into()) }.boxed());
    after(0).await;
    bench.api.forbid(None);
    after(RESYNC - 1).await;
    assert_eq!((bench.runs_of("a"), &bench.synced("a")["reason"]), (vec![0, 1], &json!("NeedsAttention")));
}

#[tokio::test(start_paused = true)]
async fn stopping_lets_the_pass_in_progress_end_and_starts_no_other() {
    let bench = Bench::with([widget("a")]).await;
    let controller = bench.run(|_| {
        sleep(Duration::from_secs(5)).map(|()| Ok(Outcome::polling("more", Duration::from_millis(1)))).boxed()
    });
    after(1).await;
    bench.stop.send_replace(true);
    controller.await.unwrap();
    assert_eq!((bench.runs_of("a"), &bench.synced("a")["status"]), (vec![0], &json!("True")));
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_kind_backs_off_alone_and_is_not_taken_for_empty() {
    let api = FakeApi::default();
    api.forbid(Some("configmaps"));
    let (client, widgets, maps) = (api.client(), Cache::<Widget>::new(), Cache::<ConfigMap>::new());
    let mut watches = futures::future::join(widgets.watch(&client, ""), maps.watch(&client, ""));
    let _ = tokio::time::timeout(Duration::from_secs(60), &mut watches).await;
    assert!(widgets.is_loaded() && maps.until_loaded().now_or_never().is_none());
    assert!((2..12).contains(&api.count("configmaps")), "{} lists", api.count("configmaps"));

    api.forbid(None);
    let _ = tokio::time::timeout(Duration::from_secs(120), &mut watches).await;
    assert!(maps.is_loaded());
}

#[tokio::test(start_paused = true)]
async fn only_a_pass_that_follows_a_finished_one_without_a_change_is_a_plain_resync() {
    let bench = Bench::with([widget("a")]).await;
    let seen = Arc::<Mutex<Vec<bool>>>::default();
    let log = Arc::clone(&seen);
    bench.run(move |pass| {
        log.lock().push(pass.resync_since().is_some());
        let outcome = if log.lock().len() == 3 { Outcome::waiting("for something") } else { Outcome::Done };
        async { Ok(outcome) }.boxed()
    });
    after(RESYNC * 3 / 2).await;
    bench.edit("a", &json!({"spec": {"size": 2}}));
    after(RESYNC * 5 / 2).await;
    // New, resynced, edited, resynced after waiting, and resynced after being done.
    assert_eq!(*seen.lock(), [false, true, false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_deferred_status_is_written_unless_the_pass_polls() {
    let bench = Bench::with([widget("polls"), widget("waits")]).await;
    bench.run(|pass| {
        pass.defer_status();
        let polls = pass.key().name == "polls";
        let poll = Duration::from_secs(10);
        async move { Ok(if polls { Outcome::polling("soon", poll) } else { Outcome::waiting("later") }) }
            .boxed()
    });
    after(1).await;
    assert_eq!(
        ["polls", "waits"].map(|name| bench.stored(name)["status"]["conditions"].is_array()),
        [false, true]
    );
}
