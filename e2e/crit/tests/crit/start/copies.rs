//! A copy of a plane, a Machine or a CritConfig takes nothing from its original.

use anyhow::Result;
use keelson_e2e_crit::{Crit, Plane, Scenario, has_node};
use keelson_harness::witness::{nudge, until_passes};
use keelson_harness::{Handle, Kind, Object, merge};
use serde_json::{Value, json};

use super::{
    adopted_plane, cluster_with_credentials, creates_and_deletes, ensure_order, is_controlled_by, owners,
    until_false_with,
};

const EVERYTHING: &[&str] = &["labels", "annotations", "ownerReferences", "finalizers"];

/// The manifest of a copy that keeps these parts of the metadata.
fn copy_of(original: &Object, name: &str, kept: &[&str]) -> Value {
    let mut metadata: Value = kept.iter().map(|part| (*part, original["metadata"][part].clone())).collect();
    metadata["name"] = name.into();
    let mut copy = original.as_restored();
    merge(&mut copy, json!({"metadata": null}));
    merge(&mut copy, json!({"metadata": metadata}));
    copy
}

/// The owners and labels of the plane's Machines and of all Secrets.
async fn ownership(crit: &Crit, plane: &Plane) -> Result<Vec<Value>> {
    let all = [plane.machines().await?, crit.api.list(Kind::SECRET).await?].concat();
    Ok(all
        .iter()
        .map(|it| json!([it.name(), owners(it), it["metadata"]["labels"], it.is_deleting()]))
        .collect())
}

#[tokio::test]
async fn a_copied_plane_names_the_original_does_nothing_and_is_deleted_without_side_effects() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 2).await?;
            crit.worker(&plane.cluster, "worker").create().await?.until_data().await?;
            let (original, before) =
                (plane.get().await?, (creates_and_deletes(crit)?, ownership(crit, &plane).await?));
            let variants: [&[&str]; 5] = [
                EVERYTHING,
                &["ownerReferences"],
                &["labels", "finalizers"],
                &["labels", "annotations", "finalizers"],
                &["annotations", "finalizers"],
            ];

            for (number, kept) in variants.into_iter().enumerate() {
                let copy = crit.api.create(copy_of(&original, &format!("copy-{number}"), kept)).await?;

                let refused = copy.until_reason("Converged", "NotReferenced").await?;
                assert!(refused.condition("Ready").message.contains(plane.name()), "{refused:?}");
                copy.delete().await?;
                copy.until_gone().await?;
            }
            // Nothing links this copy to the cluster, so it is treated like any plane without a Cluster.
            let bare = crit.api.create(copy_of(&original, "bare", &["finalizers"])).await?;
            nudge(crit, &[&bare]).await?;
            bare.delete().await?;
            bare.until_gone().await?;

            plane.until_converged().await?;
            assert_eq!((creates_and_deletes(crit)?, ownership(crit, &plane).await?), before);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_copy_that_the_cluster_is_pointed_at_starts_nothing_beside_the_originals_machines() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 1).await?;
            let point_at = async |name: &str| {
                plane.cluster.core.patch(json!({"spec": {"controlPlaneRef": {"name": name}}})).await
            };
            let copy = crit.api.create(copy_of(&plane.get().await?, "copy", &[])).await?;

            point_at("copy").await?;

            let names_original = |copy: &Object| copy.condition("Converged").message.contains(plane.name());
            copy.until("names the plane that has the Machines", names_original).await?;
            until_false_with(&plane, "Converged", "CritControlPlane copy is the control plane").await?;
            copy.delete().await?;
            copy.until_gone().await?;
            point_at(plane.name()).await?;
            plane.until_converged().await?;
            ensure_order(crit, "+").await
        })
        .await
}

#[tokio::test]
async fn a_copy_for_another_cluster_drops_the_originals_records_and_starts_afresh() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane =
                crit.plane(&cluster_with_credentials(crit, "alpha").await?).replicas(1).create().await?;
            crit.controller.start().await?;
            let machine = crit.machine(plane.until_converged().await?[0].name());
            let original = plane.get().await?;
            cluster_with_credentials(crit, "beta").await?;

            let manifest = copy_of(&original, "beta-control-plane", &["annotations", "finalizers"]);
            let copy = crit.api.create(manifest).await?;

            copy.until_true("Available").await?;
            assert!(is_controlled_by(&machine.get().await?, &original));
            ensure_order(crit, "++").await
        })
        .await
}

#[tokio::test]
async fn a_copied_machine_is_neither_counted_nor_deleted_and_holds_up_no_deletion() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 2).await?;
            let (original, before) = (plane.machines().await?.remove(0), creates_and_deletes(crit)?);
            crit.hosts.hold_boots();
            let mut copies: Vec<Handle> = Vec::new();

            for (name, kept) in [("whole", EVERYTHING), ("labelled", &["labels"])] {
                copies.push(crit.api.create(copy_of(&original, name, kept)).await?);

                let pair = format!("{name} of {}", original.name());
                let names_both =
                    |plane: &Object| plane.condition("DuplicateMachines").message.contains(&pair);
                plane.until("names the copy and its original", names_both).await?;
            }

            until_passes(crit, &[&plane], 2).await?;
            let object = plane.get().await?;
            assert!(object["status"]["replicas"] == 2 && object.is("Converged"), "{object:?}");
            assert_eq!((creates_and_deletes(crit)?, owners(&copies[1].get().await?)), (before, vec![]));
            assert!(has_node(&crit.machine(original.name()).get().await?));

            plane.delete().await?;
            plane.until_gone().await?;
            assert!(!copies[1].get().await?.is_deleting());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_copied_config_names_the_original_and_gets_no_data_and_no_token() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 1).await?;
            let worker = crit.worker(&plane.cluster, "worker").create().await?;
            worker.until_data().await?;
            let host = crit.config_of(&plane.machines().await?[0]);
            let state = async || {
                anyhow::Ok((
                    creates_and_deletes(crit)?,
                    ownership(crit, &plane).await?,
                    plane.cluster.workload.writes()?.len(),
                ))
            };
            let before = state().await?;

            for original in [host.get().await?, worker.config.get().await?] {
                for kept in [EVERYTHING, &["ownerReferences"]] {
                    let copy = crit.api.create(copy_of(&original, "copy", kept)).await?;

                    let refused = copy.until_reason("Ready", "NotReferenced").await?;
                    let original_is_named = format!("CritConfig {} is", original.name());
                    assert!(refused.condition("Ready").message.contains(&original_is_named), "{refused:?}");
                    assert_eq!(refused["status"]["dataSecretName"], Value::Null);
                    copy.delete().await?;
                }
                let ownerless =
                    crit.api.create(copy_of(&original, "copy", &["labels", "annotations"])).await?;
                nudge(crit, &[&ownerless]).await?;
                assert_eq!(ownerless.get().await?["status"], Value::Null);
                ownerless.delete().await?;
            }

            assert_eq!(state().await?, before);
            Ok(())
        })
        .await
}
