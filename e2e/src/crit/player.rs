//! Plays Cluster API's core for a control-plane and bootstrap provider, and Rack for their machines.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use futures::stream::select_all;
use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::cluster::mark_initialized;
use super::hosts::Hosts;
use super::kinds::{CRIT_CONFIG, CRIT_CONTROL_PLANE, MACHINE_POOL, RACK_MACHINE};
use super::{has_node, is_control_plane};
use crate::capi::{CLUSTER, CLUSTER_NAME_LABEL, MACHINE};
use crate::harness::{Api, Kind, Object, is_conflict, unless_absent};
use crate::lock;

const MACHINE_FINALIZER: &str = "machine.cluster.x-k8s.io";
const OWNER_KINDS: [Kind<'static>; 3] = [CLUSTER, CRIT_CONTROL_PLANE, MACHINE_POOL];
/// Lets a burst of changes share one round.
const ROUND_INTERVAL: Duration = Duration::from_millis(40);

/// Plays for one namespace until it is dropped.
pub struct Player {
    failure: Arc<Mutex<Option<String>>>,
    _task: JoinSet<()>,
}

struct Core {
    api: Api,
    infra_kind: Kind<'static>,
    hosts: Arc<Hosts>,
    failure: Arc<Mutex<Option<String>>>,
}

impl Player {
    pub fn start(api: &Api, infra_kind: Kind<'static>, hosts: Arc<Hosts>) -> Self {
        let failure = Arc::default();
        let mut task = JoinSet::new();
        task.spawn(Core { api: api.clone(), infra_kind, hosts, failure: Arc::clone(&failure) }.play());
        Self { failure, _task: task }
    }

    pub fn ensure_no_failure(&self) -> Result<()> {
        match &*lock(&self.failure) {
            Some(failure) => bail!("core or a host could not take what the provider made: {failure}"),
            None => Ok(()),
        }
    }
}

impl Core {
    /// Watches are read during a round too. A backlog would bring round after round with nothing to do.
    async fn play(self) {
        let owners_changed = AtomicBool::new(false);
        let listen = async {
            let kinds = [CLUSTER, CRIT_CONTROL_PLANE, MACHINE, MACHINE_POOL, CRIT_CONFIG, self.infra_kind];
            let mut changes = select_all(kinds.map(|kind| self.api.changes(kind).map(move |_| kind)));
            while let Some(kind) = changes.next().await {
                owners_changed.fetch_or(OWNER_KINDS.contains(&kind), Ordering::Relaxed);
                self.hosts.changed.notify_one();
            }
        };
        let act = async {
            let mut owners = None;
            loop {
                self.hosts.changed.notified().await;
                tokio::time::sleep(ROUND_INTERVAL).await;
                // This round covers what came meanwhile.
                self.hosts.changed.notified().now_or_never();
                if owners_changed.swap(false, Ordering::Relaxed) {
                    owners = None;
                }
                self.note(self.round(&mut owners).await);
            }
        };
        tokio::join!(listen, act);
    }

    /// An object that has changed or gone meanwhile brings another round.
    fn note(&self, outcome: Result<()>) {
        if let Err(error) = unless_absent(outcome)
            && !is_conflict(&error)
        {
            lock(&self.failure).get_or_insert(format!("{error:#}"));
        }
    }

    /// Clusters, planes and pools change less often than Machines and their parts, and are kept until they do.
    async fn round(&self, owners: &mut Option<[Vec<Object>; 3]>) -> Result<()> {
        let [clusters, planes, pools] = &*match owners {
            Some(kept) => kept,
            None => owners.insert(self.list(OWNER_KINDS).await?),
        };
        let [mut machines, configs, infras] = self.list([MACHINE, CRIT_CONFIG, self.infra_kind]).await?;
        machines.sort_by_key(|machine| machine.text("/metadata/creationTimestamp").to_owned());
        for cluster in clusters {
            let plane = referred(planes, &cluster["spec"]["controlPlaneRef"]);
            self.note(self.follow_cluster(cluster, plane, &machines).await);
        }
        for machine in &machines {
            let config = referred(&configs, &machine["spec"]["bootstrap"]["configRef"]);
            let infra = referred(&infras, &machine["spec"]["infrastructureRef"]);
            self.note(if machine.is_deleting() {
                self.terminate(machine, config, infra).await
            } else {
                self.follow_machine(machine, config, infra).await
            });
        }
        for pool in pools.iter().filter(|pool| !pool.is_deleting()) {
            let config = referred(&configs, &pool["spec"]["template"]["spec"]["bootstrap"]["configRef"]);
            self.note(self.follow_pool(pool, config).await);
        }
        Ok(())
    }

    async fn list(&self, [a, b, c]: [Kind<'static>; 3]) -> Result<[Vec<Object>; 3]> {
        tokio::try_join!(self.api.list(a), self.api.list(b), self.api.list(c)).map(Into::into)
    }

    async fn follow_cluster(
        &self,
        cluster: &Object,
        plane: Option<&Object>,
        machines: &[Object],
    ) -> Result<()> {
        const INITIALIZED: &str = "/status/initialization/controlPlaneInitialized";
        let says_so = |object: &Object| object.pointer(INITIALIZED) == Some(&Value::Bool(true));
        self.control(cluster, plane).await?;
        let is_up = if cluster["spec"]["controlPlaneRef"].is_null() {
            let is_its = |machine: &&Object| machine["spec"]["clusterName"] == cluster.name();
            machines.iter().filter(is_its).any(|machine| is_control_plane(machine) && has_node(machine))
        } else {
            plane.is_some_and(says_so)
        };
        if is_up && !says_so(cluster) {
            mark_initialized(&self.api.handle(cluster)).await?;
        }
        Ok(())
    }

    async fn follow_machine(
        &self,
        machine: &Object,
        config: Option<&Object>,
        infra: Option<&Object>,
    ) -> Result<()> {
        let (handle, may_boot) = (self.api.handle(machine), self.hosts.may_boot(machine));
        let mut finalizers = machine.finalizers();
        if !finalizers.contains(&MACHINE_FINALIZER) {
            finalizers.push(MACHINE_FINALIZER);
            self.set_metadata(machine, json!({"finalizers": finalizers})).await?;
        }
        self.control(machine, config).await?;
        self.control(machine, infra).await?;

        if machine.text("/spec/bootstrap/dataSecretName").is_empty() {
            let Some(secret) = config.and_then(data_secret) else { return Ok(()) };
            handle.patch(json!({"spec": {"bootstrap": {"dataSecretName": secret}}})).await?;
            handle.patch_status(json!({"initialization": {"bootstrapDataSecretCreated": true}})).await?;
        } else if machine["status"]["initialization"]["infrastructureProvisioned"] != true {
            // Any other provider's machines are followed by that provider's own fixture.
            let Some(rack) = infra.filter(|infra| infra["kind"] == RACK_MACHINE.kind) else { return Ok(()) };
            let id = json!({"spec": {"providerID": format!("rack://{}", rack.name())}});
            self.api.handle(rack).patch(id.clone()).await?;
            self.api.handle(rack).patch_status(json!({"initialization": {"provisioned": true}})).await?;
            handle.patch(id).await?;
            handle.patch_status(json!({"initialization": {"infrastructureProvisioned": true}})).await?;
        } else if may_boot && !has_node(machine) {
            self.hosts.start(machine).await?;
        }
        Ok(())
    }

    async fn follow_pool(&self, pool: &Object, config: Option<&Object>) -> Result<()> {
        self.control(pool, config).await?;
        if let Some(secret) = config.and_then(data_secret)
            && pool.text("/spec/template/spec/bootstrap/dataSecretName") != secret
        {
            let spec = json!({"template": {"spec": {"bootstrap": {"dataSecretName": secret}}}});
            self.api.handle(pool).patch(json!({"spec": spec})).await?;
        }
        Ok(())
    }

    /// In core's order: the infrastructure, the bootstrap config, the Node.
    async fn terminate(
        &self,
        machine: &Object,
        config: Option<&Object>,
        infra: Option<&Object>,
    ) -> Result<()> {
        let mut finalizers = machine.finalizers();
        if !finalizers.contains(&MACHINE_FINALIZER) || !self.hosts.may_go(machine) {
            return Ok(());
        }
        match infra.or(config) {
            Some(part) if part.is_deleting() => Ok(()),
            Some(part) => self.api.handle(part).delete().await,
            None => {
                self.hosts.remove(machine).await?;
                finalizers.retain(|finalizer| *finalizer != MACHINE_FINALIZER);
                self.set_metadata(machine, json!({"finalizers": finalizers})).await
            }
        }
    }

    /// Makes `owner` the controller, in place of a plane's passing ownership, and labels the part.
    async fn control(&self, owner: &Object, part: Option<&Object>) -> Result<()> {
        let Some(part) = part.filter(|part| !part.is_deleting()) else { return Ok(()) };
        let mut owners: Vec<_> = part.items("/metadata/ownerReferences").cloned().collect();
        if owners.iter().any(|reference| reference["controller"] == true) {
            return Ok(());
        }
        owners.retain(|reference| {
            reference["kind"] != CRIT_CONTROL_PLANE.kind && reference["kind"] != owner["kind"]
        });
        owners.push(owner.as_controller());
        let cluster = owner["spec"]["clusterName"].as_str().unwrap_or(owner.name());
        self.set_metadata(part, json!({"ownerReferences": owners, "labels": {CLUSTER_NAME_LABEL: cluster}}))
            .await
    }

    async fn set_metadata(&self, object: &Object, mut metadata: Value) -> Result<()> {
        metadata["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        self.api.handle(object).patch(json!({"metadata": metadata})).await.map(drop)
    }
}

fn referred<'a>(objects: &'a [Object], reference: &Value) -> Option<&'a Object> {
    objects.iter().find(|object| reference["kind"] == object["kind"] && reference["name"] == object.name())
}

fn data_secret(config: &Object) -> Option<&str> {
    let status = &config["status"];
    status["dataSecretName"].as_str().filter(|_| status["initialization"]["dataSecretCreated"] == true)
}
