use futures::FutureExt;

use super::*;
use crate::Error;

/// Takes two seconds, and then records an ID in the spec and, in its first run, turns in the status.
fn record_slowly(pass: &mut Pass<Widget>) -> BoxFuture<'_, Result<Outcome>> {
    async move {
        let is_first = pass.object().spec.id.is_none();
        sleep(Duration::from_secs(2)).await;
        pass.save_with_retry("record the ID", |widget| widget.spec.id = Some("7".into())).await?;
        if is_first {
            pass.status_mut().turns = Some(3);
            pass.retry_status_on_conflict();
        }
        Ok(Outcome::Done)
    }
    .boxed()
}

#[tokio::test(start_paused = true)]
async fn a_result_is_recorded_beside_what_another_writer_changed_meanwhile() {
    let bench = Bench::with([widget("a")]).await;
    bench.run(record_slowly);
    after(1).await;
    let theirs = json!({"type": "Theirs", "status": "True", "reason": "Set", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    bench.edit_unseen("a", &json!({"spec": {"size": 2}, "status": {"conditions": [theirs]}}));
    after(10).await;
    let stored = bench.stored("a");
    assert_eq!((&stored["spec"], &stored["status"]["turns"]), (&json!({"size": 2, "id": "7"}), &json!(3)));
    assert!(stored["status"]["conditions"].as_array().unwrap().iter().any(|it| it["type"] == "Theirs"));
    assert_eq!(bench.runs_of("a"), [0, 2], "the other writer's change gets a pass of its own");
}

#[tokio::test(start_paused = true)]
async fn a_new_object_with_the_same_name_gets_no_write_from_a_pass_over_the_old_object() {
    let bench = Bench::with([widget("a")]).await;
    bench.run(|pass| {
        async move {
            if pass.object().metadata.uid.as_deref() == Some("a") {
                sleep(Duration::from_secs(2)).await;
                pass.status_mut().turns = Some(3);
                pass.retry_status_on_conflict();
            }
            Ok(Outcome::Done)
        }
        .boxed()
    });
    after(1).await;
    bench.api.put(&path("a"), widget_with("a", &json!({"metadata": {"uid": "another"}})));
    after(10).await;
    assert_eq!(
        (&bench.stored("a")["status"]["turns"], &bench.synced("a")["status"]),
        (&Value::Null, &json!("True"))
    );
}

#[tokio::test(start_paused = true)]
async fn passes_that_stay_stale_show_on_the_object_until_one_goes_through() {
    let (bench, start) = (Bench::with([widget("a")]).await, Instant::now());
    bench.run(move |pass| {
        async move {
            let conflict = if start.elapsed().as_secs() < 60 { Err(Error::Stale) } else { Ok(Outcome::Done) };
            pass.change(Change::update("gear", "7", "it is due"), async |_| conflict).await?
        }
        .boxed()
    });
    after(5).await;
    assert_eq!(bench.stored("a")["status"], Value::Null);
    after(50).await;
    let message = bench.synced("a")["message"].to_string();
    assert!(message.contains("failed to update gear 7: each attempt meets a conflict"), "{message}");
    after(RESYNC).await;
    assert_eq!(bench.synced("a")["status"], "True");
}
