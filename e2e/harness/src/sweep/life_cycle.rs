//! The life cycle that each provider supplies to the sweep, and how the oracle reads its simulator.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{Actor, Mask, Meddling};
use crate::fault_proxy::FaultProxy;
use crate::read_faults::ReadPoint;
use crate::{Api, Fixture, Kind, Object, Scenario, eventually, witness};

/// The parts of a life cycle.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Stage {
    /// The first objects are created.
    Create,
    /// Objects are edited or added.
    Change,
    /// Everything is deleted.
    Delete,
}

impl Stage {
    /// All stages, in the order in which they run.
    pub const ALL: [Self; 3] = [Self::Create, Self::Change, Self::Delete];

    /// The stage of a read. It is `None` while the controller starts.
    pub(super) fn of(read: &ReadPoint) -> Option<Self> {
        Self::ALL.into_iter().find(|stage| read.stage == format!("{stage:?}"))
    }
}

/// How many resources of each type have ever been created.
pub type Tally = Vec<(&'static str, usize)>;

/// A short sequence of create, change and delete. The sweep repeats it with other faults in each run.
#[expect(async_fn_in_trait, reason = "these futures never move to another thread")]
pub trait LifeCycle: Sized {
    /// The provider's fixture.
    type Fixture: Fixture;

    /// The first part of the name of each case.
    const NAME: &str;
    /// The kinds that the controller reconciles.
    const RECONCILED: &[Kind<'static>];
    /// The other kinds that the controller writes.
    const OTHERS: &[Kind<'static>];
    /// The values that the controller or the simulator generates, apart from UUIDs and times.
    const GENERATED: &[Mask];
    /// What others do during the life cycle.
    const ACTORS: &[Actor];
    /// Parts of the facts that show how an object was first reconciled, which a restored object cannot know.
    const LOST_IN_RESTORE: &[&str] = &[];
    /// The flags of [`Self::scenario`] that the last release does not have.
    const NEW_FLAGS: &[&str] = &[];
    /// The writes that create and destroy a machine. [`Actor::Machines`] acts only between them.
    const MACHINE_WRITES: Option<[&str; 2]> = None;

    /// Whether faults are injected at requests with this operation. A life cycle that shares most of its
    /// path with another leaves that part out.
    fn covers(_operation: &str) -> bool {
        true
    }

    /// Whether a backup of the object would hold what it needs to find its resources. An object for which it
    /// would not is left as it is in a restore.
    fn is_restorable(_object: &Object) -> bool {
        true
    }

    /// The set-up of each run.
    fn scenario() -> Scenario<Self::Fixture>;

    /// Connects the simulator to the proxy. Also creates the bystanders: similar-looking resources of another
    /// tenant, which the controller must not touch.
    async fn prepare(fixture: &Self::Fixture, proxy: &FaultProxy) -> Result<Self>;

    /// Leaves a running fleet as the Go controller would have, in place of the first stage. Our controller
    /// is not running, and must be stopped again if this starts it.
    async fn leave_as_go_did(&self, _: &Self::Fixture) -> Result<()> {
        bail!("{} has no takeover", Self::NAME)
    }

    /// Makes the edits that begin a stage, without waiting. The deletion stage may begin at any time.
    async fn begin(&self, fixture: &Self::Fixture, stage: Stage) -> Result<()>;

    /// Acts as Cluster API or gardenlet until the stage has ended. The future may be dropped at any point,
    /// and the call repeated.
    async fn finish(&self, fixture: &Self::Fixture, stage: Stage) -> Result<()>;

    /// Revokes the credentials in use, and puts new ones where the controller looks for them.
    async fn rotate_credentials(&self, fixture: &Self::Fixture) -> Result<()>;

    /// Called just before the objects are replaced by those of an older backup.
    async fn before_rollback(&self, _: &Self::Fixture, _backup: &[Object]) -> Result<()> {
        Ok(())
    }

    /// Changes each machine in the cloud by hand.
    async fn meddle(&self, _: &Self::Fixture, meddling: Meddling) -> Result<()> {
        bail!("{} cannot have its machines {meddling:?}", Self::NAME)
    }

    /// Facts about every cloud resource except the bystanders. Once masked, they must be identical between runs.
    async fn cloud_state(&self, fixture: &Self::Fixture) -> Result<Vec<String>>;

    /// Counts the resources that the simulator has ever created.
    async fn tally(&self, fixture: &Self::Fixture) -> Result<Tally>;

    /// A complete description of the other tenant's resources.
    async fn bystanders(&self, fixture: &Self::Fixture) -> Result<String>;
}

/// Lets our controller run the first stage, stops it, and takes from the objects what only Keelson writes.
pub async fn build_and_forget<C: LifeCycle>(cycle: &C, fixture: &C::Fixture) -> Result<()> {
    fixture.controller.start().await?;
    cycle.begin(fixture, Stage::Create).await?;
    cycle.finish(fixture, Stage::Create).await?;
    witness::stop(fixture).await?;
    for &kind in C::RECONCILED {
        for object in fixture.api.list(kind).await? {
            let keys = object["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys());
            let removed: Value =
                keys.filter(|key| key.starts_with("keelson/")).map(|key| (key, ())).collect();
            let kept: Vec<_> =
                object.items("/status/conditions").filter(|it| it["type"] != "Synced").collect();
            let handle = fixture.api.handle(&object);
            // A list of one empty entry clears the managed fields, which name the writer.
            handle.patch(json!({"metadata": {"annotations": removed, "managedFields": [{}]}})).await?;
            handle.patch_status(json!({"conditions": kept})).await?;
        }
    }
    Ok(())
}

/// Deletes every object of a kind, and does not wait.
pub async fn delete_all(api: &Api, kind: Kind<'_>) -> Result<()> {
    for object in api.list(kind).await? {
        api.handle(&object).delete().await?;
    }
    Ok(())
}

/// Deletes each kind after the previous kind is gone, as Cluster API does.
pub async fn delete_in_order(api: &Api, kinds: &[Kind<'_>]) -> Result<()> {
    for &kind in kinds {
        delete_all(api, kind).await?;
        until_none(api, kind).await?;
    }
    Ok(())
}

/// Waits until no object of a kind is left.
pub async fn until_none(api: &Api, kind: Kind<'_>) -> Result<()> {
    eventually(&format!("no {} is left", kind.kind), async || api.list(kind).await, Vec::is_empty)
        .await
        .map(drop)
}
