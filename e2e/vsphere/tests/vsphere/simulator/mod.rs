//! Tests of vcsim and its proxy, from a client's point of view.

mod client;
mod inventory;
mod schema;
mod tasks;

use std::time::Duration;

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Calls, Method, Outcome, PASSWORD, Presence, Ref, Settings, USERNAME, Xml};
use reqwest::Method as Verb;
use serde_json::{Value, json};
use tokio::time::timeout;

use self::client::{Client, REST_SESSION};

/// How long a call that must not be answered is watched.
const SILENCE: Duration = Duration::from_millis(300);

fn service_content() -> Xml {
    Xml::call("RetrieveServiceContent", &Ref::new("ServiceInstance", "ServiceInstance"))
}

#[tokio::test]
async fn calls_are_recorded_with_their_arguments_in_order() -> Result<()> {
    let client = Client::start_with(Settings { version: "6.7.0".to_owned(), ..Settings::default() }).await?;
    assert_eq!(client.call(&service_content()).await?.text("returnval/about/version"), "6.7.0");
    let session: Value = client
        .rest(Verb::POST, REST_SESSION)
        .basic_auth(USERNAME, Some(PASSWORD))
        .send()
        .await?
        .json()
        .await?;
    let module =
        client.rest(Verb::POST, "/vcenter/cluster/modules").json(&json!({"spec": {"cluster": "none"}}));
    module.header("vmware-api-session-id", session["value"].as_str().unwrap_or_default()).send().await?;
    client.cloned("node").await?;

    let changes = client.vcenter.changes();

    let summary: Vec<_> = changes.iter().map(|call| (call.method, call.status)).collect();
    assert_eq!(summary, [(Method::CreateModule, Some(400)), (Method::CloneVm, Some(200))]);
    assert_eq!(changes[0].json["spec"]["cluster"], "none");
    assert_eq!(changes[1].xml.order("spec"), ["location", "template", "config", "powerOn"]);
    assert_eq!(changes[1].xml.all("spec/config/deviceChange/device")[0].xsi_type, "VirtualVmxnet3");
    assert_eq!(changes[1].this(), client.template().await?);
    assert_eq!((client.vcenter.thumbprint_sha1().len(), client.vcenter.thumbprint_sha256().len()), (59, 95));
    Ok(())
}

#[tokio::test]
async fn both_logins_check_the_password_and_both_sessions_can_be_ended() -> Result<()> {
    let mut client = Client::start().await?;
    client.vcenter.terminate_sessions().await?;
    client.vcenter.set_password(USERNAME, "new");
    assert!(client.log_in(PASSWORD).await.is_err_and(|error| error.to_string().starts_with("InvalidLogin")));
    client.log_in("new").await?;
    for (password, status) in [(PASSWORD, 401), ("new", 200)] {
        let login = client.rest(Verb::POST, REST_SESSION).basic_auth(USERNAME, Some(password));
        assert_eq!(login.send().await?.status(), status);
    }
    let sessions = client.vcenter.sessions();
    assert_eq!(sessions.iter().map(|session| session.is_soap).collect::<Vec<_>>(), [true, false]);

    client.vcenter.terminate_sessions().await?;

    assert!(client.failure(&client.cloning("node").await?).await.starts_with("NotAuthenticated"));
    let modules = client.rest(Verb::GET, "/vcenter/cluster/modules");
    assert_eq!(modules.header("vmware-api-session-id", &sessions[1].id).send().await?.status(), 401);
    client.log_in("new").await?;
    client.call(&client.on("sessionManager", "Logout")?).await?;
    assert_eq!(client.vcenter.sessions(), []);
    Ok(())
}

#[tokio::test]
async fn a_fault_replaces_the_reply_before_or_after_the_call_takes_effect() -> Result<()> {
    let client = Client::start().await?;
    for (index, (outcome, seen)) in [
        (Outcome::fault("NoPermission", "Denied"), "NoPermission: Denied"),
        (Outcome::NotAuthenticated, "NotAuthenticated"),
        (Outcome::Http(503), "unreadable 503"),
        (Outcome::Unreadable, "unreadable 200"),
        (Outcome::Cut, "error sending request"),
    ]
    .into_iter()
    .enumerate()
    {
        let clone = client.cloning(&format!("node-{index}")).await?;
        client.vcenter.inject(Calls::to(Method::CloneVm).times(1).instead(outcome.clone()));
        client.vcenter.inject(Calls::to(Method::CloneVm).times(1).after_work(outcome));
        for vms in [index, index + 1] {
            let failure = client.failure(&clone).await;
            assert!(failure.starts_with(seen), "{failure}");
            assert_eq!(client.vcenter.vms().await?.len(), vms);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_held_reply_and_a_hang_last_until_they_are_cleared() -> Result<()> {
    let client = Client::start().await?;
    let all = Calls::all;
    for (fault, is_answered) in [(all().hold_reply(), true), (all().instead(Outcome::Hang), false)] {
        let (injected, service_content) = (client.vcenter.inject(fault), service_content());
        let mut call = Box::pin(client.call(&service_content));
        assert!(timeout(SILENCE, &mut call).await.is_err());
        let clear = async { injected.wait_for_hits(1).await.map(|()| injected.clear()) };
        let (reply, cleared) = tokio::join!(call, clear);
        cleared?;
        assert_eq!(reply.is_ok(), is_answered);
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_vcenter_comes_back_on_its_port_with_its_sessions() -> Result<()> {
    let client = Client::start().await?;

    client.vcenter.set_presence(Presence::Refusing).await?;
    let failure = client.failure(&service_content()).await;
    assert!(failure.contains("refused"), "{failure}");
    client.vcenter.set_presence(Presence::Silent).await?;
    assert!(timeout(SILENCE, client.call(&service_content())).await.is_err());
    client.vcenter.set_presence(Presence::Up).await?;

    client.cloned("node").await.map(drop)
}
