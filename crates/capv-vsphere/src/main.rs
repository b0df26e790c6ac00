//! The Cluster API infrastructure provider for vSphere.

mod api;
mod cluster;
mod conditions;
mod conversion;
mod identity;
mod logins;
mod machine;
mod placement;
mod reasons;
mod template;
mod vcenter;
mod views;
mod vm;
mod zone;

use std::error::Error;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelson_capi_doctor::GoProvider;
use keelson_capi_types::contract::WatchFilter;
use keelson_capi_types::{ClusterApiRules, CoreKinds, KubeadmControlPlane, MachineDeployment, TemplateUsers};
use keelson_core::values::{Switch, duration};
use keelson_core::{About, Cache, Manager, Manifests, Provider};

use crate::api::{VSphereCluster, VSphereMachine, VSphereMachineTemplate, VSphereVM};
use crate::cluster::{ClusterReconciler, LostModules, MachineGroups, Unrecorded};
use crate::conversion::WebhookFlags;
use crate::identity::IdentityReconciler;
use crate::logins::{InitialVCenter, Logins, RefusalLease, TrustedVCenters, Untrusted};
use crate::machine::MachineReconciler;
use crate::placement::Zones;
use crate::template::{SocketCheck, TemplatePreflight, TemplateReconciler};
use crate::vcenter::{Sessions, Settings};
use crate::vm::{IpClaims, OrphanedVms, VmReconciler, Waits};
use crate::zone::ZoneReconciler;

const SERVICE_ACCOUNT_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(clap::Args)]
struct VSphere {
    /// YAML file with the username and password for clusters that have no identityRef
    #[arg(long, default_value = "/etc/capv/credentials.yaml", value_name = "FILE")]
    credentials_file: PathBuf,
    /// Timeout of one call to vCenter
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    vcenter_timeout: Duration,
    /// First delay before a refused password is tried again; it doubles, so that the account is not locked
    #[arg(long, default_value = "1m", value_parser = duration, value_name = "DURATION")]
    login_retry_interval: Duration,
    /// How long an unused vCenter session stays logged in
    #[arg(long, default_value = "15m", value_parser = duration, value_name = "DURATION")]
    login_idle_time: Duration,
    #[command(flatten)]
    initial_vcenter: InitialVCenter,
    #[command(flatten)]
    waits: Waits,
    #[command(flatten)]
    workers: Workers,
    #[command(flatten)]
    filter: WatchFilter,
    #[command(flatten)]
    webhook: WebhookFlags,
    // These two flags of the Go controller have no effect, because a login is renewed when it expires.
    #[arg(long, hide = true, switch = ())]
    enable_keep_alive: Option<bool>,
    #[arg(long, hide = true)]
    keep_alive_duration: Option<String>,
    #[arg(
        long = "network-provider",
        aliases = [
            "providerserviceaccount-concurrency",
            "servicediscovery-concurrency",
            "virtualmachinegroup-concurrency",
            "vm-operator-api-version",
        ],
        hide = true
    )]
    for_supervisor: Option<String>,
}

/// How many passes over each kind may run at once, for each vCenter.
#[derive(clap::Args)]
struct Workers {
    /// Passes over VSphereClusters that may run at once for each vCenter [default: 10]
    #[arg(long = "vspherecluster-concurrency", value_name = "N")]
    clusters: Option<NonZeroUsize>,
    /// The same for VSphereClusterIdentities
    #[arg(long = "vsphereclusteridentity-concurrency", value_name = "N")]
    identities: Option<NonZeroUsize>,
    /// The same for VSphereDeploymentZones
    #[arg(long = "vspheredeploymentzone-concurrency", value_name = "N")]
    zones: Option<NonZeroUsize>,
    /// The same for VSphereMachines
    #[arg(long = "vspheremachine-concurrency", value_name = "N")]
    machines: Option<NonZeroUsize>,
    /// The same for VSphereMachineTemplates
    #[arg(long = "vspheremachinetemplate-concurrency", value_name = "N")]
    templates: Option<NonZeroUsize>,
    /// The same for VSphereVMs
    #[arg(long = "vspherevm-concurrency", value_name = "N")]
    vms: Option<NonZeroUsize>,
}

