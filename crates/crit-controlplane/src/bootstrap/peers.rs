//! The other control-plane hosts of a cluster. A new host must get the same certificates and settings.

use std::sync::Arc;

use keelson_capi_types::Cluster;
use keelson_core::{Failure, Index};
use kube::ResourceExt;

use super::owner::role_of;
use super::{BootstrapReconciler, Pass};
use crate::api::CritConfig;
use crate::crit::Role;
use crate::views::MachineDetail;

const HOSTS_BY_CLUSTER: Index<MachineDetail> = Index {
    name: "control plane of",
    term: |meta, machine| {
        machine.filter(|_| role_of(meta) == Role::ControlPlane).map(|it| it.spec.cluster_name.clone())
    },
};

pub struct Peer {
    pub machine: Arc<MachineDetail>,
    pub config: Arc<CritConfig>,
}

impl Peer {
    pub fn data_secret_name(&self) -> Option<&str> {
        let reported = self.config.status.as_ref().and_then(|status| status.data_secret_name.as_deref());
        reported.or(Some(&*self.machine.spec.bootstrap.data_secret_name)).filter(|name| !name.is_empty())
    }
}

impl BootstrapReconciler {
    pub(super) fn peers(&self, pass: &Pass, cluster: &Cluster) -> Result<Vec<Peer>, Failure> {
        let machines =
            pass.list_indexed(&self.machines, HOSTS_BY_CLUSTER, &cluster.name_any(), |_, _| true)?;
        let mut peers = Vec::new();
        for machine in machines {
            let name = machine.spec.bootstrap.config_ref.name_of::<CritConfig>();
            if let Some(name) = name.filter(|name| *name != pass.key().name) {
                let config = pass.get(&self.configs, &pass.key().sibling(name))?;
                peers.extend(config.map(|config| Peer { machine, config }));
            }
        }
        Ok(peers)
    }
}
