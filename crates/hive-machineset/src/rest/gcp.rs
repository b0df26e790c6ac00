//! Lists the zones of a GCP region.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use k8s_openapi::jiff::Timestamp;
use keelson_cloud::{Error, Refusal, Service};
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::Zone;
use super::client::{self, Client, Login, Page, Settings};
use super::secret::{Fields, Fingerprint};

const TOKEN_HOST: &str = "oauth2.googleapis.com";
const COMPUTE_HOST: &str = "compute.googleapis.com";
/// Google expects this audience even if a private endpoint serves the request.
const AUDIENCE: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/compute.readonly";
const ASSERTION_SECONDS: i64 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gcp;

impl Service for Gcp {
    const NAME: &str = "GCP";

    fn read_refusal(status: u16, _: &HeaderMap, body: &[u8]) -> Refusal<Self> {
        client::read_refusal(status, body, &["/error", "/error/errors/0/reason", "/error/status"])
    }

    fn advice(refusal: &Refusal<Self>) -> Option<&'static str> {
        client::advice(refusal)
    }
}

/// A Google credentials file. The type has no `Debug`, so that the key cannot be logged.
pub struct CredentialsFile {
    pub project: Option<String>,
    /// The service account, or the reason why this kind of file is not used to get a token.
    pub account: Result<ServiceAccount, &'static str>,
}

pub struct ServiceAccount {
    fingerprint: Fingerprint,
    email: String,
    key_id: Option<String>,
    key: RsaKeyPair,
}

impl CredentialsFile {
    pub const SECRET_KEY: &str = "osServiceAccount.json";

    /// Only a service account's key is ever used. Other types of credentials name a file, a program or a
    /// server to get the token from. `token_uri` is ignored for the same reason.
    pub fn parse(value: &[u8]) -> Result<Self, String> {
        let (fingerprint, fields) = (Fingerprint::of(value)?, Fields::parse(value)?);
        let account = if fields.required("type")? != "service_account" {
            Err("its `type` is not service_account")
        } else if fields.get("universe_domain").is_some_and(|domain| domain != "googleapis.com") {
            Err("its `universe_domain` is not googleapis.com")
        } else {
            let key = rsa_key(&fields.required("private_key")?);
            Ok(ServiceAccount {
                fingerprint,
                email: fields.required("client_email")?,
                key_id: fields.get("private_key_id").map(String::from),
                key: key.ok_or("has a `private_key` that is not an RSA key in PEM format")?,
            })
        };
        Ok(Self { project: fields.get("project_id").map(String::from), account })
    }
}

fn rsa_key(text: &str) -> Option<RsaKeyPair> {
    let block = pem::parse(text).ok()?;
    match block.tag() {
        "RSA PRIVATE KEY" => RsaKeyPair::from_der(block.contents()).ok(),
        _ => RsaKeyPair::from_pkcs8(block.contents()).ok(),
    }
}

impl ServiceAccount {
    /// A signed JWT, which Google exchanges for an access token.
    fn assertion(&self) -> Result<String, String> {
        let now = Timestamp::now().as_second();
        let mut header = json!({"alg": "RS256", "typ": "JWT"});
        if let Some(key_id) = &self.key_id {
            header["kid"] = json!(key_id);
        }
        let claims = json!({"iss": self.email, "aud": AUDIENCE, "scope": SCOPE, "iat": now, "exp": now + ASSERTION_SECONDS});
        let message = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        let signed =
            self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature);
        signed.map_err(|_| "signing with the service account's key failed")?;
        Ok(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}

pub struct Compute(Client<Gcp, ListedZone>);

impl Compute {
    pub fn new(settings: Settings) -> Self {
        Self(Client::new(settings))
    }

    /// Includes zones that are down, because a pool may list such a zone.
    pub async fn zones(
        &self,
        account: &ServiceAccount,
        project: &str,
        region: &str,
    ) -> Result<Vec<Zone>, Error<Gcp>> {
        client::check_region::<Gcp>(region)?;
        let login = Login {
            fingerprint: &account.fingerprint,
            url: self.0.url(TOKEN_HOST, &["token"], &[])?,
            form: &[("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")],
            secret_field: "assertion",
            secret: &|| account.assertion(),
        };
        let (path, filter) =
            (["compute", "v1", "projects", project, "zones"], format!("(region eq '.*/{region}')"));
        let listed =
            self.0.list::<ZoneList>(&login, self.0.url(COMPUTE_HOST, &path, &[("filter", &filter)])?).await?;
        let in_region = listed.iter().filter(|zone| zone.region.rsplit('/').next() == Some(region));
        // AI zones, such as us-central1-ai1a, have no quota for ordinary machines.
        let zones = in_region.map(|zone| Zone {
            name: zone.name.clone(),
            takes_new_sets: zone.status == "UP" && !zone.name.contains("-ai"),
        });
        Ok(zones.collect())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ZoneList {
    #[serde(default)]
    items: Vec<ListedZone>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct ListedZone {
    name: String,
    /// A URL that ends with the region's name.
    region: String,
    status: String,
}

impl Page for ZoneList {
    type Item = ListedZone;

    fn split(self, first: &Url) -> (Vec<ListedZone>, Option<String>) {
        let next = self.next_page_token.filter(|token| !token.is_empty());
        (
            self.items,
            next.map(|token| {
                first.clone().query_pairs_mut().append_pair("pageToken", &token).finish().to_string()
            }),
        )
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::encoding::{AsDer, Pkcs8V1Der};
    use aws_lc_rs::rsa::KeySize;
    use aws_lc_rs::signature::KeyPair;

    use super::*;

    /// For a key of 2,048 bits, PKCS#8 is a header of this size followed by the PKCS#1 form.
    const PKCS8_HEADER_BYTES: usize = 26;

    #[test]
    fn a_key_is_read_in_both_pem_forms() {
        let key = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
        let pkcs8: Pkcs8V1Der = key.as_der().unwrap();
        for (tag, skipped) in [("PRIVATE KEY", 0), ("RSA PRIVATE KEY", PKCS8_HEADER_BYTES)] {
            let read = rsa_key(&pem::encode(&pem::Pem::new(tag, &pkcs8.as_ref()[skipped..]))).unwrap();
            assert_eq!(read.public_key().as_ref(), key.public_key().as_ref(), "{tag}");
        }
    }
}
