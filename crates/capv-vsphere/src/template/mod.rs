//! The VSphereMachineTemplate controller. It publishes a machine's capacity, so that the cluster autoscaler
//! can scale a group from zero. For a template that is in use, it also says whether a machine could be built.

mod doctor;
mod inventory;
mod preflight;
mod privileges;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keelson_capi_types::contract;
use keelson_cloud::excerpt;
use keelson_conditions::Condition;
use keelson_core::{Admission, Failure, Outcome, PreflightReport, Reconciler, Result};
use kube::ResourceExt;
use kube::api::ObjectMeta;

pub use self::doctor::SocketCheck;
pub use self::preflight::TemplatePreflight;
use crate::api::{CloneSpec, NodeInfo, PciDevice, Quantity, VSphereMachineTemplate};

type Pass = keelson_core::Pass<VSphereMachineTemplate>;

const NVIDIA_VENDOR_ID: i32 = 0x10de;
const BUILDABLE: &str = "Buildable";
const MAX_MESSAGE_LENGTH: usize = 4000;
const RETRY_WITHOUT_ANSWER: Duration = Duration::from_secs(60);

pub struct TemplateReconciler(pub TemplatePreflight);

impl Reconciler for TemplateReconciler {
    type Object = VSphereMachineTemplate;
    type Scope = Arc<VSphereMachineTemplate>;

    const FINALIZER: Option<&'static str> = None;

    /// A template seldom names its server, but the clusters of one namespace usually share it.
    fn concurrency_key(template: &VSphereMachineTemplate) -> String {
        template.namespace().unwrap_or_default()
    }

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        self.0.filter.excludes(meta)
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Self::Scope>> {
        let template = Arc::clone(pass.object());
        // A template that belongs to a ClusterClass has no Cluster.
        let cluster = match contract::cluster_name(&template.metadata) {
            Some(name) => pass.get(&self.0.users.clusters, &pass.key().sibling(name))?,
            None => None,
        };
        let conditions = &mut pass.status_mut().conditions;
        let pause = contract::note_pause(conditions, &template.metadata, cluster.as_deref(), None);
        Ok(pause.map_or(Admission::Active(template), Admission::Held))
    }

    async fn apply(&self, pass: &mut Pass, template: Self::Scope) -> Result<Outcome> {
        let (status, spec) = (pass.status_mut(), template.spec.machine().map(|machine| &machine.clone));
        status.capacity = spec.map(capacity).unwrap_or_default();
        status.node_info = spec.map(node_info);
        self.show_buildable(pass).await?;
        Ok(Outcome::Done)
    }

    async fn cleanup(&self, _: &mut Pass, _: Self::Scope) -> Result<Outcome> {
        Ok(Outcome::Done)
    }

    fn summarise(&self, _: &mut Pass, _: Result<&Outcome, &Failure>) {}
}

impl TemplateReconciler {
    /// The condition only informs. No controller waits for it, and a problem does not fail the pass.
    async fn show_buildable(&self, pass: &mut Pass) -> Result<(), Failure> {
        let (uses, mut report) = (self.0.users.current(pass)?, PreflightReport::default());
        if uses.is_empty() {
            pass.status_mut().conditions.remove(BUILDABLE);
            return Ok(());
        }
        let checked = self.0.check_uses(pass, &uses, &mut report).await;
        let conditions = &mut pass.status_mut().conditions;
        match &checked {
            _ if !report.problems.is_empty() => {
                let message = excerpt(&report.problems.join("; "), MAX_MESSAGE_LENGTH);
                conditions.set(Condition::no(BUILDABLE, "PreflightFailed", message));
            }
            Ok(()) => conditions
                .set(Condition::yes(BUILDABLE, "PreflightPassed").with_message(report.unchecked.join("; "))),
            // The last verdict stands during an outage, which the VSphereCluster reports.
            Err(_) if conditions.get(BUILDABLE).is_some_and(|it| it.reason != "NotChecked") => {}
            Err(failure) => conditions.set(Condition::unknown(BUILDABLE, "NotChecked", failure.to_string())),
        }
        if conditions.get(BUILDABLE).is_some_and(|it| it.reason == "PreflightFailed") {
            pass.count_as_failing_preflight();
        }
        if checked.is_err() {
            pass.requeue_after(RETRY_WITHOUT_ANSWER);
        }
        Ok(())
    }
}

fn capacity(spec: &CloneSpec) -> BTreeMap<String, Quantity> {
    let is_gpu =
        |device: &&PciDevice| device.vgpu_profile.is_some() || device.vendor_id == Some(NVIDIA_VENDOR_ID);
    let gpus = spec.pci_devices.iter().filter(is_gpu).count();
    let amounts = [("cpu", spec.num_cpus().to_string()), ("memory", format!("{}Mi", spec.memory_mib()))];
    let amounts = amounts.into_iter().chain((gpus > 0).then(|| ("nvidia.com/gpu", gpus.to_string())));
    amounts.map(|(resource, amount)| (resource.into(), Quantity::Text(amount))).collect()
}

fn node_info(spec: &CloneSpec) -> NodeInfo {
    let system = if spec.is_windows() { "windows" } else { "linux" };
    NodeInfo { architecture: Some("amd64".into()), operating_system: Some(system.into()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn capacity_has_the_defaults_of_a_clone_and_counts_only_nvidias_devices() {
        let mut spec = CloneSpec::default();
        assert_eq!(json!(capacity(&spec)), json!({"cpu": "2", "memory": "2048Mi"}));
        let of_vendor = |id| PciDevice { vendor_id: Some(id), device_id: Some(1), ..PciDevice::default() };
        let vgpu = PciDevice { vgpu_profile: Some("grid_t4-4q".into()), ..PciDevice::default() };
        spec.pci_devices = vec![vgpu, of_vendor(4318), of_vendor(0x8086)];
        assert_eq!(json!(capacity(&spec))["nvidia.com/gpu"], "2");
    }
}
