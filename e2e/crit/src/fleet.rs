//! Clusters whose plane has one replica, and whose workers join it.

use anyhow::Result;
use keelson_harness::bench::{CloudCalls, Fleet};
use keelson_harness::capi::MACHINE;
use keelson_harness::{ApiCall, Controller, Kind, Object};

use crate::{Crit, has_node};

pub struct CritFleet;

impl Fleet for CritFleet {
    type Fixture = Crit;

    const MEMBERS: &str = "machines";
    const KIND: Kind<'static> = MACHINE;

    fn is_ready(machine: &Object) -> bool {
        has_node(machine)
    }

    fn cloud_calls(crit: &Crit) -> Result<CloudCalls> {
        crit.workloads().iter().try_fold(CloudCalls::default(), |calls, workload| {
            Ok(calls.and(&workload.calls()?, ApiCall::is_write))
        })
    }

    async fn prepare<'a>(&'a self, crit: &'a Crit) -> Result<&'a Controller> {
        crit.hosts.boot_workers();
        Ok(crit.controller.run_as_installed())
    }

    async fn add_cluster(&self, crit: &Crit, name: &str, members: usize) -> Result<()> {
        let cluster = crit.cluster(name).create().await?;
        crit.plane(&cluster).replicas(1).create().await?;
        for number in 1..members {
            crit.worker(&cluster, &format!("{name}-{number}")).create().await?;
        }
        Ok(())
    }
}
