//! Flags of the Go controllers that are accepted, but have no effect here.
//!
//! Existing Deployments and the Cluster API Operator pass them, and an unknown flag would cause a crash loop.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::values::Switch;

const WITH_VALUE: [&str; 16] = [
    "clustercache-client-burst",
    "clustercache-client-qps",
    "clustercache-concurrency",
    "log-flush-frequency",
    "log-json-info-buffer-size",
    "log-text-info-buffer-size",
    "pod-name",
    "profiler-address",
    "skip-crd-migration-phases",
    "tls-curve-preferences",
    "vmodule",
    "webhook-cert-dir",
    "webhook-cert-name",
    "webhook-host",
    "webhook-key-name",
    "webhook-port",
];
const SWITCHES: [&str; 3] = ["contention-profiling", "log-json-split-stream", "log-text-split-stream"];

/// The names of the ignored flags that are on the command line.
#[derive(Debug)]
pub(super) struct IgnoredFlags(pub Vec<&'static str>);

impl Args for IgnoredFlags {
    fn augment_args(command: Command) -> Command {
        let hidden = |name: &'static str| Arg::new(name).long(name).hide(true);
        // A provider with a webhook defines the webhook flags itself.
        let is_free = |name: &&str| command.get_arguments().all(|flag| flag.get_long() != Some(name));
        let with_value: Vec<_> = WITH_VALUE.into_iter().filter(is_free).map(hidden).collect();
        command.args(with_value).args(SWITCHES.map(|name| hidden(name).switch(())))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for IgnoredFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_given = |name: &&str| matches.try_contains_id(name).is_ok_and(|is_given| is_given);
        Ok(Self(WITH_VALUE.into_iter().chain(SWITCHES).filter(is_given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
