//! The command line.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use crate::release;

/// Each provider's name is that of its binary and of its folder in `deploy/`.
pub const PROVIDERS: [&str; 5] =
    ["capp-packet", "capv-vsphere", "crit-controlplane", "hive-machineset", "metal-firewall"];

pub const USAGE: &str = "\
Usage: cargo xtask <task>

  demo [provider] [--keep]        Show a provider at work against a real API server and a simulated cloud
  test [-- arguments]             Build everything and run every test; the arguments go to the tests
  sweep [provider] [--sample N] [--seed S] [--case C] [--jobs N] [--afresh]
                                  Run each life cycle again with each fault at each of its writes
  bench [provider] [--machines N] [--peer BINARY] [--secrets N] [--resync SECONDS]
                                  Measure release builds at work and at rest; the peer is the Go vSphere provider
  gen-crds [provider] [--check]   Write deploy/<provider>/crds.yaml, or fail if it is stale
  release [provider] [--registry R] [--out DIR] [--no-images]
                                  Write manifests and templates to DIR (dist), and build archives and images
  tools                           Find or install etcd, the Kubernetes programs, vcsim, moto and cloud-init";

#[derive(Debug, PartialEq)]
pub enum Task {
    Demo { provider: &'static str, keep: bool },
    Test { arguments: Vec<String> },
    Sweep { providers: Vec<&'static str>, arguments: Vec<String> },
    Bench { providers: Vec<&'static str>, arguments: Vec<String> },
    GenCrds { providers: Vec<&'static str>, check: bool },
    Release(release::Options),
    Tools,
    Help,
}

impl Task {
    pub fn parse(arguments: &[String]) -> Result<Self> {
        let mut own = arguments.iter().take_while(|argument| *argument != "--");
        if own.any(|argument| argument == "-h" || argument == "--help") {
            return Ok(Self::Help);
        }
        let Some((task, rest)) = arguments.split_first() else { bail!("no task was named") };
        match (task.as_str(), rest) {
            ("demo", _) => {
                let line = Line::parse(rest, &["--keep"], &[])?;
                Ok(Self::Demo { provider: line.provider.unwrap_or(PROVIDERS[0]), keep: line.has("--keep") })
            }
            ("sweep", _) => {
                let line = Line::parse(rest, &["--afresh"], &["--sample", "--seed", "--case", "--jobs"])?;
                ensure!(line.provider.is_some() || !line.has("--case"), "`--case` needs a provider");
                Ok(Self::Sweep { providers: line.providers(), arguments: line.arguments() })
            }
            ("bench", _) => {
                let mut line = Line::parse(rest, &[], &["--machines", "--peer", "--secrets", "--resync"])?;
                if line.has("--peer") {
                    let provider = *line.provider.get_or_insert("capv-vsphere");
                    ensure!(provider == "capv-vsphere", "only capv-vsphere takes a `--peer`");
                }
                Ok(Self::Bench { providers: line.providers(), arguments: line.arguments() })
            }
            ("gen-crds", _) => {
                let line = Line::parse(rest, &["--check"], &[])?;
                Ok(Self::GenCrds { providers: line.providers(), check: line.has("--check") })
            }
            ("release", _) => {
                let line = Line::parse(rest, &["--no-images"], &["--registry", "--out"])?;
                Ok(Self::Release(release::Options {
                    providers: line.providers(),
                    registry: line.value("--registry").map(|registry| registry.trim_end_matches('/').into()),
                    out: line.value("--out").map(Into::into),
                    images: !line.has("--no-images"),
                }))
            }
            ("test", []) => Ok(Self::Test { arguments: Vec::new() }),
            ("test", [dashes, arguments @ ..]) if dashes == "--" => {
                Ok(Self::Test { arguments: arguments.to_vec() })
            }
            ("tools", []) => Ok(Self::Tools),
            ("help", _) => Ok(Self::Help),
            ("test" | "tools", [extra, ..]) => bail!("unexpected argument `{extra}`"),
            _ => bail!("unknown task `{task}`"),
        }
    }
}

/// An optional provider, and flags, in any order.
#[derive(Default)]
struct Line<'a> {
    provider: Option<&'static str>,
    flags: BTreeMap<&'a str, &'a str>,
}

impl<'a> Line<'a> {
    fn parse(arguments: &'a [String], switches: &[&str], settings: &[&str]) -> Result<Self> {
        let (mut line, mut arguments) = (Self::default(), arguments.iter().map(String::as_str));
        while let Some(argument) = arguments.next() {
            let (flag, attached) = argument.split_once('=').map_or((argument, None), |(a, b)| (a, Some(b)));
            if switches.contains(&argument) {
                line.flags.insert(argument, "");
            } else if settings.contains(&flag) {
                let value = attached.or_else(|| arguments.next());
                let value = value.filter(|value| !value.is_empty() && !value.starts_with('-'));
                line.flags.insert(flag, value.with_context(|| format!("`{flag}` needs a value"))?);
            } else if argument.starts_with('-') || line.provider.is_some() {
                bail!("unexpected argument `{argument}`");
            } else {
                let known = PROVIDERS.into_iter().find(|known| *known == argument);
                line.provider = Some(known.with_context(|| {
                    format!("unknown provider `{argument}`; choose from: {}", PROVIDERS.join(", "))
                })?);
            }
        }
        Ok(line)
    }

    fn providers(&self) -> Vec<&'static str> {
        self.provider.map_or_else(|| PROVIDERS.to_vec(), |provider| vec![provider])
    }

    /// The flags, for another program.
    fn arguments(&self) -> Vec<String> {
        let words = self.flags.iter().flat_map(|(flag, value)| [*flag, *value]);
        words.filter(|word| !word.is_empty()).map(String::from).collect()
    }

    fn has(&self, switch: &str) -> bool {
        self.flags.contains_key(switch)
    }

    fn value(&self, flag: &str) -> Option<&'a str> {
        self.flags.get(flag).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Task> {
        Task::parse(&line.split_whitespace().map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn the_provider_is_optional_and_may_follow_the_switch() {
        assert_eq!(parse("demo").unwrap(), Task::Demo { provider: "capp-packet", keep: false });
        assert_eq!(
            parse("demo --keep capp-packet").unwrap(),
            Task::Demo { provider: "capp-packet", keep: true }
        );
        assert_eq!(
            parse("gen-crds --check").unwrap(),
            Task::GenCrds { providers: PROVIDERS.to_vec(), check: true }
        );
    }

    #[test]
    fn everything_after_the_dashes_goes_to_the_tests() {
        let arguments = vec!["lifecycle".to_owned(), "--help".to_owned()];
        assert_eq!(parse("test -- lifecycle --help").unwrap(), Task::Test { arguments });
    }

    #[test]
    fn the_flags_of_a_sweep_are_passed_on() {
        let arguments = ["--afresh", "--sample", "9"].map(String::from).to_vec();
        assert_eq!(
            parse("sweep --sample=9 --afresh").unwrap(),
            Task::Sweep { providers: PROVIDERS.to_vec(), arguments }
        );
    }

    #[test]
    fn a_peer_implies_vsphere() {
        let arguments = ["--peer", "manager"].map(String::from).to_vec();
        assert_eq!(
            parse("bench --peer manager").unwrap(),
            Task::Bench { providers: vec!["capv-vsphere"], arguments }
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (line, complaint) in [
            ("", "no task"),
            ("deploy", "unknown task `deploy`"),
            ("demo packet", "choose from: capp-packet"),
            ("demo --check", "unexpected argument `--check`"),
            ("sweep --case x", "`--case` needs a provider"),
            ("bench capp-packet --peer manager", "only capv-vsphere"),
            ("release --out", "`--out` needs a value"),
            ("release --registry --no-images", "`--registry` needs a value"),
            ("test lifecycle", "unexpected argument `lifecycle`"),
        ] {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.contains(complaint), "`{line}` gave: {error}");
        }
    }
}
