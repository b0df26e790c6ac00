//! Connects the demo, the life cycles and the fleet to the harness.

use anyhow::Result;
use keelson_harness::Exercises;
use keelson_harness::bench::{Arguments, Figures, measure};
use keelson_harness::demo::Screen;
use keelson_harness::sweep::Sweep;

use crate::discovery_cycle::DiscoveryCycle;
use crate::edit_cycle::EditCycle;
use crate::fleet::HiveFleet;
use crate::lease_life_cycle::LeaseCycle;
use crate::life_cycle::HiveCycle;
use crate::{Hive, Platform};

impl Exercises for Hive {
    async fn demo(screen: &Screen, keep: bool) -> Result<()> {
        crate::demo::run(screen, keep).await
    }

    async fn sweep(sweep: &mut Sweep) -> Result<()> {
        sweep.run::<HiveCycle<true>>().await?;
        sweep.run::<HiveCycle<false>>().await?;
        sweep.run::<LeaseCycle>().await?;
        sweep.run::<DiscoveryCycle<{ Platform::Aws as usize }>>().await?;
        sweep.run::<DiscoveryCycle<{ Platform::Azure as usize }>>().await?;
        sweep.run::<DiscoveryCycle<{ Platform::Gcp as usize }>>().await?;
        sweep.run::<DiscoveryCycle<{ Platform::IbmCloud as usize }>>().await?;
        sweep.run_takeovers::<HiveCycle<true>>().await?;
        sweep.run_edits::<EditCycle<{ Platform::Aws as usize }>>().await?;
        sweep.run_edits::<EditCycle<{ Platform::Azure as usize }>>().await?;
        sweep.run_edits::<EditCycle<{ Platform::Gcp as usize }>>().await?;
        sweep.run_edits::<EditCycle<{ Platform::IbmCloud as usize }>>().await?;
        sweep.run_edits::<EditCycle<{ Platform::Nutanix as usize }>>().await?;
        sweep.run_edits::<EditCycle<{ Platform::OpenStack as usize }>>().await?;
        sweep.run_edits::<EditCycle<{ Platform::Vsphere as usize }>>().await?;
        sweep.run_storms::<HiveCycle<true>>().await
    }

    async fn bench(arguments: &Arguments) -> Result<Figures> {
        measure(&HiveFleet, arguments).await
    }
}
