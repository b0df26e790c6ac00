//! The controller's replicas, each with its own proxy to the API server.

use anyhow::{Result, ensure};

use crate::fault_proxy::FaultProxy;
use crate::witness::until_logged;
use crate::{ApiProxy, Controller, Scene};

/// Short, yet long enough for a leader to renew on a busy machine.
const ELECTION: [(&str, &str); 4] = [
    ("--leader-elect", "true"),
    ("--leader-elect-lease-duration", "7s"),
    ("--leader-elect-renew-deadline", "6s"),
    ("--leader-elect-retry-period", "500ms"),
];

pub struct Replicas<'a> {
    /// The replica that is the leader at first.
    pub first: &'a Controller,
    pub link: ApiProxy,
    _standby: Option<(Controller, ApiProxy)>,
}

impl<'a> Replicas<'a> {
    pub async fn start(scene: &'a Scene, proxy: &FaultProxy, with_standby: bool) -> Result<Self> {
        let first = &scene.controller;
        for (flag, value) in ELECTION.into_iter().filter(|_| with_standby) {
            first.set_flag(flag, value);
        }
        let start = async |replica: &Controller| {
            let link = ApiProxy::interpose_for(scene, replica).await?;
            link.connect(proxy);
            start_replica(replica, proxy).await.map(|()| link)
        };
        let (link, mut standby) = (start(first).await?, None);
        if with_standby {
            until_logged(first, "leading").await?;
            let second = first.replica();
            let link = start(&second).await?;
            standby = Some((second, link));
        }
        Ok(Self { first, link, _standby: standby })
    }

    /// Waits until the first replica exits because it has lost the lease.
    pub async fn until_lease_lost(&self) -> Result<()> {
        let code = self.first.exit_code().await?;
        ensure!(
            code == 1 && self.first.process()?.log()?.contains("lost the lease"),
            "the leader exited with {code}"
        );
        Ok(())
    }
}

/// A process may exit if a read fails before it has started its controllers. The kubelet then restarts it.
pub async fn start_replica(replica: &Controller, proxy: &FaultProxy) -> Result<()> {
    loop {
        let earlier_faults = proxy.reads().hits().len();
        let started = replica.start().await;
        if started.is_ok() || proxy.reads().hits().len() == earlier_faults || replica.is_running()? {
            return started;
        }
        ensure!(replica.exit_code().await? == 1, "the controller has crashed");
    }
}
