//! Lists the zones of an IBM Cloud region.

use std::sync::Arc;

use keelson_cloud::{Error, Refusal, Service, secret_token};
use reqwest::header::HeaderMap;
use serde::Deserialize;
use url::Url;

use super::Zone;
use super::client::{self, Client, Login, Page, Settings};
use super::secret::Fingerprint;

const IAM_HOST: &str = "iam.cloud.ibm.com";
/// The VPC API is versioned by date.
const API_VERSION: &str = "2026-10-06";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IbmCloud;

impl Service for IbmCloud {
    const NAME: &str = "IBM Cloud";

    fn read_refusal(status: u16, _: &HeaderMap, body: &[u8]) -> Refusal<Self> {
        client::read_refusal(status, body, &["/errorCode", "/errors/0/code"])
    }

    fn advice(refusal: &Refusal<Self>) -> Option<&'static str> {
        client::advice(refusal)
    }
}

/// The type has no `Debug`, so that the key cannot be logged.
pub struct ApiKey {
    fingerprint: Fingerprint,
    key: String,
}

impl ApiKey {
    pub const SECRET_KEY: &str = "ibmcloud_api_key";

    pub fn parse(value: &[u8]) -> Result<Self, String> {
        let fingerprint = Fingerprint::of(value)?;
        Ok(Self { fingerprint, key: secret_token(value).map_err(|error| error.to_string())?.into() })
    }
}

pub struct Vpc(Client<IbmCloud, Zone>);

impl Vpc {
    pub fn new(settings: Settings) -> Self {
        Self(Client::new(settings))
    }

    pub async fn zones(&self, key: &ApiKey, region: &str) -> Result<Arc<[Zone]>, Error<IbmCloud>> {
        client::check_region::<IbmCloud>(region)?;
        let login = Login {
            fingerprint: &key.fingerprint,
            url: self.0.url(IAM_HOST, &["identity", "token"], &[])?,
            form: &[("grant_type", "urn:ibm:params:oauth:grant-type:apikey"), ("response_type", "cloud_iam")],
            secret_field: "apikey",
            secret: &|| Ok(key.key.clone()),
        };
        let (host, query) =
            (format!("{region}.iaas.cloud.ibm.com"), [("version", API_VERSION), ("generation", "2")]);
        self.0.list::<ZoneList>(&login, self.0.url(&host, &["v1", "regions", region, "zones"], &query)?).await
    }
}

#[derive(Deserialize)]
struct ZoneList {
    zones: Vec<ListedZone>,
}

#[derive(Deserialize)]
struct ListedZone {
    name: String,
    status: String,
}

impl Page for ZoneList {
    type Item = Zone;

    fn split(self, _: &Url) -> (Vec<Zone>, Option<String>) {
        let zone = |zone: ListedZone| Zone { takes_new_sets: zone.status == "available", name: zone.name };
        (self.zones.into_iter().map(zone).collect(), None)
    }
}
