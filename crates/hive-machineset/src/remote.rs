//! Reads and writes a remote cluster's Machine API.

use std::fmt::Display;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keelson_core::remote::{Clients, Connection, Route, Subject};
use keelson_core::{
    BookkeepingPermit, Error, Failure, OnDemand, Pass, Reconciled, Result, describe, past_plan,
};
use kube::Resource;
use kube::api::{ListParams, ObjectMeta, Patch, Preconditions};
use kube::core::NamespaceResourceScope;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::api::remote::{Machine, MachineAutoscaler, MachineSet, NAMESPACE, POOL_LABEL};
use crate::reason::{
    AUTOSCALER_SYNC_FAILED, CLUSTER_AUTOSCALER_SYNC_FAILED, REMOTE_UNAVAILABLE, SET_SYNC_FAILED,
};
use crate::sets::autoscalers::CLUSTER_AUTOSCALER;
use crate::sets::{Step, Target, Write};
use crate::text::excerpt;

const CLUSTER_AUTOSCALERS: &str = "/apis/autoscaling.openshift.io/v1/clusterautoscalers";
const MAX_ERROR_LENGTH: usize = 500;

/// The way to all remote clusters.
pub struct Remotes {
    pub secrets: OnDemand<Secret>,
    pub clients: Clients,
    pub watches: bool,
}

impl Remotes {
    /// Connects by a kubeconfig Secret beside the object. `route` sees the Secret, to choose a key of it.
    pub async fn open<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        secret_name: &str,
        route: impl FnOnce(&Secret) -> Route,
    ) -> Result<Remote, Failure> {
        let key = pass.key().sibling(secret_name);
        // A change to the Secret wakes the object, so a retry adds nothing.
        let unusable = |cause: &dyn Display| {
            Failure::new(format!("use the kubeconfig Secret {key}"), cause)
                .with_reason(REMOTE_UNAVAILABLE)
                .permanent()
        };
        if secret_name.is_empty() {
            return Err(unusable(&"the ClusterDeployment names none"));
        }
        let secret = pass
            .demand(&self.secrets, &key)
            .await
            .map_err(|failure| failure.with_reason(REMOTE_UNAVAILABLE))?;
        let secret = secret.ok_or_else(|| unusable(&"it does not exist"))?;
        let connection =
            self.clients.connection(&secret, route(&secret)).map_err(|refused| unusable(&refused))?;
        Ok(Remote { connection, is_watched: self.watches && !pass.is_plan() })
    }
}

/// One remote cluster.
pub struct Remote {
    connection: Arc<Connection>,
    is_watched: bool,
}

impl Remote {
    /// Has a change to these sets wake the object.
    pub fn wake_on<K: Reconciled>(&self, pass: &Pass<K>, sets: impl IntoIterator<Item = Subject>) {
        if self.is_watched {
            pass.wake_on_remote(&self.connection.watch::<MachineSet>(NAMESPACE, POOL_LABEL), sets);
        }
    }

    /// Read afresh for each pass, since ownership is judged from it.
    pub async fn sets(&self) -> Result<Vec<MachineSet>, Failure> {
        self.list("")
            .await
            .map_err(|error| failure("list the remote MachineSets", &error, REMOTE_UNAVAILABLE))
    }

    /// A cluster without the kind has none.
    pub async fn autoscalers(&self) -> Result<Vec<MachineAutoscaler>, Failure> {
        match self.list("").await {
            Err(error) if code(&error) == Some(404) => Ok(Vec::new()),
            listed => listed.map_err(|error| {
                failure("list the remote MachineAutoscalers", &error, AUTOSCALER_SYNC_FAILED)
            }),
        }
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

    /// In one piece, so that the limit on a reply's size holds for the whole list. Sorted by name.
    async fn list<T>(&self, selector: &str) -> kube::Result<Vec<T>>
    where
        T: Resource<DynamicType = (), Scope = NamespaceResourceScope> + DeserializeOwned,
    {
        let label_selector = Some(selector.to_owned()).filter(|selector| !selector.is_empty());
        let api = self.connection.client().namespaced::<T>(NAMESPACE);
        let mut objects = api.list(&ListParams { label_selector, ..ListParams::default() }).await?;
        objects.sort_by(|one, other| one.meta().name.cmp(&other.meta().name));
        Ok(objects)
    }

    /// Sends the steps through the gate, and stops at the first that fails.
    pub async fn carry_out<K: Reconciled>(&self, pass: &mut Pass<K>, steps: &[Step]) -> Result<()> {
        let (bookkeeping, changes): (Vec<_>, Vec<_>) = steps.iter().partition(|step| step.is_bookkeeping);
        for step in bookkeeping.into_iter().chain(changes.iter().copied()) {
            past_plan(self.send(pass, step).await)?;
        }
        if pass.is_plan() && !changes.is_empty() { Err(Error::Planned) } else { Ok(()) }
    }

    async fn send<K: Reconciled>(&self, pass: &mut Pass<K>, step: &Step) -> Result<()> {
        let (path, reason) = match step.target {
            Target::Set => (MachineSet::url_path(&(), Some(NAMESPACE)), SET_SYNC_FAILED),
            Target::Autoscaler => (MachineAutoscaler::url_path(&(), Some(NAMESPACE)), AUTOSCALER_SYNC_FAILED),
            Target::ClusterAutoscaler => (CLUSTER_AUTOSCALERS.into(), CLUSTER_AUTOSCALER_SYNC_FAILED),
        };
        let (api, change, name) =
            (self.connection.client().at::<IgnoredAny>(path), step.change(), &step.name);
        let (verb, sent) = match &step.write {
            Write::Create(object) => {
                ("create", pass.change(change, async |permit| api.create(permit, object).await).await?)
            }
            Write::Patch(patch) if step.is_bookkeeping => {
                let label = async |permit: BookkeepingPermit<'_>| {
                    let sent = api.patch_metadata(permit, name, &patch["metadata"]).await;
                    sent.map_err(|error| refusal(step, "update", reason, &error))
                };
                return pass.bookkeeping(change, label).await;
            }
            Write::Patch(patch) => {
                let patch = Patch::Merge(patch);
                ("update", pass.change(change, async |permit| api.patch(permit, name, &patch).await).await?)
            }
            Write::Delete(Preconditions { uid, resource_version }) => {
                let (name, uid, resource_version) =
                    (Some(name.clone()), uid.clone(), resource_version.clone());
                let judged = ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() };
                ("delete", pass.delete_remote(change, &api, &judged).await?)
            }
        };
        sent.map_err(|error| refusal(step, verb, reason, &error))
    }
}

fn refusal(step: &Step, verb: &str, reason: &'static str, error: &kube::Error) -> Error {
    let what = excerpt(&format!("{verb} {} {}", step.target.kind(), step.name), MAX_ERROR_LENGTH);
    match (code(error), &step.write) {
        (Some(409), _) | (Some(404), Write::Patch(_)) => Error::Stale,
        (Some(404), Write::Create(_)) => {
            let cause = format!("the remote cluster lacks that kind, or the namespace {NAMESPACE}");
            Failure::new(what, cause).with_reason(reason).into()
        }
        _ => failure(&what, error, reason).into(),
    }
}

fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// `reason` is for a refusal. Without an answer, the cluster is unavailable.
fn failure(step: &str, error: &kube::Error, reason: &'static str) -> Failure {
    let reason = if code(error).is_some() { reason } else { REMOTE_UNAVAILABLE };
    Failure::new(step, excerpt(&describe(error), MAX_ERROR_LENGTH)).with_reason(reason)
}
