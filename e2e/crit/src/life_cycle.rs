//! The life cycle for the sweep. A plane with one replica starts and a worker gets its token. Then the plane
//! is upgraded, and finally everything is deleted.

use anyhow::Result;
use keelson_harness::authority::Pair;
use keelson_harness::capi::MACHINE;
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{Actor, Editable, LifeCycle, Mask, Stage, Tally, facts_of, until_none};
use keelson_harness::{Handle, Kind, Object};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    CRIT_CONFIG, CRIT_CONTROL_PLANE, CloudConfig, Cluster, Crit, DAEMON_SET, NEXT_VERSION, Plane,
    RACK_MACHINE, Scenario, Transition,
};

const WORKER: &str = "worker";

pub struct CritCycle {
    pub cluster: Cluster,
    pub plane: OnceCell<Plane>,
    /// Another tenant's Machine, whose labels resemble those of the plane's Machines.
    pub theirs: Handle,
}

impl CritCycle {
    async fn plane(&self, crit: &Crit) -> Result<&Plane> {
        self.plane.get_or_try_init(|| crit.plane(&self.cluster).replicas(1).external_etcd().create()).await
    }
}

/// What a host is told to do. Its certificates and its token are random, so they are left out.
fn bootstrap_facts(data: &Object) -> Result<Vec<String>> {
    let cloud_config = CloudConfig::of(data)?;
    let mut shown = cloud_config.0.0.clone();
    for file in shown["write_files"].as_array_mut().into_iter().flatten() {
        let path = file["path"].as_str().unwrap_or_default();
        if path.starts_with("/etc/kubernetes/pki/") || path == "/var/lib/crit/config.yaml" {
            file["content"].take();
        }
    }
    let mut config = cloud_config.crit_config()?;
    config["bootstrapToken"].take();
    let name = json!({"name": data.name()});
    Ok(facts_of(&Object(json!({"kind": "data", "metadata": name, "cloud-config": shown, "crit": config}))))
}

impl LifeCycle for CritCycle {
    type Fixture = Crit;

