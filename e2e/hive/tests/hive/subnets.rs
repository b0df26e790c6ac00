//! Pools that list their subnets.

use anyhow::Result;
use keelson_e2e_hive::{Pool, provider_spec, scenario};
use serde_json::{Value, json};

use crate::GENERATED;

const INVALID: &str = "InvalidSubnets";
const EXTRA_GROUP: &str = "extra-worker-security-group";

async fn subnets_of(pool: &Pool) -> Result<Vec<Value>> {
    Ok(pool.sets().await?.iter().map(|set| provider_spec(set)["subnet"].clone()).collect())
}

#[tokio::test]
async fn each_zone_gets_its_listed_subnet_and_of_a_pair_the_private_one() -> Result<()> {
    scenario(async |hive| {
        hive.aws.set_page_size(1);
        let cluster = hive.cluster("alpha").create().await?;
        let vpc = &cluster.vpc;
        let (routed_a, private_a) = (vpc.subnet("a", "one").await?, vpc.subnet("a", "two").await?);
        let (private_b, tagged_b) = (vpc.subnet("b", "three").await?, vpc.subnet("b", "four").await?);
        let (tagged_c, private_c) = (vpc.subnet("c", "five").await?, vpc.subnet("c", "six").await?);
        vpc.open_to_the_internet(&[&routed_a]).await?;
        for (subnet, value) in [(&tagged_b, ""), (&tagged_c, "1"), (&private_c, "0")] {
            vpc.tag(subnet, "kubernetes.io/role/elb", value).await?;
        }
        let pairs = json!({"subnets": [tagged_c, routed_a, private_b, private_a, tagged_b, private_c]});
        let singles = json!({"subnets": [tagged_b, routed_a]});

        let private =
            cluster.pool("private").zones(&["a", "b", "c"]).platform(pairs).synced("a=2 b=2 c=1").await?;
        let public = cluster.pool("public").zones(&["a", "b"]).platform(singles).synced("a=3 b=2").await?;

        assert_eq!(
            subnets_of(&private).await?,
            [private_a, private_b, private_c].map(|id| json!({"id": id}))
        );
        assert_eq!(subnets_of(&public).await?, [routed_a, tagged_b].map(|id| json!({"id": id})));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn subnets_that_do_not_fit_the_zones_are_reported_until_they_are_corrected() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let subnet = async |zone| cluster.vpc.subnet(zone, "own").await;
        let (a, also_a, b, c) =
            (subnet("a").await?, subnet("a").await?, subnet("b").await?, subnet("c").await?);
        let public = [subnet("a").await?, subnet("a").await?, subnet("b").await?, subnet("c").await?];
        cluster.vpc.open_to_the_internet(&public.each_ref().map(String::as_str)).await?;
        let both: &[&str] = &["a", "b"];
        let cases = [
            (both, json!([a, also_a]), "MoreThanOneSubnetForZone"),
            (both, json!([a, b, public[0], public[1]]), "MoreThanOneSubnetForZone"),
            (both, json!([a]), "WrongNumberOfSubnets"),
            (&[], json!([a, b, c]), "WrongNumberOfSubnets"),
            (both, json!([a, "subnet-0123456789abcdef0"]), "SubnetsNotFound"),
            (both, json!([a, public[0], public[2], public[3]]), "NotEnoughSubnetsForZones"),
            (both, json!([a, c]), "NoSubnetForAvailabilityZone"),
        ];
        let mut pools = Vec::new();
        for (index, (zones, subnets, _)) in cases.iter().enumerate() {
            pools.push(
                cluster
                    .pool(&format!("case-{index}"))
                    .zones(zones)
                    .platform(json!({"subnets": subnets}))
                    .create()
                    .await?,
            );
        }

        for (pool, (_, _, reason)) in pools.iter().zip(&cases) {
            let pool = pool.until_reason(INVALID, reason).await?;
            assert!(pool.is(INVALID) && pool.condition(GENERATED).status == "False", "{pool:?}");
        }
        let message = pools[0].get().await?.condition(INVALID).message;
        let (first, second) = (message.find((&a).min(&also_a)), message.find((&a).max(&also_a)));
        assert!(first.is_some() && first < second, "{message}");
        assert_eq!(cluster.remote.changes(), [""; 0]);

        pools[0].edit(json!({"platform": {"aws": {"subnets": [a, b]}}})).await?;

        let corrected = pools[0].until_true(GENERATED).await?.condition(INVALID);
        assert_eq!((&*corrected.status, &*corrected.reason), ("False", "ValidSubnets"));
        pools[0].until_spread("a=3 b=2").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn the_extra_security_group_needs_subnets_and_excludes_listed_groups() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let subnets = json!({"subnets": [cluster.vpc.subnet("a", "own").await?]});
        let draft = |name| cluster.pool(name).zones(&["a"]).annotated(EXTRA_GROUP, "extra");

        let bare = draft("bare").create().await?;
        let torn = draft("torn")
            .platform(subnets.clone())
            .platform(json!({"additionalSecurityGroupIDs": ["sg-0a"]}));
        let torn = torn.create().await?;

        bare.until_failed(GENERATED, "subnet").await?;
        let conflict =
            torn.until_true("UnsupportedConfiguration").await?.condition("UnsupportedConfiguration");
        assert_eq!(conflict.reason, "SecurityGroupOptionConflict");
        assert_eq!(cluster.remote.changes(), [""; 0]);

        torn.edit(json!({"platform": {"aws": {"additionalSecurityGroupIDs": null}}})).await?;

        let set = torn.until_spread("a=5").await?.remove(0);
        let group = |suffix| {
            let names = json!({"name": "tag:Name", "values": [format!("alpha-x7k2p-{suffix}"), "extra"]});
            json!({"filters": [names, {"name": "vpc-id", "values": [cluster.vpc.id]}]})
        };
        assert_eq!(provider_spec(&set)["securityGroups"], json!(["node", "lb", "worker-sg"].map(group)));
        torn.until_reason("UnsupportedConfiguration", "ConfigurationSupported").await.map(drop)
    })
    .await
}
