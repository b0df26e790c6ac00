//! Decides the cluster name, DNS domain and address ranges that a host is given.
//!
//! A new cluster takes each value from crit's config, or else from the Cluster. Later hosts get the same
//! values as the first, because one control-plane host with a different service range would break the
//! cluster.

mod in_use;

use k8s_openapi::api::core::v1::Secret;
use keelson_capi_types::Cluster;
use keelson_conditions::Condition;
use keelson_core::Failure;
use kube::ResourceExt;

use super::{INVALID_CONFIG, Pass, data};
use crate::crit::{Document, Role, Setting, Settings};

/// Whether the host was given the values that its config and its Cluster ask for.
const SETTINGS_APPLIED: &str = "SettingsApplied";

/// The value in crit's config, or else the Cluster's values. The Cluster may have none or several.
fn requested(setting: Setting, cluster: &Cluster, stated: &Settings) -> Vec<String> {
    let network = &cluster.spec.cluster_network;
    let values = match (stated.get(&setting), setting) {
        (Some(value), _) => vec![value.clone()],
        (None, Setting::ClusterName) => vec![cluster.name_any()],
        (None, Setting::ClusterDomain) => vec![network.service_domain.clone()],
        (None, Setting::PodSubnet) => network.pods.cidr_blocks.clone(),
        (None, Setting::ServiceSubnet) => network.services.cidr_blocks.clone(),
    };
    values.into_iter().filter(|value| !value.is_empty()).collect()
}

fn for_new_cluster(cluster: &Cluster, stated: &Settings) -> Result<Settings, Failure> {
    let choose = |setting: Setting| match requested(setting, cluster, stated).as_slice() {
        [] => Ok((setting, setting.crit_default().into())),
        [value] => Ok((setting, value.clone())),
        several => {
            let (name, count) = (setting.name(), several.len());
            let attempt = format!("take {name} from spec.clusterNetwork of Cluster {}", cluster.name_any());
            let why = format!(
                "it has {count} ranges, and crit takes one; remove the others, or set {name} in the config"
            );
            Err(Failure::new(attempt, why).permanent().with_reason(INVALID_CONFIG))
        }
    };
    Setting::ALL.into_iter().map(choose).collect()
}

/// The document's settings, if it leaves none out. The Go controller filled them all in.
fn complete(document: &Document) -> Option<Settings> {
    Some(document.stated_settings()).filter(|stated| stated.len() == document.role().settings().len())
}

/// Sets `SettingsApplied`, which lists any `given` values that differ from the requested ones.
pub fn report(pass: &mut Pass, cluster: &Cluster, stated: &Settings, given: &Settings, role: Role) {
    let difference = |&setting: &Setting| {
        let (asked, given) = (requested(setting, cluster, stated).join(","), given.get(&setting)?);
        (!asked.is_empty() && asked != *given).then(|| format!("{} is {given}, not {asked}", setting.name()))
    };
    let differences: Vec<_> = role.settings().iter().filter_map(difference).collect();
    let condition = if differences.is_empty() {
        Condition::yes(SETTINGS_APPLIED, "Applied")
    } else {
        let message =
            format!("the cluster keeps the values that it was started with: {}", differences.join("; "));
        if pass.status().conditions.get(SETTINGS_APPLIED).is_none_or(|shown| shown.message != message) {
            pass.emit_warning("SettingsInUseKept", message.clone());
        }
        Condition::no(SETTINGS_APPLIED, "InUseKept", message)
    };
    pass.status_mut().conditions.set(condition);
}

/// Sets `SettingsApplied` from the host's data Secret, if the condition is missing.
pub fn report_stored(pass: &mut Pass, cluster: &Cluster, stored: &Secret) {
    report_if_missing(pass, cluster, |_| Some(data::document_in(stored)?.effective_settings()));
}

/// Sets `SettingsApplied` from the spec alone, for a host that the Go controller set up.
pub fn report_inherited(pass: &mut Pass, cluster: &Cluster) {
    report_if_missing(pass, cluster, complete);
}

fn report_if_missing(pass: &mut Pass, cluster: &Cluster, given: impl FnOnce(&Document) -> Option<Settings>) {
    if pass.status().conditions.get(SETTINGS_APPLIED).is_some() {
        return;
    }
    let Ok(document) = Document::parse(&pass.object().spec.config) else { return };
    let Some(given) = given(&document) else { return };
    // The Go controller wrote crit's defaults into the spec. They do not count as the user's request.
    let mut stated = document.stated_settings();
    stated.retain(|setting, value| value != setting.crit_default());
    report(pass, cluster, &stated, &given, document.role());
}
