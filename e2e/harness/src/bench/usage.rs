//! The CPU time and memory of processes, from Linux's `/proc`.

use std::fs;

use anyhow::{Context, Result};

/// The unit of the times in `/proc`, on every architecture.
const TICKS_PER_SECOND: f64 = 100.0;

/// CPU time so far, in seconds.
#[derive(Default)]
pub struct Cpu {
    pub controller: f64,
    /// etcd and the Kubernetes servers.
    pub servers: f64,
    /// This process, which contains most simulators, and the simulators that run as child processes.
    pub simulators: f64,
}

impl Cpu {
    /// The CPU time of this process and its children, one of which is the controller.
    pub fn now(controller: u32) -> Result<Self> {
        let (mut cpu, own) = (Self::default(), std::process::id());
        // Not every entry is a process, and a process may end at any time.
        let stats = fs::read_dir("/proc")?
            .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
        for stat in stats.filter_map(|text| Stat::parse(&text)).filter(|it| it.id == own || it.parent == own)
        {
            if stat.id == controller {
                cpu.controller += stat.seconds;
            } else if stat.name == "etcd" || stat.name.starts_with("kube-") {
                cpu.servers += stat.seconds;
            } else {
                cpu.simulators += stat.seconds;
            }
        }
        Ok(cpu)
    }
}

#[derive(Debug, PartialEq)]
struct Stat {
    id: u32,
    name: String,
    parent: u32,
    seconds: f64,
}

impl Stat {
    fn parse(text: &str) -> Option<Self> {
        let (id, rest) = text.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        let number = |place| rest.split(' ').nth(place)?.parse::<u32>().ok();
        let seconds = (f64::from(number(11)?) + f64::from(number(12)?)) / TICKS_PER_SECOND;
        Some(Self { id: id.parse().ok()?, name: name.into(), parent: number(1)?, seconds })
    }
}

/// Resident memory in MiB, the pages of the program itself included.
pub struct Memory {
    pub now: f64,
    pub peak: f64,
}

impl Memory {
    pub fn of(process: u32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{process}/status"))?;
        let field = |name: &str| {
            let text = status.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB"));
            anyhow::Ok(text.with_context(|| format!("the process has no {name}"))?.parse::<f64>()? / 1024.0)
        };
        Ok(Self { now: field("VmRSS:")?, peak: field("VmHWM:")? })
    }
}

/// The size of the program that a process runs, in MiB.
pub fn program_size(process: u32) -> Result<f64> {
    let bytes = u32::try_from(fs::metadata(format!("/proc/{process}/exe"))?.len())?;
    Ok(f64::from(bytes) / f64::from(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_counts_its_own_user_and_system_time() {
        let stat = Stat::parse("7 (a b) c) S 3 7 7 0 -1 4194560 900 0 3 0 150 25 8 9 20");
        assert_eq!(stat, Some(Stat { id: 7, name: "a b) c".into(), parent: 3, seconds: 1.75 }));
    }
}
