use futures::FutureExt;

use super::*;

fn message(bench: &Bench, name: &str) -> String {
    bench.synced(name)["message"].as_str().unwrap().to_owned()
}

#[tokio::test(start_paused = true)]
async fn a_panic_or_a_hang_fails_only_its_own_object() {
    let bench = Bench::with([widget("panics"), widget("hangs"), widget("works")]).await;
    bench.run(|pass| {
        async move {
            match pass.key().name.as_str() {
                "panics" => panic!("on purpose"),
                "hangs" => std::future::pending().await,
                _ => Ok(Outcome::Done),
            }
        }
        .boxed()
    });
    after(0).await;
    assert_eq!(bench.synced("works")["status"], "True");
    assert!(message(&bench, "panics").contains("hit a bug"));
    let panics = "controller_runtime_reconcile_panics_total{controller=\"widget\"} 1\n";
    assert!(bench.metrics.encode().unwrap().contains(panics));
    after(DEADLINE).await;
    assert!(message(&bench, "hangs").contains("longer than 120s"));
}

#[tokio::test(start_paused = true)]
async fn an_undecodable_object_gets_one_status_write_and_keeps_its_other_fields() {
    let theirs = json!({"type": "Theirs", "status": "True", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let mut broken = widget_with("broken", &deleting());
    broken["status"] = json!({"turns": "many", "conditions": [theirs]});
    let bench = Bench::with([broken, widget("sound")]).await;
    bench.run(|_| async { Ok(Outcome::Done) }.boxed());
    after(RESYNC * 2).await;

    assert!(message(&bench, "broken").contains("status.turns: invalid type"));
    let stored = bench.stored("broken");
    assert_eq!((&stored["status"]["turns"], &stored["status"]["conditions"][0]), (&json!("many"), &theirs));
    assert_eq!(bench.api.count("PATCH /apis/test/v1/namespaces/default/widgets/broken"), 1);
    assert_eq!(bench.synced("sound")["status"], "True");

    bench.edit("broken", &json!({"status": {"turns": 1}}));
    after(0).await;
    assert_eq!(bench.api.get(&path("broken")), None);
}

#[tokio::test(start_paused = true)]
async fn each_new_message_gets_an_event_that_fits_and_a_repeat_gets_none() {
    let bench = Bench::with([widget("a")]).await;
    let start = Instant::now();
    bench.run(move |_| {
        let cause = if start.elapsed().as_secs() < 5 { "first".into() } else { "é".repeat(1000) };
        async move { Err(Failure::new("turn", cause).into()) }.boxed()
    });
    after(60).await;
    assert_eq!(
        bench.notes(),
        ["failed to turn: first".to_owned(), format!("failed to turn: {}", "é".repeat(504))]
    );
}

#[tokio::test(start_paused = true)]
async fn an_event_that_cannot_be_sent_fails_nothing() {
    let bench = Bench::with([widget("a")]).await;
    bench.api.forbid(Some("events"));
    bench.run(|pass| {
        pass.emit_warning("Odd", "something odd".into());
        async { Ok(Outcome::Done) }.boxed()
    });
    after(60).await;
    assert_eq!((bench.api.count("events"), bench.runs_of("a").len()), (1, 1));
    assert_eq!(bench.synced("a")["status"], "True");
}

#[tokio::test(start_paused = true)]
async fn a_pass_continues_after_saving_its_status_only_if_the_object_was_current() {
    let bench = Bench::with([widget_with("a", &json!({"metadata": {"finalizers": [FINALIZER]}}))]).await;
    bench.edit_unseen("a", &json!({"spec": {"size": 2}}));
    let reached = Arc::new(Mutex::new(Vec::new()));
    let (api, log) = (bench.api.clone(), Arc::clone(&reached));
    bench.run(move |pass| {
        let (api, log) = (api.clone(), Arc::clone(&log));
        async move {
            let size = pass.object().spec.size;
            pass.retry_status_on_conflict();
            *pass.status_mut().turns.get_or_insert_default() += 1;
            pass.save_status().await?;
            log.lock().push((size, api.get(&path("a")).unwrap()["status"]["turns"].clone()));
            Ok(Outcome::Done)
        }
        .boxed()
    });
    after(10).await;
    assert_eq!(*reached.lock(), [(2, json!(2))], "the stale pass stored its record, and went no further");
}
