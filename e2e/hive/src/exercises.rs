//! Connects the demo, the life cycles and the fleet to the harness.

use anyhow::Result;
use keelson_harness::Exercises;
use keelson_harness::bench::{Arguments, Figures, measure};
use keelson_harness::demo::Screen;
use keelson_harness::sweep::Sweep;

use crate::Hive;
use crate::fleet::HiveFleet;
use crate::lease_life_cycle::LeaseCycle;
use crate::life_cycle::HiveCycle;

impl Exercises for Hive {
    async fn demo(screen: &Screen, keep: bool) -> Result<()> {
        crate::demo::run(screen, keep).await
    }

    async fn sweep(sweep: &mut Sweep) -> Result<()> {
        sweep.run::<HiveCycle<true>>().await?;
        sweep.run::<HiveCycle<false>>().await?;
        sweep.run::<LeaseCycle>().await
    }

    async fn bench(arguments: &Arguments) -> Result<Figures> {
        measure(&HiveFleet, arguments).await
    }
}