    const NAME: &str = "crit";
    const RECONCILED: &[Kind<'static>] = &[CRIT_CONTROL_PLANE, CRIT_CONFIG];
    const OTHERS: &[Kind<'static>] = &[MACHINE, RACK_MACHINE, Kind::SECRET];
    const GENERATED: &[Mask] = &[
        (r"(alpha-control-plane|alpha-servers)-[a-z0-9]{5}\b", "$1-<suffix>"),
        (r#"(bootstrap-token-|bootstrap-token-id = ")[a-z0-9]{6}\b"#, "$1<token ID>"),
        (r"(\.port =|  port:) \d+", "$1 <port>"),
        // These are digests of a config that holds the port of the run's etcd.
        (r#"(/hash|/spec-digest|/data-digest) = "[0-9a-f]+""#, "$1 = <digest>"),
    ];
    const ACTORS: &[Actor] = &[Actor::Restored, Actor::Moved, Actor::Copied];
    /// Only the Go controller sets `blockOwnerDeletion` on its Secrets.
    const LOST_IN_RESTORE: &[&str] =
        &["[SettingsApplied]", "keelson/ledger", ".generateName", ".blockOwnerDeletion"];
    const NEW_FLAGS: &[&str] = &["--restore-settle-time"];

    /// Until its first write, an inherited plane has no record of which Secrets are its own.
    fn is_restorable(object: &Object) -> bool {
        object["kind"] != CRIT_CONTROL_PLANE.kind
            || object.finalizers().is_empty()
            || object.annotation("keelson/identity").is_some()
    }

    fn scenario() -> Scenario {
        Scenario::default().flag("--health-poll-interval", "1s").flag("--restore-settle-time", "2s")
    }

    async fn prepare(crit: &Crit, proxy: &FaultProxy) -> Result<Self> {
        let cluster = crit.cluster("alpha").create().await?;
        cluster.workload.connect(proxy)?;
        crit.hosts.drain_during_restores();
        let spec = json!({
            "clusterName": "alphabet",
            "bootstrap": {"dataSecretName": "theirs"},
            "infrastructureRef": {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "TheirMachine", "name": "theirs"},
        });
        let labels = json!({"cluster.x-k8s.io/cluster-name": "alphabet", "cluster.x-k8s.io/control-plane-name": "alpha-control-plane"});
        let metadata = json!({"name": "alpha-control-plane-theirs", "labels": labels});
        let machine = json!({"apiVersion": MACHINE.api_version, "kind": MACHINE.kind, "metadata": metadata, "spec": spec});
        Ok(Self { cluster, plane: OnceCell::new(), theirs: crit.api.create(machine).await? })
    }

    async fn leave_as_go_did(&self, crit: &Crit) -> Result<()> {
        let draft = crit.plane(&self.cluster).replicas(1).external_etcd();
        self.plane.get_or_try_init(|| draft.create_as_go_did()).await?;
        crit.worker(&self.cluster, WORKER).create().await.map(drop)
    }

    async fn begin(&self, crit: &Crit, stage: Stage) -> Result<()> {
        let plane = self.plane(crit).await?;
        match stage {
            Stage::Create => crit.worker(&self.cluster, WORKER).create().await.map(drop),
            Stage::Change => plane.set_version(NEXT_VERSION).await,
            Stage::Delete => crit.machine(WORKER).delete().await.and(plane.delete_with_cluster().await),
        }
    }

    async fn finish(&self, crit: &Crit, stage: Stage) -> Result<()> {
        let plane = self.plane(crit).await?;
        if stage != Stage::Delete {
            plane.until_converged().await?;
            return crit.api.object(CRIT_CONFIG, WORKER).until_true("Ready").await.map(drop);
        }
        plane.until_gone().await?;
        crit.machine(WORKER).until_gone().await?;
        self.cluster.core.force_out().await?;
        for kind in [CRIT_CONFIG, RACK_MACHINE, Kind::SECRET] {
            until_none(&crit.api, kind).await?;
        }
        Ok(())
    }

    /// The controller issues the kubeconfig itself, so deleting the Secret rotates it. The Go controller's
    /// Secret would come back with another type, so that gets new content instead.
    async fn rotate_credentials(&self, _: &Crit) -> Result<()> {
        let secret = self.cluster.secret("kubeconfig");
        if secret.find().await?.is_none_or(|secret| secret["type"] != "Opaque") {
            return secret.delete().await;
        }
        let authority = Pair::of(&self.cluster.secret("ca").get().await?)?;
        let kubeconfig = authority.kubeconfig(self.cluster.name(), self.cluster.workload.address(), 365)?;
        secret.patch(json!({"stringData": {"value": kubeconfig}})).await.map(drop)
    }

    /// The workload cluster no longer exists once the plane is gone.
    async fn cloud_state(&self, crit: &Crit) -> Result<Vec<String>> {
        if self.plane(crit).await?.find().await?.is_none() {
            return Ok(Vec::new());
        }
        let system = self.cluster.workload.system().await?;
        let objects = [system.list(Kind::SECRET).await?, system.list(DAEMON_SET).await?].concat();
        let mut facts: Vec<_> =
            objects.iter().flat_map(facts_of).map(|fact| format!("remote {fact}")).collect();
        for config in crit.api.list(CRIT_CONFIG).await? {
            if let Some(data) = crit.api.object(Kind::SECRET, config.name()).find().await? {
                facts.extend(bootstrap_facts(&data)?);
            }
        }
        Ok(facts)
    }

    async fn tally(&self, crit: &Crit) -> Result<Tally> {
        let history = crit.history().await?;
        Ok(vec![
            ("Machines", history.names(Transition::Created).len()),
            ("Machines at once", history.most_at_once()),
        ])
    }

    async fn bystanders(&self, _: &Crit) -> Result<String> {
        let machine = self.theirs.get().await?;
        Ok(format!("{} {} {}", machine["spec"], machine["metadata"]["labels"], machine.is_deleting()))
    }
}

impl Editable for CritCycle {
    const EDITED: &[(Kind<'static>, &str)] =
        &[(CRIT_CONTROL_PLANE, "alpha-control-plane"), (CRIT_CONFIG, WORKER)];
    const HISTORY: &[&str] = &["keelson/ledger", "keelson/chosen-by"];

    fn samples(&self, _: &Crit) -> Vec<Value> {
        let template = crate::RACK_MACHINE_TEMPLATE;
        let reference = "machineTemplate.spec.infrastructureRef";
        let mut samples = vec![
            json!({"version": NEXT_VERSION}),
            json!({"critConfigSpec.config": format!("{}coreDNSVersion: 1.7.0\n", crate::CONTROL_PLANE_CONFIG)}),
            json!({"config": format!("{}node: {{kubeDir: /etc/k8s}}\n", crate::WORKER_CONFIG)}),
            json!({"machineTemplate.spec.readinessGates[].conditionType": "Ready"}),
            json!({"machineTemplate.spec.readinessGates[].conditionType": "Ready", "machineTemplate.spec.readinessGates[].polarity": "Positive"}),
            json!({
                "infrastructureTemplate": null,
                format!("{reference}.apiGroup"): template.resource().group,
                format!("{reference}.kind"): template.kind,
                format!("{reference}.name"): "alpha-servers",
            }),
        ];
        for spec in ["critConfigSpec.", ""] {
            let file = |field: &str, value: &str| json!({format!("{spec}files[].{field}"): value, format!("{spec}files[].path"): "/etc/changed", format!("{spec}files[].content"): "YQ=="});
            samples.extend([file("permissions", "0600"), file("owner", "core"), file("encoding", "base64")]);
        }
        samples
    }
}
