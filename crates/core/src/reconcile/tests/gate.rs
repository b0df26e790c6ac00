use futures::FutureExt;

use super::*;
use crate::Error;

/// Keeps books, then makes three changes of which the second fails.
fn label_then_turn(made: Arc<Mutex<Vec<&'static str>>>) -> Script {
    Box::new(move |pass| {
        let made = Arc::clone(&made);
        async move {
            let make = |name: &'static str| {
                made.lock().push(name);
                if name == "second" { Err(Error::from(Failure::new("turn", "stuck"))) } else { Ok(()) }
            };
            pass.bookkeeping(Change::update("gear", "label", "it is due"), async |_| make("label")).await?;
            for name in ["first", "second", "third"] {
                past_plan(
                    pass.change(Change::update("gear", name, "it is due"), async |_| make(name))
                        .await
                        .flatten(),
                )?;
            }
            Ok(Outcome::Done)
        }
        .boxed()
    })
}

#[tokio::test(start_paused = true)]
async fn changes_in_order_stop_at_the_first_failure() {
    let (bench, made) = (Bench::with([widget("a")]).await, Arc::default());
    bench.run_as(Leadership::uncontested(), label_then_turn(Arc::clone(&made)));
    after(0).await;
    assert_eq!(*made.lock(), ["label", "first", "second"]);
    assert_eq!(bench.synced("a")["message"], "failed to turn: stuck");
}

#[tokio::test(start_paused = true)]
async fn a_plan_lists_all_changes_in_order_and_the_bookkeeping_apart() {
    let (bench, made) = (Bench::with([widget("a"), widget("skipped")]).await, Arc::default());
    let (controller, context) = bench.controller(Mode::Plan, label_then_turn(Arc::clone(&made)));
    let entries = serde_json::to_value(controller.plan(&context, &Progress::default()).await).unwrap();
    assert_eq!(entries[0]["changes"].as_array().unwrap().len(), 3);
    assert_eq!(entries[0]["bookkeeping"], json!(["add the finalizer", "update gear label: it is due"]));
    assert_eq!((&entries[1]["state"], &entries[1]["bookkeeping"]), (&json!("skipped"), &json!([])));
    assert!(made.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_goes_past_its_changes_still_ends_as_changing() {
    let bench = Bench::with([widget("a"), widget_with("b", &deleting())]).await;
    let script: Script = Box::new(|pass| {
        async move {
            for name in ["first", "second"] {
                let changed = pass
                    .change(Change::destroy("gear", name, "it is due"), async |_permit| Result::<()>::Ok(()))
                    .await;
                past_plan(changed.flatten())?;
            }
            Ok(Outcome::Done)
        }
        .boxed()
    });
    let (controller, context) = bench.controller(Mode::Plan, script);
    let entries = serde_json::to_value(controller.plan(&context, &Progress::default()).await).unwrap();
    for entry in [&entries[0], &entries[1]] {
        assert_eq!((&entry["state"], entry["changes"].as_array().unwrap().len()), (&json!("changing"), 2));
    }
}
