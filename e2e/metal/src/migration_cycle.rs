//! The life cycle of a shoot that moves to another seed. It runs when the life cycle begins. The first stage
//! migrates it, the second restores it on a new Infrastructure that has only the saved state, and the third
//! deletes it.

use std::cell::Cell;

use anyhow::Result;
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{Actor, LifeCycle, Mask, Stage, Tally};
use keelson_harness::{Kind, Object, witness};
use serde_json::json;

use crate::life_cycle::GardenerCycle;
use crate::{Gardener, Scenario, Shoot, is_ready, operation};

type Managed = GardenerCycle<true>;

pub struct MigrationCycle {
    managed: Managed,
    has_left_old_seed: Cell<bool>,
}

impl MigrationCycle {
    /// Does what gardenlet does between the two operations. No fault interrupts this: it runs in `begin`, or
    /// after the fault.
    async fn hand_over(&self, gardener: &Gardener, shoot: &Shoot) -> Result<()> {
        let migrated = until_migrated(shoot).await?;
        shoot.destroy().await?;
        shoot.certificate.delete().await?;
        self.has_left_old_seed.set(true);
        gardener.api.create(self.managed.draft(gardener).asking_for("wait-for-state").manifest()).await?;
        shoot.patch_status(json!({"state": migrated["status"]["state"]})).await?;
        shoot.ask_for("restore").await
    }
}

impl LifeCycle for MigrationCycle {
    type Fixture = Gardener;

    const NAME: &str = "metal-migration";
    const RECONCILED: &[Kind<'static>] = Managed::RECONCILED;
    const OTHERS: &[Kind<'static>] = Managed::OTHERS;
    const GENERATED: &[Mask] = Managed::GENERATED;
    const ACTORS: &[Actor] = &[Actor::Restored, Actor::Copied];
    /// A migration makes no call to metal-api, so it can rebuild only `status.state`.
    const LOST_IN_RESTORE: &[&str] = &[
        ".status.lastOperation.type",
        ".status.lastOperation.description",
        ".status.nodesCIDR",
        ".status.egressCIDRs",
        ".status.providerStatus",
        "the status names it",
    ];

    fn scenario() -> Scenario {
        Managed::scenario()
    }

    async fn prepare(gardener: &Gardener, proxy: &FaultProxy) -> Result<Self> {
        // The other life cycles cover the creation, so the sweep's proxy does not see it.
        let managed = Managed::prepare(gardener, &FaultProxy::default()).await?;
        gardener.controller.start().await?;
        managed.finish(gardener, Stage::Create).await?;
        witness::stop(gardener).await?;
        gardener.metal.connect(proxy);
        Ok(Self { managed, has_left_old_seed: Cell::new(false) })
    }

    /// gardenlet deletes no shoot that is between two seeds, so such a deletion is left to `finish`.
    async fn begin(&self, gardener: &Gardener, stage: Stage) -> Result<()> {
        let shoot = self.managed.shoot(gardener).await?;
        match stage {
            Stage::Create => shoot.ask_for("migrate").await,
            Stage::Change => self.hand_over(gardener, shoot).await,
            Stage::Delete if self.has_left_old_seed.get() => shoot.delete().await,
            Stage::Delete => Ok(()),
        }
    }

    async fn finish(&self, gardener: &Gardener, stage: Stage) -> Result<()> {
        let shoot = self.managed.shoot(gardener).await?;
        if stage == Stage::Create {
            return until_migrated(shoot).await.map(drop);
        }
        if !self.has_left_old_seed.get() {
            self.hand_over(gardener, shoot).await?;
            shoot.until_ready().await?;
            shoot.delete().await?;
        }
        self.managed.finish(gardener, stage).await
    }

    async fn rotate_credentials(&self, gardener: &Gardener) -> Result<()> {
        self.managed.rotate_credentials(gardener).await
    }

    async fn cloud_state(&self, gardener: &Gardener) -> Result<Vec<String>> {
        self.managed.cloud_state(gardener).await
    }

    async fn tally(&self, gardener: &Gardener) -> Result<Tally> {
        self.managed.tally(gardener).await
    }

    async fn bystanders(&self, gardener: &Gardener) -> Result<String> {
        self.managed.bystanders(gardener).await
    }
}

/// Like gardenlet, this asks again if the status does not show the migration, as after a restore.
async fn until_migrated(shoot: &Shoot) -> Result<Object> {
    let has_migrated = |infra: &Object| is_ready(infra) && operation(infra) == "Migrate Succeeded";
    let is_idle = |infra: &Object| is_ready(infra) || infra.annotation("keelson/migrated").is_some();
    if !has_migrated(&shoot.until("has finished an operation", is_idle).await?) {
        shoot.ask_for("migrate").await?;
    }
    shoot.until("has migrated", has_migrated).await
}
