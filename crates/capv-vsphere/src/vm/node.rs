//! Removes a destroyed VM's Node from its workload cluster, as far as that can be reached.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Secret};
use keelson_core::{Attempt, Change, Error, Failure, Result, remote};
use kube::api::{DynamicObject, ObjectMeta};
use kube::{Resource, ResourceExt};
use tracing::warn;

use super::{DELETION_REASON, Pass, VmResource};

/// Short, since nothing depends on the answer.
const TIMEOUT: Duration = Duration::from_secs(5);
const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

impl VmResource<'_> {
    /// A failure is only logged: Cluster API deletes the Node too, if later.
    pub(super) async fn delete_node(&self, pass: &mut Pass) -> Result<()> {
        match self.try_to_delete_node(pass).await {
            Err(Error::Failed(failure)) => warn!(error = %failure, "the Node is left to Cluster API"),
            ended => ended?,
        }
        Ok(())
    }

    async fn try_to_delete_node(&self, pass: &mut Pass) -> Result<()> {
        let cluster =
            self.relatives.cluster.as_ref().filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        // A VM that was never found has never joined, so a Node of its name is another's.
        let (Some(cluster), Some(uuid)) = (cluster, &self.object.spec.bios_uuid) else { return Ok(()) };
        let key = pass.key().sibling(format!("{}-kubeconfig", cluster.name_any()));
        let Some(secret) = pass.fetch::<Secret>(&key).await? else { return Ok(()) };
        let step = format!("delete Node {}", self.name());
        let kubeconfig = (secret.data.as_ref().and_then(|data| data.get("value")))
            .ok_or_else(|| Failure::new(&step, format!("Secret {key} has no key `value`")))?;
        let client = remote::connect(&kubeconfig.0, USER_AGENT, TIMEOUT).attempt(&step)?;
        let nodes = client.at::<DynamicObject>(Node::url_path(&(), None));

        let Some(node) = nodes.get_opt(self.name()).await.attempt(&step)? else { return Ok(()) };
        let provider_id = node.data["spec"]["providerID"].as_str().unwrap_or_default();
        if !provider_id.is_empty() && !provider_id.to_lowercase().ends_with(&uuid.to_lowercase()) {
            return Err(Failure::new(step, format!("its provider ID is another VM's, {provider_id}")).into());
        }
        // A Node changes often, and its provider ID never.
        let same_node = ObjectMeta { resource_version: None, ..node.metadata };
        let change = Change::destroy(
            "Node",
            format!("{} of cluster {}", self.name(), cluster.name_any()),
            DELETION_REASON,
        );
        pass.delete_remote(change, &nodes, &same_node).await?.attempt(step)?;
        Ok(())
    }
}
