//! Finds flags in the Go controller's Deployment that Keelson's manifests would drop. For example, a shard
//! that lost its `--watch-filter` would reconcile every cluster.

use std::collections::BTreeMap;

use clap::{Arg, Command};
use serde_json::{Value, json};

use crate::Takeover;
use keelson_core::doctor::{Deployment, Repair, Stage};
use keelson_core::untyped::Collection;
use keelson_core::values::{boolean, feature_gate};
use keelson_core::{Failure, Finding, Key};

/// Holds the Go controller's arguments. Applying our Deployment over the Go controller's replaces the
/// arguments, but keeps this annotation.
const ANNOTATION: &str = "keelson/go-arguments";

const FEATURE_GATES: &str = "feature-gates";
/// The only hidden flag that has an effect.
const OLD_METRICS_ADDRESS: &str = "metrics-bind-addr";
/// These flags are not compared. Our pod has its own probes, mounts, leader election and log levels.
const NOT_CARRIED_OVER: [&str; 5] = ["health-addr", "leader-elect", "v", "webhook-cert-dir", "webhook-port"];

/// The settings in which a command line differs from Keelson's defaults.
#[derive(Debug, Default, PartialEq)]
struct Settings {
    /// The values, by each flag's main name and not its alias.
    values: BTreeMap<String, String>,
    gates: BTreeMap<String, bool>,
    /// The flags that Keelson would refuse to start with.
    unknown: Vec<String>,
}

impl Takeover<'_> {
    pub(super) async fn dropped_flags(&self) -> Result<Vec<Finding>, Failure> {
        let (ours, theirs): (Vec<_>, Vec<_>) =
            self.installation.deployments().await?.into_iter().partition(Deployment::is_keelson);
        let replaced = ours.iter().filter_map(|deployment| self.check_replaced(deployment));
        // If there are several Deployments on either side, it is unknown which replaces which.
        let successor = ours.first().filter(|_| ours.len() == 1 && theirs.len() == 1);
        Ok(replaced.chain(theirs.iter().filter_map(|go| self.check_go(go, &ours, successor))).collect())
    }

    /// Checks a Deployment of ours that was applied over the Go controller's.
    fn check_replaced(&self, deployment: &Deployment) -> Option<Finding> {
        let lacking = self
            .settings(&noted_arguments(deployment)?)
            .lacking_in(&self.settings(&self.arguments(deployment)));
        let problem = format!("it lacks {}, which the Go controller had", join(&lacking)?);
        let remedy = format!(
            "If that is meant, remove its annotation {ANNOTATION}. If not, add them to your manifests, and run: {}",
            self.patch_command(deployment, &lacking)
        );
        Some(finding(deployment, problem, remedy))
    }

    fn check_go(
        &self,
        go: &Deployment,
        ours: &[Deployment],
        successor: Option<&Deployment>,
    ) -> Option<Finding> {
        let arguments = self.arguments(go);
        let old = self.settings(&arguments);
        let lacking_in =
            |deployment: &Deployment| old.lacking_in(&self.settings(&self.arguments(deployment)));
        if ours.iter().any(|deployment| lacking_in(deployment).is_empty()) {
            return None;
        }
        // Our manifests set none of the flags that are carried over.
        let lacking = successor.map_or_else(|| old.lacking_in(&Settings::default()), lacking_in);
        let dropped = join(&lacking).map(|flags| format!("Keelson would run without its {flags}"));
        let unknown = join(&old.unknown).map(|flags| format!("Keelson has no {flags}"));
        let problem =
            dropped.into_iter().chain(unknown).reduce(|first, second| format!("{first}; {second}"))?;
        if lacking.is_empty() {
            return Some(finding(go, problem, "Make sure that you can do without that.".into()));
        }
        let remedy = match successor {
            Some(ours) => {
                format!("Add them to your manifests, and run: {}", self.patch_command(ours, &lacking))
            }
            None => format!(
                "Install Keelson from a kustomize overlay with this under patches, so that it never runs without \
                 them: {{target: {{kind: Deployment}}, patch: '{}'}}",
                patch(0, &lacking)
            ),
        };
        let repair = (noted_arguments(go).as_ref() != Some(&arguments)).then(|| {
            let note = json!({"metadata": {"annotations": {ANNOTATION: json!(arguments).to_string()}}});
            Repair {
                stage: Stage::Metadata,
                done: format!(
                    "noted the arguments of Deployment {}, to check ours by",
                    Key::of(&go.metadata)
                ),
                edits: vec![Collection::new("apps/v1", "deployments").edit_unchanged(&go.metadata, note)],
            }
        });
        Some(finding(go, problem, remedy).repaired_by(repair))
    }

    /// The position of the controller's container in the pod. Without one of that name, it is the first.
    fn container_index(&self, deployment: &Deployment) -> usize {
        let mut containers =
            deployment.spec["template"]["spec"]["containers"].as_array().into_iter().flatten();
        containers.position(|container| container["name"] == self.go.container).unwrap_or_default()
    }

    /// The controller's command and arguments.
    fn arguments(&self, deployment: &Deployment) -> Vec<String> {
        let container = &deployment.spec["template"]["spec"]["containers"][self.container_index(deployment)];
        let words = ["command", "args"].into_iter().filter_map(|field| container[field].as_array()).flatten();
        words.filter_map(Value::as_str).map(String::from).collect()
    }

    fn patch_command(&self, deployment: &Deployment, arguments: &[String]) -> String {
        let Key { namespace, name } = Key::of(&deployment.metadata);
        let patch = patch(self.container_index(deployment), arguments);
        format!("kubectl --namespace {namespace} patch deployment {name} --type json --patch '{patch}'")
    }

    fn settings(&self, arguments: &[String]) -> Settings {
        Settings::parse(self.installation.command, arguments)
    }
}

