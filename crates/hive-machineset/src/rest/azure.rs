//! Looks up a VM size in an Azure region: its zones and its capabilities.

use std::sync::Arc;

use keelson_cloud::{Error, Refusal, Service, excerpt, nullable};
use reqwest::header::HeaderMap;
use serde::Deserialize;
use url::Url;
use uuid::Uuid;

use super::client::{self, Client, Login, Page, Settings};
use super::secret::{Fields, Fingerprint};

/// Each `cloudName`, with its login host and its management host.
const CLOUDS: [(&str, &str, &str); 4] = [
    ("AzurePublicCloud", "login.microsoftonline.com", "management.azure.com"),
    ("AzureUSGovernmentCloud", "login.microsoftonline.us", "management.usgovcloudapi.net"),
    ("AzureChinaCloud", "login.chinacloudapi.cn", "management.chinacloudapi.cn"),
    ("AzureGermanCloud", "login.microsoftonline.de", "management.microsoftazure.de"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Azure;

impl Service for Azure {
    const NAME: &str = "Azure";

    fn read_refusal(status: u16, _: &HeaderMap, body: &[u8]) -> Refusal<Self> {
        client::read_refusal(status, body, &["/error", "/error/code"])
    }

    fn advice(refusal: &Refusal<Self>) -> Option<&'static str> {
        client::advice(refusal)
    }
}

/// The type has no `Debug`, so that the secret cannot be logged.
pub struct ServicePrincipal {
    pub subscription: String,
    fingerprint: Fingerprint,
    tenant: String,
    client_id: String,
    client_secret: String,
}

impl ServicePrincipal {
    pub const SECRET_KEY: &str = "osServicePrincipal.json";

    /// Reads four fields. All others are ignored, including certificate paths and endpoints.
    pub fn parse(value: &[u8]) -> Result<Self, String> {
        let (fingerprint, fields) = (Fingerprint::of(value)?, Fields::parse(value)?);
        let (tenant, subscription) = (fields.required("tenantId")?, fields.required("subscriptionId")?);
        // A GUID is also a DNS label.
        if !tenant.split('.').all(client::is_dns_label) {
            return Err("has a `tenantId` that is neither a GUID nor a DNS name".into());
        }
        let subscription =
            Uuid::try_parse(&subscription).map_err(|_| "has a `subscriptionId` that is not a GUID")?;
        Ok(Self {
            subscription: subscription.to_string(),
            fingerprint,
            tenant,
            client_id: fields.required("clientId")?,
            client_secret: fields.required("clientSecret")?,
        })
    }
}

/// What a region offers for one VM size.
#[derive(Clone, Debug)]
pub struct VmSize {
    pub name: String,
    /// Empty in a region without zones.
    pub zones: Vec<String>,
    /// The zones in which this subscription may not use the size.
    pub restricted_zones: Vec<String>,
    /// Such as `V1,V2`.
    pub hyper_v_generations: Option<String>,
    pub has_accelerated_networking: bool,
}

pub struct Compute(Client<Azure, VmSize>);

impl Compute {
    pub fn new(settings: Settings) -> Self {
        Self(Client::new(settings))
    }

    /// All VM sizes of a region. Azure cannot filter by size, so the pools of a region share this list.
    pub async fn sizes(
        &self,
        principal: &ServicePrincipal,
        cloud: &str,
        region: &str,
    ) -> Result<Arc<[VmSize]>, Error<Azure>> {
        client::check_region::<Azure>(region)?;
        let hosts = CLOUDS.into_iter().find(|(name, ..)| cloud.is_empty() || *name == cloud);
        let (_, login_host, management_host) = hosts.ok_or_else(|| {
            Error::NotSent(format!("the cloudName {:?} is not supported", excerpt(cloud, 80)))
        })?;
        let resource = format!("https://{management_host}/");
        let login = Login {
            fingerprint: &principal.fingerprint,
            url: self.0.url(
                login_host,
                &[&principal.tenant, "oauth2", "token"],
                &[("api-version", "1.0")],
            )?,
            form: &[
                ("grant_type", "client_credentials"),
                ("client_id", &principal.client_id),
                ("resource", &resource),
            ],
            secret_field: "client_secret",
            secret: &|| Ok(principal.client_secret.clone()),
        };
        let path = ["subscriptions", &principal.subscription, "providers", "Microsoft.Compute", "skus"];
        let filter = location_filter(region);
        let query =
            [("api-version", "2021-07-01"), ("$filter", &filter), ("includeExtendedLocations", "false")];
        self.0.list::<SkuList>(&login, self.0.url(management_host, &path, &query)?).await
    }
}

fn location_filter(region: &str) -> String {
    format!("location eq '{}'", region.to_ascii_lowercase())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SkuList {
    value: Vec<Sku>,
    next_link: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Sku {
    #[serde(deserialize_with = "nullable")]
    resource_type: String,
    #[serde(deserialize_with = "nullable")]
    name: String,
    #[serde(deserialize_with = "nullable")]
    location_info: Vec<LocationInfo>,
    #[serde(deserialize_with = "nullable")]
    capabilities: Vec<Capability>,
    #[serde(deserialize_with = "nullable")]
    restrictions: Vec<Restriction>,
}

#[derive(Deserialize)]
struct LocationInfo {
    location: Option<String>,
    zones: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Capability {
    name: Option<String>,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Restriction {
    #[serde(rename = "type")]
    type_: Option<String>,
    restriction_info: Option<LocationInfo>,
}

impl Page for SkuList {
    type Item = VmSize;

    fn split(self, first: &Url) -> (Vec<VmSize>, Option<String>) {
        let filter = first.query_pairs().find(|(name, _)| name == "$filter").map(|(_, filter)| filter);
        let is_region = |location: &str| filter.as_deref() == Some(&location_filter(location));
        let sizes = self.value.into_iter().filter_map(|sku| sku.into_vm_size(is_region));
        (sizes.collect(), self.next_link.filter(|link| !link.is_empty()))
    }
}

impl Sku {
    /// `None` for disks and other resources, and for a size that is offered only in other regions.
    fn into_vm_size(self, is_region: impl Fn(&str) -> bool) -> Option<VmSize> {
        let Self { resource_type, name, location_info, capabilities, restrictions } = self;
        if !resource_type.eq_ignore_ascii_case("virtualMachines") {
            return None;
        }
        let offer =
            location_info.into_iter().find(|info| info.location.as_deref().is_some_and(&is_region))?;
        let capability = |name: &str| {
            capabilities.iter().find(|capability| capability.name.as_deref() == Some(name))?.value.clone()
        };
        let by_zone =
            restrictions.into_iter().filter(|restriction| restriction.type_.as_deref() == Some("Zone"));
        Some(VmSize {
            name,
            zones: offer.zones.unwrap_or_default(),
            restricted_zones: by_zone
                .filter_map(|restriction| restriction.restriction_info?.zones)
                .flatten()
                .collect(),
            hyper_v_generations: capability("HyperVGenerations"),
            has_accelerated_networking: capability("AcceleratedNetworkingEnabled")
                .is_some_and(|value| value.eq_ignore_ascii_case("true")),
        })
    }
}
