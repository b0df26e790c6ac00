//! Gardener's contract for an extension that looks after Infrastructures. It knows nothing of metal-stack.

pub mod code;
pub mod heartbeat;
pub mod maintenance;
mod operation;
mod report;

use std::sync::Arc;
use std::time::Duration;

use keelson_conditions::finalizers;
use keelson_core::values::{Switch, duration};
use keelson_core::{Admission, Cache, Error, Failure, Key, Outcome, Reconciler, Result};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use self::operation::{Operation, Request};
use crate::api::{Cluster, Infrastructure, Metadata};

pub type Pass = keelson_core::Pass<Infrastructure>;

const FINALIZER: &str = "extensions.gardener.cloud/infrastructure";
/// With `--ignore-operation-annotation`: the generation of the Cluster that was last acted on.
const CLUSTER_GENERATION: &str = "keelson/cluster-generation";

/// What a provider does for each operation. Each may be repeated from any point.
pub trait Actuator: Send + Sync + 'static {
    /// The `spec.type` that it serves.
    const TYPE: &str;

    /// See [`Reconciler::lane`].
    fn lane(object: &Infrastructure) -> String;

    /// Creates, reconciles or restores.
    fn reconcile(&self, pass: &mut Pass, cluster: &Cluster) -> impl Future<Output = Result<Outcome>> + Send;

    fn delete(&self, pass: &mut Pass, cluster: &Cluster) -> impl Future<Output = Result<()>> + Send;

    /// Lets go of the shoot, which moves to another seed with everything that it has in the cloud.
    fn migrate(&self, pass: &mut Pass) -> impl Future<Output = Result<()>> + Send;
}

#[derive(clap::Args)]
pub struct Settings {
    /// The classes of Infrastructures to look after
    #[arg(long, alias = "extension-class", default_value = "shoot", value_delimiter = ',')]
    #[arg(value_parser = ["shoot", "seed", "garden"], value_name = "CLASSES")]
    extension_classes: Vec<String>,
    /// Also reconcile when an Infrastructure's spec or its Cluster changes
    #[arg(long, default_value = "false", switch = ())]
    ignore_operation_annotation: bool,
    /// Delay before a failed operation is tried again
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    retry_interval: Duration,
    /// How long to search for a firewall or network after an allocation whose outcome is unknown
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    create_settle_time: Duration,
}

pub struct Extension<A> {
    pub actuator: Arc<A>,
    pub settings: Settings,
    /// Only to be woken by. Clusters are large, and one that is acted on must be current.
    pub clusters: Cache<Metadata<Cluster>>,
}

/// An operation that is due.
pub struct Task {
    operation: Operation,
    cluster: Option<Arc<Cluster>>,
    /// The Cluster's generation, if its changes are triggers.
    cluster_generation: Option<String>,
}

impl<A: Actuator> Reconciler for Extension<A> {
    type Object = Infrastructure;
    type Scope = Task;

    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn lane(object: &Infrastructure) -> String {
        A::lane(object)
    }

    fn settle_time(&self) -> Duration {
        self.settings.create_settle_time
    }

    fn ignores(&self, _: &ObjectMeta) -> Option<String> {
        None
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Task>> {
        let object = pass.object();
        let operation = match self.ensure_in_scope(object).and_then(|()| Operation::due_for(object)) {
            Ok(operation) => operation,
            Err(reason) => return Ok(Admission::Skipped(reason)),
        };
        let admission = self.gather(pass, operation).await;
        if !matches!(admission, Ok(Admission::Skipped(_))) {
            // In the draft alone, so that any failure is reported under its operation.
            pass.status_mut().begin(operation);
        }
        admission
    }

    async fn apply(&self, pass: &mut Pass, task: Task) -> Result<Outcome> {
        self.run(pass, task).await.map_err(|error| match error {
            Error::Failed(failure) => failure.not_before(self.settings.retry_interval).into(),
            other => other,
        })
    }

    async fn cleanup(&self, pass: &mut Pass, task: Task) -> Result<Outcome> {
        self.apply(pass, task).await
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        match result {
            Ok(Outcome::Done) => {}
            Ok(Outcome::Waiting { reason, .. }) => pass.status_mut().describe(reason),
            // gardenlet gives up after a few minutes, so the delay must not grow, and no failure is final.
            Err(_) => pass.look_again_in(self.settings.retry_interval),
        }
    }
}

impl<A: Actuator> Extension<A> {
    fn ensure_in_scope(&self, object: &Infrastructure) -> Result<(), String> {
        let class = object.spec.class.as_deref().filter(|class| !class.is_empty()).unwrap_or("shoot");
        if object.spec.provider != A::TYPE {
            Err(format!("its type is {:?}", object.spec.provider))
        } else if !self.settings.extension_classes.iter().any(|served| served == class) {
            Err(format!("its class {class:?} is not in --extension-classes"))
        } else {
            Ok(())
        }
    }

