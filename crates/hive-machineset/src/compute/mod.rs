//! The controller for v1alpha1, which syncs all pools of a ClusterDeployment at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keelson_core::remote::{Authorities, Route};
use keelson_core::{
    Admission, Cache, Claim, Defer, DoctorCheck, DoctorRun, Failure, Key, Outcome, Reconciler, Result,
};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::api::platform::{AwsCluster, AwsPool, RootVolume};
use crate::api::remote::MachineSet;
use crate::api::v1alpha1::{ClusterDeployment, ClusterStatus, ComputePool};
use crate::api::{SYNCSET_PAUSE, UNREACHABLE};
use crate::platform::aws::{Aws, Settings};
use crate::platform::{Credentials, Lookups, View, describe_outdated, generate};
use crate::reason::{UNSUPPORTED_PLATFORM, invalid};
use crate::remote_watch::Subject;
use crate::services::{Services, unsized_pool, warn_of_unset_replicas};
use crate::sets::{Claimant, Cluster, Conflict, Generation, Pool, Rules, Size, Wanted, fail_on_conflict};

type Pass = keelson_core::Pass<ClusterDeployment>;

const RAW_KUBECONFIG: &str = "raw-kubeconfig";
const UNREACHABLE_REASON: &str = "Hive reports the cluster as unreachable";
const MAX_POOLS: usize = 100;

#[derive(Clone)]
pub struct ComputeReconciler {
    pub services: Arc<Services>,
    pub deployments: Cache<ClusterDeployment>,
    pub additional_authorities: Authorities,
}

impl Reconciler for ComputeReconciler {
    type Object = ClusterDeployment;
    type Scope = AwsCluster;

    const FINALIZER: Option<&'static str> = None;

    fn concurrency_key(deployment: &ClusterDeployment) -> String {
        Key::of(&deployment.metadata).to_string()
    }

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        meta.deletion_timestamp.is_some().then(|| "it is being deleted".into())
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<AwsCluster>> {
        let (deployment, status) = (pass.object(), pass.status());
        if deployment.annotations().get(SYNCSET_PAUSE).is_some_and(|value| value == "true") {
            return Ok(Admission::Skipped(format!("it is paused by {SYNCSET_PAUSE}")));
        }
        if status.conditions.get(UNREACHABLE) == Some(true) {
            return Ok(Admission::Skipped(UNREACHABLE_REASON.into()));
        }
        if !deployment.spec.installed || status.infra_id.is_empty() {
            return Ok(Admission::Waiting("waiting for the cluster to be installed".into()));
        }
        let Some(aws) = deployment.spec.platform.aws.clone() else {
            let reason = "the cluster is not on AWS, so its pools are not synced";
            pass.emit_warning(UNSUPPORTED_PLATFORM, reason.into());
            return Ok(Admission::Skipped(reason.into()));
        };
        Ok(Admission::Active(*aws))
    }

