//! Implements Gardener's contract for an Infrastructure extension. Nothing here is specific to metal-stack.

pub mod code;
pub mod heartbeat;
pub mod maintenance;
mod operation;
mod preview;
mod report;

use std::sync::Arc;
use std::time::Duration;

use keelson_conditions::finalizers;
use keelson_core::values::{Switch, duration};
use keelson_core::{
    Admission, Cache, Error, Failure, Key, Outcome, PreflightReport, Reconciler, Result, Retry,
};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube::core::FinalizerExt;
use tracing::warn;

use self::operation::{MIGRATED, Operation, Request};
pub use self::preview::GardenerRules;
use crate::api::{Cluster, Infrastructure, Metadata};

pub type Pass = keelson_core::Pass<Infrastructure>;

const FINALIZER: &str = "extensions.gardener.cloud/infrastructure";
/// With `--ignore-operation-annotation`, this annotation holds the generation of the Cluster that was last
/// reconciled.
const CLUSTER_GENERATION: &str = "keelson/cluster-generation";

/// The provider-specific part of each operation. Every method must be safe to call again after an
/// interruption.
pub trait Actuator: Send + Sync + 'static {
    /// The `spec.type` that this actuator handles.
    const TYPE: &str;

    /// See [`Reconciler::concurrency_key`].
    fn concurrency_key(object: &Infrastructure) -> String;

    /// If another controller manages the same objects, returns a message that names it. Nothing may be done
    /// while it runs.
    fn other_controller(&self, pass: &Pass) -> impl Future<Output = Result<Option<String>, Failure>> + Send;

    /// Gives the object its first record, unless it has one. `was_managed_before` means that another
    /// controller has worked on the object, and that the status does not show how far it got.
    fn initialise_record(&self, object: &mut Infrastructure, was_managed_before: bool);

    /// Whether [`discover`](Self::discover) could add to the object's record.
    fn needs_discovery(object: &Infrastructure) -> bool;

    /// Records the resources that an object has in the cloud. It makes no mutating cloud call.
    fn discover(&self, pass: &mut Pass, cluster: &Cluster) -> impl Future<Output = Result<()>> + Send;

    /// Whether the object is in the middle of a change that must be finished, even if the shoot has failed.
    fn is_mid_change(object: &Infrastructure) -> bool;

    /// Carries out a Create, a Reconcile or a Restore operation.
    fn reconcile(&self, pass: &mut Pass, cluster: &Cluster) -> impl Future<Output = Result<Outcome>> + Send;

    /// See [`keelson_core::Preflight::check`].
    fn preflight(
        &self,
        pass: &Pass,
        cluster: &Cluster,
        report: &mut PreflightReport,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Deletes the object's resources. A missing Cluster is not an error if the object has none.
    fn delete(
        &self,
        pass: &mut Pass,
        cluster: Result<&Cluster, Failure>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Prepares the shoot's move to another seed. Its cloud resources are kept.
    fn migrate(&self, pass: &mut Pass) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Clone, clap::Args)]
pub struct Settings {
    /// The classes of Infrastructures to manage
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
    /// This metadata cache only triggers passes. Whole Clusters are large and must be current, so each pass
    /// fetches its own.
    pub clusters: Cache<Metadata<Cluster>>,
}

/// A derived implementation would require that the actuator can be cloned.
impl<A> Clone for Extension<A> {
    fn clone(&self) -> Self {
        Self {
            actuator: Arc::clone(&self.actuator),
            settings: self.settings.clone(),
            clusters: self.clusters.clone(),
        }
    }
}

/// Whether the object has the finalizer that this controller and the Go controller both use.
pub fn has_finalizer(object: &Infrastructure) -> bool {
    object.has_finalizer(FINALIZER)
}

/// An operation that is due.
pub struct Task {
    operation: Operation,
    cluster: Option<Arc<Cluster>>,
    /// The Cluster's generation. It is set only if changes of the Cluster trigger a reconcile.
    cluster_generation: Option<String>,
}

