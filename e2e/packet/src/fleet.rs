//! The benchmark fleet: CPEM clusters, each with one control-plane machine and several workers.

use anyhow::Result;
use keelson_harness::bench::{CloudCalls, Fleet};
use keelson_harness::{Kind, Object};

use crate::metal::Request;
use crate::{PACKET_MACHINE, Packet};

pub struct PacketFleet;

impl Fleet for PacketFleet {
    type Fixture = Packet;

    const MEMBERS: &str = "machines";
    const KIND: Kind<'static> = PACKET_MACHINE;

    fn is_ready(machine: &Object) -> bool {
        machine.is("Ready")
    }

    fn cloud_calls(packet: &Packet) -> Result<CloudCalls> {
        Ok(CloudCalls::default().and(&packet.metal.requests(), Request::is_mutating))
    }

    async fn add_cluster(&self, packet: &Packet, name: &str, members: usize) -> Result<()> {
        let cluster = packet.cluster(name).create().await?;
        for number in 0..members {
            let machine = packet.machine(&cluster, &format!("{name}-{number}"));
            if number == 0 { machine.control_plane() } else { machine }.create().await?;
        }
        Ok(())
    }
}
