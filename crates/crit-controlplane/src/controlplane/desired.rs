//! The desired state of each Machine, parsed from the plane's spec and validated once per pass.

use keelson_capi_types::ProviderRef;
use keelson_core::{Failure, is_loopback};
use url::Url;

use super::planner::EtcdSetup;
use super::version::Version;
use super::{digest, e2d};
use crate::api::CritControlPlaneSpec;
use crate::crit::{Document, Role};

const CONFIG: &str = "spec.critConfigSpec.config";

pub struct Desired {
    pub version: Version,
    pub template: ProviderRef,
    pub document: Document,
    pub digest: String,
    pub etcd: EtcdSetup,
}

impl Desired {
    pub fn from_spec(spec: &CritControlPlaneSpec) -> Result<Self, Failure> {
        let (document, version) = (document(spec)?, version(spec)?);
        ensure_same_version(&document, &version)?;
        let template = template(spec)?;
        let etcd = EtcdSetup {
            is_local: document.first_etcd_endpoint().is_some_and(is_on_this_host),
            declared_size: e2d::declared_size(&spec.crit_config_spec),
        };
        let digest = digest::of(&version, &template, &spec.crit_config_spec, &document);
        Ok(Self { version, template, document, digest, etcd })
    }
}

pub fn document(spec: &CritControlPlaneSpec) -> Result<Document, Failure> {
    let document =
        Document::parse(&spec.crit_config_spec.config).map_err(|error| invalid(CONFIG, error.to_string()))?;
    if document.role() != Role::ControlPlane {
        return Err(invalid(CONFIG, "it is not a ControlPlaneConfiguration".into()));
    }
    Ok(document)
}

pub fn version(spec: &CritControlPlaneSpec) -> Result<Version, Failure> {
    Version::parse(&spec.version)
        .ok_or_else(|| invalid("spec.version", format!("{:?} is not a version like v1.19.16", spec.version)))
}

/// crit would run the version in its config, while the Machines would report `spec.version`.
pub fn ensure_same_version(document: &Document, version: &Version) -> Result<(), Failure> {
    let other =
        document.kubernetes_version().filter(|pinned| Version::parse(pinned).as_ref() != Some(version));
    let Some(pinned) = other else { return Ok(()) };
    let cause = format!(
        "its node.kubernetesVersion, {pinned}, contradicts spec.version, {version}; remove node.kubernetesVersion"
    );
    Err(invalid(CONFIG, cause))
}

pub fn template(spec: &CritControlPlaneSpec) -> Result<ProviderRef, Failure> {
    spec.template().map_err(|cause| invalid("the reference to the infrastructure template", cause))
}

fn invalid(field: &str, cause: String) -> Failure {
    Failure::new(format!("read {field}"), cause).permanent()
}

fn is_on_this_host(endpoint: &str) -> bool {
    let url = if endpoint.contains("://") {
        Url::parse(endpoint)
    } else {
        Url::parse(&format!("https://{endpoint}"))
    };
    url.is_ok_and(|url| url.host_str().is_some_and(is_loopback))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_the_hosts_own_member() {
        for endpoint in ["https://127.0.0.1:2379", "localhost:2379", "https://[::1]:2379/"] {
            assert!(is_on_this_host(endpoint), "{endpoint}");
        }
        for endpoint in ["https://192.0.2.1:2379", "https://127.0.0.1.example:2379", ""] {
            assert!(!is_on_this_host(endpoint), "{endpoint}");
        }
    }
}
