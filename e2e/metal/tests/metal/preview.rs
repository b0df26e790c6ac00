//! `plan -f` lists all that applying a file makes the controller do, and changes nothing.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::catalog::{
    IMAGE, INTERNET, LARGER_SIZE, MPLS, NEXT_IMAGE, PARTITION, PROJECT,
};
use keelson_e2e_metal::metal_stack::{Boot, Operation, Request, Settings, Simulator, TOKEN, Transition};
use keelson_e2e_metal::{Gardener, NEIGHBOUR_UID, Scenario, Shoot, UID, scenario, service_tag};
use keelson_harness::preview::{Preview, preview, preview_as_reader};
use keelson_harness::witness::stop;
use serde_json::{Value, json};

/// The writes that metal-api has carried out, in the words of [`Preview::summary`].
fn writes_done(gardener: &Gardener) -> Vec<String> {
    // A machine can be allocated again, so its ID does not give the name of the firewall that was freed.
    let mut freed = gardener.history().0.into_iter().filter(|entry| entry.transition == Transition::Freed);
    let describe = |request: &Request| match request.operation {
        Operation::AllocateFirewall => Some(format!("create firewall {}-firewall-*", gardener.namespace)),
        Operation::FreeMachine => Some(format!("destroy firewall {}!", freed.next()?.name)),
        Operation::AllocateNetwork => Some(format!("create network {}", request.body["name"].as_str()?)),
        Operation::FreeNetwork => Some(format!("destroy network {}!", request.target)),
        Operation::UpdateIp if request.body["tags"].to_string().contains("egress") => {
            Some(format!("update IP {}", request.target))
        }
        Operation::UpdateIp => Some(format!("update IP {}!", request.target)),
        Operation::FreeIp => Some(format!("destroy IP {}!", request.target)),
        _ => None,
    };
    let requests = gardener.metal.requests();
    let done = requests.iter().filter(|request| request.status.is_some_and(|status| status < 300));
    done.filter_map(describe).collect()
}

/// Previews the manifest, applies or deletes it, and checks that the listed changes are then made in that order.
async fn preview_then_run(
    gardener: &Gardener,
    shoot: &Shoot,
    manifest: Value,
    flags: &[&str],
) -> Result<Preview> {
    let state =
        async || anyhow::Ok((gardener.metal.writes(), shoot.find().await?, shoot.certificate.find().await?));
    let (before, done) = (state().await?, writes_done(gardener).len());

    let planned = preview(gardener, std::slice::from_ref(&manifest), flags).await?;

    assert_eq!(state().await?, before);
    assert_eq!((planned.code, &planned.plan["objects"][0]["partial"]), (1, &json!(false)), "{planned:?}");
    if flags.is_empty() {
        gardener.api.apply(manifest).await?;
        shoot.until_ready().await?;
    } else {
        shoot.destroy().await?;
    }
    let (secrets, in_cloud): (Vec<_>, Vec<_>) =
        planned.summary().into_iter().partition(|it| it.contains("Secret"));
    assert_eq!(writes_done(gardener)[done..], in_cloud);
    assert_eq!(secrets.len(), usize::from(shoot.certificate.find().await? != before.2));
    Ok(planned)
}

