//! The CEL validation rules of the CritControlPlane CRD.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule;

pub const NO_TEMPLATE: &str =
    "name a machine template in infrastructureTemplate or machineTemplate.spec.infrastructureRef";
pub const TWO_TEMPLATES: &str =
    "infrastructureTemplate and machineTemplate.spec.infrastructureRef name different templates; remove one";

pub fn plane() -> Vec<ValidationRule> {
    vec![topology_is_fixed(), only_external_scales(), has_a_template(), templates_agree()]
}

/// A new version is compared with the lowest running version. So a rollout can be reverted, but a second
/// upgrade must wait for the first. If no Machine is ready, the version may never have run, and may be
/// lowered.
pub fn version_changes() -> Vec<ValidationRule> {
    const RUNNING: &str = "oldSelf.status.version";
    const SKIPPED: &str =
        "a minor version cannot be skipped; upgrade to the next one, and let that rollout end";
    const LOWERED: &str = "the minor version cannot be lowered below the one that runs";
    let runs = "has(oldSelf.status) && has(oldSelf.status.version)";
    let serves = format!("{runs} && has(oldSelf.status.readyReplicas) && oldSelf.status.readyReplicas > 0");
    vec![
        minor_version_rule(runs, RUNNING, "<= 1", SKIPPED),
        minor_version_rule(&format!("!({runs})"), "oldSelf.spec.version", "<= 1", SKIPPED),
        minor_version_rule(&serves, RUNNING, ">= 0", LOWERED),
    ]
}

/// A rule that the new minor version minus that of `from` satisfies `bound`, whenever `applies` holds. A
/// value that is not a version passes, and the controller reports it.
fn minor_version_rule(applies: &str, from: &str, bound: &str, message: &str) -> ValidationRule {
    let to = "self.spec.version";
    let is_version = |field: &str| format!("{field}.matches('^v?1[.][0-9]{{1,4}}[.]')");
    let minor = |field: &str| format!("int({field}.split('.')[1])");
    let is_checked = format!(
        "has(oldSelf.spec) && {to} != oldSelf.spec.version && {applies} && {} && {}",
        is_version(from),
        is_version(to)
    );
    ValidationRule {
        field_path: Some(".spec.version".into()),
        ..rule(&format!("!({is_checked}) || {} - {} {bound}", minor(to), minor(from)), message)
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

/// e2d starts only with 1, 3 or 5 members, so any other value is a mistake that may be corrected.
fn only_external_scales() -> ValidationRule {
    let allowed = "self.replicas == oldSelf.replicas || !(oldSelf.replicas in [1, 3, 5]) \
                   || has(self.etcdTopology) && self.etcdTopology == 'External'";
    let message = "replicas cannot be changed unless etcdTopology is External: e2d keeps its first size";
    ValidationRule { field_path: Some(".replicas".into()), ..rule(allowed, message) }
}

/// The Go controller's CRD accepted a reference without a name. Such a stored plane must still accept other
/// updates.
fn has_a_template() -> ValidationRule {
    let [now, before] =
        ["self", "oldSelf.value()"].map(|spec| format!("({} || {})", has_old(spec), has_new(spec)));
    ValidationRule {
        optional_old_self: Some(true),
        ..rule(&format!("{now} || oldSelf.hasValue() && !{before}"), NO_TEMPLATE)
    }
}

/// Stored objects need no exception, because the Go controller's CRD had only one of the two fields.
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
