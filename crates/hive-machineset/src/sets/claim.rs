//! Whether sets with a pool's label are that pool's, or a namesake's.
//!
//! The label holds only the pool's name. A copy of a ClusterDeployment reaches the same cluster, and its
//! pools have the same names.

use keelson_cloud::excerpt;
use keelson_core::Failure;
use kube::ResourceExt;

use crate::api::remote::{CLUSTER_LABEL, HOLDER_ANNOTATION, MachineSet};
use crate::reason::OWNERSHIP_CONFLICT;

const MAX_CAUSE_LENGTH: usize = 500;

/// The ClusterDeployment on whose behalf a pass would write.
pub struct Claimant<'a> {
    /// Its namespace and name.
    pub deployment: String,
    /// Those that it had before a move.
    pub moved_from: Option<&'a str>,
    pub infra_id: &'a str,
}

/// Who else may own the sets.
#[derive(Debug, PartialEq)]
pub enum Rival {
    /// A set names another ClusterDeployment.
    Holder { set: String, deployment: String },
    /// A set is in another cluster than the one that the ClusterDeployment describes.
    Cluster { set: String, infra_id: String },
    /// This object of the hub, given by its kind and name, describes the same sets.
    Twin(String),
}

impl Claimant<'_> {
    /// Whether the set names this ClusterDeployment.
    pub fn holds(&self, set: &MachineSet) -> bool {
        set.holder().is_some_and(|holder| holder == self.deployment || Some(holder) == self.moved_from)
    }

    /// The first rival that the sets' own marks name.
    pub fn rival<'s>(&self, sets: impl IntoIterator<Item = &'s MachineSet>) -> Option<Rival> {
        sets.into_iter().filter(|set| !self.holds(set)).find_map(|set| {
            let other_cluster = set.labels().get(CLUSTER_LABEL).filter(|label| *label != self.infra_id);
            match other_cluster {
                Some(infra_id) => Some(Rival::Cluster { set: set.name_any(), infra_id: infra_id.clone() }),
                None => Some(Rival::Holder { set: set.name_any(), deployment: set.holder()?.into() }),
            }
        })
    }
}

/// Fails if there is a rival.
pub fn refuse(rival: Option<Rival>) -> Result<(), Failure> {
    rival.map_or(Ok(()), |rival| Err(rival.into()))
}

impl From<Rival> for Failure {
    fn from(rival: Rival) -> Self {
        let cause = match rival {
            Rival::Holder { set, deployment } => format!(
                "MachineSet {set} belongs to ClusterDeployment {deployment}; if that is gone for good, \
                 remove the annotation {HOLDER_ANNOTATION} from its sets"
            ),
            Rival::Cluster { set, infra_id } => format!(
                "MachineSet {set} belongs to the cluster {infra_id}; correct the ClusterDeployment's \
                 kubeconfig or infra ID, or the set's label {CLUSTER_LABEL}"
            ),
            Rival::Twin(other) => format!("{other} describes the same sets; remove whichever is the copy"),
        };
        Self::new("claim the MachineSets", excerpt(&cause, MAX_CAUSE_LENGTH)).with_reason(OWNERSHIP_CONFLICT)
    }
}
