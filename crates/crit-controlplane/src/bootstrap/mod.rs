//! The CritConfig controller. It writes a host's bootstrap data, and renews a worker's token until the worker
//! has joined.
//!
//! Everything that it creates either expires or has an owner, so it needs no finalizer.

mod data;
mod joining;
mod owner;
mod peers;
mod pki;
mod preflight;
mod settings;
mod token;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use keelson_capi_types::Cluster;
use keelson_capi_types::contract::{self, READY, WatchFilter};
use keelson_conditions::Condition;
use keelson_core::remote::Client;
use keelson_core::{Admission, Attempt, Cache, Failure, LazyCache, Outcome, Reconciler, Result, remote};
use kube::ResourceExt;
use kube::api::ObjectMeta;

pub use self::data::is_ownerless_data;
use self::owner::Owner;
pub use self::preflight::TemplatePreflight;
use crate::api::{ConfigInitialization, CritConfig};
use crate::crit::{Document, Role};
use crate::kubeconfig;
use crate::views::{MachineDetail, MachinePool};

type Pass = keelson_core::Pass<CritConfig>;

const INVALID_CONFIG: &str = "InvalidConfig";

pub struct BootstrapReconciler {
    pub filter: WatchFilter,
    pub clusters: Cache<Cluster>,
    pub machines: Cache<MachineDetail>,
    pub pools: Cache<MachinePool>,
    pub configs: Cache<CritConfig>,
    pub secrets: LazyCache<Secret>,
    pub clients: Arc<remote::Clients>,
    /// How long a bootstrap token lives. It is renewed, or replaced, halfway through.
    pub token_ttl: Duration,
}

pub struct Scope {
    owner: Owner,
    cluster: Arc<Cluster>,
}

impl Reconciler for BootstrapReconciler {
    type Object = CritConfig;
    type Scope = Scope;

    const FINALIZER: Option<&'static str> = None;

    /// Workers and control-plane hosts have separate limits. Otherwise workers that wait for an unreachable
    /// cluster could block the control-plane host that would repair it.
    fn concurrency_key(config: &CritConfig) -> String {
        let cluster = contract::cluster_label(&config.metadata).unwrap_or_default();
        let role = owner::role_of(&config.metadata).kind();
        format!("{} {role}", keelson_core::Key::of(&config.metadata).sibling(cluster))
    }

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        self.filter.excludes(meta)
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Scope>> {
        let Some(owner) = self.owner(pass)? else {
            return Ok(Admission::Waiting("no Machine or MachinePool owns it yet".into()));
        };
        if let Some(not_referenced) = owner.not_referenced(&pass.key().name) {
            pass.status_mut().conditions.set(Condition::no(READY, "NotReferenced", &not_referenced));
            return Ok(Admission::Skipped(not_referenced));
        }
        let Some(cluster) = pass.get(&self.clusters, &pass.key().sibling(&owner.cluster_name))? else {
            return Ok(Admission::Waiting(format!("Cluster {} does not exist", owner.cluster_name)));
        };
        let config = Arc::clone(pass.object());
        let pause =
            contract::note_pause(&mut pass.status_mut().conditions, &config.metadata, Some(&cluster), None);
        Ok(pause.map_or(Admission::Active(Scope { owner, cluster }), Admission::Held))
    }

    async fn apply(&self, pass: &mut Pass, scope: Scope) -> Result<Outcome> {
        let Scope { owner, cluster } = &scope;
        // A move or a restore loses the status, but the owner's spec still has the Secret's name.
        let reported = pass.status().data_secret_name.clone().or_else(|| owner.data_secret_name.clone());
        if let Some(name) = &reported {
            let may_be_restored = data::may_lack_its_owner(pass) && *name == pass.key().name;
            report_data_secret(pass, name);
            if !owner.is_pool {
                data::report_later_edit(pass);
            }
            if may_be_restored {
                self.adopt_data_secret(pass).await?;
            }
            if owner.role == Role::ControlPlane {
                self.adopt_settings_secret(pass, cluster).await?;
                self.give_certificates_to_cluster(pass, cluster).await?;
            }
            if !owner.awaits_joining || *name != pass.key().name {
                settings::report_inherited(pass, cluster);
                return Ok(Outcome::Done);
            }
        } else {
            self.adopt_unreported_data_secret(pass).await?;
        }
        if owner.is_deleting {
            return Ok(Outcome::waiting(format!("{} is being deleted", owner.title)));
        }
        match self.find_data(pass, reported.is_some()).await? {
            stored if owner.is_pool => self.write_data(pass, &scope, stored.as_deref()).await,
            Some(stored) => self.reconcile_existing_data(pass, &scope, &stored).await,
            // Do not write it again. The host may have booted from the old data, and new data could differ.
            None if reported.is_some() => Ok(Outcome::waiting("its data Secret is missing")),
            None => self.write_data(pass, &scope, None).await,
        }
    }