impl Settings {
    /// Parses arguments as Go does. A flag has one dash or two, its value follows `=` or is the next word,
    /// and the last value wins.
    fn parse(command: &Command, arguments: &[String]) -> Self {
        let (mut settings, mut words) = (Self::default(), arguments.iter().peekable());
        while let Some(word) = words.next() {
            let Some(text) = word.strip_prefix('-').map(|text| text.trim_start_matches('-')) else {
                continue;
            };
            let (name, attached) =
                text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
            let name = &*name.replace('_', "-");
            let is_named = |flag: &&Arg| {
                flag.get_long() == Some(name) || flag.get_all_aliases().is_some_and(|all| all.contains(&name))
            };
            let Some(flag) = command.get_arguments().find(is_named) else {
                settings.unknown.push(format!("--{name}"));
                continue;
            };
            let is_switch = flag.is_require_equals_set();
            let value =
                attached.or_else(|| words.next_if(|_| !is_switch).map(String::as_str)).unwrap_or("true");
            let spelling = boolean(value).ok().filter(|_| is_switch).map(|is_on| is_on.to_string());
            settings.set(flag, spelling.as_deref().unwrap_or(value));
        }
        settings
    }

    fn set(&mut self, flag: &Arg, value: &str) {
        let name = flag.get_long().unwrap_or_default();
        let has_effect = match name {
            FEATURE_GATES => return self.gates.extend(value.split(',').flat_map(feature_gate)),
            // On loopback, this address served a proxy sidecar, which our pod does not have.
            OLD_METRICS_ADDRESS => !["127.0.0.1:", "localhost:"].iter().any(|host| value.starts_with(host)),
            _ => !flag.is_hide_set() && !NOT_CARRIED_OVER.contains(&name),
        };
        if has_effect && !flag.get_default_values().iter().any(|default| default == value) {
            self.values.insert(name.into(), value.into());
        } else {
            self.values.remove(name);
        }
    }

    /// The arguments that `other` needs in order to have these settings. All our feature gates are off by
    /// default.
    fn lacking_in(&self, other: &Self) -> Vec<String> {
        let values = self.values.iter().filter(|(name, value)| other.values.get(*name) != Some(value));
        let gates =
            self.gates.iter().filter(|(name, is_on)| **is_on && other.gates.get(*name) != Some(&true));
        let gates = gates.map(|(name, _)| format!("--{FEATURE_GATES}={name}=true"));
        values.map(|(name, value)| format!("--{name}={value}")).chain(gates).collect()
    }
}

fn noted_arguments(deployment: &Deployment) -> Option<Vec<String>> {
    serde_json::from_str(deployment.metadata.annotations.as_ref()?.get(ANNOTATION)?).ok()
}

fn finding(deployment: &Deployment, problem: String, remedy: String) -> Finding {
    Finding::new("flags", format!("Deployment {}", Key::of(&deployment.metadata)), problem, remedy)
}

fn join(flags: &[String]) -> Option<String> {
    (!flags.is_empty()).then(|| flags.join(" "))
}

/// A JSON patch that appends the arguments. It is safe between single quotes, in a shell and in YAML.
fn patch(container: usize, arguments: &[String]) -> String {
    let path = format!("/spec/template/spec/containers/{container}/args/-");
    let operations: Vec<_> =
        arguments.iter().map(|value| json!({"op": "add", "path": path, "value": value})).collect();
    json!(operations).to_string().replace('\'', "\\u0027")
}

#[cfg(test)]
mod tests {
    use super::*;
    use keelson_core::testing::common_flags;

    fn parse(line: &str) -> Settings {
        Settings::parse(&common_flags(), &line.split_whitespace().map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn the_arguments_of_a_stock_deployment_need_no_patch() {
        let stock = "/manager --enable-leader-election --diagnostics-address=:8443 --insecure-diagnostics=False \
            --v=4 --feature-gates=NodeAntiAffinity=false --metrics-addr=127.0.0.1:8080 --profiler-address :6060";
        assert_eq!(parse(stock).lacking_in(&Settings::default()), [""; 0]);
        assert_eq!(parse(stock).unknown, [""; 0]);
    }

    #[test]
    fn every_spelling_is_read_and_only_what_the_other_lacks_is_listed() {
        let old = parse(
            "-namespace a --insecure_diagnostics --namespace b --sync-period=1m --feature-gates A=true,B=true \
             --no-such-flag 3",
        );
        let lacking = old.lacking_in(&parse("--sync-period 1m --feature-gates=A=true,B=false"));
        assert_eq!(lacking, ["--insecure-diagnostics=true", "--namespace=b", "--feature-gates=B=true"]);
        assert_eq!(old.unknown, ["--no-such-flag"]);
    }

    #[test]
    fn a_quote_in_a_value_stays_inside_the_patch() {
        let text = patch(0, &["--watch-filter=it's".into()]);
        let operations: Value = serde_json::from_str(&text).unwrap();
        assert!(!text.contains('\'') && operations[0]["value"] == "--watch-filter=it's", "{text}");
    }
}
