//! The command line.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Parser};

use crate::suite::{Provider, Suite};

/// Keelson's tasks
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
pub enum Task {
    /// Show a provider at work against a real API server and a simulated cloud
    Demo {
        /// The provider to show. The default needs the fewest tools
        #[arg(value_parser = Provider::named, default_value = "capp-packet")]
        provider: Provider,
        /// Leave everything running after provisioning, until Ctrl-C
        #[arg(long)]
        keep: bool,
    },
    /// Build and run the tests
    Test {
        /// A provider, or a folder of e2e/ [default: all]
        #[arg(value_parser = Suite::named)]
        suite: Option<&'static Suite>,
        /// Arguments for the test binaries, such as a part of a test's name
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Run each life cycle again with faults at its reads and writes
    Sweep(Sweep),
    /// Measure release builds at work and at rest
    Bench(Bench),
    /// Write deploy/<provider>/crds.yaml
    GenCrds {
        #[command(flatten)]
        providers: Providers,
        /// Write nothing, and fail if a file is stale
        #[arg(long)]
        check: bool,
    },
    /// Write manifests and templates, and build archives and images
    Release(Release),
    /// Find or install the programs that the tests need, and print where they are
    Tools {
        /// A provider, or a folder of e2e/ [default: all]
        #[arg(value_parser = Suite::named)]
        suite: Option<&'static Suite>,
    },
}

#[derive(Args, Debug)]
pub struct Providers {
    /// The provider [default: all]
    #[arg(value_parser = Provider::named)]
    provider: Option<Provider>,
}

#[derive(Args, Debug)]
pub struct Sweep {
    #[command(flatten)]
    pub providers: Providers,
    /// Run only these parts of the sweep, which are named as in its summary
    #[arg(long, value_name = "PART,...", requires = "provider")]
    only: Option<String>,
    /// Run only this many cases of each part
    #[arg(long, value_name = "N")]
    sample: Option<String>,
    /// Chooses the sample and the faults that take turns, and is the seed of the first storm
    #[arg(long)]
    seed: Option<String>,
    /// How many storms to run
    #[arg(long, value_name = "N")]
    storms: Option<String>,
    /// Run only the cases whose names contain this. May be repeated
    #[arg(long, requires = "provider")]
    case: Vec<String>,
    /// How many runs are under way at once
    #[arg(long, value_name = "N")]
    jobs: Option<String>,
    /// Repeat the cases that these binaries have already passed
    #[arg(long)]
    afresh: bool,
}

#[derive(Args, Debug)]
pub struct Bench {
    #[command(flatten)]
    providers: Providers,
    /// The size of the fleet
    #[arg(long, value_name = "N")]
    machines: Option<String>,
    /// The Go controller, to be given the same work
    #[arg(long, value_name = "BINARY")]
    peer: Option<String>,
    /// Also measure the memory that this many unrelated Secrets add
    #[arg(long, value_name = "N")]
    secrets: Option<String>,
    /// The sync period at rest
    #[arg(long, value_name = "SECONDS")]
    resync: Option<String>,
    /// Measure this many times, and report the medians
    #[arg(long, value_name = "N")]
    runs: Option<String>,
    /// Take over running servers instead of building them (vSphere only)
    #[arg(long)]
    ready_made: bool,
}

#[derive(Args, Debug)]
pub struct Release {
    #[command(flatten)]
    pub providers: Providers,
    /// The registry that the images are named for
    #[arg(long)]
    pub registry: Option<String>,
    /// Where the files go [default: dist]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Write the manifests alone, and compile nothing
    #[arg(long)]
    pub no_images: bool,
}

impl Providers {
    pub fn chosen(&self) -> Result<Vec<Provider>> {
        self.provider.map_or_else(Provider::all, |provider| Ok(vec![provider]))
    }
}

impl Sweep {
    /// The command line of a provider's e2e binary.
    pub fn arguments(&self) -> Vec<String> {
        let flags = [
            ("only", &self.only),
            ("sample", &self.sample),
            ("seed", &self.seed),
            ("storms", &self.storms),
            ("jobs", &self.jobs),
        ];
        let mut arguments = command_line("sweep", flags);
        arguments.extend(self.case.iter().map(|text| format!("--case={text}")));
        arguments.extend(self.afresh.then(|| "--afresh".to_owned()));
        arguments
    }
}

impl Bench {
    /// With a `--peer`, only the providers that can measure one.
    pub fn providers(&self) -> Result<Vec<Provider>> {
        let mut providers = self.providers.chosen()?;
        providers.retain(|provider| self.peer.is_none() || provider.suite.benchmark_peer);
        ensure!(!providers.is_empty(), "this provider takes no `--peer`");
        Ok(providers)
    }