    async fn apply(&self, pass: &mut Pass, aws: AwsCluster) -> Result<Outcome> {
        let deployment = Arc::clone(pass.object());
        let ClusterStatus { infra_id, admin_kubeconfig_secret, .. } = pass.status().clone();
        let compute = deployment.spec.compute.as_deref().unwrap_or_default();
        if compute.len() > MAX_POOLS {
            let cause = format!("it has {} pools, and the limit is {MAX_POOLS}", compute.len());
            return Err(Failure::new("read spec.compute", cause).permanent().into());
        }
        let cluster =
            Cluster { generation: Generation::V1alpha1, deployment: pass.key().to_string(), infra_id };
        let credentials =
            Credentials { secret: &deployment.spec.platform_secrets.aws.credentials.name, role: None };
        let read = |pool| read_pool(pool, &cluster, &aws, credentials);
        let (pools, settings): (Vec<Pool>, Vec<Settings>) =
            compute.iter().map(read).collect::<Result<_, _>>()?;
        refuse_repeats(pools.iter().map(|pool| pool.name.clone()), "two pools have that name")?;

        let remote = self
            .services
            .remotes
            .open(pass, &admin_kubeconfig_secret.name, |secret| self.route(secret))
            .await?;
        remote.wake_on(pass, [Subject::Any]);
        let sets = remote.sets(&[]).await?;
        if deployment.spec.compute.is_none() && sets.iter().any(|set| set.pool().is_some()) {
            let cause =
                "it is missing, so the sets stay; list the pools, or give an empty list to remove them all";
            return Err(Failure::new("read spec.compute", cause).permanent().into());
        }
        let view = |pool| View { cluster: &cluster, pool, sets: &sets, known_sets: &[], is_takeover: false };
        // A pool with one of these errors keeps its sets, and does not block the other pools.
        let error_of = |pool| {
            if view(pool).has_machines_but_no_size() {
                return Some(unsized_pool(&pool.name));
            }
            let cause = "it has no platform.aws.type, and the cluster no default";
            pool.keeps_existing_sets_only.then(|| invalid(&pool.name, cause))
        };
        let spared = pools.iter().filter(|pool| error_of(pool).is_some());
        let spared: Vec<&str> = spared.map(|pool| pool.name.as_str()).collect();
        let sized: Vec<_> =
            pools.iter().zip(&settings).filter(|(pool, _)| !view(pool).has_machines_but_no_size()).collect();
        let (mut wanted, mut outdated) = (Vec::new(), Vec::new());
        for &(pool, settings) in &sized {
            let mut lookups = Lookups { pass, remote: &remote, clouds: &self.services.clouds };
            let generated =
                Box::pin(generate(&mut Aws::new(view(pool), settings), view(pool), &mut lookups)).await?;
            wanted.extend(generated.wanted);
            outdated.extend(generated.outdated);
        }
        refuse_repeats(wanted.iter().map(|wanted| wanted.set.name_any()), "two pools give a set that name")?;

        let steps = Rules::WholeCluster { spared: &spared }.diff(&wanted, &sets)?.steps;
        if !steps.is_empty() {
            fail_on_conflict(self.find_conflict(pass, &cluster, &wanted, &sets)?)?;
            pass.ensure_current().await?;
            for (pool, _) in sized.iter().filter(|(pool, _)| pool.has_no_size) {
                warn_of_unset_replicas(pass, &pool.name);
            }
            self.services.write(pass, &remote, &steps).await.defer()?;
        }
        if let Some(failure) = pools.iter().find_map(error_of) {
            return Err(failure.into());
        }
        Ok(describe_outdated(&outdated, "edit the sets in the cluster")
            .map_or(Outcome::Done, Outcome::waiting))
    }

    async fn cleanup(&self, _: &mut Pass, _: AwsCluster) -> Result<Outcome> {
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        self.services.schedule_retry(pass, result.err());
    }
}

/// Orphans are not reported here. A pass deletes a labelled set that no pool wants, and `plan` shows that.
impl DoctorCheck for ComputeReconciler {
    type Object = ClusterDeployment;

    async fn check(&self, pass: &Pass, run: &DoctorRun) -> Result<(), Failure> {
        let (spec, status) = (&pass.object().spec, pass.status());
        let Some(aws) = spec.platform.aws.as_ref().filter(|_| spec.installed && !pass.is_deleting()) else {
            return Ok(());
        };
        let is_unreachable = status.conditions.get(UNREACHABLE) == Some(true);
        if is_unreachable {
            run.report_unchecked(format!(
                "the MachineSets of ClusterDeployment {}: {UNREACHABLE_REASON}",
                pass.key()
            ));
        }
        let (services, secret) = (&self.services, &status.admin_kubeconfig_secret.name);
        let remote = services.remotes.open(pass, secret, |secret| self.route(secret)).await?;
        if !is_unreachable {
            remote.sets(&[]).await?;
        }
        let credentials = Credentials { secret: &spec.platform_secrets.aws.credentials.name, role: None };
        services.clouds.aws.check_credentials(pass, credentials, &aws.region).await
    }
}

