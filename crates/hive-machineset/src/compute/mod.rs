//! The controller for v1alpha1, which syncs all pools of a ClusterDeployment at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keelson_core::remote::{Authorities, Route, Subject};
use keelson_core::{Admission, Examination, Examiner, Failure, Key, Outcome, Reconciler, Result, past_plan};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::api::platform::{AwsCluster, AwsPool, RootVolume};
use crate::api::v1alpha1::{ClusterDeployment, ClusterStatus, ComputePool};
use crate::api::{SYNCSET_PAUSE, UNREACHABLE};
use crate::reason::{UNSUPPORTED_PLATFORM, invalid};
use crate::resolve::{Credentials, Resolver};
use crate::services::{Services, warn_of_unset_replicas};
use crate::sets::{Cluster, Generation, Pool, Rules, Size, Wanted};

type Pass = keelson_core::Pass<ClusterDeployment>;

const RAW_KUBECONFIG: &str = "raw-kubeconfig";
const MAX_POOLS: usize = 100;

#[derive(Clone)]
pub struct ComputeReconciler {
    pub services: Arc<Services>,
    pub additional_authorities: Authorities,
}

impl Reconciler for ComputeReconciler {
    type Object = ClusterDeployment;
    type Scope = AwsCluster;

    const FINALIZER: Option<&'static str> = None;

    fn lane(deployment: &ClusterDeployment) -> String {
        Key::of(&deployment.metadata).to_string()
    }

    fn ignores(&self, meta: &ObjectMeta) -> Option<String> {
        meta.deletion_timestamp.is_some().then(|| "it is being deleted".into())
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<AwsCluster>> {
        let (deployment, status) = (pass.object(), pass.status());
        if deployment.annotations().get(SYNCSET_PAUSE).is_some_and(|value| value == "true") {
            return Ok(Admission::Skipped(format!("it is paused by {SYNCSET_PAUSE}")));
        }
        if status.conditions.get(UNREACHABLE) == Some(true) {
            return Ok(Admission::Skipped("Hive reports the cluster as unreachable".into()));
        }
        if !deployment.spec.installed || status.infra_id.is_empty() {
            return Ok(Admission::Waiting("waiting for the cluster to be installed".into()));
        }
        let Some(aws) = deployment.spec.platform.aws.clone() else {
            let reason = "the cluster is not on AWS, so its pools are not synced";
            pass.warn(UNSUPPORTED_PLATFORM, reason.into());
            return Ok(Admission::Skipped(reason.into()));
        };
        Ok(Admission::Active(aws))
    }

    async fn apply(&self, pass: &mut Pass, aws: AwsCluster) -> Result<Outcome> {
        let deployment = Arc::clone(pass.object());
        let ClusterStatus { infra_id, admin_kubeconfig_secret, .. } = pass.status().clone();
        let compute = &deployment.spec.compute;
        if compute.len() > MAX_POOLS {
            let cause = format!("it has {} pools, and the limit is {MAX_POOLS}", compute.len());
            return Err(Failure::new("read spec.compute", cause).permanent().into());
        }
        let pools = compute.iter().map(|pool| read_pool(pool, &aws)).collect::<Result<Vec<_>, _>>()?;
        refuse_repeats(pools.iter().map(|pool| pool.name.clone()), "two pools have that name")?;
        let untyped = pools.iter().filter(|pool| pool.aws.instance_type.is_empty());
        let untyped: Vec<&str> = untyped.map(|pool| pool.name.as_str()).collect();

        let remote = self
            .services
            .remotes
            .open(pass, &admin_kubeconfig_secret.name, |secret| self.route(secret))
            .await?;
        remote.wake_on(pass, [Subject::Any]);
        let sets = remote.sets().await?;
        let cluster = Cluster {
            generation: Generation::V1alpha1,
            infra_id,
            region: aws.region,
            user_tags: aws.user_tags,
        };
        let rules = Rules::WholeCluster { spared: &untyped };
        let resolver = Resolver {
            accounts: &self.services.accounts,
            credentials: Credentials {
                secret: &deployment.spec.platform_secrets.aws.credentials.name,
                role: None,
            },
            cluster: &cluster,
            remote: &remote,
            sets: &sets,
            rules,
        };
        let mut wanted: Vec<Wanted> = Vec::new();
        for pool in &pools {
            wanted.extend(resolver.wanted(pass, pool).await?);
        }
        refuse_repeats(wanted.iter().map(|wanted| wanted.set.name_any()), "two pools give a set that name")?;

        let steps = rules.diff(&wanted, &sets)?.steps;
        if !steps.is_empty() {
            pass.ensure_current().await?;
            for pool in compute.iter().filter(|pool| pool.replicas.is_none()) {
                warn_of_unset_replicas(pass, &pool.name);
            }
            past_plan(self.services.write(pass, &remote, &steps).await)?;
        }
        match untyped.first() {
            Some(pool) => {
                Err(invalid(pool, "it has no platform.aws.type, and the cluster no default").into())
            }
            None => Ok(Outcome::Done),
        }
    }

    async fn cleanup(&self, _: &mut Pass, _: AwsCluster) -> Result<Outcome> {
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        self.services.pace_retry(pass, result.err());
    }
}

/// There are no orphans: a labelled set that no pool wants is deleted, which `plan` shows.
impl Examiner for ComputeReconciler {
    type Object = ClusterDeployment;

