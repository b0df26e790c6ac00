//! The controller for Servers.

mod instance;
mod steps;
#[cfg(test)]
mod tests;

use std::time::Duration;

use keelson_conditions::Condition;
use keelson_core::{Admission, Ensured, Failure, Outcome, Reconciler, Result};
use kube::api::ObjectMeta;

use self::instance::InstanceResource;
use self::steps::Updater;
use crate::api::Server;
use crate::cloud::Cloud;

type Pass = keelson_core::Pass<Server>;

const READY: &str = "Ready";

pub struct ServerReconciler {
    pub cloud: Cloud,
    pub settle_time: Duration,
}

impl Reconciler for ServerReconciler {
    type Object = Server;
    type Scope = ();

    const FINALIZER: Option<&'static str> = Some("example.com/server");

    fn settle_time(&self) -> Duration {
        self.settle_time
    }

    fn ignore_reason(&self, _: &ObjectMeta) -> Option<String> {
        None
    }

    async fn admit(&self, _: &mut Pass) -> Result<Admission<()>> {
        Ok(Admission::Active(()))
    }

    async fn apply(&self, pass: &mut Pass, (): ()) -> Result<Outcome> {
        let instance = match pass.ensure(&mut InstanceResource(&self.cloud)).await? {
            Ensured::Found { resource, .. } => resource,
            Ensured::Created(_) => {
                return Ok(Outcome::polling("the instance is new", Duration::from_secs(1)));
            }
            Ensured::Gone => {
                let cause = "it has been destroyed; delete this Server and create another";
                return Err(Failure::new("find the instance", cause).permanent().into());
            }
        };
        let steps = steps::decide(&pass.object().spec, &instance);
        pass.execute(&Updater { cloud: &self.cloud, id: &instance.id }, &steps).await?;
        Ok(Outcome::Done)
    }

    async fn cleanup(&self, pass: &mut Pass, (): ()) -> Result<Outcome> {
        pass.destroy(&mut InstanceResource(&self.cloud)).await?;
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        pass.status_mut().conditions.set(match result {
            Ok(Outcome::Done) => Condition::yes(READY, "Ready"),
            Ok(Outcome::Waiting { reason, .. }) => Condition::no(READY, "Waiting", reason),
            Err(failure) => Condition::no(READY, "Failed", failure.to_string()),
        });
    }
}
