//! Deletes a destroyed VM's Node, if the workload cluster can be reached.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Secret};
use keelson_core::{Attempt, Change, Error, Failure, Result, remote};
use kube::api::{DynamicObject, ObjectMeta};
use kube::{Resource, ResourceExt};
use tracing::warn;

use super::{DELETION_REASON, Pass, VmResource};

/// This is short, because the deletion does not depend on the answer.
const TIMEOUT: Duration = Duration::from_secs(5);
const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

impl VmResource<'_> {
    /// A failure is only logged, because Cluster API also deletes the Node later.
    pub(super) async fn delete_node(&self, pass: &mut Pass) -> Result<()> {
        match self.try_to_delete_node(pass).await {
            Err(Error::Failed(failure)) => warn!(error = %failure, "leaving the Node to Cluster API"),
            ended => ended?,
        }
        Ok(())
    }

    async fn try_to_delete_node(&self, pass: &mut Pass) -> Result<()> {
        let cluster =
            self.related.cluster.as_ref().filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        // A VM that was never found has never joined the cluster, so a Node with its name belongs to another
        // VM.
        let (Some(cluster), Some(uuid)) = (cluster, &self.object.spec.bios_uuid) else { return Ok(()) };
        let key = pass.key().sibling(format!("{}-kubeconfig", cluster.name_any()));
        let Some(secret) = pass.fetch::<Secret>(&key).await? else { return Ok(()) };
        let attempt = format!("delete Node {}", self.name());
        let kubeconfig = (secret.data.as_ref().and_then(|data| data.get("value")))
            .ok_or_else(|| Failure::new(&attempt, format!("Secret {key} has no key `value`")))?;
        let client = remote::connect(&kubeconfig.0, USER_AGENT, TIMEOUT).attempt(&attempt)?;
        let nodes = client.at::<DynamicObject>(Node::url_path(&(), None));

        let Some(node) = nodes.get_opt(self.name()).await.attempt(&attempt)? else { return Ok(()) };
        let provider_id = node.data["spec"]["providerID"].as_str().unwrap_or_default();
        if !provider_id.is_empty() && !provider_id.to_lowercase().ends_with(&uuid.to_lowercase()) {
            return Err(
                Failure::new(attempt, format!("its provider ID {provider_id} names another VM")).into()
            );
        }
        // Do not require the same resource version. A Node changes often, but its provider ID never does.
        let same_node = ObjectMeta { resource_version: None, ..node.metadata };
        let change = Change::destroy(
            "Node",
            format!("{} of cluster {}", self.name(), cluster.name_any()),
            DELETION_REASON,
        )
        .named(self.name());
        pass.delete_remote(change, &nodes, &same_node).await?.attempt(attempt)?;
        Ok(())
    }
}