const GO_PROVIDER: GoProvider = GoProvider {
    container: "manager",
    api_versions: &["v1alpha2", "v1alpha3", "v1alpha4", "v1beta1", "v1beta2"],
};

impl Provider for VSphere {
    const ABOUT: About = About {
        name: env!("CARGO_PKG_NAME"),
        version: env!("CARGO_PKG_VERSION"),
        description: env!("CARGO_PKG_DESCRIPTION"),
        lease: "capv-controller-manager-runtime",
        leader_elect: true,
    };
    const MANIFESTS: Manifests = Manifests {
        rbac: include_str!("../../../deploy/capv-vsphere/rbac.yaml"),
        namespace: "capv-system",
        selector: "cluster.x-k8s.io/provider=infrastructure-vsphere",
    };

    fn crds() -> Vec<CustomResourceDefinition> {
        api::crds()
    }

    async fn setup(self, manager: &mut Manager) -> Result<(), Box<dyn Error + Send + Sync>> {
        manager.add_installation_check(GO_PROVIDER);
        manager.add_preview_rules(ClusterApiRules::default());
        if self.enable_keep_alive.is_some() || self.keep_alive_duration.is_some() {
            tracing::warn!("--enable-keep-alive and --keep-alive-duration have no effect");
        }
        if self.for_supervisor.is_some() {
            tracing::warn!("the flags for supervisor mode have no effect");
        }
        let shared = Shared {
            anti_affinity: manager.feature_gate("NodeAntiAffinity"),
            logins: self.logins(manager),
            core: CoreKinds::watch(manager),
            zones: Zones { zones: manager.cache(), domains: manager.cache() },
            vsphere_clusters: manager.cache(),
            vsphere_machines: manager.cache(),
            vms: manager.cache(),
            templates: manager.optional_cache(),
            deployments: manager.optional_cache(),
            control_planes: manager.optional_cache(),
        };
        self.add_cluster_controller(manager, &shared);
        self.add_identity_controller(manager, &shared);
        self.add_zone_controller(manager, &shared);
        self.add_template_controller(manager, &shared);
        self.add_machine_controller(manager, &shared);
        self.add_vm_controller(manager, &shared);
        let Shared { logins, vms, vsphere_clusters, .. } = shared;
        manager.add_doctor_check(OrphanedVms { filter: self.filter, logins, vms }, &vsphere_clusters);
        conversion::register(manager, self.webhook);
        Ok(())
    }
}

/// The settings and caches that several controllers use.
struct Shared {
    anti_affinity: bool,
    logins: Arc<Logins>,
    core: CoreKinds,
    zones: Zones,
    vsphere_clusters: Cache<VSphereCluster>,
    vsphere_machines: Cache<VSphereMachine>,
    vms: Cache<VSphereVM>,
    templates: Cache<VSphereMachineTemplate>,
    deployments: Cache<MachineDeployment>,
    control_planes: Cache<KubeadmControlPlane>,
}

impl VSphere {
    fn add_cluster_controller(&self, manager: &mut Manager, shared: &Shared) {
        let reconciler = ClusterReconciler {
            filter: self.filter.clone(),
            logins: Arc::clone(&shared.logins),
            core: shared.core.clone(),
            zones: shared.zones.zones.clone(),
            vsphere_clusters: shared.vsphere_clusters.clone(),
            unrecorded: Unrecorded::default(),
            vsphere_machines: shared.vsphere_machines.clone(),
            vms: shared.vms.clone(),
            groups: shared.anti_affinity.then(|| MachineGroups {
                control_planes: shared.control_planes.clone(),
                deployments: shared.deployments.clone(),
                templates: shared.templates.clone(),
                zones: shared.zones.clone(),
            }),
        };
        manager.add_controller(reconciler, &shared.vsphere_clusters, self.workers.clusters);
        let (filter, logins) = (self.filter.clone(), Arc::clone(&shared.logins));
        let lost_modules = LostModules { filter, logins, anti_affinity: shared.anti_affinity };
        manager.add_doctor_check(lost_modules, &shared.vsphere_clusters);
        let (filter, logins) = (self.filter.clone(), Arc::clone(&shared.logins));
        let untrusted = Untrusted { filter, logins, vms: shared.vms.clone(), timeout: self.vcenter_timeout };
        manager.add_doctor_check(untrusted, &shared.vsphere_clusters);
    }

