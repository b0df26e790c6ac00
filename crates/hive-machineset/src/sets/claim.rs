//! Decides whether the sets with a pool's label belong to that pool, or to another pool with the same name.
//!
//! The label holds only the pool's name. A copy of a ClusterDeployment reaches the same cluster, and its
//! pools have the same names.

use keelson_cloud::excerpt;
use keelson_core::Failure;
use kube::ResourceExt;

use crate::api::remote::{CLUSTER_LABEL, DEPLOYMENT_ANNOTATION, MachineSet};
use crate::reason::OWNERSHIP_CONFLICT;

const MAX_CAUSE_LENGTH: usize = 500;

/// The ClusterDeployment on whose behalf a pass would write.
pub struct Claimant<'a> {
    /// The ClusterDeployment's namespace and name.
    pub deployment: String,
    /// The namespace and name that the ClusterDeployment had before a move.
    pub moved_from: Option<&'a str>,
    pub infra_id: &'a str,
}

/// Why the sets may belong to someone else.
#[derive(Debug, PartialEq)]
pub enum Conflict {
    /// A set names another ClusterDeployment.
    OtherDeployment { set: String, deployment: String },
    /// A set has a different infra ID from the ClusterDeployment.
    OtherCluster { set: String, infra_id: String },
    /// Another object on the hub describes the same sets. The string is its kind and name.
    Duplicate(String),
}

impl Claimant<'_> {
    /// Whether the set names this ClusterDeployment.
    pub fn holds(&self, set: &MachineSet) -> bool {
        set.deployment().is_some_and(|holder| holder == self.deployment || Some(holder) == self.moved_from)
    }

    /// The first conflict that the sets' own labels and annotations show.
    pub fn conflict<'s>(&self, sets: impl IntoIterator<Item = &'s MachineSet>) -> Option<Conflict> {
        sets.into_iter().filter(|set| !self.holds(set)).find_map(|set| {
            let other_cluster = set.labels().get(CLUSTER_LABEL).filter(|label| *label != self.infra_id);
            match other_cluster {
                Some(infra_id) => {
                    Some(Conflict::OtherCluster { set: set.name_any(), infra_id: infra_id.clone() })
                }
                None => Some(Conflict::OtherDeployment {
                    set: set.name_any(),
                    deployment: set.deployment()?.into(),
                }),
            }
        })
    }
}

/// Fails if there is a conflict.
pub fn fail_on_conflict(conflict: Option<Conflict>) -> Result<(), Failure> {
    conflict.map_or(Ok(()), |conflict| Err(conflict.into()))
}

impl From<Conflict> for Failure {
    fn from(conflict: Conflict) -> Self {
        let cause = match conflict {
            Conflict::OtherDeployment { set, deployment } => format!(
                "MachineSet {set} belongs to ClusterDeployment {deployment}; if that is gone for good, \
                 remove the annotation {DEPLOYMENT_ANNOTATION} from its sets"
            ),
            Conflict::OtherCluster { set, infra_id } => format!(
                "MachineSet {set} belongs to the cluster {infra_id}; correct the ClusterDeployment's \
                 kubeconfig or infra ID, or the set's label {CLUSTER_LABEL}"
            ),
            Conflict::Duplicate(other) => {
                format!("{other} describes the same sets; remove whichever is the copy")
            }
        };
        Self::new("claim the MachineSets", excerpt(&cause, MAX_CAUSE_LENGTH)).with_reason(OWNERSHIP_CONFLICT)
    }
}
