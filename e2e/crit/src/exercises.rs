//! Connects the demo, the life cycles and the fleet to the harness.

use anyhow::Result;
use keelson_harness::Exercises;
use keelson_harness::bench::{Arguments, Figures, measure};
use keelson_harness::demo::Screen;
use keelson_harness::sweep::Sweep;

use crate::Crit;
use crate::etcd_cycle::EtcdCycle;
use crate::fleet::CritFleet;
use crate::life_cycle::CritCycle;

impl Exercises for Crit {
    async fn demo(screen: &Screen, keep: bool) -> Result<()> {
        crate::demo::run(screen, keep).await
    }

    async fn sweep(sweep: &mut Sweep) -> Result<()> {
        sweep.run::<CritCycle>().await?;
        sweep.run::<EtcdCycle>().await?;
        sweep.run_takeovers::<CritCycle>().await?;
        sweep.run_edits::<CritCycle>().await?;
        sweep.run_storms::<EtcdCycle>().await
    }

    async fn bench(arguments: &Arguments) -> Result<Figures> {
        measure(&CritFleet, arguments).await
    }
}
