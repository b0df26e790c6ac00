//! Shows a provider at work against a real API server and a simulated cloud.

mod cells;
mod crit;
mod gardener;
mod hive;
mod packet;
mod screen;
mod steps;
mod story;
mod vsphere;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use futures::FutureExt;
use keelson_e2e::Operator;
use keelson_e2e::harness::leash;
use keelson_e2e::packet::Packet;
use keelson_e2e::vsphere::Vsphere;
use tokio::signal::unix::{SignalKind, signal};

use crate::screen::Screen;

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Shows a provider at work. `cargo xtask demo` builds and runs this.
#[derive(Parser)]
struct Arguments {
    /// The provider to show
    #[arg(value_enum, default_value_t = Operator::CappPacket)]
    provider: Operator,
    /// Leave everything running after provisioning, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let screen = Screen::new();
    let shown = show(&arguments, &screen).await;
    let cleaned =
        leash::release().and_then(|()| screen.say("\nEverything is stopped, and its files are removed."));
    shown.and_then(|code| cleaned.map(|()| code)).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn show(arguments: &Arguments, screen: &Screen) -> Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let demo = match arguments.provider {
        Operator::CappPacket => story::tell::<Packet>(screen, arguments.keep).boxed_local(),
        Operator::CapvVsphere => story::tell::<Vsphere>(screen, arguments.keep).boxed_local(),
        Operator::CritControlplane => crit::tell(screen, arguments.keep).boxed_local(),
        Operator::HiveMachineset => hive::tell(screen, arguments.keep).boxed_local(),
        Operator::MetalFirewall => gardener::tell(screen, arguments.keep).boxed_local(),
    };
    tokio::select! {
        shown = demo => shown.map(|()| ExitCode::SUCCESS),
        _ = interrupt.recv() => Ok(INTERRUPTED.into()),
        _ = terminate.recv() => Ok(INTERRUPTED.into()),
    }
}
