//! Tells the framework how to find, create and destroy a Server's instance.

use keelson_core::{
    Change, CreatePermit, Creator, DestroyPermit, Destroyer, Failure, Locator, Ownership, Record, Result,
};
use serde::{Deserialize, Serialize};

use super::Pass;
use crate::api::Server;
use crate::cloud::{Cloud, Instance, TooManyCpus};

const RECORD: Record<Facts> = Record::new("example.com/instance");

#[derive(Deserialize, Serialize)]
struct Facts {
    id: String,
}

pub struct InstanceResource<'a>(pub &'a Cloud);

pub struct NewInstance {
    owner: String,
    cpus: u32,
}

impl Locator<Server> for InstanceResource<'_> {
    type Resource = Instance;

    fn id(instance: &Instance) -> String {
        instance.id.clone()
    }

    /// A copy of a Server carries the original's record. It ignores that, and gets its own instance.
    fn recorded_ids(&self, pass: &Pass) -> Result<Vec<String>> {
        Ok(RECORD.read(&pass.object().metadata)?.own().map(|facts| facts.id).into_iter().collect())
    }

    async fn read(&mut self, _: &mut Pass, id: &str) -> Result<Option<Instance>> {
        Ok(self.0.get(id))
    }

    async fn search(&mut self, pass: &mut Pass) -> Result<Vec<Instance>> {
        Ok(self.0.tagged(&pass.key().to_string()))
    }

    async fn check_ownership(&mut self, pass: &mut Pass, instance: &Instance) -> Result<Ownership> {
        if instance.owner == pass.key().to_string() {
            return Ok(Ownership::Ours);
        }
        let cause = format!("it is tagged for Server {}", instance.owner);
        Ok(Ownership::Foreign(Failure::new(format!("use instance {}", instance.id), cause)))
    }

    fn record(&self, ours: &[Instance], server: &mut Server) {
        if let Some(instance) = ours.first() {
            self.record_reply(instance, server);
        }
    }
}

impl Creator<Server> for InstanceResource<'_> {
    type Request = NewInstance;
    type Reply = Instance;
    type Error = TooManyCpus;

    async fn prepare(&mut self, pass: &mut Pass) -> Result<NewInstance> {
        Ok(NewInstance { owner: pass.key().to_string(), cpus: pass.object().spec.cpus })
    }

    fn describe(&self, new: &NewInstance) -> Change {
        Change::create("instance", format!("with {} CPUs", new.cpus), "the Server has none")
    }

    async fn create(&self, permit: CreatePermit<'_>, new: &NewInstance) -> Result<Instance, TooManyCpus> {
        self.0.create(permit, &new.owner, new.cpus)
    }

    /// A real client returns `error.changed_nothing()`, which is false for a timeout.
    fn is_refusal(_: &TooManyCpus) -> bool {
        true
    }

    fn record_reply(&self, instance: &Instance, server: &mut Server) {
        RECORD.write(&mut server.metadata, &Facts { id: instance.id.clone() });
    }

    fn explain(&self, _: &mut Pass, _: &NewInstance, error: &TooManyCpus) -> Failure {
        Failure::new("create the instance", error).permanent()
    }
}

impl Destroyer<Server> for InstanceResource<'_> {
    type Accepted = ();

    /// No other controller has created instances, so each has an intent or a record.
    fn may_exist_unrecorded(&self, _: &Pass) -> bool {
        false
    }

    fn describe_destroy(&self, instance: &Instance) -> Change {
        Change::destroy("instance", &instance.id, "its Server is being deleted")
    }

    async fn destroy(&self, permit: DestroyPermit<'_>, instance: &Instance) -> Result<()> {
        self.0.destroy(permit, &instance.id);
        Ok(())
    }
}
