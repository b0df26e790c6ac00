//! The fixture for `hive-machineset`: a namespace of a hub, remote clusters, AWS, and the controller.

pub mod aws;
mod cluster;
mod installer;
mod kinds;
mod pool;
pub mod remote;
mod scenario;

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use self::aws::{Aws, Key};
pub use self::cluster::{Cluster, ClusterDraft};
pub use self::installer::{INSTALLER_AMI, INSTANCE_TYPE, MASTER_AMI, named};
pub use self::kinds::{
    CLUSTER_DEPLOYMENT, FINALIZER, HIVE_CONFIG, MACHINE, MACHINE_AUTOSCALER, MACHINE_POOL, MACHINE_SET,
    POOL_LABEL,
};
pub use self::pool::{Pool, PoolDraft, provider_spec, zone_of};
use self::remote::Remote;
pub use self::scenario::{Generation, Scenario, in_both_generations, scenario};
use crate::harness::{Api, ControlPlane, Fixture, Handle, Installation, Kind, Provider, Scene, witness};
use crate::lock;

const BINARY: &str = "hive-machineset";
static PROVIDER: Provider = Provider::new(BINARY, kinds::hub_crds);
static OLD_PROVIDER: Provider = Provider::new(BINARY, || Ok(kinds::old_hub_crds()));

const CALLS_SHOWN: usize = 25;

/// Retries come soon, and nothing is remembered of AWS. The polls stay far away, so that what a scenario
/// sees is the work of a watch.
const SHORT_WAITS: [(&str, &str); 3] =
    [("--error-backoff-min", "100ms"), ("--retry-interval", "500ms"), ("--aws-cache-ttl", "1ms")];

/// Everything that a scenario works with. The [`Scene`]'s `api` and `controller` are reached through it.
pub struct Hive {
    /// Which API the hub serves.
    pub generation: Generation,
    /// EC2 and STS.
    pub aws: Aws,
    /// The process's own AWS identity, which is in its environment. It is valid for the default account.
    pub own_key: Key,
    /// The objects of the namespace that Hive itself runs in.
    pub hive_namespace: Api,
    /// The real API server behind every remote.
    pub remote_server: Arc<ControlPlane>,
    remotes: Mutex<Vec<(String, Arc<Remote>)>>,
    scene: Scene,
}

impl Hive {
    /// An installed cluster with no pool.
    pub fn cluster(&self, name: &str) -> ClusterDraft<'_> {
        ClusterDraft::new(self, name)
    }

    /// Creates a default cluster with a default pool `worker`, and waits for its sets.
    pub async fn synced_pool(&self, cluster: &str) -> Result<Pool> {
        self.cluster(cluster).create().await?.pool("worker").synced("a=2 b=2 c=1").await
    }

    /// The API servers of all clusters.
    pub fn remotes(&self) -> Vec<Arc<Remote>> {
        lock(&self.remotes).iter().map(|(_, remote)| Arc::clone(remote)).collect()
    }

    /// See [`witness::nudge`].
    pub async fn look_again(&self, objects: &[&Handle]) -> Result<()> {
        witness::nudge(self, objects).await
    }
}

/// Creates a Secret with these texts, or replaces all that it holds.
pub async fn put_secret(api: &Api, name: &str, texts: &Value) -> Result<()> {
    let encode = |(key, text): (&String, &Value)| {
        (key.clone(), Value::from(BASE64_STANDARD.encode(text.as_str().unwrap_or_default())))
    };
    let data: Value = texts.as_object().into_iter().flatten().map(encode).collect();
    api.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}))
        .await?;
    Ok(())
}

impl Fixture for Hive {
    type Settings = Generation;

    fn provider() -> &'static Provider {
        &PROVIDER
    }

    fn provider_for(generation: &Generation) -> &'static Provider {
        match generation {
            Generation::V1 => &PROVIDER,
            Generation::V1alpha1 => &OLD_PROVIDER,
        }
    }

    async fn new(
        installation: Arc<Installation>,
        namespace: Option<&str>,
        generation: Generation,
    ) -> Result<Self> {
        // Not `try_join`, which would drop a start that other scenarios wait for.
        let (remote_server, aws) = tokio::join!(remote::server(), Aws::start());
        let (remote_server, aws) = (remote_server?, aws?);
        let scene = Scene::new(installation, namespace).await?;
        let (hub, hive_namespace) = (scene.installation.plane.api()?, format!("{}-hive", scene.namespace));
        hub.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": hive_namespace}}))
            .await?;

        let own_key = aws.key(&aws.account);
        (scene.controller)
            // Both, so that a scenario which unsets one cannot send the controller to the real service.
            .set_env("AWS_ENDPOINT_URL", aws.url())
            .set_flag("--aws-endpoint-url", aws.url())
            .set_env("AWS_EC2_METADATA_DISABLED", "true")
            .set_env("AWS_ACCESS_KEY_ID", &own_key.id)
            .set_env("AWS_SECRET_ACCESS_KEY", &own_key.secret)
            .set_env("HIVE_NS", &hive_namespace);
        scene.controller.shorten_waits(&SHORT_WAITS);
        let hive_namespace = hub.within(&hive_namespace);
        Ok(Self { generation, aws, own_key, hive_namespace, remote_server, remotes: Mutex::default(), scene })
    }

    /// Cluster API has no part here.
    fn play_core(&mut self) {}

    async fn ensure_good_conduct(&self) -> Result<()> {
        self.ensure_no_panic()?;
        self.aws.ensure_only_expected_calls()?;
        self.aws.secrets().iter().for_each(|secret| self.keep_secret("an AWS secret", secret));
        for (_, remote) in lock(&self.remotes).iter() {
            remote.ensure_no_complaint()?;
            remote.tokens().iter().for_each(|token| self.keep_secret("a remote's token", token));
        }
        if let Some(call) = self.controller.api_writes()?.iter().find(|call| matches!(call.code, 400 | 422)) {
            bail!("the hub refused to {} {} as invalid", call.verb, call.uri);
        }
        let kinds: &[Kind] = match self.generation {
            Generation::V1 => &[CLUSTER_DEPLOYMENT, MACHINE_POOL],
            Generation::V1alpha1 => &[kinds::OLD_CLUSTER_DEPLOYMENT],
        };
        self.ensure_nothing_leaked(kinds, &[]).await
    }

    fn far_side_log(&self) -> String {
        let section = |whose: &str, lines: Vec<String>| {
            format!("--- {whose} log ends:\n{}", lines[lines.len().saturating_sub(CALLS_SHOWN)..].join("\n"))
        };
        let aws = self.aws.calls().into_iter().map(|call| format!("{} {:?}", call.action, call.parameters));
        let mut sections =
            vec![format!("--- The hub serves {:?}", self.generation), section("AWS's", aws.collect())];
        for (name, remote) in lock(&self.remotes).iter() {
            let describe =
                |call: remote::Call| format!("{} {} {}", call.request.verb, call.request.uri, call.body);
            sections.push(section(&format!("{name}'s"), remote.calls().into_iter().map(describe).collect()));
        }
        sections.join("\n")
    }
}

impl Deref for Hive {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}
