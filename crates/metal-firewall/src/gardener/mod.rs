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
use kube::core::FinalizerExt;
use tracing::warn;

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

    /// See [`Reconciler::concurrency_key`].
    fn lane(object: &Infrastructure) -> String;

    /// Why nothing may be done: another controller looks after the same objects.
    fn other_controller(&self, pass: &Pass) -> impl Future<Output = Result<Option<String>, Failure>> + Send;

    /// Gives the object its record, unless it has one. `has_past` says that another controller has worked on
    /// it, and that its status does not tell how far that got.
    fn open_record(&self, object: &mut Infrastructure, has_past: bool);

    /// Whether [`survey`](Self::survey) could add to the object's record.
    fn needs_survey(object: &Infrastructure) -> bool;

    /// Records what an object has in the cloud, and changes nothing there.
    fn survey(&self, pass: &mut Pass, cluster: &Cluster) -> impl Future<Output = Result<()>> + Send;

    /// Whether the object is in the middle of a change that must not be left half done.
    fn is_midway(object: &Infrastructure) -> bool;

    /// Creates, reconciles or restores.
    fn reconcile(&self, pass: &mut Pass, cluster: &Cluster) -> impl Future<Output = Result<Outcome>> + Send;

    /// An object that has nothing in the cloud does not need its Cluster.
    fn delete(
        &self,
        pass: &mut Pass,
        cluster: Result<&Cluster, Failure>,
    ) -> impl Future<Output = Result<()>> + Send;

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
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    pub create_settle_time: Duration,
}

pub struct Extension<A> {
    pub actuator: Arc<A>,
    pub settings: Settings,
    /// Only to be woken by. Clusters are large, and one that is acted on must be current.
    pub clusters: Cache<Metadata<Cluster>>,
}

