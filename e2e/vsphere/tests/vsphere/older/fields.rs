//! The fields that only v1beta1 has.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{COMPUTE_CLUSTER, DATACENTER};
use keelson_e2e_vsphere::{V1BETA1, VSPHERE_FAILURE_DOMAIN};
use keelson_harness::inspection::plan;
use keelson_harness::witness::{nudge, stop};
use serde_json::json;

use super::{old, with_webhook};
use crate::machine::{VM_GROUP, zone_with_group};

#[tokio::test]
async fn a_machine_joins_the_group_of_its_own_failure_domain_and_auto_configure_makes_the_tags() -> Result<()>
{
    with_webhook(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let compute = zone_with_group(vsphere, "east", &[]).await?;
        let draft = vsphere.machine(&cluster, "worker").infra(json!({"apiVersion": V1BETA1}));
        let machine = draft.spec(json!({"failureDomain": vsphere.unique("east")})).create().await?;
        machine.infra.until("is ready", |machine| machine["status"]["ready"] == true).await?;
        assert_eq!(vcenter.vm_group(&compute, VM_GROUP).await?, [vsphere.vm_of(&machine).await?.id]);

        // The second category exists, but not yet for hosts.
        let spec = json!({"name": "racks", "description": "", "cardinality": "MULTIPLE", "associable_types": ["Datastore"]});
        vcenter.rest(http::Method::POST, "/rest/com/vmware/cis/tagging/category", &json!({"create_spec": spec})).await?;
        let tag = |category, type_| json!({"name": "west", "tagCategory": category, "type": type_, "autoConfigure": true});
        let hosts = json!({"vmGroupName": VM_GROUP, "hostGroupName": "rack"});
        let topology = json!({"datacenter": DATACENTER, "computeCluster": COMPUTE_CLUSTER, "hosts": hosts});
        let spec = json!({"region": tag("regions", "Datacenter"), "zone": tag("racks", "HostGroup"), "topology": topology});
        vsphere.cluster_scope.create(vsphere.labelled(old(VSPHERE_FAILURE_DOMAIN, &vsphere.unique("west"), &spec))).await?;
        stop(vsphere).await?;
        let zone = vsphere.zone("west", json!({})).await?;
        assert_eq!(plan(vsphere).await?, ["create tag category regions"]);
        let (before, hosts) = (vcenter.changes().len(), vcenter.hosts(&compute).await?);

        vsphere.start_converting(&vsphere.controller).await?;

        zone.until_true("Ready").await?;
        nudge(vsphere, &[&zone]).await?;
        for host in &hosts {
            assert_eq!(vcenter.tags_of(host).await?.len(), 1);
        }
        let changes = vcenter.changes().split_off(before);
        assert_eq!(changes.len(), 5 + hosts.len(), "{changes:#?}");
        assert_eq!(changes[0].json["create_spec"]["associable_types"], json!(["Datacenter"]));
        assert_eq!(changes[3].json["update_spec"]["associable_types"], json!(["Datastore", "HostSystem"]));
        Ok(())
    })
    .await
}
