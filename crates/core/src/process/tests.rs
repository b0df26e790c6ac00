use std::time::Duration;

use super::*;

#[derive(Args)]
pub struct NoFlags {}

impl Provider for NoFlags {
    const ABOUT: About =
        About { name: "test", version: "1.0.0", description: "", lease: "lock", leader_elect: false };
    const MANIFESTS: Manifests = Manifests { rbac: "", namespace: "", selector: "" };

    fn crds() -> Vec<CustomResourceDefinition> {
        Vec::new()
    }

    fn adapt_flag(flag: Arg) -> Arg {
        if flag.get_long() == Some("health-addr") { flag.alias("probes").default_value(":1") } else { flag }
    }

    async fn setup(self, _: &mut Manager) -> Result<(), BoxError> {
        Ok(())
    }
}

pub(super) fn flags(line: &str) -> Result<Flags, clap::Error> {
    parse::<NoFlags>(format!("test {line}").split_whitespace()).map(|(_, flags, _)| flags)
}

#[test]
fn booleans_work_bare_and_with_a_value_and_the_last_wins() {
    let cases = [
        ("", None),
        ("--leader-elect", Some(true)),
        ("--leader-elect plan", Some(true)),
        ("--leader-elect=true", Some(true)),
        ("--leader-elect --leader-elect=false", Some(false)),
    ];
    for (line, expected) in cases {
        assert_eq!(flags(line).unwrap().election.enabled, expected, "{line}");
    }
    assert!(flags("--leader-elect=maybe").is_err());
}

#[test]
fn flags_may_stand_on_either_side_of_a_subcommand() {
    let flags = flags("--namespace=a plan -o json --sync-period 1h30m").unwrap();
    assert_eq!((flags.namespace.as_str(), flags.sync_period), ("a", Some(Duration::from_secs(5400))));
}

#[test]
fn verbosity_has_all_of_its_go_spellings() {
    for line in ["--v=4", "--v 4", "-v=4", "-v 4"] {
        assert_eq!(flags(line).unwrap().verbosity, 4, "{line}");
    }
}

#[test]
fn the_flags_of_go_deployments_are_accepted_and_the_ignored_ones_are_listed() {
    let flags = flags(
        "--feature-gates=A=true,B=false --feature-gates= --kube-api-qps=20 --kube-api-burst=30 --vmodule=x=2 \
         --tls-min-version=VersionTLS13 --tls-cipher-suites=A,B --webhook-port=9443 --contention-profiling \
         --metrics-bind-addr=localhost:8080 --insecure-diagnostics=false --leader-election-id=a/b --namespace=",
    )
    .unwrap();
    assert_eq!(flags.ignored.0, ["vmodule", "webhook-port", "contention-profiling"]);
    assert_eq!(flags.feature_gates[..2], [("A".to_owned(), true), ("B".to_owned(), false)]);
}

#[test]
fn an_underscore_stands_for_a_hyphen_in_a_name_but_not_in_a_value() {
    let flags = flags("--leader_elect-retry_period 3s --feature_gates=A_B=true").unwrap();
    assert_eq!(flags.election.retry_period, Duration::from_secs(3));
    assert_eq!(flags.feature_gates, [("A_B".to_owned(), true)]);
}

#[test]
fn the_spellings_of_older_go_controllers_mean_the_same() {
    let flags =
        flags("--enable-leader-election --leader-election-retry-period=3s --metrics-addr=:8081").unwrap();
    assert_eq!((flags.election.enabled, flags.election.retry_period), (Some(true), Duration::from_secs(3)));
    assert_eq!(flags.listeners.metrics_bind_addr.as_deref(), Some(":8081"));
}

#[test]
fn a_provider_can_alias_a_common_flag_and_change_its_default() {
    for (line, expected) in [("", ":1"), ("plan --probes=:2", ":2"), ("--probes=:2 --health-addr=:3", ":3")] {
        assert_eq!(flags(line).unwrap().listeners.health_addr, expected, "{line}");
    }
}
