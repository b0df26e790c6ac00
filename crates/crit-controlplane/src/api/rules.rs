//! The checks that the API server makes on a control plane's spec.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule;

pub const NO_TEMPLATE: &str =
    "name a machine template in infrastructureTemplate or machineTemplate.spec.infrastructureRef";
pub const TWO_TEMPLATES: &str =
    "infrastructureTemplate and machineTemplate.spec.infrastructureRef name different templates; remove one";

pub fn plane() -> Vec<ValidationRule> {
    vec![topology_is_fixed(), only_external_scales(), has_a_template(), templates_agree()]
}

/// A new version is compared with the lowest that runs, so a rollout can be taken back but not overtaken.
/// Where none is ready, the last version may never have run, and can be lowered.
pub fn version_changes() -> Vec<ValidationRule> {
    const RUNNING: &str = "oldSelf.status.version";
    const SKIPPED: &str =
        "a minor version cannot be skipped; upgrade to the next one, and let that rollout end";
    const LOWERED: &str = "the minor version cannot be lowered below the one that runs";
    let runs = "has(oldSelf.status) && has(oldSelf.status.version)";
    let serves = format!("{runs} && has(oldSelf.status.readyReplicas) && oldSelf.status.readyReplicas > 0");
    vec![
        minor_step(runs, RUNNING, "<= 1", SKIPPED),
        minor_step(&format!("!({runs})"), "oldSelf.spec.version", "<= 1", SKIPPED),
        minor_step(&serves, RUNNING, ">= 0", LOWERED),
    ]
}

/// While `applies`, a change must keep the step from the minor version of `from` within `bound`. What is
/// no version at all is left to the controller to report.
fn minor_step(applies: &str, from: &str, bound: &str, message: &str) -> ValidationRule {
    let to = "self.spec.version";
    let is_version = |field: &str| format!("{field}.matches('^v?1[.][0-9]{{1,4}}[.]')");
    let minor = |field: &str| format!("int({field}.split('.')[1])");
    let is_judged = format!(
        "has(oldSelf.spec) && {to} != oldSelf.spec.version && {applies} && {} && {}",
        is_version(from),
        is_version(to)
    );
    ValidationRule {
        field_path: Some(".spec.version".into()),
        ..rule(&format!("!({is_judged}) || {} - {} {bound}", minor(to), minor(from)), message)
    }
}

fn topology_is_fixed() -> ValidationRule {
    let kept =
        "!has(oldSelf.etcdTopology) || has(self.etcdTopology) && self.etcdTopology == oldSelf.etcdTopology";
    ValidationRule {
        field_path: Some(".etcdTopology".into()),
        ..rule(kept, "etcdTopology cannot be changed once it is set")
    }
}

/// No e2d cluster can have started with a size other than 1, 3 or 5, so such a mistake can be corrected.
fn only_external_scales() -> ValidationRule {
    let allowed = "self.replicas == oldSelf.replicas || !(oldSelf.replicas in [1, 3, 5]) \
                   || has(self.etcdTopology) && self.etcdTopology == 'External'";
    let message = "replicas cannot be changed unless etcdTopology is External: e2d keeps its first size";
    ValidationRule { field_path: Some(".replicas".into()), ..rule(allowed, message) }
}

/// The Go controller's CRD accepted a reference with no name. Such a plane must still take other updates.
fn has_a_template() -> ValidationRule {
    let [now, before] =
        ["self", "oldSelf.value()"].map(|spec| format!("({} || {})", has_old(spec), has_new(spec)));
    ValidationRule {
        optional_old_self: Some(true),
        ..rule(&format!("{now} || oldSelf.hasValue() && !{before}"), NO_TEMPLATE)
    }
}

/// It needs no exception for stored objects: the Go controller's CRD had only one of the two fields.
fn templates_agree() -> ValidationRule {
    let (old, new) = ("self.infrastructureTemplate", "self.machineTemplate.spec.infrastructureRef");
    let same = format!(
        "{old}.name == {new}.name && has({old}.kind) && {old}.kind == {new}.kind \
         && has({old}.apiVersion) && {old}.apiVersion.startsWith({new}.apiGroup + '/')"
    );
    rule(&format!("!({} && {}) || {same}", has_old("self"), has_new("self")), TWO_TEMPLATES)
}

/// Go clients store an unset reference as an empty one.
fn has_old(spec: &str) -> String {
    format!("{spec}.?infrastructureTemplate.?name.orValue('') != ''")
}

fn has_new(spec: &str) -> String {
    format!("{spec}.?machineTemplate.?spec.?infrastructureRef.hasValue()")
}

fn rule(rule: &str, message: &str) -> ValidationRule {
    ValidationRule { rule: rule.into(), message: Some(message.into()), ..ValidationRule::default() }
}