#[tokio::test]
async fn what_a_preview_lists_is_what_the_controller_then_does_in_either_rollover_order() -> Result<()> {
    for order in ["create-first", "delete-first"] {
        let run = Scenario::default().flag("--firewall-rollover", order).run(async |gardener| {
            let shoot = gardener.shoot().create_dependencies().await?;
            let (first, second) =
                (gardener.add_static_ip(INTERNET, &[])?, gardener.add_static_ip(INTERNET, &[])?);
            let (own, shared) = (service_tag(UID, "web"), service_tag(NEIGHBOUR_UID, "mail"));
            gardener.metal.add_ip(PROJECT, INTERNET, &[&own])?;
            gardener.metal.add_ip(PROJECT, INTERNET, &[&own, &shared])?;
            let draft = |firewall| gardener.shoot().firewall(firewall);
            let larger = json!({"size": LARGER_SIZE, "networks": [INTERNET, MPLS]});

            // Each edit, with the number of its changes and of the destructive ones.
            let mut previews = Vec::new();
            for (draft, flags, counts) in [
                (draft(json!({})).egress(&[&first]), &[][..], [4, 0]),
                (draft(json!({"image": NEXT_IMAGE})).egress(&[&second]), &[], [4, 2]),
                // The file no longer has `egressRules`, so applying it removes them.
                (draft(larger), &[], [3, 2]),
                (draft(json!({})), &["--delete"], [4, 4]),
            ] {
                let planned = preview_then_run(gardener, &shoot, draft.manifest(), flags).await?;
                assert_eq!(
                    ["changes", "destructive"].map(|it| &planned.plan["summary"][it]),
                    counts,
                    "{planned:?}"
                );
                previews.push(planned);
            }

            let successor =
                previews[1].changes().into_iter().find(|change| change["action"] == "create").unwrap();
            assert_eq!(successor["fields"], json!([{"path": "image", "old": IMAGE, "new": NEXT_IMAGE}]));
            Ok(())
        });
        run.await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_rest_of_a_rollover_is_listed_while_the_successor_is_awaited() -> Result<()> {
    scenario(async |gardener| {
        let shoot = gardener.shoot().ready().await?;
        gardener.metal.set(|settings| settings.boot = Boot::Stuck);
        shoot.reconfigure(json!({"image": NEXT_IMAGE})).await?;
        let [old, successor] = gardener.until_firewalls().await?;
        let [retire, discard] = [old, successor].map(|it| format!("destroy firewall {}!", it.name));
        let create = format!("create firewall {}-firewall-*", gardener.namespace);
        let edit = |firewall| [gardener.shoot().firewall(firewall).manifest()];
        stop(gardener).await?;

        let awaited = preview(gardener, &[], &["--fail-on", "destructive"]).await?;
        assert_eq!((awaited.code, awaited.summary()), (1, vec![retire.clone()]));
        assert_eq!(preview(gardener, &edit(json!({})), &[]).await?.summary(), [discard.as_str()]);
        let resized = preview(gardener, &edit(json!({"size": LARGER_SIZE})), &[]).await?;
        assert_eq!(resized.summary(), [discard, create, retire]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_failed_shoot_can_be_planned_as_retried() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |gardener| {
            gardener
                .shoot()
                .shoot(json!({"status": {"lastOperation": {"state": "Failed"}}}))
                .create()
                .await?;

            let failed = preview_as_reader(gardener, &[], &[]).await?;
            let retried = preview_as_reader(gardener, &[], &["--unpause"]).await?;

            assert_eq!((failed.code, failed.plan.text("/objects/0/state")), (0, "skipped"), "{failed:?}");
            assert_eq!((retried.code, retried.summary().len()), (1, 3), "{retried:?}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_stored_secret_goes_to_no_endpoint_that_only_a_file_names() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |gardener| {
            gardener.shoot().create().await?;
            let other = Simulator::start(Settings::default()).await?;
            let plane = json!({"frankfurt": {"endpoint": other.url(), "partitions": {PARTITION: {}}}});
            let profile = json!({"spec": {"providerConfig": {"metalControlPlanes": plane}}});
            let cluster = gardener.shoot().profile(profile).cluster_manifest();

            let refused = preview(gardener, std::slice::from_ref(&cluster), &[]).await?;

            assert!(refused.plan.text("/objects/0/reason").contains("only the files name"), "{refused:?}");
            assert_eq!((refused.code, other.requests().len()), (2, 0));
            let secret = json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "cloudprovider"}, "stringData": {"metalAPIKey": TOKEN},
            });
            assert_eq!(preview(gardener, &[cluster, secret], &[]).await?.code, 1);
            assert!(!other.requests().is_empty());
            Ok(())
        })
        .await
}
