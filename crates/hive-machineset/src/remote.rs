//! Reads and writes a remote cluster's Machine API.

use std::fmt::{Debug, Display};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keelson_core::remote::{Clients, Connection, Route, Subject};
use keelson_core::{Error, Failure, OnDemand, Pass, Permit, Reconciled, Result, describe};
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::{NamespaceResourceScope, Request};
use kube::{Api, Resource};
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
        let read = async {
            let request = Request::new(CLUSTER_AUTOSCALERS).get(CLUSTER_AUTOSCALER, &GetParams::default());
            self.connection.client().request::<IgnoredAny>(request.map_err(kube::Error::BuildRequest)?).await
        };
        match read.await {
            Ok(_) => Ok(true),
            Err(error) if code(&error) == Some(404) => Ok(false),
            Err(error) => {
                Err(failure("read the remote ClusterAutoscaler", &error, CLUSTER_AUTOSCALER_SYNC_FAILED))
            }
        }
    }

    /// In one piece, so that the limit on a reply's size holds for the whole list. Sorted by name.
    async fn list<T>(&self, selector: &str) -> kube::Result<Vec<T>>
    where
        T: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
    {
        let label_selector = Some(selector.to_owned()).filter(|selector| !selector.is_empty());
        let api = Api::<T>::namespaced(self.connection.client().clone(), NAMESPACE);
        let mut objects = api.list(&ListParams { label_selector, ..ListParams::default() }).await?.items;
        objects.sort_by(|one, other| one.meta().name.cmp(&other.meta().name));
        Ok(objects)
    }

    /// Sends the steps through the gate, and stops at the first that fails.
    pub async fn carry_out<K: Reconciled>(&self, pass: &mut Pass<K>, steps: &[Step]) -> Result<()> {
        let mut changes = Vec::new();
        for step in steps {
            let send = move |permit| self.send(permit, step);
            if step.is_bookkeeping {
                pass.bookkeeping(step.change(), send).await?;
            } else {
                changes.push((step.change(), send));
            }
        }
        pass.change_in_order(changes).await
    }

    async fn send(&self, _: Permit, step: &Step) -> Result<()> {
        let (path, reason) = match step.target {
            Target::Set => (MachineSet::url_path(&(), Some(NAMESPACE)), SET_SYNC_FAILED),
            Target::Autoscaler => (MachineAutoscaler::url_path(&(), Some(NAMESPACE)), AUTOSCALER_SYNC_FAILED),
            Target::ClusterAutoscaler => (CLUSTER_AUTOSCALERS.into(), CLUSTER_AUTOSCALER_SYNC_FAILED),
        };
        let (objects, field_manager) = (Request::new(path), Some(env!("CARGO_PKG_NAME").to_owned()));
        let (verb, request) = match &step.write {
            Write::Create(object) => (
                "create",
                objects.create(&PostParams { field_manager, dry_run: false }, object.to_string().into()),
            ),
            Write::Patch(patch) => {
                let params = PatchParams { field_manager, ..PatchParams::default() };
                ("update", objects.patch(&step.name, &params, &Patch::Merge(patch)))
            }
            Write::Delete(unchanged) => (
                "delete",
                objects.delete(&step.name, &DeleteParams::default().preconditions(unchanged.clone())),
            ),
        };
        let sent = async {
            self.connection.client().request_text(request.map_err(kube::Error::BuildRequest)?).await
        };
        let Err(error) = sent.await else { return Ok(()) };
        let what = excerpt(&format!("{verb} {} {}", step.target.kind(), step.name), MAX_ERROR_LENGTH);
        match (code(&error), &step.write) {
            (Some(404), Write::Delete(_)) => Ok(()),
            (Some(409), _) | (Some(404), Write::Patch(_)) => Err(Error::Stale),
            (Some(404), Write::Create(_)) => Err(Failure::new(
                what,
                format!("the remote cluster lacks that kind, or the namespace {NAMESPACE}"),
            )
            .with_reason(reason)
            .into()),
            _ => Err(failure(&what, &error, reason).into()),
        }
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
