//! Runs a provider's life cycles again and again, with each fault at each write. See `docs/reliability.md`.

mod cycles;
mod fault;
mod ledger;
mod oracle;
mod replicas;
mod run;
mod schedule;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use keelson_e2e::Operator;
use keelson_e2e::harness::leash;

use crate::cycles::{CritCycle, GardenerCycle, HiveCycle, PacketCycle, VsphereCycle};
use crate::ledger::Ledger;
use crate::schedule::sweep;

/// Puts each fault at each write of a provider's life cycles. `cargo xtask sweep` builds and runs this.
#[derive(Parser)]
struct Arguments {
    /// The provider to sweep
    #[arg(value_enum)]
    provider: Operator,
    /// Run only this many cases of each life cycle
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// Chooses the sample
    #[arg(long, default_value = "0", requires = "sample")]
    seed: u64,
    /// Run only the cases whose names contain this
    #[arg(long)]
    case: Option<String>,
    /// Cases that run at once
    #[arg(long, default_value = "4", value_name = "N")]
    jobs: NonZeroUsize,
    /// Repeat the cases that these binaries have already passed
    #[arg(long)]
    afresh: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let swept = Box::pin(sweep_provider(&Arguments::parse())).await;
    match swept.and(leash::release()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn sweep_provider(arguments: &Arguments) -> Result<()> {
    let ledger = &mut Ledger::open(arguments.provider.name(), arguments)?;
    match arguments.provider {
        Operator::CappPacket => sweep::<PacketCycle>(arguments, ledger).await?,
        Operator::CapvVsphere => sweep::<VsphereCycle>(arguments, ledger).await?,
        Operator::CritControlplane => sweep::<CritCycle>(arguments, ledger).await?,
        Operator::HiveMachineset => {
            sweep::<HiveCycle<true>>(arguments, ledger).await?;
            sweep::<HiveCycle<false>>(arguments, ledger).await?;
        }
        Operator::MetalFirewall => {
            sweep::<GardenerCycle<true>>(arguments, ledger).await?;
            sweep::<GardenerCycle<false>>(arguments, ledger).await?;
        }
    }
    ensure!(ledger.failed.is_empty(), "{} failed:\n{}", ledger.failed.len(), ledger.failed.join("\n"));
    ensure!(ledger.passed > 0, "no case was run");
    Ok(())
}
