//! Shows that the checks of the traffic can fail.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Settings;
use keelson_e2e_metal::metal_stack::catalog::{IMAGE, PROJECT, SIZE};
use reqwest::Method;
use serde_json::json;

use super::Api;

fn assert_reports(api: &Api, expected: &[&str]) {
    let violations = api.metal.violations();
    let all_fit = violations.iter().zip(expected).all(|(violation, expected)| violation.contains(expected));
    assert!(violations.len() == expected.len() && all_fit, "expected {expected:#?}, not {violations:#?}");
}

#[tokio::test]
async fn each_violation_of_a_description_is_reported() -> Result<()> {
    let search = json!({
        "parameters": [{"in": "body", "schema": {"$ref": "#/definitions/Search"}}],
        "responses": {"200": {"schema": {"type": "array"}}},
    });
    let description = json!({
        "paths": {
            "/v1/ip/{id}": {"get": {}},
            "/v1/ip/find": {"post": search},
            "/v1/size/{id}": {"get": {"responses": {"200": {"schema": {"required": ["colour"]}}}}},
        },
        "definitions": {"Search": {"properties": {"projectid": {"type": "string"}, "tags": {"type": "array"}}}},
    });
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, description.to_string())?;
    let api =
        Api::start(Settings { description: Some(file.path().to_owned()), ..Settings::default() }).await?;
    api.post("ip/find", json!({"projectid": PROJECT, "tags": []})).await?;
    api.assert_conforms();

    api.post("ip/find", json!({"projectid": PROJECT, "tag": []})).await?;
    api.post("ip/find", json!({"projectid": PROJECT, "tags": null})).await?;
    api.call(Method::GET, &format!("image/{IMAGE}/latest")).await?;
    api.call(Method::GET, &format!("size/{SIZE}")).await?;
    api.call(Method::GET, "size/typo").await?;

    let expected = [
        "('tag' was unexpected)",
        "request body at /tags",
        // In JSON Schema, all fields of a schema that fails count as unevaluated.
        "('projectid', 'tags' were unexpected)",
        "the route is not described",
        "reply 200 at the top: \"colour\" is a required property",
        "status 404 is not described",
    ];
    assert_reports(&api, &expected);
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn the_published_description_refuses_a_misspelt_field() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    assert_eq!(api.allocate(json!({"userdata": "misspelt"})).await?.status, 200);
    assert_reports(&api, &["'userdata'"]);
    Ok(())
}

#[tokio::test]
async fn the_safety_rules_need_no_description() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let id = api.allocate(json!({})).await?.body.text("/id").to_owned();
    api.metal.protect(&id);

    api.call(Method::GET, &format!("firewall/{id}")).await?;
    api.post("firewall/find", json!({})).await?;
    api.call(Method::DELETE, &format!("machine/{id}/free")).await?;
    api.call(Method::DELETE, &format!("machine/{id}")).await?;

    assert_reports(&api, &["names no project", "belongs to someone else", "does not know this call"]);
    Ok(())
}
