//! A project's BGP configuration, and its devices' sessions.

use serde::Deserialize;
use serde_json::{Value, json};

use super::devices::NOT_AUTHORIZED;
use super::{Refusal, Result, input, project, render, require};
use crate::metal::cloud::Cloud;
use crate::metal::model::BgpConfig;
use crate::metal::request::Request;

#[derive(Deserialize)]
struct ConfigOrder {
    deployment_type: String,
    asn: u32,
    md5: Option<String>,
    use_case: Option<String>,
}

#[derive(Deserialize)]
struct SessionOrder {
    address_family: String,
}

pub(super) fn config(cloud: &mut Cloud, request: &Request) -> Result<Value> {
    let config = project(cloud, request)?.bgp.as_ref();
    Ok(config.map_or_else(|| json!({}), |config| render::bgp_config(request.id(), config)))
}

pub(super) fn request_config(cloud: &mut Cloud, request: &Request) -> Result<()> {
    let project = project(cloud, request)?;
    let ConfigOrder { deployment_type, asn, md5, use_case } = input(request)?;
    let status = match deployment_type.as_str() {
        "local" => "enabled",
        "global" => "requested",
        _ => return Err(Refusal::invalid("Deployment type is not included in the list")),
    };
    require(
        md5.as_deref().is_none_or(is_valid_password),
        "Md5 must be 10-20 letters and digits, with a lowercase letter, an uppercase letter and a digit",
    )?;
    // The API's behaviour here is undocumented, so this is an assumption.
    require(
        project.bgp.as_ref().is_none_or(|config| config.status == "disabled"),
        "The project already has a BGP configuration",
    )?;
    project.bgp = Some(BgpConfig { status: status.into(), deployment_type, asn, md5, use_case });
    Ok(())
}

pub(super) fn sessions(cloud: &Cloud, request: &Request) -> Result<Value> {
    let device = cloud.device(request.id()).ok_or_else(no_device)?;
    let sessions: Vec<_> =
        device.bgp_sessions.iter().map(|family| render::bgp_session(&device.id, family)).collect();
    Ok(json!({"bgp_sessions": sessions}))
}

pub(super) fn create_session(cloud: &mut Cloud, request: &Request) -> Result<Value> {
    let device = cloud.devices.iter_mut().find(|device| device.id == request.id()).ok_or_else(no_device)?;
    let SessionOrder { address_family } = input(request)?;
    require(matches!(&*address_family, "ipv4" | "ipv6"), "Address family is not included in the list")?;
    let config = cloud.projects.get(&device.project).and_then(|project| project.bgp.as_ref());
    // The API's behaviour here is undocumented, so this is an assumption.
    require(config.is_some_and(|config| config.status == "enabled"), "BGP is not enabled for this project")?;
    require(
        !device.bgp_sessions.contains(&address_family),
        format!("Device already has session for {address_family}"),
    )?;
    let body = render::bgp_session(&device.id, &address_family);
    device.bgp_sessions.push(address_family);
    Ok(body)
}

/// The API description lists no 404 for the session calls, so a missing device gives 403.
fn no_device() -> Refusal {
    Refusal::new(403, NOT_AUTHORIZED)
}

fn is_valid_password(password: &str) -> bool {
    let classes = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
    (10..=20).contains(&password.len())
        && password.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && classes.iter().all(|class| password.as_bytes().iter().any(class))
}
