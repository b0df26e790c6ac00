//! Networks and IPs.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Settings;
use keelson_e2e_metal::metal_stack::catalog::{INTERNET, PARTITION, PROJECT};
use reqwest::Method;
use serde_json::{Value, json};

use super::Api;

#[tokio::test]
async fn every_allocation_creates_a_new_network_and_a_search_matches_all_of_its_fields() -> Result<()> {
    let api = Api::start(Settings { private_networks: 4, ..Settings::default() }).await?;
    let order = json!({"projectid": PROJECT, "partitionid": PARTITION, "labels": {"a": "1", "b": "2"}});
    let first = api.post("network/allocate", order.clone()).await?;
    let second = api.post("network/allocate", order.clone()).await?;
    assert_eq!((first.status, second.status), (201, 201));
    assert_ne!(first.body["prefixes"], second.body["prefixes"]);
    api.post("network/allocate", order).await?.assert_refused(422, "no prefix found");

    for (mut search, count) in [
        (json!({}), 3),
        (json!({"labels": {"a": "1"}}), 2),
        (json!({"labels": {"a": "1", "b": "1"}}), 0),
        (json!({"labels": {"a": "1"}, "prefixes": first.body["prefixes"]}), 1),
    ] {
        search["projectid"] = PROJECT.into();
        assert_eq!(api.post("network/find", search).await?.body.items("").count(), count);
    }
    let malformed = json!({"projectid": PROJECT, "prefixes": ["10.0.0.0"]});
    api.post("network/find", malformed).await?.assert_refused(400, "prefix");
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn an_update_replaces_tags_unless_they_are_absent() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let address = api.metal.add_ip(PROJECT, INTERNET, &["a", "b"])?;
    let update = async |mut body: Value| {
        body["ipaddress"] = address.as_str().into();
        api.post("ip", body).await
    };

    assert_eq!(update(json!({"type": "static"})).await?.body["tags"], json!(["a", "b"]));
    assert_eq!(update(json!({"type": "static", "tags": ["c"]})).await?.body["tags"], json!(["c"]));
    assert_eq!(api.call(Method::GET, &format!("ip/{address}")).await?.body["tags"], json!(["c"]));
    api.call(Method::GET, "ip/192.0.2.1").await?.assert_refused(404, "no ip");
    update(json!({"type": "ephemeral", "tags": []})).await?.assert_refused(400, "static to ephemeral");
    assert_eq!(update(json!({"type": "static", "tags": []})).await?.body.get("tags"), None);
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn only_a_machine_protects_an_ip_and_old_servers_free_by_post() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let path = |tag| anyhow::Ok(format!("ip/free/{}", api.metal.add_ip(PROJECT, INTERNET, &[tag])?));
    let attached = path("machine.metal-stack.io/id=1")?;
    api.call(Method::DELETE, &attached).await?.assert_refused(400, "machine scope");
    assert_eq!(api.call(Method::DELETE, &path("owner=another")?).await?.status, 200);

    api.metal.set(|settings| settings.frees_by_post = true);
    for path in [path("owner=another")?, format!("network/free/{}", api.network)] {
        assert_eq!(api.call(Method::DELETE, &path).await?.status, 405);
        assert_eq!(api.call(Method::POST, &path).await?.status, 200);
        assert_eq!(api.call(Method::POST, &path).await?.status, 404);
    }
    api.assert_conforms();
    Ok(())
}