impl ComputeReconciler {
    /// Finds another ClusterDeployment that may own the sets which this pass would write. Until a set names
    /// its ClusterDeployment, a copy cannot be told from the original, so neither may write.
    fn find_conflict(
        &self,
        pass: &Pass,
        cluster: &Cluster,
        wanted: &[Wanted],
        sets: &[MachineSet],
    ) -> Result<Option<Conflict>, Failure> {
        let claimant = Claimant {
            deployment: cluster.deployment.clone(),
            moved_from: None,
            infra_id: &cluster.infra_id,
        };
        let is_wanted =
            |set: &MachineSet| wanted.iter().any(|wanted| wanted.set.metadata.name == set.metadata.name);
        let annotated = claimant.conflict(sets.iter().filter(|set| set.pool().is_some() || is_wanted(set)));
        if annotated.is_some() || sets.iter().any(|set| claimant.holds(set)) {
            return Ok(annotated);
        }
        let is_duplicate = |meta: &ObjectMeta, other: Option<&ClusterDeployment>| {
            let status = other.and_then(|other| other.status.as_ref());
            status.is_some_and(|status| status.infra_id == cluster.infra_id) && Key::of(meta) != *pass.key()
        };
        let duplicates = pass.list_unwatched(&self.deployments, is_duplicate)?;
        let duplicate =
            Claim::Spec.other_claimant(duplicates.iter().map(|duplicate| (Claim::Spec, &duplicate.metadata)));
        Ok(duplicate.map(|key| Conflict::Duplicate(format!("ClusterDeployment {key}"))))
    }

    fn route(&self, secret: &Secret) -> Route {
        let has_raw = secret.data.as_ref().is_some_and(|data| data.contains_key(RAW_KUBECONFIG));
        let data_key = if has_raw { RAW_KUBECONFIG } else { "kubeconfig" };
        Route { data_key, authorities: self.additional_authorities.clone(), ..Route::default() }
    }
}

/// Fills the pool's missing fields from the cluster's `defaultMachinePlatform`.
fn read_pool<'a>(
    pool: &ComputePool,
    cluster: &'a Cluster,
    aws: &'a AwsCluster,
    credentials: Credentials<'a>,
) -> Result<(Pool, Settings<'a>), Failure> {
    fn or<T: Default + PartialEq>(own: T, default: T) -> T {
        if own == T::default() { default } else { own }
    }
    let own = *pool.platform.aws.clone().unwrap_or_default();
    let default = *aws.default_machine_platform.clone().unwrap_or_default();
    let root_volume = RootVolume {
        iops: or(own.root_volume.iops, default.root_volume.iops),
        size: or(own.root_volume.size, default.root_volume.size),
        volume_type: or(own.root_volume.volume_type, default.root_volume.volume_type),
        ..RootVolume::default()
    };
    let instance_type = or(own.instance_type, default.instance_type);
    let pool = Pool {
        name: pool.name.clone(),
        size: Size::fixed(pool.replicas).map_err(|cause| invalid(&pool.name, cause))?,
        has_no_size: pool.replicas.is_none(),
        node_labels: pool.labels.clone(),
        taints: pool.taints.clone(),
        keeps_existing_sets_only: instance_type.is_empty(),
        ..Pool::default()
    };
    let merged = AwsPool { instance_type, zones: own.zones, root_volume, ..AwsPool::default() };
    Ok((pool, Settings { credentials, default_zones: default.zones, ..Settings::new(cluster, aws, merged) }))
}

fn refuse_repeats(mut names: impl Iterator<Item = String>, cause: &str) -> Result<(), Failure> {
    let mut seen = BTreeSet::new();
    match names.find(|name| !seen.insert(name.clone())) {
        Some(name) => Err(Failure::new(format!("generate {name:?}"), cause).permanent()),
        None => Ok(()),
    }
}