    fn add_identity_controller(&self, manager: &mut Manager, shared: &Shared) {
        let reconciler = IdentityReconciler {
            filter: self.filter.clone(),
            logins: Arc::clone(&shared.logins),
            vsphere_clusters: shared.vsphere_clusters.clone(),
        };
        manager.add_controller(reconciler, &shared.logins.identities, self.workers.identities);
    }

    fn add_zone_controller(&self, manager: &mut Manager, shared: &Shared) {
        let reconciler = ZoneReconciler {
            filter: self.filter.clone(),
            logins: Arc::clone(&shared.logins),
            zones: shared.zones.clone(),
            vsphere_clusters: shared.vsphere_clusters.clone(),
            machines: shared.core.machines.clone(),
        };
        manager.add_controller(reconciler, &shared.zones.zones, self.workers.zones);
    }

    fn add_template_controller(&self, manager: &mut Manager, shared: &Shared) {
        let preflight = TemplatePreflight {
            filter: self.filter.clone(),
            logins: Arc::clone(&shared.logins),
            users: TemplateUsers {
                clusters: shared.core.clusters.clone(),
                deployments: shared.deployments.clone(),
                control_planes: shared.control_planes.clone(),
                machines: shared.vsphere_machines.clone(),
            },
            vsphere_clusters: shared.vsphere_clusters.clone(),
            zones: shared.zones.clone(),
        };
        manager.add_preflight(preflight.clone(), &shared.templates);
        manager.add_controller(TemplateReconciler(preflight), &shared.templates, self.workers.templates);
        manager.add_doctor_check(SocketCheck::new(self.filter.clone()), &shared.templates);
    }

    fn add_machine_controller(&self, manager: &mut Manager, shared: &Shared) {
        let reconciler = MachineReconciler {
            filter: self.filter.clone(),
            progress_delay: self.waits.poll,
            core: shared.core.clone(),
            zones: shared.zones.clone(),
            vsphere_clusters: shared.vsphere_clusters.clone(),
            vms: shared.vms.clone(),
            namespaces: shared.logins.namespaces.clone(),
        };
        manager.add_controller(reconciler, &shared.vsphere_machines, self.workers.machines);
    }

    fn add_vm_controller(&self, manager: &mut Manager, shared: &Shared) {
        let reconciler = VmReconciler {
            filter: self.filter.clone(),
            waits: self.waits,
            anti_affinity: shared.anti_affinity,
            logins: Arc::clone(&shared.logins),
            core: shared.core.clone(),
            zones: shared.zones.clone(),
            ip_claims: IpClaims { claims: manager.optional_cache(), addresses: manager.optional_cache() },
            vsphere_clusters: shared.vsphere_clusters.clone(),
            vsphere_machines: shared.vsphere_machines.clone(),
            vms: shared.vms.clone(),
        };
        manager.add_controller(reconciler, &shared.vms, self.workers.vms);
    }

    fn logins(&self, manager: &mut Manager) -> Arc<Logins> {
        let own_namespace = own_namespace();
        let sessions = Sessions::new(Settings {
            timeout: self.vcenter_timeout,
            login_retry: self.login_retry_interval,
            idle: self.login_idle_time,
            poll_interval: self.waits.poll,
            ..Settings::default()
        });
        let logins = Arc::new(Logins {
            trusted: TrustedVCenters::watch(manager, &own_namespace, &self.initial_vcenter),
            refusal_lease: RefusalLease::keep(manager, &own_namespace, &sessions.refusals),
            sessions,
            file: self.credentials_file.clone(),
            secrets: manager.lazy_cache(&own_namespace),
            identities: manager.cache(),
            namespaces: manager.cache(),
            own_namespace,
        });
        let at_shutdown = Arc::clone(&logins);
        manager.shutdown_hook(async move { at_shutdown.sessions.logout_all().await });
        logins
    }
}

fn own_namespace() -> String {
    let candidates =
        [std::env::var("POD_NAMESPACE").ok(), std::fs::read_to_string(SERVICE_ACCOUNT_NAMESPACE).ok()];
    let mut given = candidates.iter().flatten().map(|namespace| namespace.trim());
    given.find(|namespace| !namespace.is_empty()).unwrap_or("capv-system").into()
}

fn main() -> ExitCode {
    keelson_core::run::<VSphere>()
}
