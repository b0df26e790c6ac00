//! Shows that the OpenAPI check can fail, with a small description that contradicts the simulator on purpose.

use anyhow::Result;
use keelson_e2e_packet::metal::{Settings, Simulator};
use serde_json::json;

use super::Api;

const ROOT: &str = r#"
paths:
  /projects/{id}/bgp-config:
    get:
      parameters:
        - {in: path, name: id, schema: {type: string, format: uuid}}
        - {in: query, name: page, schema: {type: integer, minimum: 1}}
      responses:
        "200": {content: {application/json: {schema: {$ref: "parts/config.yaml"}}}}
  /projects/{id}/bgp-configs:
    post:
      parameters:
        - {in: path, name: id, schema: {type: string}}
      requestBody: {content: {application/json: {schema: {$ref: "parts/config.yaml"}}}}
      responses:
        "204": {description: done}
"#;

const CONFIG: &str = r#"
type: object
properties:
  deployment_type: {type: string}
  asn: {type: integer, maximum: 100}
  md5: {type: string, nullable: true}
  parent: {$ref: "../parts/config.yaml"}
"#;

#[tokio::test]
async fn each_violation_of_the_description_is_reported() -> Result<()> {
    let directory = tempfile::tempdir()?;
    std::fs::create_dir(directory.path().join("parts"))?;
    std::fs::write(directory.path().join("openapi3.yaml"), ROOT)?;
    std::fs::write(directory.path().join("parts/config.yaml"), CONFIG)?;
    let mut api = Api::of(Simulator::start_with_description(Settings::default(), directory.path()).await?)?;

    api.post("bgp-configs", json!({"deployment_type": "local", "asn": 1})).await?;
    assert_eq!(api.get("bgp-config?page=1").await?.body.get("md5"), Some(&json!(null)));
    api.assert_conforms();

    api.get("devices").await?;
    api.get("bgp-config?colour=red").await?;
    api.get("bgp-config?page=0").await?;
    api.get("/projects/no-uuid/bgp-config").await?;
    api.project = api.metal.add_project();
    api.post("bgp-configs", json!({"deployment_type": "local", "asn": 1, "colour": "red"})).await?;
    api.project = api.metal.add_project();
    api.post("bgp-configs", json!({"deployment_type": "local", "asn": 101})).await?;
    api.get("bgp-config").await?;

    let violations = api.metal.violations().join("\n");
    for expected in [
        "devices: the route is not described",
        "query parameter colour is not described",
        "query parameter page at the top: 0 is less than",
        "path parameter id",
        "status 404 is not described",
        "('colour' was unexpected)",
        "request body at /asn",
        "reply 200 at /asn",
    ] {
        assert!(violations.contains(expected), "{expected:?} is not in:\n{violations}");
    }
    Ok(())
}

#[tokio::test]
async fn an_unknown_call_is_a_violation_with_or_without_a_description() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    api.get("/invoices").await?.assert_refused(404, "Not found");
    assert_eq!(api.metal.violations()[0], "GET /metal/v1/invoices: the simulator does not know this call");
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn the_published_description_refuses_a_misspelt_field() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    assert_eq!(api.create(json!({"user_data": "misspelt"})).await?.status, 201);
    let violations = api.metal.violations();
    assert_eq!(violations.len(), 1, "{violations:?}");
    assert!(violations.iter().all(|violation| violation.contains("'user_data'")), "{violations:?}");
    Ok(())
}