/// Whether an Infrastructure controller, this or another, has taken the object up.
pub fn is_taken_up(object: &Infrastructure) -> bool {
    object.has_finalizer(FINALIZER)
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

    fn concurrency_key(object: &Infrastructure) -> String {
        A::lane(object)
    }

    fn settle_time(&self) -> Duration {
        self.settings.create_settle_time
    }

    fn ignore_reason(&self, _: &ObjectMeta) -> Option<String> {
        None
    }

    async fn postpone_reason(&self, pass: &mut Pass) -> Result<Option<String>> {
        // `admit` skips an object that has no operation.
        let Ok(operation) = self.operation_for(pass.object()) else { return Ok(None) };
        self.await_trigger(pass, operation).await.inspect_err(|_| pass.status_mut().begin(operation))
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Task>> {
        let operation = match self.operation_for(pass.object()) {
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
            Err(_) => pass.requeue_after(self.settings.retry_interval),
        }
    }
}

impl<A: Actuator> Extension<A> {
    /// The operation that is due, or why the object is skipped.
    fn operation_for(&self, object: &Infrastructure) -> Result<Operation, String> {
        let class = object.spec.class.as_deref().filter(|class| !class.is_empty()).unwrap_or("shoot");
        if object.spec.provider != A::TYPE {
            Err(format!("its type is {:?}", object.spec.provider))
        } else if !self.settings.extension_classes.iter().any(|served| served == class) {
            Err(format!("its class {class:?} is not in --extension-classes"))
        } else {
            Operation::due_for(object)
        }
    }

    /// The Cluster's generation, if its changes are triggers.
    fn cluster_generation(&self, pass: &Pass) -> Result<Option<String>> {
        Ok((pass.get(&self.clusters, &cluster_key(pass))?)
            .filter(|_| self.settings.ignore_operation_annotation)
            .and_then(|cluster| Some(cluster.metadata.generation?.to_string())))
    }

    /// Why the operation does not start now: it has not been requested, or another controller is running.
    async fn await_trigger(&self, pass: &mut Pass, operation: Operation) -> Result<Option<String>> {
        const AT_REST: &str = "no operation is requested";
        let is_due = self.is_triggered(pass.object(), self.cluster_generation(pass)?.as_ref());
        if !is_due && !Self::needs_survey(pass.object()) {
            return Ok(Some(AT_REST.into()));
        }
        if let Some(reason) = self.reason_to_hold(pass).await {
            pass.requeue_after(self.settings.retry_interval);
            if is_due {
                pass.emit_warning("OtherController", format!("Nothing is done: {reason}"));
            }
            return Ok(Some(reason));
        }
        if is_due {
            return Ok(None);
        }
        if let Ok(Some(cluster)) = pass.fetch::<Cluster>(&cluster_key(pass)).await {
            self.survey(pass, &cluster, operation).await?;
        }
        Ok(Some(AT_REST.into()))
    }

    fn needs_survey(object: &Infrastructure) -> bool {
        is_taken_up(object) && A::needs_survey(object)
    }

    async fn gather(&self, pass: &mut Pass, operation: Operation) -> Result<Admission<Task>> {
        let cluster_generation = self.cluster_generation(pass)?;
        let cluster = pass.fetch::<Cluster>(&cluster_key(pass)).await;
        let has_failed = matches!(&cluster, Ok(Some(cluster)) if cluster.shoot_has_failed());
        if let Ok(Some(cluster)) = &cluster
            && has_failed
            && Self::needs_survey(pass.object())
        {
            self.survey(pass, cluster, operation).await?;
        }
        let is_building = !matches!(operation, Operation::Delete | Operation::Migrate);
        if has_failed && !(is_building && A::is_midway(pass.object())) {
            return Ok(Admission::Skipped("the shoot's last operation has failed".into()));
        }
        self.take_up(pass, operation).await?;
        Ok(Admission::Active(Task { operation, cluster: cluster?, cluster_generation }))
    }

    /// While there is one, even the status is the other controller's to write.
    async fn reason_to_hold(&self, pass: &Pass) -> Option<String> {
        let other = self.actuator.other_controller(pass).await;
        other.unwrap_or_else(|failure| Some(format!("another controller cannot be ruled out: {failure}")))
    }

    /// Stores the finalizer and the record in one write, so a finalizer without a record is another
    /// controller's.
    async fn take_up(&self, pass: &mut Pass, operation: Operation) -> Result<()> {
        pass.save("add the finalizer and the record", |object| {
            let has_status = object.status.as_ref().is_some_and(|status| status.last_operation.is_some());
            let has_past = operation == Operation::Restore || is_taken_up(object) && !has_status;
            self.actuator.open_record(object, has_past);
            finalizers::add(&mut object.metadata, FINALIZER);
        })
        .await
    }

    /// Nobody has asked for it, so a failure must not show as the shoot's. The next resync tries again.
    async fn survey(&self, pass: &mut Pass, cluster: &Cluster, operation: Operation) -> Result<()> {
        let surveyed = match self.take_up(pass, operation).await {
            Ok(()) => self.actuator.survey(pass, cluster).await,
            refused => refused,
        };
        if let Err(Error::Failed(failure)) = surveyed {
            warn!(%failure, "cannot record what the shoot has");
            return Ok(());
        }
        surveyed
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
                if cluster.as_ref().is_ok_and(|cluster| cluster.forces_deletion()) {
                    pass.clear_intent().await?;
                } else {
                    self.actuator.delete(pass, cluster.as_deref().map_err(Failure::clone)).await?;
                }
                pass.status_mut().succeed(generation);
                pass.save_status().await?;
            }
            Operation::Migrate => {
                // The next seed knows nothing of a create that may still succeed.
                pass.ensure_no_pending_intent()?;
                self.actuator.migrate(pass).await?;
                pass.status_mut().succeed(generation);
                pass.save_status().await?;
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

/// A shoot's Cluster has the name of its namespace.
fn cluster_key(pass: &Pass) -> Key {
    Key::new("", &pass.key().namespace)
}

/// Turns the trigger into an unfinished operation, which is a trigger itself. The status goes first, so
/// that no crash loses the request.
async fn accept(pass: &mut Pass, operation: Operation, cluster_generation: Option<String>) -> Result<()> {
    // A poll or a retry writes nothing that would show the cache to be behind.
    pass.ensure_current().await?;
    if !operation.is_retry_on(pass.object()) {
        pass.save_status().await?;
    }
    pass.save("take the request to reconcile", |object| {
        Request::Reconcile.withdraw(object);
        if let Some(generation) = cluster_generation {
            object.annotations_mut().insert(CLUSTER_GENERATION.into(), generation);
        }
    })
    .await?;
    // From here on the status tells what was done, which a later edit does not undo.
    pass.retry_status_on_conflict();
    Ok(())
}
