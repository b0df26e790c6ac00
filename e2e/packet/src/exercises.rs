//! Connects the demo, the life cycles and the fleet to the harness.

use anyhow::Result;
use keelson_harness::Exercises;
use keelson_harness::bench::{Arguments, Figures, measure};
use keelson_harness::demo::{Screen, show_machines};
use keelson_harness::sweep::Sweep;

use crate::Packet;
use crate::fleet::PacketFleet;
use crate::life_cycle::PacketCycle;

impl Exercises for Packet {
    async fn demo(screen: &Screen, keep: bool) -> Result<()> {
        show_machines::<Self>(screen, keep).await
    }

    async fn sweep(sweep: &mut Sweep) -> Result<()> {
        sweep.run::<PacketCycle<1>>().await?;
        sweep.run_takeovers::<PacketCycle<1>>().await?;
        sweep.run_edits::<PacketCycle<1>>().await?;
        sweep.run_storms::<PacketCycle<3>>().await
    }

    async fn bench(arguments: &Arguments) -> Result<Figures> {
        measure(&PacketFleet, arguments).await
    }
}