    async fn examine(&self, pass: &Pass, _: &Examination) -> Result<(), Failure> {
        let (spec, status) = (&pass.object().spec, pass.status());
        let is_running =
            spec.installed && !pass.is_deleting() && status.conditions.get(UNREACHABLE) != Some(true);
        let Some(aws) = spec.platform.aws.as_ref().filter(|_| is_running) else { return Ok(()) };
        let (services, secret) = (&self.services, &status.admin_kubeconfig_secret.name);
        services.remotes.open(pass, secret, |secret| self.route(secret)).await?.sets().await?;
        let credentials = Credentials { secret: &spec.platform_secrets.aws.credentials.name, role: None };
        services.accounts.try_out(pass, credentials, &aws.region).await
    }
}

impl ComputeReconciler {
    fn route(&self, secret: &Secret) -> Route {
        let has_raw = secret.data.as_ref().is_some_and(|data| data.contains_key(RAW_KUBECONFIG));
        let data_key = if has_raw { RAW_KUBECONFIG } else { "kubeconfig" };
        Route { data_key, authorities: self.additional_authorities.clone(), ..Route::default() }
    }
}

fn read_pool(pool: &ComputePool, cluster: &AwsCluster) -> Result<Pool, Failure> {
    fn or<T: Default + PartialEq>(own: T, default: T) -> T {
        if own == T::default() { default } else { own }
    }
    let own = pool.platform.aws.clone().unwrap_or_default();
    let default = *cluster.default_machine_platform.clone().unwrap_or_default();
    let root_volume = RootVolume {
        iops: or(own.root_volume.iops, default.root_volume.iops),
        size: or(own.root_volume.size, default.root_volume.size),
        volume_type: or(own.root_volume.volume_type, default.root_volume.volume_type),
        ..RootVolume::default()
    };
    Ok(Pool {
        name: pool.name.clone(),
        size: Size::fixed(pool.replicas).map_err(|cause| invalid(&pool.name, cause))?,
        node_labels: pool.labels.clone(),
        taints: pool.taints.clone(),
        aws: AwsPool {
            instance_type: or(own.instance_type, default.instance_type),
            zones: own.zones,
            root_volume,
            ..AwsPool::default()
        },
        default_zones: default.zones,
        ..Pool::default()
    })
}

fn refuse_repeats(mut names: impl Iterator<Item = String>, cause: &str) -> Result<(), Failure> {
    let mut seen = BTreeSet::new();
    match names.find(|name| !seen.insert(name.clone())) {
        Some(name) => Err(Failure::new(format!("generate {name:?}"), cause).permanent()),
        None => Ok(()),
    }
}
