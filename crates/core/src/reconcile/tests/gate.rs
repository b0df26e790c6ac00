use futures::FutureExt;

use super::*;
use crate::Error;

/// Logs each gear that it turns. The second gear is stuck.
struct Gears(Arc<Mutex<Vec<&'static str>>>);

impl Gears {
    fn turn(&self, name: &'static str) -> Result<(), Error> {
        self.0.lock().push(name);
        if name == "second" { Err(Failure::new("turn", "stuck").into()) } else { Ok(()) }
    }
}

impl Executor<Widget> for Gears {
    type Step = &'static str;

    async fn execute(&self, pass: &mut Pass<Widget>, name: &Self::Step) -> Result<()> {
        pass.change(Change::update("gear", *name, "it is due"), async |_| self.turn(name)).await?
    }
}

/// Makes one bookkeeping write, then three changes, of which the second fails.
fn label_then_turn(made: Arc<Mutex<Vec<&'static str>>>) -> Script {
    Box::new(move |pass| {
        let made = Arc::clone(&made);
        async move {
            let gears = Gears(made);

            pass.bookkeeping(Change::update("gear", "label", "it is due"), async |_| gears.turn("label"))
                .await?;
            pass.execute(&gears, &["first", "second", "third"]).await.defer()?;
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
    let entries = bench.plan(label_then_turn(Arc::clone(&made))).await;
    assert_eq!(entries[0]["changes"].as_array().unwrap().len(), 3);
    assert_eq!(entries[0]["bookkeeping"], json!(["add the finalizer", "update gear label: it is due"]));
    assert_eq!((&entries[1]["state"], &entries[1]["bookkeeping"]), (&json!("skipped"), &json!([])));
    assert!(made.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_plan_with_deferred_changes_still_ends_as_changing() {
    let bench = Bench::with([widget("a"), widget_with("b", &deleting())]).await;
    let script: Script = Box::new(|pass| {
        async move {
            for name in ["first", "second"] {
                let changed = pass
                    .change(Change::destroy("gear", name, "it is due"), async |_permit| Result::<()>::Ok(()))
                    .await;
                changed.flatten().defer()?;
            }
            Ok(Outcome::Done)
        }
        .boxed()
    });
    let entries = bench.plan(script).await;
    for entry in [&entries[0], &entries[1]] {
        assert_eq!((&entry["state"], entry["changes"].as_array().unwrap().len()), (&json!("changing"), 2));
    }
}

/// Uses every call that a dry run treats differently, and logs which closures ran.
fn wait_check_change_and_read_back(log: Arc<Mutex<Vec<&'static str>>>) -> Script {
    Box::new(move |pass| {
        let log = Arc::clone(&log);
        async move {
            let note = |what| {
                log.lock().push(what);
                Result::<()>::Ok(())
            };
            pass.when_due(Some(Duration::from_secs(RESYNC)), async |_| note("periodic")).await?;
            pass.before_changes(async { note("before") }).await?;
            let change = Change::create("gear", "g-x7k", "it is missing").with_generated_name("g-x7k", "g-*");
            pass.change(change, async |_| note("change")).await.flatten().defer()?;
            pass.after_changes(async |_| note("after")).await?;
            pass.wait_for(Duration::from_secs(RESYNC), "the gear is cooling")?;
            Ok(Outcome::Done)
        }
        .boxed()
    })
}

#[tokio::test(start_paused = true)]
async fn a_plan_skips_waits_and_the_checks_around_its_changes() {
    let (bench, log) = (Bench::with([widget("a")]).await, Arc::<Mutex<Vec<_>>>::default());
    let entry = &bench.plan(wait_check_change_and_read_back(Arc::clone(&log))).await[0];
    assert_eq!((&entry["state"], &entry["partial"]), (&json!("changing"), &json!(false)));
    assert_eq!(entry["changes"][0]["detail"], "g-*");
    assert_eq!(std::mem::take(&mut *log.lock()), ["periodic"]);

    bench.run_as(Leadership::uncontested(), wait_check_change_and_read_back(Arc::clone(&log)));
    after(0).await;
    assert_eq!(*log.lock(), ["before", "change", "after"]);
    assert_eq!(bench.notes(), ["Created gear g-x7k: it is missing"]);
}
