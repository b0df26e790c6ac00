//! Bad input is reported on the machine that it belongs to, and blocks no other machine.

use anyhow::Result;
use keelson_e2e_packet::metal::Outcome;
use keelson_e2e_packet::{BOOTSTRAP_DATA, BOOTSTRAP_MARKER, Scenario, scenario};
use serde_json::{Value, json};

use super::{
    FOREVER, creates, creating, device_ids, requeue, running, seed, until_error, until_failed, until_ready,
};

#[tokio::test]
async fn a_spec_or_template_that_cannot_work_fails_its_machine_without_a_request() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let draft = |name| packet.machine(&cluster, name);
        let template = |name, line| draft(name).bootstrap_data(&format!("{BOOTSTRAP_DATA}{line}"));
        let tagged = |name, tag: &str| draft(name).spec(json!({"tags": [tag]}));
        let long = "x".repeat(81);
        for (draft, shown) in [
            (draft("ipxe").spec(json!({"ipxeURL": "http://127.0.0.1/boot"})), "spec.os must be custom_ipxe"),
            (
                draft("key-name").spec(json!({"sshKeys": ["my-ssh"]})),
                r#""my-ssh", which is not a public key"#,
            ),
            (tagged("long-tag", &long), &*long),
            (tagged("other-machine", "capp:machine-uid:other"), "another machine's"),
            (tagged("other-cluster", "capp:cluster-id:other"), "another machine's"),
            (tagged("other-namespace", "cluster-api-provider-packet:namespace:other"), "another machine's"),
            (template("jinja", "{{ ds.meta_data.hostname }}"), "not a valid Go template at line 4"),
            (template("unclosed", "{{ if .apiKey }}"), "not a valid Go template"),
        ] {
            let machine = draft.create().await?;
            machine
                .infra
                .until("has been reconciled", |infra| !infra.condition("Ready").reason.is_empty())
                .await?;
            assert_eq!(packet.metal.devices_created(), 0, "{}", machine.name());
            let message = until_failed(&machine, "CreateError", "InstanceProvisionFailed").await?;
            let start = format!("failed to create machine {}", machine.name());
            assert!(message.starts_with(&start) && message.contains(shown), "{message}");
            assert_eq!(creates(packet, machine.name()).len(), 0);
        }
        running(packet, &cluster, "sibling").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn missing_bootstrap_data_is_named_and_waited_for() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let dangling = json!({"spec": {"bootstrap": {"dataSecretName": "data"}}});
        let machine =
            packet.machine(&cluster, "worker").without_bootstrap_data().core(dangling).create().await?;
        until_error(&machine, "/data does not exist").await?;

        let secret =
            packet.api.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "data"}}));
        let secret = secret.await?;
        until_error(&machine, "has no key `value`").await?;

        secret.patch(json!({"stringData": {"value": BOOTSTRAP_DATA}})).await?;
        assert_eq!(until_ready(packet, &machine).await?.userdata, BOOTSTRAP_DATA);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_unparsable_provider_id_blocks_creation_but_not_deletion() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let id = packet.metal.add_device(&packet.project, seed(packet, "capp", "worker"))?;
        let foreign = json!({"providerID": format!("aws://{id}")});
        let machine = packet.machine(&cluster, "worker").spec(foreign).create().await?;
        until_error(&machine, "is not equinixmetal://UUID or packet://UUID").await?;

        assert_eq!(device_ids(packet), [id]);

        machine.delete().await?;
        machine.infra.until_event("warns", |event| event.reason == "ProviderIDIgnored").await?;
        assert_eq!((packet.devices().len(), packet.metal.devices_created()), (0, 0));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_revoked_key_is_named_and_fails_no_machine() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let (old, _) = running(packet, &cluster, "old").await?;
        let key = packet.metal.rotate_api_key();
        let new = packet.machine(&cluster, "new").create().await?;
        requeue(&old).await?;

        assert!(until_error(&old, "check the API key in PACKET_API_KEY").await?.is("Ready"));
        assert!(!until_error(&new, "check the API key in PACKET_API_KEY").await?.is("Ready"));

        packet.controller.set_env("PACKET_API_KEY", &format!("{key}\r\n")).restart().await?;
        until_ready(packet, &new).await?;
        old.infra.until_true("Synced").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_changed_key_file_is_used_without_a_restart_however_it_was_saved() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            packet.write_key_file(&format!("{}\n", packet.metal.api_key()))?;
            packet.controller.start().await?;
            let cluster = packet.ready_cluster("alpha").await?;
            let key = packet.metal.rotate_api_key();
            let machine = packet.machine(&cluster, "worker").create().await?;

            for (content, complaint) in [
                ("\r\n".to_owned(), "/key is empty"),
                (format!("{key}\nX-Other: header"), "holds characters that no API key has"),
                (key.repeat(1000), "is larger than 4 KiB"),
                (format!("\"{key}\""), "holds characters that no API key has"),
            ] {
                packet.write_key_file(&content)?;
                until_error(&machine, complaint).await?;
            }

            packet.write_key_file(&format!("\u{feff}{key}\r\n"))?;
            until_ready(packet, &machine).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn an_error_page_is_not_quoted_and_secrets_in_an_error_are_hidden() -> Result<()> {
    let scenario = Scenario::default().flag("--create-settle-time", FOREVER);
    scenario
        .run(async |packet| {
            let cluster = packet.ready_cluster("alpha").await?;
            let quote = format!(
                "Bad line '- kubeadm join --token {BOOTSTRAP_MARKER}' for {}",
                packet.metal.api_key()
            );
            packet.metal.inject(creating("quoted").instead(Outcome::api_error(422, quote)));
            packet.metal.inject(creating("page").instead(Outcome::Html(502)));
            let quoted = packet.machine(&cluster, "quoted").create().await?;
            let page = packet.machine(&cluster, "page").create().await?;

            let message = until_failed(&quoted, "CreateError", "InstanceProvisionFailed").await?;
            assert!(message.ends_with("Bad line '[hidden]' for [hidden]"), "{message}");
            let event =
                page.infra.until_event("names the page", |event| event.note.contains("HTTP 502")).await?;
            assert!(event.note.contains("text/html") && !event.note.contains("<html>"), "{event:?}");
            running(packet, &cluster, "sibling").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn an_object_that_cannot_be_decoded_says_so_and_keeps_its_device() -> Result<()> {
    let loosen = |manifests: &mut Vec<Value>| {
        let ours = |crd: &&mut Value| crd["spec"]["group"] == "infrastructure.cluster.x-k8s.io";
        for crd in manifests.iter_mut().filter(ours) {
            crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
                json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        }
    };
    let scenario = Scenario::default().private(loosen);
    scenario
        .run(async |packet| {
            let (alpha, beta) = (packet.ready_cluster("alpha").await?, packet.ready_cluster("beta").await?);
            let (broken, device) = running(packet, &alpha, "broken").await?;
            broken.infra.patch(json!({"spec": {"tags": 7}})).await?;
            beta.infra.patch(json!({"spec": {"metro": ["da"]}})).await?;
            broken.infra.delete().await?;
            // After a restart the undecodable objects arrive in a list, and not only as watch events.
            packet.controller.restart().await?;
            let dependent = packet.machine(&beta, "dependent").create().await?;

            until_error(&broken, "spec.tags").await?;
            until_error(&dependent, "failed to decode PacketCluster").await?;
            let (_, sibling) = running(packet, &alpha, "sibling").await?;
            assert_eq!(device_ids(packet), [device.id.clone(), sibling.id]);

            broken.infra.patch(json!({"spec": {"tags": null}})).await?;
            beta.infra.patch(json!({"spec": {"metro": "da"}})).await?;
            broken.infra.until_gone().await?;
            assert!(packet.metal.device(&device.id).is_none());
            until_ready(packet, &dependent).await.map(drop)
        })
        .await
}
