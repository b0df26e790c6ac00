use std::convert::Infallible;

use futures::FutureExt;

use super::*;
use crate::reconcile::intent::ANNOTATION;

/// Announces a create and makes it. The cloud never shows the result.
fn create_blindly(pass: &mut Pass<Widget>) -> BoxFuture<'_, Result<Outcome>> {
    async move {
        pass.declare_intent(|_| {}).await?;
        let _ = pass
            .change(Change::create("gear", "7", "it is missing"), async |_permit| Ok::<_, Infallible>(()))
            .await?;
        Ok(Outcome::polling("not seen yet", Duration::from_secs(1)))
    }
    .boxed()
}

fn creates(bench: &Bench) -> usize {
    bench.notes().iter().filter(|note| *note == "Created gear 7: it is missing").count()
}

#[tokio::test(start_paused = true)]
async fn no_second_create_follows_within_the_settle_time() {
    let bench = Bench::with([widget("a")]).await;
    bench.run(create_blindly);
    after(SETTLE_TIME - 1).await;
    assert_eq!(creates(&bench), 1);
    after(2).await;
    assert_eq!(creates(&bench), 2);
}

#[tokio::test(start_paused = true)]
async fn an_inherited_intent_is_waited_out_whatever_time_it_bears() {
    let intent = json!({"metadata": {"annotations": {ANNOTATION: "2001-01-01T00:00:00Z"}}});
    let bench = Bench::with([widget_with("a", &intent)]).await;
    bench.run(create_blindly);
    after(SETTLE_TIME - 1).await;
    assert_eq!(creates(&bench), 0);
    after(2).await;
    assert_eq!(creates(&bench), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stale_object_creates_nothing_even_if_the_watch_never_catches_up() {
    let bench = Bench::with([widget_with("a", &json!({"metadata": {"finalizers": [FINALIZER]}}))]).await;
    bench.edit_unseen("a", &json!({"spec": {"id": "7"}}));
    bench.run(|pass| match pass.object().spec.id {
        Some(_) => async { Ok(Outcome::Done) }.boxed(),
        None => create_blindly(pass),
    });
    after(1).await;
    assert_eq!((creates(&bench), bench.runs_of("a")), (0, vec![0, 0]));
    assert_eq!(bench.synced("a")["status"], "True");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_created_while_the_finalizer_cannot_be_stored() {
    let bench = Bench::with([widget("a")]).await;
    bench.api.forbid(Some("PATCH"));
    bench.run(create_blindly);
    after(5).await;
    assert!(bench.runs_of("a").is_empty());
    bench.api.forbid(None);
    after(5).await;
    assert_eq!((creates(&bench), &bench.stored("a")["metadata"]["finalizers"]), (1, &json!([FINALIZER])));
}

#[tokio::test(start_paused = true)]
async fn a_result_is_recorded_even_if_the_object_changed_meanwhile() {
    let bench = Bench::with([widget("a")]).await;
    bench.run(|pass| {
        async move {
            sleep(Duration::from_secs(2)).await;
            pass.record("record the ID", |widget| widget.spec.id = Some("7".into())).await?;
            Ok(Outcome::Done)
        }
        .boxed()
    });
    after(1).await;
    bench.edit_unseen("a", &json!({"spec": {"size": 2}}));
    after(10).await;
    assert_eq!(bench.stored("a")["spec"], json!({"size": 2, "id": "7"}));
    assert_eq!(bench.runs_of("a"), [0, 2], "the other writer's change gets a pass of its own");
}

#[tokio::test(start_paused = true)]
async fn the_gate_is_shut_once_leadership_has_lapsed() {
    let bench = Bench::with([widget("a")]).await;
    let script: Script = Box::new(|pass| {
        async move {
            sleep(Duration::from_secs(11)).await;
            create_blindly(pass).await
        }
        .boxed()
    });
    bench.run_as(Leadership::until(Instant::now() + Duration::from_secs(10)), script);
    after(60).await;
    assert_eq!((creates(&bench), bench.api.count("PATCH")), (0, 1), "only the finalizer was in time");
}

#[tokio::test(start_paused = true)]
async fn a_plan_records_the_change_and_writes_nothing() {
    let bench = Bench::with([widget("a"), widget("paused")]).await;
    let (controller, context) = bench.controller(Mode::Plan, Box::new(create_blindly));
    let entries = serde_json::to_value(controller.plan(&context, &Progress::default()).await).unwrap();
    assert_eq!(
        entries[0]["changes"],
        json!([{"action": "create", "resource": "gear", "detail": "7", "reason": "it is missing", "destructive": false}])
    );
    assert_eq!(entries[0]["bookkeeping"], json!(["add the finalizer", "record the intent to create"]));
    assert_eq!(entries[1]["state"], "skipped");
    assert_eq!(bench.api.count("PATCH") + bench.api.count("POST"), 0);
}
