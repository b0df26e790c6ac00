//! A fake cloud whose resources are called gears. Its lists and replies can be made to fail.

use futures::FutureExt;

use super::*;
use crate::Error;

#[derive(Clone, Default)]
pub(super) struct Cloud(Arc<Mutex<State>>);

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fault that a test turns on")]
pub(super) struct State {
    pub gears: Vec<String>,
    pub creates: usize,
    /// Gears that no search shows.
    pub unlisted: Vec<String>,
    /// Gears that belong to another object.
    pub foreign: Vec<String>,
    /// The Go controller may have created a gear without recording it.
    pub is_taken_over: bool,
    pub loses_replies: bool,
    pub refuses_searches: bool,
    pub ignores_destroys: bool,
}

impl Cloud {
    pub fn with(edit: impl FnOnce(&mut State)) -> Self {
        let cloud = Self::default();
        edit(&mut cloud.state());
        cloud
    }

    pub fn state(&self) -> parking_lot::MutexGuard<'_, State> {
        self.0.lock()
    }

    /// A script that ensures one gear for the Widget, and destroys it on deletion.
    pub fn script(&self) -> Script {
        let cloud = self.clone();
        Box::new(move |pass| {
            let mut cloud = cloud.clone();
            async move {
                if pass.is_deleting() {
                    return pass.destroy(&mut cloud).await.map(|()| Outcome::Done);
                }
                match pass.ensure(&mut cloud).await? {
                    Ensured::Found { .. } => Ok(Outcome::Done),
                    Ensured::Created(_) => Ok(Outcome::polling("not seen yet", Duration::from_secs(1))),
                    Ensured::Gone => Err(Failure::new("find the gear", "it is gone").into()),
                }
            }
            .boxed()
        })
    }
}

impl Locator<Widget> for Cloud {
    type Resource = String;

    fn id(gear: &String) -> String {
        gear.clone()
    }

    fn recorded_ids(&self, pass: &Pass<Widget>) -> Result<Vec<String>> {
        Ok(pass.object().spec.id.iter().cloned().collect())
    }

    async fn read(&mut self, _: &mut Pass<Widget>, id: &str) -> Result<Option<String>> {
        Ok(self.state().gears.iter().find(|gear| *gear == id).cloned())
    }

    async fn search(&mut self, _: &mut Pass<Widget>) -> Result<Vec<String>> {
        let state = self.state();
        if state.refuses_searches {
            return Err(Failure::new("search", "refused").into());
        }
        Ok(state.gears.iter().filter(|gear| !state.unlisted.contains(gear)).cloned().collect())
    }

    async fn check_ownership(&mut self, _: &mut Pass<Widget>, gear: &String) -> Result<Ownership> {
        let is_foreign = self.state().foreign.contains(gear);
        Ok(if is_foreign { Ownership::Foreign(Failure::new("use it", "it is b's")) } else { Ownership::Ours })
    }

    fn needs_second_search(&self, _: &Pass<Widget>, seen: &Observation<String>) -> bool {
        self.state().is_taken_over && seen.ours.is_empty()
    }

    fn record(&self, ours: &[String], widget: &mut Widget) {
        if let Some(gear) = ours.first() {
            widget.spec.id = Some(gear.clone());
        }
    }
}

impl Creator<Widget> for Cloud {
    type Request = ();
    type Reply = String;
    type Error = &'static str;

    async fn prepare(&mut self, _: &mut Pass<Widget>) -> Result<()> {
        Ok(())
    }

    fn describe(&self, (): &()) -> Change {
        Change::create("gear", "a", "it is missing")
    }

    async fn create(&self, _: CreatePermit<'_>, (): &()) -> Result<String, &'static str> {
        let mut state = self.state();
        state.creates += 1;
        let gear = state.creates.to_string();
        state.gears.push(gear.clone());
        if state.loses_replies { Err("no reply") } else { Ok(gear) }
    }

    fn is_refusal(_: &&'static str) -> bool {
        false
    }

    fn record_reply(&self, gear: &String, widget: &mut Widget) {
        widget.spec.id = Some(gear.clone());
    }

    fn explain(&self, _: &mut Pass<Widget>, (): &(), error: &&'static str) -> Failure {
        Failure::new("create the gear", error)
    }
}

impl Destroyer<Widget> for Cloud {
    type Accepted = ();

    fn may_exist_unrecorded(&self, _: &Pass<Widget>) -> bool {
        false
    }

    fn describe_destroy(&self, gear: &String) -> Change {
        Change::destroy("gear", gear, "it is due")
    }

    async fn destroy(&self, _: DestroyPermit<'_>, gear: &String) -> Result<(), Error> {
        let mut state = self.state();
        if !state.ignores_destroys {
            state.gears.retain(|other| other != gear);
            // The list catches up at this very moment.
            state.unlisted.clear();
        }
        Ok(())
    }
}
