//! Connects the demo, the life cycles and the fleet to the harness.

use anyhow::Result;
use keelson_harness::Exercises;
use keelson_harness::bench::{Arguments, Figures, measure};
use keelson_harness::demo::Screen;
use keelson_harness::sweep::Sweep;

use crate::Gardener;
use crate::fleet::GardenerFleet;
use crate::life_cycle::GardenerCycle;
use crate::migration_cycle::MigrationCycle;

impl Exercises for Gardener {
    async fn demo(screen: &Screen, keep: bool) -> Result<()> {
        crate::demo::run(screen, keep).await
    }

    async fn sweep(sweep: &mut Sweep) -> Result<()> {
        sweep.run_takeovers::<GardenerCycle<true>>().await?;
        sweep.run_edits::<GardenerCycle<true>>().await?;
        sweep.run_storms::<GardenerCycle<true>>().await?;
        sweep.run::<GardenerCycle<true>>().await?;
        sweep.run::<GardenerCycle<false>>().await?;
        sweep.run::<MigrationCycle>().await
    }

    async fn bench(arguments: &Arguments) -> Result<Figures> {
        measure(&GardenerFleet, arguments).await
    }
}
