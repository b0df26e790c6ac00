//! Reads and writes a remote cluster's Machine API.

use std::fmt::Display;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keelson_cloud::excerpt;
use keelson_core::remote::{Api, Clients, Connection, Route};
use keelson_core::{
    BookkeepingPermit, Error, Executor, Failure, LazyCache, Pass, Reconciled, Result, describe,
};
use kube::Resource;
use kube::api::{ListParams, Patch};
use kube::core::NamespaceResourceScope;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::api::remote::{Machine, MachineAutoscaler, MachineSet, NAMESPACE};
use crate::reason::{
    AUTOSCALER_SYNC_FAILED, CLUSTER_AUTOSCALER_SYNC_FAILED, REMOTE_UNAVAILABLE, SET_SYNC_FAILED,
};
use crate::remote_watch::{Subject, Watches};
use crate::sets::autoscalers::CLUSTER_AUTOSCALER;
use crate::sets::{Step, Target, Write};

const CLUSTER_AUTOSCALERS: &str = "/apis/autoscaling.openshift.io/v1/clusterautoscalers";
const MAX_ERROR_LENGTH: usize = 500;

/// Opens connections to remote clusters.
pub struct Remotes {
    pub secrets: LazyCache<Secret>,
    pub clients: Clients,
    /// `None` with `--watch-remotes=false`.
    pub watches: Option<Arc<Watches>>,
}

impl Remotes {
    /// Connects with a kubeconfig Secret from the object's namespace. `route` receives the Secret, so that it
    /// can choose the key to read.
    pub async fn open<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        secret_name: &str,
        route: impl FnOnce(&Secret) -> Route,
    ) -> Result<Remote, Failure> {
        let key = pass.key().sibling(secret_name);
        // These failures are not retried, because a change to the Secret requeues the object.
        let unusable = |cause: &dyn Display| {
            Failure::new(format!("use the kubeconfig Secret {key}"), cause)
                .with_reason(REMOTE_UNAVAILABLE)
                .permanent()
        };
        if secret_name.is_empty() {
            return Err(unusable(&"the ClusterDeployment names none"));
        }
        let secret = pass
            .get_lazy(&self.secrets, &key)
            .await
            .map_err(|failure| failure.with_reason(REMOTE_UNAVAILABLE))?;
        let secret = secret.ok_or_else(|| unusable(&"it does not exist"))?;
        let connection =
            self.clients.connection(&secret, route(&secret)).map_err(|refused| unusable(&refused))?;
        Ok(Remote { connection, watches: self.watches.clone() })
    }
}

/// One remote cluster.
pub struct Remote {
    connection: Arc<Connection>,
    watches: Option<Arc<Watches>>,
}

impl Remote {
    /// Requeues the object when one of these sets changes.
    pub fn wake_on<K: Reconciled>(&self, pass: &Pass<K>, sets: impl IntoIterator<Item = Subject>) {
        if let Some(watches) = &self.watches {
            watches.wake_on(pass, &self.connection, sets);
        }
    }

    /// Lists the sets. This is a live read in every pass, because it decides ownership. If a `known` name is
    /// missing from the list, its absence is [confirmed](Self::confirm_absence).
    pub async fn sets(&self, known: &[String]) -> Result<Vec<MachineSet>, Failure> {
        const ATTEMPT: &str = "list the remote MachineSets";
        let sets = self.list("").await.map_err(|error| failure(ATTEMPT, &error, REMOTE_UNAVAILABLE))?;
        self.confirm_absence(known, &sets, REMOTE_UNAVAILABLE).await?;
        Ok(sets)
    }

    /// Like [`Self::sets`], for MachineAutoscalers. A cluster without that CRD has none.
    pub async fn autoscalers(&self, known: &[String]) -> Result<Vec<MachineAutoscaler>, Failure> {
        const ATTEMPT: &str = "list the remote MachineAutoscalers";
        let autoscalers = match self.list("").await {
            Err(error) if code(&error) == Some(404) => Vec::new(),
            listed => listed.map_err(|error| failure(ATTEMPT, &error, AUTOSCALER_SYNC_FAILED))?,
        };
        self.confirm_absence(known, &autoscalers, AUTOSCALER_SYNC_FAILED).await?;
        Ok(autoscalers)
    }

    /// Reads each known object that is missing from a list. Trusting an incomplete list would create the
    /// object again under another name, or leave it behind.
    async fn confirm_absence<T: RemoteKind>(
        &self,
        known: &[String],
        listed: &[T],
        reason: &'static str,
    ) -> Result<(), Failure> {
        let is_listed = |name: &String| listed.iter().any(|object| object.meta().name.as_ref() == Some(name));
        for name in known.iter().filter(|name| !is_listed(name)) {
            let attempt = excerpt(&format!("confirm that {} {name} is gone", T::kind(&())), MAX_ERROR_LENGTH);
            let found =
                self.api::<T>().get_opt(name).await.map_err(|error| failure(&attempt, &error, reason))?;
            if found.is_some() {
                let cause = "it exists, but the cluster's list lacks it; waiting for a complete list";
                return Err(Failure::new(attempt, cause).with_reason(reason));
            }
        }
        Ok(())
    }

