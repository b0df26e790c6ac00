//! The names that Hive guesses for subnets, security groups and the instance profile.

use anyhow::Result;
use keelson_e2e_hive::aws::{Calls, Outcome};
use keelson_e2e_hive::{MASTER_AMI, Scenario, named, provider_spec, scenario};
use keelson_harness::preview::preview_as_reader;
use serde_json::{Value, json};

use crate::{GENERATED, provider_patch};

fn hives_groups() -> Value {
    json!(["node", "lb", "worker-sg"].map(|suffix| named(&[&format!("alpha-x7k2p-{suffix}")])))
}

fn hives_subnet_in_a() -> Value {
    named(&["alpha-x7k2p-private-us-east-2a", "alpha-x7k2p-subnet-private-us-east-2a"])
}

/// The changes that put a set into a network whose names are not the installer's.
fn own_network(subnet: &str, owner: &str) -> Value {
    provider_patch(&json!({
        "subnet": {"filters": null, "id": subnet},
        "securityGroups": [{"id": format!("sg-{owner}")}],
        "iamInstanceProfile": {"id": format!("{owner}-profile")},
    }))
}

#[tokio::test]
async fn a_new_pool_gets_none_of_the_permissions_of_an_administrators_set() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        cluster.add_set("admin", "worker", "a", own_network("subnet-0a", "privileged")).await?;

        let set = cluster.pool("infra").zones(&["a"]).synced("a=5").await?.set("a").get().await?;

        assert_eq!(provider_spec(&set)["iamInstanceProfile"], json!({"id": "alpha-x7k2p-worker-profile"}));

        // The groups are not copied even if the installer's names match nothing.
        let bare = hive.cluster("beta").subnets_in(&[]).create().await?;
        bare.add_set("admin", "worker", "a", own_network("subnet-0a", "privileged")).await?;
        bare.pool("infra").create().await?.until_failed(GENERATED, "set additionalSecurityGroupIDs").await?;
        assert_eq!(bare.remote.changes(), [""; 0]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn in_an_existing_vpc_the_network_is_copied_from_the_installers_sets_and_the_plan_says_so() -> Result<()>
{
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let cluster = hive.cluster("alpha").subnets_in(&[]).create().await?;
            let installed = cluster.set_name("worker", "a");
            cluster.add_set("storage", "storage", "c", own_network("subnet-0c", "storage")).await?;
            cluster.add_set("admin-in-a", "worker", "a", own_network("subnet-1a", "admin")).await?;
            cluster.add_set("admin-in-b", "worker", "b", own_network("subnet-0b", "admin")).await?;
            cluster.add_set(&installed, "worker", "a", own_network("subnet-0a", "installed")).await?;

            let pool = cluster.pool("infra").create().await?;

            let planned = preview_as_reader(hive, &[], &[]).await?.changes();
            for copied in [
                "subnet subnet-0b from MachineSet admin-in-b".into(),
                format!("AMI {MASTER_AMI} from Machine alpha-x7k2p-master-0"),
                format!(r#"security groups [{{"id":"sg-installed"}}] from MachineSet {installed}"#),
                format!("instance profile installed-profile from MachineSet {installed}"),
            ] {
                assert!(planned[1].text("/detail").contains(&copied), "{copied} is not in {planned:?}");
            }
            hive.controller.start().await?;
            pool.until_spread("a=3 b=2").await?;
            for (zone, subnet) in [("a", "subnet-0a"), ("b", "subnet-0b")] {
                let set = pool.set(zone).get().await?;
                let spec = provider_spec(&set);
                assert_eq!(spec["subnet"], json!({"id": subnet}));
                assert_eq!(spec["securityGroups"], json!([{"id": "sg-installed"}]));
                assert_eq!(spec["iamInstanceProfile"], json!({"id": "installed-profile"}));
            }

            let stranded = cluster.pool("stranded").zones(&["a", "c"]).create().await?;

            stranded.until_failed(GENERATED, "us-east-2c").await?;
            let invalid = stranded.get().await?.condition("InvalidSubnets");
            assert_eq!((&*invalid.status, &*invalid.reason), ("True", "NoSubnetForAvailabilityZone"));
            assert_eq!(stranded.spread().await?, "");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_names_of_newer_installers_are_written_as_hive_writes_them() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").subnets_in(&[]).create().await?;
        cluster.vpc.subnet("a", "alpha-x7k2p-subnet-private-us-east-2a").await?;
        cluster.vpc.subnet("b", "alpha-x7k2p-subnet-public-us-east-2b").await?;
        cluster.vpc.security_group("alpha-x7k2p-node").await?;
        cluster.vpc.security_group("alpha-x7k2p-lb").await?;
        cluster.add_set("installed", "worker", "a", own_network("subnet-0a", "installed")).await?;

        let set = cluster.pool("infra").synced("a=5").await?.set("a").get().await?;

        let spec = provider_spec(&set);
        assert_eq!((&spec["subnet"], &spec["securityGroups"]), (&hives_subnet_in_a(), &hives_groups()));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_failed_look_up_is_retried_and_a_denied_one_falls_back_on_hives_names() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").subnets_in(&[]).create().await?;
        cluster.add_set("installed", "worker", "a", own_network("subnet-0a", "installed")).await?;
        hive.aws.inject(Calls::to("DescribeSubnets").instead(Outcome::Denied));
        let broken = hive.aws.inject(Calls::to("DescribeSecurityGroups").instead(Outcome::Broken));

        let pool = cluster.pool("infra").zones(&["a", "b"]).create().await?;

        pool.until_failed(GENERATED, "InternalError").await?;
        assert_eq!(cluster.remote.changes(), [""; 0]);

        hive.aws.inject(Calls::to("DescribeSecurityGroups").instead(Outcome::Denied));
        broken.clear();

        let set = pool.until_spread("a=3 b=2").await?.remove(0);
        let spec = provider_spec(&set);
        assert_eq!((&spec["subnet"], &spec["securityGroups"]), (&hives_subnet_in_a(), &hives_groups()));
        pool.until_event("warns of that", |event| event.is_warning && event.reason == "LookupDenied").await?;
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_list_of_subnets_that_is_empty_once_puts_no_pool_into_an_administrators_subnet() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        cluster.add_set("admin", "worker", "a", own_network("subnet-0a", "admin")).await?;
        let empty = hive.aws.inject(Calls::to("DescribeSubnets").times(1).instead(Outcome::Empty));

        let set = cluster.pool("infra").zones(&["a"]).synced("a=5").await?.set("a").get().await?;

        assert_eq!((empty.hits(), &provider_spec(&set)["subnet"]), (1, &hives_subnet_in_a()));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_platform_override_does_not_replace_a_working_network_with_an_unchecked_guess() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").subnets_in(&[]).create().await?;
        let set =
            cluster.add_pools_set("installed", "worker", "a", own_network("subnet-0a", "installed")).await?;
        hive.aws.inject(Calls::all().instead(Outcome::Denied));

        let pool = cluster.pool("worker").zones(&["a"]).annotated("override-machinepool-platform", "true");
        pool.platform(json!({"type": "c7i.large"})).create().await?;

        let set =
            set.until("has the new type", |set| provider_spec(set)["instanceType"] == "c7i.large").await?;
        let spec = provider_spec(&set);
        assert_eq!(spec["subnet"], json!({"id": "subnet-0a"}));
        assert_eq!(spec["securityGroups"], json!([{"id": "sg-installed"}]));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn groups_that_ec2_does_not_have_are_not_copied_from_a_set_that_names_them_too() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").subnets_in(&[]).create().await?;
        cluster.vpc.subnet("a", "alpha-x7k2p-private-us-east-2a").await?;
        cluster.add_set(&cluster.set_name("worker", "a"), "worker", "a", json!({})).await?;

        let pool = cluster.pool("infra").create().await?;

        pool.until_failed(GENERATED, "security groups").await.map(drop)
    })
    .await
}
