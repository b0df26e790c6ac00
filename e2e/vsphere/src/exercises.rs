//! Connects the demo, the life cycles and the fleet to the harness.

use anyhow::Result;
use keelson_harness::Exercises;
use keelson_harness::bench::{Arguments, Figures, measure};
use keelson_harness::demo::{Screen, show_machines};
use keelson_harness::sweep::Sweep;

use crate::Vsphere;
use crate::fleet::{GoFleet, VsphereFleet};
use crate::life_cycle::VsphereCycle;

impl Exercises for Vsphere {
    async fn demo(screen: &Screen, keep: bool) -> Result<()> {
        show_machines::<Self>(screen, keep).await
    }

    async fn sweep(sweep: &mut Sweep) -> Result<()> {
        sweep.run::<VsphereCycle<false, 1>>().await?;
        sweep.run::<VsphereCycle<true, 1>>().await?;
        sweep.run_takeovers::<VsphereCycle<false, 1>>().await?;
        sweep.run_edits::<VsphereCycle<false, 1>>().await?;
        sweep.run_storms::<VsphereCycle<true, 3>>().await
    }

    async fn bench(arguments: &Arguments) -> Result<Figures> {
        measure(&VsphereFleet, arguments).await
    }

    async fn bench_peer(arguments: &Arguments) -> Result<Option<Figures>> {
        let Some(binary) = &arguments.peer else { return Ok(None) };
        measure(&GoFleet::new(binary)?, arguments).await.map(Some)
    }
}
