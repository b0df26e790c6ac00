//! The CEL rules with which the API server validates objects. They replace an admission webhook.
//!
//! Every rule treats an absent field like an empty field, because Go clients turn one into the other.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule;

pub fn cluster() -> Vec<ValidationRule> {
    let one_location = format!("({} != '') != ({} != '')", text("self", "metro"), text("self", "facility"));
    vec![
        location(&one_location, "set exactly one of metro and facility"),
        immutable("projectID", "''"),
        immutable("vipManager", "''"),
    ]
}

pub fn machine() -> Vec<ValidationRule> {
    let not_both = format!("{} == '' || {} == ''", text("self", "metro"), text("self", "facility"));
    let mut rules = vec![location(&not_both, "set metro or facility, not both")];
    let texts = ["os", "machineType", "billingCycle", "ipxeURL", "hardwareReservationID"];
    rules.extend(texts.map(|field| immutable(field, "''")));
    rules.push(immutable("sshKeys", "[]"));
    rules
}

fn text(object: &str, field: &str) -> String {
    format!("{object}.?{field}.orValue('')")
}

/// Requires `valid` of a new or changed location. An object that was stored with an invalid location must
/// still accept other updates. Otherwise it could never get its provider ID or be deleted.
fn location(valid: &str, message: &str) -> ValidationRule {
    let [metro, facility] = ["metro", "facility"].map(|field| unchanged("oldSelf.value()", field, "''"));
    ValidationRule {
        rule: format!("{valid} || oldSelf.hasValue() && {metro} && {facility}"),
        message: Some(message.into()),
        optional_old_self: Some(true),
        ..ValidationRule::default()
    }
}

fn immutable(field: &str, empty: &str) -> ValidationRule {
    ValidationRule {
        rule: unchanged("oldSelf", field, empty),
        message: Some(format!("{field} is immutable")),
        field_path: Some(format!(".{field}")),
        ..ValidationRule::default()
    }
}

/// The obvious rule compares two `orValue` results. The API server cannot estimate its cost, and rejects it.
fn unchanged(old: &str, field: &str, empty: &str) -> String {
    let before = format!("{old}.?{field}.orValue({empty})");
    format!("(has(self.{field}) ? self.{field} == {before} : {before} == {empty})")
}