impl<A: Actuator> Reconciler for Extension<A> {
    type Object = Infrastructure;
    type Scope = Task;

    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn concurrency_key(object: &Infrastructure) -> String {
        A::concurrency_key(object)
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
            // This changes only the in-memory status, so that a failure is reported under the right
            // operation.
            pass.status_mut().begin(operation);
        }
        admission
    }

    async fn apply(&self, pass: &mut Pass, task: Task) -> Result<Outcome> {
        self.run(pass, task).await.map_err(|error| match error {
            Error::Failed(failure) => failure.not_before(self.settings.retry_interval).into(),
            // Earlier failures may have let the framework's backoff grow past gardenlet's patience.
            Error::Stale => {
                pass.requeue_after(self.settings.retry_interval);
                Error::Stale
            }
            other => other,
        })
    }

    async fn cleanup(&self, pass: &mut Pass, task: Task) -> Result<Outcome> {
        self.apply(pass, task).await
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        match result {
            Ok(Outcome::Done) => {}
            Ok(Outcome::Waiting { reason, .. }) => pass.status_mut().show_waiting(reason),
            // gardenlet gives up after a few minutes. So every failure is retried, and the delay does not
            // grow.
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
        const IDLE: &str = "no operation is requested";
        let is_due = self.is_triggered(pass.object(), self.cluster_generation(pass)?.as_ref());
        if !is_due && !Self::needs_discovery(pass.object()) {
            return Ok(Some(IDLE.into()));
        }
        if let Some(reason) = self.reason_to_stand_by(pass).await {
            pass.requeue_after(self.settings.retry_interval);
            if is_due {
                pass.emit_warning("OtherController", format!("Nothing is done: {reason}"));
            }
            return Ok(Some(reason));
        }
        if is_due {
            return Ok(None);
        }
        match pass.fetch::<Cluster>(&cluster_key(pass)).await {
            Ok(Some(cluster)) => self.discover(pass, &cluster, operation).await?,
            Ok(None) => {}
            Err(failure) => self.retry_discovery(pass, &failure),
        }
        Ok(Some(IDLE.into()))
    }

    fn needs_discovery(object: &Infrastructure) -> bool {
        has_finalizer(object) && A::needs_discovery(object)
    }

    async fn gather(&self, pass: &mut Pass, operation: Operation) -> Result<Admission<Task>> {
        let cluster_generation = self.cluster_generation(pass)?;
        let cluster = pass.fetch::<Cluster>(&cluster_key(pass)).await;
        let has_failed = matches!(&cluster, Ok(Some(cluster)) if cluster.shoot_has_failed());
        if let Ok(Some(cluster)) = &cluster
            && has_failed
            && Self::needs_discovery(pass.object())
        {
            self.discover(pass, cluster, operation).await?;
        }
        let is_building = !matches!(operation, Operation::Delete | Operation::Migrate);
        if has_failed && !(is_building && A::is_mid_change(pass.object())) {
            return Ok(Admission::Skipped("the shoot's last operation has failed".into()));
        }
        self.add_finalizer_and_record(pass, operation).await?;
        Ok(Admission::Active(Task { operation, cluster: cluster?, cluster_generation }))
    }

    /// Returns a reason if another controller may be active. Even the status must then be left to that
    /// controller.
    async fn reason_to_stand_by(&self, pass: &Pass) -> Option<String> {
        let other = self.actuator.other_controller(pass).await;
        other.unwrap_or_else(|failure| Some(format!("another controller cannot be ruled out: {failure}")))
    }

    /// Stores the finalizer and the record in one write. A finalizer without a record therefore shows that
    /// another controller added it.
    async fn add_finalizer_and_record(&self, pass: &mut Pass, operation: Operation) -> Result<()> {
        pass.save("add the finalizer and the record", |object| {
            let has_status = object.status.as_ref().is_some_and(|status| status.last_operation.is_some());
            let was_managed_before = operation == Operation::Restore || has_finalizer(object) && !has_status;
            self.actuator.initialise_record(object, was_managed_before);
            finalizers::add(&mut object.metadata, FINALIZER);
            if operation == Operation::Restore {
                object.annotations_mut().remove(MIGRATED);
            }
        })
        .await
    }

    async fn discover(&self, pass: &mut Pass, cluster: &Cluster, operation: Operation) -> Result<()> {
        let discovered = match self.add_finalizer_and_record(pass, operation).await {
            Ok(()) => self.actuator.discover(pass, cluster).await,
            refused => refused,
        };
        if let Err(Error::Failed(failure)) = discovered {
            self.retry_discovery(pass, &failure);
            return Ok(());
        }
        discovered
    }

    /// No operation was requested, so the failure is only logged and does not appear in the status.
    fn retry_discovery(&self, pass: &mut Pass, failure: &Failure) {
        warn!(%failure, "cannot record the shoot's resources");
        if failure.retry() != Retry::Never {
            pass.requeue_after(self.settings.retry_interval);
        }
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
                pass.save("remove the restore annotation", |object| Request::Restore.remove_from(object))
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
                // Wait for a pending create, because the next seed would not know about it.
                pass.ensure_no_pending_intent()?;
                self.actuator.migrate(pass).await?;
                pass.status_mut().succeed(generation);
                pass.save_status().await?;
                pass.save("remove the finalizer and the migrate annotation", |object| {
                    finalizers::remove(&mut object.metadata, FINALIZER);
                    object.annotations_mut().insert(MIGRATED.into(), "true".into());
                    Request::Migrate.remove_from(object);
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

/// Accepts a request: stores the operation as unfinished, and then removes the request annotation.
///
/// An unfinished operation triggers a pass too. The status is written first, so a crash between the two
/// writes cannot lose the request.
async fn accept(pass: &mut Pass, operation: Operation, cluster_generation: Option<String>) -> Result<()> {
    // A poll or a retry makes no write whose conflict would reveal a stale cache, so check explicitly.
    pass.ensure_current().await?;
    if !operation.is_retry_on(pass.object()) {
        pass.save_status().await?;
    }
    pass.save("remove the reconcile annotation", |object| {
        Request::Reconcile.remove_from(object);
        if let Some(generation) = cluster_generation {
            object.annotations_mut().insert(CLUSTER_GENERATION.into(), generation);
        }
    })
    .await?;
    // From here on the status describes work that was done. A concurrent edit must not discard it.
    pass.retry_status_on_conflict();
    Ok(())
}
