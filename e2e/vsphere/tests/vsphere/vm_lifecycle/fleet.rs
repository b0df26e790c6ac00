//! Many machines at once, and what each costs.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use keelson_e2e_vsphere::vcsim::{Call, Calls, Method, NETWORK, Settings};
use keelson_e2e_vsphere::{
    IP_ADDRESS, IP_ADDRESS_CLAIM, IpPool, Scenario, VSPHERE_CLUSTER, VSPHERE_MACHINE, VSPHERE_VM, Vsphere,
};
use keelson_harness::capi::{Cluster, Machine};
use keelson_harness::witness::stop;
use keelson_harness::{Kind, Object, eventually};
use serde_json::json;

use super::{FOR_EVER, running};

const CLUSTERS: usize = 10;
const MACHINES_EACH: usize = 10;
const WRITES_PER_MACHINE: usize = 11;

#[tokio::test]
async fn a_hundred_machines_get_a_hundred_vms_and_leave_nothing_behind() -> Result<()> {
    let settings = Settings { allow_duplicate_names: true, ..Settings::default() };
    let scenario = Scenario::default().settings(settings).flag("--feature-gates", "NodeAntiAffinity=true");
    scenario
        .flag("--poll-interval", "10s")
        .run(async |vsphere| {
            let (start, pool) = (Instant::now(), vsphere.ip_pool("nodes").serving());
            let clusters = try_join_all((0..CLUSTERS).map(|number| populate(vsphere, number, &pool))).await?;
            let mut names = Vec::new();
            for machine in clusters.iter().flat_map(|(_, machines)| machines) {
                machine.infra.until_true("Ready").await?;
                names.push(machine.name());
            }
            println!(
                "ready after {:?} and {} calls to vCenter",
                start.elapsed(),
                vsphere.vcenter.calls().len()
            );

            names.sort_unstable();
            let vms = vsphere.vcenter.vms().await?;
            assert_eq!(vms.iter().filter(|vm| vm.is_on()).map(|vm| &*vm.name).collect::<Vec<_>>(), names);
            let members: Vec<_> =
                vsphere.vcenter.modules().await?.iter().map(|module| module.members.len()).collect();
            assert_eq!(members, [MACHINES_EACH; CLUSTERS]);
            assert_eq!(vsphere.api.list(IP_ADDRESS_CLAIM).await?.len(), 2 * CLUSTERS);

            for (cluster, machines) in &clusters {
                try_join_all(machines.iter().map(|machine| machine.infra.delete())).await?;
                cluster.infra.delete().await?;
            }
            for (cluster, _) in &clusters {
                cluster.infra.until_gone().await?;
            }
            for kind in [VSPHERE_VM, VSPHERE_MACHINE, VSPHERE_CLUSTER, IP_ADDRESS_CLAIM, IP_ADDRESS] {
                until_none(vsphere, kind).await?;
            }
            stop(vsphere).await?;
            println!(
                "gone after {:?} and {} calls to vCenter",
                start.elapsed(),
                vsphere.vcenter.calls().len()
            );

            let vcenter = &vsphere.vcenter;
            assert_eq!(
                (vcenter.vms().await?.len(), vcenter.modules().await?.len(), vcenter.sessions().len()),
                (0, 0, 0)
            );
            let count = |method| vcenter.calls_to(method).len();
            assert_eq!([Method::CloneVm, Method::Login, Method::RestLogin].map(count), [names.len(), 1, 1]);
            assert_eq!([Method::CreatePropertyCollector, Method::CreateFilter].map(count), [1, 2]);
            Ok(())
        })
        .await
}

/// A cluster with one MachineDeployment. Two of its machines take their addresses from the pool.
async fn populate(vsphere: &Vsphere, number: usize, pool: &IpPool) -> Result<(Cluster, Vec<Machine>)> {
    let name = format!("cluster-{number}");
    let cluster = vsphere.ready_cluster(&name).await?;
    let template = vsphere.machine_template(&name, json!({})).await?;
    let deployment = vsphere.machine_deployment(&cluster, &name, &template).await?;
    cluster.infra.until("has a module", |it| it.items("/spec/clusterModules").count() == 1).await?;
    let mut machines = Vec::new();
    for index in 0..MACHINES_EACH {
        let mut draft =
            vsphere.in_deployment(vsphere.machine(&cluster, &format!("{name}-{index}")), &deployment);
        if index < 2 {
            let device = json!({"networkName": NETWORK, "addressesFromPools": [pool.reference()]});
            draft = draft.spec(json!({"network": {"devices": [device]}}));
        }
        machines.push(draft.create().await?);
    }
    Ok((cluster, machines))
}

async fn until_none(vsphere: &Vsphere, kind: Kind<'_>) -> Result<Vec<Object>> {
    eventually(&format!("no {} is left", kind.kind), async || vsphere.api.list(kind).await, Vec::is_empty)
        .await
}

#[tokio::test]
async fn a_machine_costs_few_writes_no_polling_and_no_second_look_at_the_inventory() -> Result<()> {
    const MACHINES: usize = 3;
    let a_while = Duration::from_millis(300);
    let settings = Settings { boot_time: Some(a_while), ..Settings::default() };
    let scenario = Scenario::default().settings(settings).flag("--poll-interval", FOR_EVER);
    scenario
        .flag("--create-settle-time", FOR_EVER)
        .run(async |vsphere| {
            vsphere.vcenter.slow_tasks(Calls::all(), a_while);
            let cluster = vsphere.ready_cluster("alpha").await?;
            let mut calls_after = Vec::new();
            for number in 0..MACHINES {
                let (machine, _) = running(vsphere, &cluster, &format!("worker-{number}")).await?;
                machine.core.until("names its host", |it| it.to_string().contains("esxi-host")).await?;
                calls_after.push(vsphere.vcenter.calls().len());
            }
            stop(vsphere).await?;

            let mut writes = vsphere.controller.api_writes()?;
            writes.retain(|write| !write.name.starts_with("alpha"));
            let shown: Vec<_> = writes
                .iter()
                .map(|it| format!("{} {} {} {}", it.verb, it.resource, it.name, it.code))
                .collect();
            println!("{shown:#?}\ncalls to vCenter after each machine: {calls_after:?}");
            assert!((MACHINES..=MACHINES * WRITES_PER_MACHINE).contains(&writes.len()), "{shown:#?}");
            let mut reads = vsphere.controller.api_calls()?;
            reads.retain(|call| call.verb == "get" && call.name.starts_with("worker-"));
            assert_eq!(reads.iter().map(|read| &*read.resource).collect::<Vec<_>>(), ["secrets"; MACHINES]);

            let is_lookup =
                |call: &&Call| call.method == Method::FindByInventoryPath || call.contains("childEntity");
            let calls = vsphere.vcenter.calls();
            let (first, later) = calls.split_at(calls_after[0]);
            assert_ne!(first.iter().filter(is_lookup).count(), 0);
            assert_eq!(later.iter().filter(is_lookup).count(), 0);
            Ok(())
        })
        .await
}