    async fn gather(&self, pass: &Pass, operation: Operation) -> Result<Admission<Task>> {
        let key = Key::new("", &pass.key().namespace);
        let cluster_generation = (pass.get(&self.clusters, &key)?)
            .filter(|_| self.settings.ignore_operation_annotation)
            .and_then(|cluster| Some(cluster.metadata.generation?.to_string()));
        if !pass.is_plan() && !self.is_triggered(pass.object(), cluster_generation.as_ref()) {
            return Ok(Admission::Skipped("no operation is requested".into()));
        }
        let cluster = pass.fetch::<Cluster>(&key).await?;
        if cluster.as_ref().is_some_and(|cluster| cluster.shoot_has_failed()) {
            return Ok(Admission::Skipped("the shoot's last operation has failed".into()));
        }
        Ok(Admission::Active(Task { operation, cluster, cluster_generation }))
    }

    fn is_triggered(&self, object: &Infrastructure, cluster_generation: Option<&String>) -> bool {
        let observed = object.status.as_ref().and_then(|status| status.observed_generation);
        let has_changed = observed != object.metadata.generation
            || cluster_generation
                .is_some_and(|now| object.annotations().get(CLUSTER_GENERATION) != Some(now));
        operation::is_pending(object) || self.settings.ignore_operation_annotation && has_changed
    }

    async fn run(&self, pass: &mut Pass, task: Task) -> Result<Outcome> {
        let Task { operation, cluster, cluster_generation } = task;
        let generation = pass.object().metadata.generation;
        accept(pass, operation, cluster_generation).await?;

        let name = pass.key().namespace.clone();
        let cluster =
            cluster.ok_or_else(|| Failure::new(format!("read Cluster {name}"), "it does not exist"));
        match operation {
            Operation::Create | Operation::Reconcile | Operation::Restore => {
                let outcome = self.actuator.reconcile(pass, &*cluster?).await?;
                if outcome != Outcome::Done {
                    return Ok(outcome);
                }
                pass.save("remove the restore annotation", |object| Request::Restore.withdraw(object))
                    .await?;
                pass.status_mut().succeed(generation);
            }
            Operation::Delete => {
                let cluster = cluster?;
                if cluster.forces_deletion() {
                    pass.settle_intent("give up on the last create", |_| {}).await?;
                } else {
                    self.actuator.delete(pass, &cluster).await?;
                }
                pass.status_mut().succeed(generation);
                pass.store_status().await?;
            }
            Operation::Migrate => {
                // The next seed knows nothing of a create that may still bear fruit.
                pass.ensure_settled()?;
                self.actuator.migrate(pass).await?;
                pass.status_mut().succeed(generation);
                pass.store_status().await?;
                pass.save("remove the finalizer and the migrate annotation", |object| {
                    finalizers::remove(&mut object.metadata, FINALIZER);
                    Request::Migrate.withdraw(object);
                })
                .await?;
            }
        }
        Ok(Outcome::Done)
    }
}

/// Turns the trigger into an unfinished operation, which is a trigger itself. The status goes first, so
/// that no crash loses the request.
async fn accept(pass: &mut Pass, operation: Operation, cluster_generation: Option<String>) -> Result<()> {
    // A poll or a retry writes nothing that would show the cache to be behind.
    pass.ensure_current().await?;
    if !operation.is_retry_on(pass.object()) {
        pass.store_status().await?;
    }
    pass.save("take the request to reconcile", |object| {
        Request::Reconcile.withdraw(object);
        if let Some(generation) = cluster_generation {
            object.annotations_mut().insert(CLUSTER_GENERATION.into(), generation);
        }
    })
    .await?;
    // From here on the status tells what was done, which a later edit does not undo.
    pass.record_status();
    Ok(())
}
