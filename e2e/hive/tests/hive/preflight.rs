//! `plan` and `doctor` say why the next machine of a pool could not be built.

use anyhow::Result;
use keelson_e2e_hive::aws::{Calls, Outcome};
use keelson_e2e_hive::clouds::Misbehaviour;
use keelson_e2e_hive::{INSTALLER_AMI, Platform, Scenario, named};
use keelson_harness::inspection::doctor;
use keelson_harness::preview::{Preview, preview};
use serde_json::json;

use crate::provider_patch;

/// Checks that there is one problem for each pair of a pool and a text, and no other.
#[track_caller]
fn assert_problems(planned: &Preview, expected: &[(&str, &str)]) {
    let problems = planned.problems();
    for (pool, text) in expected {
        let is_it = |problem: &String| problem.starts_with(&format!("{pool}: ")) && problem.contains(text);
        assert!(problems.iter().any(is_it), "{pool} lacks {text:?} in {problems:#?}");
    }
    assert_eq!((planned.code, problems.len()), (2, expected.len()), "{problems:#?}");
}

#[tokio::test]
async fn every_mistake_of_an_aws_pool_is_reported_at_once_unless_the_account_may_not_look() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let cluster = hive.cluster("alpha").create().await?;
            let (subnet, group) = (cluster.vpc.subnet("a", "own").await?, cluster.vpc.security_group("own").await?);
            let elsewhere = hive.aws.account.vpc().await?.subnet("b", "elsewhere").await?;
            let pool = |name, settings| cluster.pool(name).platform(settings).manifest();
            let sound = json!({
                "zones": ["us-east-2a"], "subnets": [subnet], "amiID": INSTALLER_AMI, "additionalSecurityGroupIDs": [group],
            });
            let typos = json!({
                "type": "m6i.xlrage", "zones": ["us-est-2a"], "subnets": [format!("{subnet}0")],
                "amiID": "ami-0ccccccccccccccc0", "additionalSecurityGroupIDs": [format!("{group}0")],
            });
            let files = [
                pool("sound", sound),
                pool("typos", typos),
                pool("rare", json!({"type": "c5ad.large"})),
                pool("split", json!({"zones": ["us-east-2a", "us-east-2b"], "subnets": [subnet, elsewhere]})),
                pool("twice", json!({"zones": ["us-east-2a", "us-east-2a"]})),
            ];

            let expected = [
                ("alpha-typos", r#"did you mean "us-east-2a""#),
                ("alpha-typos", r#"found no instance type "m6i.xlrage"; did you mean "m6i.xlarge""#),
                ("alpha-typos", &format!(r#"found no subnet "{subnet}0"; did you mean "{subnet}""#)),
                ("alpha-typos", r#"found no image "ami-0ccccccccccccccc0""#),
                ("alpha-typos", &format!(r#"found no security group "{group}0"; did you mean "{group}""#)),
                ("alpha-rare", "c5ad.large is not offered in us-east-2c, only in us-east-2a, us-east-2b"),
                ("alpha-split", "are not in one VPC"),
                ("alpha-twice", "it lists us-east-2a twice"),
            ];
            assert_problems(&preview(hive, &files, &[]).await?, &expected);

            // The sets of a hibernating cluster cannot be read, but the spec can still be checked.
            cluster.deployment.patch(json!({"spec": {"powerState": "Hibernating"}})).await?;
            let asleep = preview(hive, &files[1..2], &[]).await?;
            assert_problems(&asleep, &expected[..5]);
            assert!(matches!(asleep.unchecked()[..], [only] if only.ends_with("is hibernating")), "{asleep:?}");

            let actions = ["AvailabilityZones", "InstanceTypeOfferings", "Subnets", "Images", "SecurityGroups"];
            hive.aws.inject(Calls::all().instead(Outcome::Denied));
            let denied = preview(hive, &files[1..2], &[]).await?;
            assert_eq!((denied.code, denied.unchecked().len()), (0, 6), "{denied:?}");
            for (entry, action) in denied.unchecked().into_iter().zip(actions) {
                assert!(entry.ends_with(&format!("AWS denies ec2:Describe{action}")), "{entry}");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn doctor_finds_what_an_existing_set_has_lost_and_the_controller_never_asks() -> Result<()> {
    Scenario::default()
        .run(async |hive| {
            let pool = hive.synced_pool("alpha").await?;
            assert_eq!(hive.aws.calls_to("DescribeImages"), []);
            assert_eq!(hive.aws.calls_to("DescribeInstanceTypeOfferings"), []);
            assert_eq!(doctor(hive).await?.findings(), [""; 0]);

            let lost = json!({
                "ami": {"id": "ami-0ccccccccccccccc0"},
                "subnet": named(&["alpha-x7k2p-private-us-east-2b"]),
                "securityGroups": [named(&["alpha-x7k2p-workers-sg"])],
            });
            pool.set("a").patch(provider_patch(&lost)).await?;

            let expected = [
                ("alpha-worker", "is in us-east-2b, but its set is in us-east-2a"),
                ("alpha-worker", "found no image"),
                ("alpha-worker", r#"did you mean "alpha-x7k2p-worker-sg"?"#),
            ];
            assert_problems(&preview(hive, &[], &[]).await?, &expected);
            let finding = format!("preflight: MachinePool {}/alpha-worker", hive.namespace);
            assert_eq!(doctor(hive).await?.findings(), [finding.as_str(); 3]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn on_the_other_clouds_the_listed_zones_and_azures_size_are_checked() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let (mut files, mut clusters) = (Vec::new(), Vec::new());
            for platform in Platform::WITH_REST_API {
                let cluster = hive.cluster(platform.key()).on(platform).create().await?;
                files.push(cluster.pool("sound").zones(&["a", "b"]).manifest());
                files.push(cluster.pool("typos").zones(&["x", "a", "y"]).manifest());
                clusters.push(cluster);
            }
            let sized =
                |name, size| clusters[0].pool(name).zones(&["b"]).platform(json!({"type": size})).manifest();
            files.extend([sized("size", "Standard_D4s_v"), sized("barred", "Standard_B2s")]);

            let expected = [
                ("azure-typos", r#"use the zone "x""#),
                ("azure-typos", r#"use the zone "y""#),
                ("azure-size", r#"did you mean "Standard_D4s_v3""#),
                ("azure-barred", r#"may not use Standard_B2s in the zone "2""#),
                ("gcp-typos", r#"use the zone "us-central1-x""#),
                ("gcp-typos", r#"use the zone "us-central1-y""#),
                ("ibmcloud-typos", r#"use the zone "us-south-x""#),
                ("ibmcloud-typos", r#"use the zone "us-south-y""#),
            ];
            assert_problems(&preview(hive, &files, &[]).await?, &expected);

            hive.clouds.set_misbehaviour(Some(Misbehaviour::Denied));
            let denied = preview(hive, &files[2..6], &[]).await?;
            assert_eq!((denied.code, denied.unchecked().len()), (1, 4), "{denied:?}");
            Ok(())
        })
        .await
}