    /// The command line of a provider's e2e binary.
    pub fn arguments(&self) -> Vec<String> {
        let Self { machines, peer, secrets, resync, runs, .. } = self;
        let flags = [
            ("machines", machines),
            ("peer", peer),
            ("secrets", secrets),
            ("resync", resync),
            ("runs", runs),
        ];
        let mut arguments = command_line("bench", flags);
        arguments.extend(self.ready_made.then(|| "--ready-made".to_owned()));
        arguments
    }
}

fn command_line<const N: usize>(subcommand: &str, flags: [(&str, &Option<String>); N]) -> Vec<String> {
    let given = flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?)));
    [subcommand.to_owned()].into_iter().chain(given).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Task, clap::Error> {
        Task::try_parse_from(["xtask"].into_iter().chain(line.split_whitespace()))
    }

    fn names(providers: Result<Vec<Provider>>) -> Vec<&'static str> {
        providers.unwrap().iter().map(|provider| provider.name).collect()
    }

    #[test]
    fn the_provider_is_optional_and_may_be_named_by_its_folder() {
        for (line, name) in [("demo", "capp-packet"), ("demo --keep hive", "hive-machineset")] {
            let Ok(Task::Demo { provider, .. }) = parse(line) else { panic!("{line}") };
            assert_eq!(provider.name, name);
        }
    }

    #[test]
    fn every_provider_in_deploy_is_found_by_its_folder_in_e2e() {
        let root = crate::cargo::workspace_root();
        let mut deployed = crate::files::entries(&root.join("deploy")).unwrap();
        deployed.retain(|folder| folder.join("deployment.yaml").exists());
        let deployed: Vec<_> = deployed.iter().map(|folder| folder.file_name().unwrap()).collect();

        let Ok(Task::GenCrds { providers, check: true }) = parse("gen-crds --check") else { panic!() };
        assert_eq!(deployed, names(providers.chosen()));
    }

    #[test]
    fn everything_after_the_dashes_goes_to_the_tests() {
        let Ok(Task::Test { suite: None, arguments }) = parse("test -- lifecycle --help") else { panic!() };
        assert_eq!(arguments, ["lifecycle", "--help"]);
    }

    #[test]
    fn the_flags_of_a_sweep_are_passed_on() {
        let Ok(Task::Sweep(sweep)) = parse("sweep hive --afresh --sample 9 --case a --case b") else {
            panic!()
        };
        assert_eq!(sweep.arguments(), ["sweep", "--sample=9", "--case=a", "--case=b", "--afresh"]);
    }

    #[test]
    fn a_peer_implies_the_provider_that_can_measure_one() {
        let Ok(Task::Bench(bench)) = parse("bench --peer manager") else { panic!() };
        assert_eq!(names(bench.providers()), ["capv-vsphere"]);
        assert_eq!(bench.arguments(), ["bench", "--peer=manager"]);

        let Ok(Task::Bench(bench)) = parse("bench capp-packet --peer manager") else { panic!() };
        assert!(bench.providers().is_err());
    }

    #[test]
    fn mistakes_are_named() {
        for (line, complaint) in [
            ("deploy", "unrecognized subcommand 'deploy'"),
            ("demo equinix", "choose from: capp-packet"),
            ("demo install", "choose from: capp-packet"),
            ("demo --check", "unexpected argument '--check'"),
            ("sweep --case x", "<PROVIDER>"),
            ("release --out", "a value is required for '--out"),
            ("release --registry --no-images", "a value is required for '--registry"),
            ("test lifecycle", "choose from: crit-controlplane, harness"),
        ] {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.contains(complaint), "`{line}` gave: {error}");
        }
    }
}
