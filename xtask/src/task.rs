//! The command line.

use anyhow::{Context, Result, bail};

/// Each provider's name is that of its binary and of its folder in `deploy/`.
pub const PROVIDERS: [&str; 5] =
    ["capp-packet", "capv-vsphere", "crit-controlplane", "hive-machineset", "metal-firewall"];

pub const USAGE: &str = "\
Usage: cargo xtask <task>

  demo [provider] [--keep]        Show a provider at work against a real API server and a simulated cloud
  test [-- arguments]             Build everything and run every test; the arguments go to the tests
  gen-crds [provider] [--check]   Write deploy/<provider>/crds.yaml, or fail if it is stale
  tools                           Find or install etcd, the Kubernetes programs, vcsim, moto and cloud-init";

#[derive(Debug, PartialEq)]
pub enum Task {
    Demo { provider: &'static str, keep: bool },
    Test { arguments: Vec<String> },
    GenCrds { providers: Vec<&'static str>, check: bool },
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
                let (provider, keep) = provider_and_switch(rest, "--keep")?;
                Ok(Self::Demo { provider: provider.unwrap_or(PROVIDERS[0]), keep })
            }
            ("gen-crds", _) => {
                let (provider, check) = provider_and_switch(rest, "--check")?;
                let providers = provider.map_or_else(|| PROVIDERS.to_vec(), |provider| vec![provider]);
                Ok(Self::GenCrds { providers, check })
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

fn provider_and_switch(arguments: &[String], switch: &str) -> Result<(Option<&'static str>, bool)> {
    let (mut provider, mut switched) = (None, false);
    for argument in arguments {
        if argument == switch {
            switched = true;
        } else if argument.starts_with('-') || provider.is_some() {
            bail!("unexpected argument `{argument}`");
        } else {
            let known = PROVIDERS.into_iter().find(|known| known == argument);
            provider = Some(known.with_context(|| {
                format!("unknown provider `{argument}`; choose from: {}", PROVIDERS.join(", "))
            })?);
        }
    }
    Ok((provider, switched))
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
    fn mistakes_are_named() {
        for (line, complaint) in [
            ("", "no task"),
            ("deploy", "unknown task `deploy`"),
            ("demo packet", "choose from: capp-packet"),
            ("demo --check", "unexpected argument `--check`"),
            ("test lifecycle", "unexpected argument `lifecycle`"),
        ] {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.contains(complaint), "`{line}` gave: {error}");
        }
    }
}