    pub async fn machines(&self, selector: &str) -> Result<Vec<Machine>, Failure> {
        self.list(selector)
            .await
            .map_err(|error| failure("list the remote Machines", &error, SET_SYNC_FAILED))
    }

    pub async fn has_cluster_autoscaler(&self) -> Result<bool, Failure> {
        let read =
            self.connection.client().at::<IgnoredAny>(CLUSTER_AUTOSCALERS).get_opt(CLUSTER_AUTOSCALER).await;
        read.map(|found| found.is_some()).map_err(|error| {
            failure("read the remote ClusterAutoscaler", &error, CLUSTER_AUTOSCALER_SYNC_FAILED)
        })
    }

    /// Lists objects, sorted by name. The list is not paged, so that the limit on a reply's size applies to
    /// all of it.
    async fn list<T: RemoteKind>(&self, selector: &str) -> kube::Result<Vec<T>> {
        let label_selector = Some(selector.to_owned()).filter(|selector| !selector.is_empty());
        let mut objects =
            self.api::<T>().list(&ListParams { label_selector, ..ListParams::default() }).await?;
        objects.sort_by(|one, other| one.meta().name.cmp(&other.meta().name));
        Ok(objects)
    }

    fn api<T: RemoteKind>(&self) -> Api<T> {
        self.connection.client().namespaced(NAMESPACE)
    }

    /// Sends the steps through the gate, and stops at the first that fails.
    pub async fn send_all<K: Reconciled>(&self, pass: &mut Pass<K>, steps: &[Step]) -> Result<()> {
        let (bookkeeping, changes): (Vec<_>, Vec<_>) = steps.iter().partition(|step| step.is_bookkeeping());
        pass.execute(self, &[bookkeeping, changes].concat()).await
    }
}

impl<K: Reconciled> Executor<K> for Remote {
    type Step = Step;

    async fn execute(&self, pass: &mut Pass<K>, step: &Step) -> Result<()> {
        let path = match step.target {
            Target::Set => MachineSet::url_path(&(), Some(NAMESPACE)),
            Target::Autoscaler => MachineAutoscaler::url_path(&(), Some(NAMESPACE)),
            Target::ClusterAutoscaler => CLUSTER_AUTOSCALERS.into(),
        };
        let api = self.connection.client().at::<IgnoredAny>(path);
        let (change, name) = (step.change(), &step.name);
        let sent = match &step.write {
            Write::Create(object) => {
                pass.change(change, async |permit| api.create(permit, object).await).await?
            }
            Write::Patch(patch) => {
                pass.change(change, async |permit| api.patch(permit, name, &Patch::Merge(patch)).await)
                    .await?
            }
            Write::Delete(as_read) => pass.delete_remote(change, &api, as_read).await?,
            Write::Bookkeeping(metadata) => {
                let mark = async |permit: BookkeepingPermit<'_>| {
                    api.patch_metadata(permit, name, metadata).await.map_err(|error| refusal(step, &error))
                };
                return pass.bookkeeping(change, mark).await;
            }
        };
        sent.map_err(|error| refusal(step, &error))?;
        if let Some((before, after)) = step.scale_down {
            pass.emit_event(
                "ScaledDown",
                format!("Scaled MachineSet {name} down from {before} to {after} replicas"),
            );
        }
        Ok(())
    }
}

/// A kind in the namespace of the Machine API.
trait RemoteKind: Resource<DynamicType = (), Scope = NamespaceResourceScope> + DeserializeOwned {}

impl<T: Resource<DynamicType = (), Scope = NamespaceResourceScope> + DeserializeOwned> RemoteKind for T {}

fn refusal(step: &Step, error: &kube::Error) -> Error {
    let verb = match step.write {
        Write::Create(_) => "create",
        Write::Patch(_) | Write::Bookkeeping(_) => "update",
        Write::Delete(_) => "delete",
    };
    let reason = match step.target {
        Target::Set => SET_SYNC_FAILED,
        Target::Autoscaler => AUTOSCALER_SYNC_FAILED,
        Target::ClusterAutoscaler => CLUSTER_AUTOSCALER_SYNC_FAILED,
    };
    let what = excerpt(&format!("{verb} {} {}", step.target.kind(), step.name), MAX_ERROR_LENGTH);
    match (code(error), &step.write) {
        (Some(404), Write::Create(_)) => {
            let cause = format!("the remote cluster lacks that kind, or the namespace {NAMESPACE}");
            Failure::new(what, cause).with_reason(reason).into()
        }
        (Some(404 | 409), _) => Error::Stale,
        _ => failure(&what, error, reason).into(),
    }
}

fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// `reason` is used if the API server refused the request. If it did not reply, the reason is
/// `RemoteUnavailable`.
fn failure(attempt: &str, error: &kube::Error, reason: &'static str) -> Failure {
    let reason = if code(error).is_some() { reason } else { REMOTE_UNAVAILABLE };
    Failure::new(attempt, excerpt(&describe(error), MAX_ERROR_LENGTH)).with_reason(reason)
}
