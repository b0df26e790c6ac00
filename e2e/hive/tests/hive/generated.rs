//! The contents of a created set.

use std::convert::identity;

use anyhow::Result;
use keelson_e2e_hive::{
    Generation, INSTANCE_TYPE, MASTER_AMI, POOL_LABEL, in_both_generations, named, on_v1alpha1,
    provider_spec, scenario,
};
use serde_json::{Value, json};

use crate::{SYNCED, node, taint, without_zeros};

const CLUSTER: &str = "machine.openshift.io/cluster-api-cluster";
const ROLE: &str = "machine.openshift.io/cluster-api-machine-role";
const SET: &str = "machine.openshift.io/cluster-api-machineset";

#[tokio::test]
async fn a_created_set_holds_what_hive_would_write_and_nothing_else() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let tags = json!({"spec": {"platform": {"aws": {"userTags": {"zoo": "1", "app": "2"}}}}});
        let cluster = hive.cluster("alpha").with(tags).create().await?;
        let (labels, taints) = (
            json!({"node-role.kubernetes.io/infra": ""}),
            json!([taint("z", "1", "NoSchedule"), taint("a", "2", "NoExecute")]),
        );
        let draft = cluster.pool("infra").spec(json!({"replicas": 3, "labels": labels, "taints": taints}));

        // The first zone listed gets the remainder.
        let pool = draft.zones(&["c", "a"]).synced("a=1 c=2").await?;

        let set = pool.set("c").get().await?;
        let name = "alpha-x7k2p-infra-us-east-2c";
        let expected = json!({
            "replicas": 2,
            "selector": {"matchLabels": {CLUSTER: "alpha-x7k2p", SET: name}},
            "template": {
                "metadata": {"labels": {
                    CLUSTER: "alpha-x7k2p",
                    SET: name,
                    ROLE: "infra",
                    "machine.openshift.io/cluster-api-machine-type": "infra",
                }},
                "spec": {"taints": taints, "providerSpec": {"value": expected_provider_spec(hive.generation)}},
            },
        });
        assert_eq!(without_zeros(&set["spec"]), expected);
        assert_eq!(node(&set)["metadata"]["labels"], labels);
        assert_eq!(provider_spec(&set)["blockDevices"][0]["ebs"]["iops"], 0);
        let metadata = &set["metadata"];
        assert_eq!(
            metadata["labels"],
            json!({CLUSTER: "alpha-x7k2p", POOL_LABEL: "infra", "hive.openshift.io/managed": "true"})
        );
        let mut annotations = json!({"keelson/cluster-deployment": format!("{}/alpha", hive.namespace)});
        if hive.generation == Generation::V1 {
            let applied: Value = serde_json::from_str(set.annotation("keelson/applied").unwrap_or_default())?;
            assert_eq!(applied["ownedLabels"], json!(["node-role.kubernetes.io/infra"]));
            annotations["keelson/applied"] = json!(applied.to_string());
        }
        assert_eq!((&metadata["annotations"], &metadata["ownerReferences"]), (&annotations, &Value::Null));
        assert_eq!(hive.aws.calls_to("DescribeAvailabilityZones"), []);
        Ok(())
    })
    .await
}

fn expected_provider_spec(generation: Generation) -> Value {
    let tag = |name, value| json!({"name": name, "value": value});
    let (owned, app, zoo) =
        (tag("kubernetes.io/cluster/alpha-x7k2p", "owned"), tag("app", "2"), tag("zoo", "1"));
    let mut spec = json!({
        "kind": "AWSMachineProviderConfig",
        "ami": {"id": MASTER_AMI},
        "instanceType": INSTANCE_TYPE,
        "placement": {"region": "us-east-2", "availabilityZone": "us-east-2c"},
        "blockDevices": [{"ebs": {"volumeType": "gp3", "volumeSize": 120}}],
        "iamInstanceProfile": {"id": "alpha-x7k2p-worker-profile"},
        "tags": [owned, app, zoo],
        "userDataSecret": {"name": "worker-user-data"},
        "credentialsSecret": {"name": "aws-cloud-credentials"},
    });
    let group = |suffix| named(&[&format!("alpha-x7k2p-{suffix}")]);
    if generation == Generation::V1 {
        spec["apiVersion"] = json!("machine.openshift.io/v1beta1");
        spec["blockDevices"][0]["ebs"]["encrypted"] = json!(true);
        spec["subnet"] = named(&["alpha-x7k2p-private-us-east-2c", "alpha-x7k2p-subnet-private-us-east-2c"]);
        spec["securityGroups"] = json!(["node", "lb", "worker-sg"].map(group));
    } else {
        spec["apiVersion"] = json!("awsproviderconfig.openshift.io/v1beta1");
        spec["subnet"] = named(&["alpha-x7k2p-private-us-east-2c"]);
        spec["securityGroups"] = json!([group("worker-sg")]);
    }
    spec
}

