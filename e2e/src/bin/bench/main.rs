//! Measures what a provider costs to run. See `docs/performance.md`.

mod figures;
mod fleets;
mod readiness;
mod run;
mod subject;
mod usage;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use keelson_e2e::Operator;
use keelson_e2e::harness::leash;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::fleets::{CritFleet, GardenerFleet, GoFleet, HiveFleet, PacketFleet, VsphereFleet};
use crate::run::measure;

/// Measures a provider at work and at rest. `cargo xtask bench` builds and runs this.
#[derive(Parser)]
struct Arguments {
    /// The provider to measure
    #[arg(value_enum)]
    provider: Operator,
    /// The size of the fleet: machines, Hive's pools or Gardener's shoots
    #[arg(long, default_value = "100", value_name = "N")]
    machines: NonZeroUsize,
    /// The Go vSphere provider v1.15, to be given the same work
    #[arg(long, value_name = "BINARY")]
    peer: Option<PathBuf>,
    /// Also measure the memory that this many unrelated Secrets add
    #[arg(long, value_name = "N")]
    secrets: Option<NonZeroUsize>,
    /// The sync period at rest [default: 20, or more for a large fleet]
    #[arg(long, value_name = "SECONDS")]
    resync: Option<NonZeroUsize>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let measured = Box::pin(bench(&Arguments::parse())).await;
    match measured.and(leash::release()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn bench(arguments: &Arguments) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it needs Linux");
    ensure!(
        arguments.peer.is_none() || arguments.provider == Operator::CapvVsphere,
        "only capv-vsphere takes a --peer"
    );
    let peer = arguments.peer.as_deref().map(GoFleet::new).transpose()?;
    // Every remote cluster has a port and several connections.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let ours = match arguments.provider {
        Operator::CappPacket => measure(&PacketFleet, arguments).await?,
        Operator::CapvVsphere => measure(&VsphereFleet, arguments).await?,
        Operator::CritControlplane => measure(&CritFleet, arguments).await?,
        Operator::HiveMachineset => measure(&HiveFleet, arguments).await?,
        Operator::MetalFirewall => measure(&GardenerFleet, arguments).await?,
    };
    let theirs = match &peer {
        Some(peer) => Some(measure(peer, arguments).await?),
        None => None,
    };
    print!("{}", ours.table(&arguments.provider.name(), theirs.as_ref()));
    Ok(())
}
