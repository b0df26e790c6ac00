//! `plan -f` reads the files that people have, and says where a bad one is wrong.

use std::fs;

use anyhow::Result;
use keelson_e2e_vsphere::{V1BETA1, scenario};
use keelson_harness::inspection::as_admin;
use keelson_harness::leash;
use keelson_harness::preview::{Preview, preview, preview_as_reader};
use serde_json::{Value, json};

use super::{edited, like};
use crate::older::with_webhook;

const OTHERS: &str = "\u{feff}---\r\n# Source: chart/templates/empty.yaml\r\n---\r\napiVersion: apps/v1\r\nkind: Deployment\r\nmetadata: {name: web}\r\n";

#[tokio::test]
async fn a_folder_is_read_as_kubectl_reads_it_and_a_field_that_leaves_a_file_is_removed() -> Result<()> {
    scenario(async |vsphere| {
        let (cluster, folder) = (vsphere.ready_cluster("alpha").await?, leash::directory("manifests")?);
        let (file, path) = (folder.path().join("cluster.json"), folder.path().to_string_lossy());
        fs::write(folder.path().join("others.yml"), OTHERS)?;
        fs::write(folder.path().join("README.md"), "# Not: [a manifest")?;
        let save = async |patch: Value| -> Result<()> {
            let list =
                json!({"apiVersion": "v1", "kind": "List", "items": [edited(&cluster.infra, patch).await?]});
            Ok(fs::write(&file, format!("{list:#}"))?)
        };

        for mode in ["--server-side=true", "--server-side=false"] {
            save(json!({"spec": {"disableClusterModule": true}})).await?;
            let apply = ["apply", mode, "-f", &file.to_string_lossy()];
            vsphere.kubectl(&apply).await?.success()?;
            save(json!({"spec": {"disableClusterModule": null}})).await?;

            let planned = Preview::of(&as_admin(vsphere, &["plan", "-o=json", "-f", &path]).await?)?.plan;

            let edit = &planned["files"]["objects"][0];
            assert_eq!(
                (&edit["fields"], &planned["files"]["leftOut"]),
                (&json!(["spec.disableClusterModule"]), &json!(1)),
                "{mode}"
            );
            vsphere.kubectl(&apply).await?.success()?;
            assert!(cluster.infra.get().await?["spec"]["disableClusterModule"].is_null());
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn each_refused_document_is_named_with_its_field_and_read_access_says_what_it_cannot_check()
-> Result<()> {
    scenario(async |vsphere| {
        vsphere.ready_cluster("alpha").await?;
        let (template, folder) =
            (vsphere.machine_template("nodes", json!({})).await?, leash::directory("manifests")?);
        let unknown_field = like(&template, "typo", json!({"numCPU": 4})).await?;
        let cases = [
            (unknown_field.clone(), "spec.template.spec.numCPU"),
            (like(&template, "nodes", json!({"numCPUs": 4})).await?, "immutable"),
            (like(&template, "text", json!({"numCPUs": "four"})).await?, "numCPUs"),
            (edited(&template, json!({"kind": "VSphereMachineTemplat"})).await?, "has no kind"),
            (
                edited(&template, json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v9"})).await?,
                "apiVersion",
            ),
            (edited(&template, json!({"metadata": {"namespace": "other"}})).await?, "metadata.namespace"),
            (edited(&template, json!({"metadata": {"name": null}})).await?, "metadata.name"),
            (json!({"apiVersion": "v1", "kind": "SECRET", "metadata": {"name": "a"}}), "has no kind"),
            (json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "A"}}), "not a valid"),
        ];
        let file = folder.path().join("bad.yaml");
        fs::write(&file, cases.each_ref().map(|(manifest, _)| manifest.to_string()).join("\n---\n"))?;

        let refused = as_admin(vsphere, &["plan", "-f", &file.to_string_lossy()]).await?;

        for (index, (_, field)) in cases.iter().enumerate() {
            let place = format!("bad.yaml, document {}", index + 1);
            assert!(
                refused.stderr.lines().any(|line| line.contains(&place) && line.contains(field)),
                "{field}: {refused:?}"
            );
        }
        let empty = as_admin(vsphere, &["plan", "-f", "-"]).await?;
        assert!((refused.code, empty.code) == (2, 2) && empty.stderr.contains("no object"), "{empty:?}");

        let unvalidated = preview_as_reader(vsphere, &[unknown_field], &[]).await?;
        let note = "defaults and validation of vspheremachinetemplates: this kubeconfig may not create them";
        assert!(unvalidated.code == 0 && unvalidated.unchecked()[0].contains(note), "{unvalidated:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_v1beta1_template_is_converted_and_checked() -> Result<()> {
    with_webhook(async |vsphere| {
        vsphere.ready_cluster("alpha").await?;
        let template = vsphere.machine_template("nodes", json!({})).await?;
        let mut old =
            like(&template, "old", json!({"folder": "", "namingStrategy": {"template": "{{ .nothing }}"}}))
                .await?;
        old["apiVersion"] = json!(V1BETA1);

        let problems = preview(vsphere, &[old], &[]).await?.problems();

        assert!(problems.len() == 1 && problems[0].contains("naming"), "{problems:?}");
        Ok(())
    })
    .await
}