#[tokio::test]
async fn every_option_of_a_machine_pool_reaches_its_sets() -> Result<()> {
    scenario(async |hive| {
        let tags = json!({"spec": {"platform": {"aws": {"userTags": {"owner": "cluster", "site": "ohio"}}}}});
        let cluster = hive.cluster("alpha").with(tags).create().await?;
        let key = "arn:aws:kms:us-east-2:111122223333:key/1";
        let (first, other_effect) = (taint("gpu", "first", "NoSchedule"), taint("gpu", "third", "NoExecute"));
        let draft = cluster.pool("gpu").zones(&["a"]).spec(json!({
            "machineLabels": {"rack": "7", ROLE: "overruled"},
            "taints": [first, taint("gpu", "second", "NoSchedule"), other_effect],
        }));
        let draft = draft.platform(json!({
            "rootVolume": {"iops": 4000, "size": 500, "type": "io1", "kmsKeyARN": key},
            "spotMarketOptions": {"maxPrice": "0.50"},
            "metadataService": {"authentication": "Required"},
            "userTags": {"owner": "pool"},
            "additionalSecurityGroupIDs": ["sg-0b", "sg-0a"],
        }));

        let set = draft.synced("a=5").await?.set("a").get().await?;

        let (spec, machine_labels) = (provider_spec(&set), &set["spec"]["template"]["metadata"]["labels"]);
        assert_eq!((&machine_labels["rack"], &machine_labels[ROLE]), (&json!("7"), &json!("gpu")));
        assert_eq!(node(&set)["taints"], json!([first, other_effect]));
        let disk = json!({"iops": 4000, "volumeSize": 500, "volumeType": "io1", "encrypted": true, "kmsKey": {"arn": key}});
        assert_eq!(spec["blockDevices"], json!([{"ebs": disk}]));
        assert_eq!(spec["spotMarketOptions"], json!({"maxPrice": "0.50"}));
        assert_eq!(spec["metadataServiceOptions"], json!({"authentication": "Required"}));
        let tags = [("kubernetes.io/cluster/alpha-x7k2p", "owned"), ("owner", "pool"), ("site", "ohio")];
        assert_eq!(spec["tags"], json!(tags.map(|(name, value)| json!({"name": name, "value": value}))));
        let group = |suffix| named(&[&format!("alpha-x7k2p-{suffix}")]);
        assert_eq!(
            spec["securityGroups"],
            json!([group("node"), group("lb"), {"id": "sg-0a"}, {"id": "sg-0b"}, group("worker-sg")])
        );

        let spot = cluster.pool("spot").zones(&["a"]).platform(json!({"spotMarketOptions": {}})).synced("a=5").await?;
        assert_eq!(provider_spec(&spot.set("a").get().await?)["spotMarketOptions"], json!({}));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_v1alpha1_pool_takes_missing_fields_from_the_clusters_default_and_needs_no_ssh_key() -> Result<()> {
    on_v1alpha1()
        .run(async |hive| {
            let default = json!({"type": "m5.large", "zones": ["us-east-2b"], "rootVolume": {"size": 40, "type": "gp2"}});
            let cluster = hive.cluster("alpha").with(json!({"spec": {
                "platform": {"aws": {"defaultMachinePlatform": default}},
                "sshKey": {"name": "absent"},
                "networking": {"machineCIDR": "not a CIDR"},
            }}));
            let cluster = cluster.create().await?;

            let bare = cluster.pool("bare").spec(json!({"platform": null})).synced("b=5").await?;
            let own = cluster.pool("own").platform(json!({"rootVolume": null})).synced("b=5").await?;

            for (pool, instance_type) in [(&bare, "m5.large"), (&own, INSTANCE_TYPE)] {
                let spec = without_zeros(provider_spec(&pool.set("b").get().await?));
                assert_eq!(spec["instanceType"], instance_type);
                assert_eq!(spec["blockDevices"], json!([{"ebs": {"volumeSize": 40, "volumeType": "gp2"}}]));
            }
            assert_eq!(hive.aws.calls(), [], "listed zones need no look-up");

            // `bare` now has no instance type. It keeps its set, gets no set in the other zones, and does not
            // block the other pool.
            bare.patch(json!({"spec": {"platform": {"aws": {"defaultMachinePlatform": null}}}})).await?;

            bare.until_failed(SYNCED, "bare").await?;
            own.until_spread("a=2 b=2 c=1").await?;
            let kept: Vec<_> = bare.sets().await?.iter().map(|set| set.name().to_owned()).collect();
            assert_eq!(kept, [bare.set("b").name()]);
            assert_eq!(bare.spread().await?, "b=5");
            Ok(())
        })
        .await
}
