//! The `doctor` check for templates whose new VMs get a different CPU topology after a takeover.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use keelson_capi_types::contract::WatchFilter;
use keelson_core::{DoctorCheck, DoctorRun, Failure, Finding, Key};
use kube::CustomResourceExt;
use tokio::sync::OnceCell;

use super::Pass;
use crate::api::{VSphereMachineTemplate, v1beta1};

/// Without `numCoresPerSocket`, the Go provider up to v1.15 put all CPUs in one socket. Its later releases
/// and this provider keep the topology of the VM template.
pub struct SocketCheck {
    filter: WatchFilter,
    /// Whether the installed CRD is that of v1.15 or an earlier release.
    stores_v1beta1: OnceCell<bool>,
}

impl SocketCheck {
    pub fn new(filter: WatchFilter) -> Self {
        Self { filter, stores_v1beta1: OnceCell::new() }
    }
}

impl DoctorCheck for SocketCheck {
    type Object = VSphereMachineTemplate;

    async fn check(&self, pass: &Pass, run: &DoctorRun) -> Result<(), Failure> {
        let template = pass.object();
        let Some(spec) = template.spec.machine().map(|machine| &machine.clone) else { return Ok(()) };
        if spec.num_cores_per_socket.is_some()
            || self.filter.excludes(&template.metadata).is_some()
            || !*self.stores_v1beta1.get_or_try_init(|| stores_v1beta1(pass)).await?
        {
            return Ok(());
        }
        let problem = format!(
            "it has no numCoresPerSocket, so the Go provider gives its VMs one socket; after the takeover, \
             new VMs have as many cores per socket as the VM template {}",
            spec.template
        );
        let remedy = format!(
            "To keep one socket, replace it with a template that has numCoresPerSocket: {}.",
            spec.num_cpus()
        );
        let subject = format!("VSphereMachineTemplate {}", pass.key());
        run.report([Finding::unsupported(subject, problem, remedy)]);
        Ok(())
    }
}

async fn stores_v1beta1(pass: &Pass) -> Result<bool, Failure> {
    let crd = pass.fetch::<Crd>(&Key::new("", VSphereMachineTemplate::crd_name())).await?;
    let mut versions = crd.iter().flat_map(|crd| &crd.spec.versions);
    Ok(versions.any(|version| version.storage && version.name == v1beta1::VERSION))
}