    async fn cleanup(&self, _: &mut Pass, _: Scope) -> Result<Outcome> {
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        let ready = match result {
            _ if pass.status().data_secret_name.is_some() => Condition::yes(READY, READY),
            Ok(Outcome::Waiting { reason, .. }) => Condition::no(READY, "Waiting", reason),
            Ok(Outcome::Done) => return,
            Err(failure) => Condition::no(READY, failure.reason().unwrap_or("NotReady"), failure.to_string()),
        };
        pass.status_mut().conditions.set(ready);
    }
}

impl BootstrapReconciler {
    /// Writes the data for the first time. For a MachinePool, also updates the `stored` data.
    async fn write_data(&self, pass: &mut Pass, scope: &Scope, stored: Option<&Secret>) -> Result<Outcome> {
        let Scope { owner, cluster } = scope;
        let mut document = read_document(pass, owner)?;
        if let Some(reason) = missing_prerequisite(cluster, &document) {
            return Ok(Outcome::waiting(format!("waiting for {reason} of Cluster {}", cluster.name_any())));
        }
        let pki = self.pki(pass, cluster, owner.role).await?;
        let settings = self.settings(pass, cluster, &document).await?;
        settings::report(pass, cluster, &document.stated_settings(), &settings, owner.role);
        document.set_settings(&settings);
        document.fill_kubernetes_version(&owner.version);
        if let Some(endpoint) = cluster.spec.endpoint() {
            document.fill_endpoint(&endpoint.host, endpoint.port);
        }
        // Create the token first, so that the data never contains a token that does not exist.
        let outcome = match owner.role {
            Role::Worker => self.provide_token(pass, cluster, &mut document, stored).await?,
            Role::ControlPlane => Outcome::Done,
        };
        self.store_data(pass, cluster, &document, &pki, stored).await?;
        report_data_secret(pass, &pass.key().name.clone());
        Ok(outcome)
    }

    /// Reconciles a Machine's CritConfig whose data already exists. That data is never rewritten.
    async fn reconcile_existing_data(
        &self,
        pass: &mut Pass,
        scope: &Scope,
        stored: &Secret,
    ) -> Result<Outcome> {
        report_data_secret(pass, &pass.key().name.clone());
        settings::report_stored(pass, &scope.cluster, stored);
        if scope.owner.awaits_joining {
            self.renew_token_until_joined(pass, &scope.cluster, stored).await
        } else {
            Ok(Outcome::Done)
        }
    }

    async fn workload(&self, pass: &Pass, cluster: &Cluster) -> Result<Client, Failure> {
        let key = kubeconfig::key(cluster);
        let attempt = format!("reach the workload cluster through Secret {key}");
        let secret = pass.get_lazy(&self.secrets, &key).await?;
        self.clients.get(&secret.ok_or_else(|| Failure::new(&attempt, "it does not exist"))?).attempt(attempt)
    }
}

/// Tells Cluster API that the data exists, in the fields of both the v1beta1 and the v1beta2 contract.
fn report_data_secret(pass: &mut Pass, secret_name: &str) {
    let status = pass.status_mut();
    status.ready = Some(true);
    status.initialization = Some(ConfigInitialization { data_secret_created: Some(true) });
    status.data_secret_name = Some(secret_name.into());
}

fn read_document(pass: &Pass, owner: &Owner) -> Result<Document, Failure> {
    let invalid = |why: String| {
        let attempt = format!("read spec.config of CritConfig {}", pass.key());
        Failure::new(attempt, why).permanent().with_reason(INVALID_CONFIG)
    };
    let document = Document::parse(&pass.object().spec.config).map_err(|why| invalid(why.to_string()))?;
    if document.role() != owner.role {
        let (given, needed) = (document.role().kind(), owner.role.kind());
        return Err(invalid(format!("it is a {given}, but {} needs a {needed}", owner.title)));
    }
    Ok(document)
}

/// What the Cluster still needs before the data can be written, if anything.
fn missing_prerequisite(cluster: &Cluster, document: &Document) -> Option<&'static str> {
    let milestones = &cluster.status.initialization;
    match document.role() {
        _ if !milestones.infrastructure_provisioned => Some("the infrastructure"),
        Role::Worker if !milestones.control_plane_initialized => Some("the control plane"),
        Role::Worker if !document.has_endpoint() && cluster.spec.endpoint().is_none() => Some("the endpoint"),
        // A control-plane host without an endpoint uses its own address.
        Role::Worker | Role::ControlPlane => None,
    }
}
