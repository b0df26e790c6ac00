//! Finds the clusters in which a machine template is used.

use std::sync::Arc;

use keelson_core::{Cache, Failure, Index, Kind, Pass, Reconciled};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::contract::{self, CONTROL_PLANE_LABEL};
use crate::{Cluster, KubeadmControlPlane, MachineDeployment, ProviderRef};

const CLONED_FROM_ANNOTATION: &str = "cluster.x-k8s.io/cloned-from-name";

const DEPLOYMENTS_BY_TEMPLATE: Index<MachineDeployment> =
    Index { name: "template", term: |_, group| Some(group?.machine_template().name.clone()) };
const CONTROL_PLANES_BY_TEMPLATE: Index<KubeadmControlPlane> =
    Index { name: "template", term: |_, group| Some(group?.machine_template().name.clone()) };

/// The caches that show who uses a template. `M` is the provider's machine kind.
#[derive(Clone)]
pub struct TemplateUsers<M> {
    /// Cluster API's Clusters.
    pub clusters: Cache<Cluster>,
    /// The groups of workers.
    pub deployments: Cache<MachineDeployment>,
    /// The control planes that kubeadm runs.
    pub control_planes: Cache<KubeadmControlPlane>,
    /// They show which template any other kind of control plane uses.
    pub machines: Cache<M>,
}

/// One cluster in which machines are made from a template.
#[derive(Clone)]
pub struct TemplateUse {
    /// The Cluster.
    pub cluster: Arc<Cluster>,
    /// Where the machines go.
    pub role: Role,
}

/// What kind of machines are made from a template, which decides their failure domains.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// Workers in this failure domain, which may be empty.
    Workers(String),
    /// A control plane, in every failure domain that accepts one.
    ControlPlane,
    /// Nothing names the template yet.
    Unknown,
}

impl<M: Kind> TemplateUsers<M> {
    /// The uses of the pass's template by MachineDeployments and control planes.
    pub fn current<K: Reconciled>(&self, pass: &Pass<K>) -> Result<Vec<TemplateUse>, Failure> {
        let (key, mut users) = (pass.key(), Vec::new());
        let is_ours = |template: &ProviderRef| template.name_of::<K>().is_some();
        let is_active = |meta: &ObjectMeta| meta.deletion_timestamp.is_none();
        for group in
            pass.list_indexed(&self.deployments, DEPLOYMENTS_BY_TEMPLATE, &key.name, |meta, group| {
                is_active(meta) && group.is_some_and(|group| is_ours(group.machine_template()))
            })?
        {
            users.push((group.cluster_name().to_owned(), Role::Workers(group.failure_domain().into())));
        }
        for plane in
            pass.list_indexed(&self.control_planes, CONTROL_PLANES_BY_TEMPLATE, &key.name, |meta, plane| {
                is_active(meta) && plane.is_some_and(|plane| is_ours(plane.machine_template()))
            })?
        {
            users.extend(
                contract::cluster_name(&plane.metadata).map(|name| (name.to_owned(), Role::ControlPlane)),
            );
        }
        let cluster = |name: &str| pass.get(&self.clusters, &key.sibling(name));
        let mut uses = Vec::new();
        for (name, role) in users {
            uses.extend(cluster(&name)?.map(|cluster| TemplateUse { cluster, role }));
        }

        let by_template = Index {
            name: "template of a control-plane machine",
            term: |_, machine: Option<&M>| {
                let machine = machine.filter(|it| it.labels().contains_key(CONTROL_PLANE_LABEL))?;
                machine.annotations().get(CLONED_FROM_ANNOTATION).cloned()
            },
        };
        let is_sibling = |meta: &ObjectMeta, _: Option<&M>| meta.namespace.as_deref() == Some(&key.namespace);
        for machine in pass.list_indexed_unwatched(&self.machines, by_template, &key.name, is_sibling)? {
            let owner = contract::cluster_label(machine.meta()).map(cluster).transpose()?.flatten();
            let owner =
                owner.filter(|it| it.spec.control_plane_ref.name_of::<KubeadmControlPlane>().is_none());
            uses.extend(owner.map(|cluster| TemplateUse { cluster, role: Role::ControlPlane }));
        }
        uses.dedup_by(|a, b| Arc::ptr_eq(&a.cluster, &b.cluster) && a.role == b.role);
        Ok(uses)
    }

    /// The uses that a preflight checks. A template that nothing names belongs to the cluster that owns or
    /// labels it, or else to the only cluster of its namespace. The inner error says why that is unknown.
    pub fn for_preflight<K: Reconciled>(
        &self,
        pass: &Pass<K>,
    ) -> Result<Result<Vec<TemplateUse>, String>, Failure> {
        let (uses, template) = (self.current(pass)?, pass.object());
        // A file that replaces a broken template must not fail because of that template.
        if !uses.is_empty() || pass.is_outside_files() {
            return Ok(Ok(uses));
        }
        if template.owner_references().iter().any(|owner| owner.kind == "ClusterClass") {
            return Ok(
                Err("it belongs to a ClusterClass, whose patches complete it for each cluster".into()),
            );
        }
        let named = contract::cluster_name(template.meta());
        let clusters = pass.list(&self.clusters, &pass.key().namespace, |meta, cluster| {
            cluster.is_some() && named.is_none_or(|name| meta.name.as_deref() == Some(name))
        })?;
        Ok(match (&clusters[..], named) {
            ([only], _) => Ok(vec![TemplateUse { cluster: Arc::clone(only), role: Role::Unknown }]),
            (_, Some(name)) => Err(format!("its Cluster {name} does not exist")),
            ([], None) => Err("its namespace has no Cluster".into()),
            (several, None) => Err(format!(
                "its cluster is ambiguous, since nothing names it and its namespace has {} Clusters; label it {}",
                several.len(),
                contract::CLUSTER_NAME_LABEL
            )),
        })
    }
}
