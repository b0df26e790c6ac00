//! The inputs of every operation on metal-stack. They are read and validated before the first call.

use k8s_openapi::api::core::v1::Secret;
use keelson_cloud::{secret_bytes, secret_token};
use keelson_core::{Failure, Key};

use super::MetalStack;
use super::failure::{misconfigured, with_code};
use super::inventory::Inventory;
use super::owner::Owner;
use crate::api::Cluster;
use crate::api::documents::{CloudProfileConfig, Document, FirewallConfig, InfrastructureConfig};
use crate::gardener::{Pass, code};
use crate::metal::{Credentials, Endpoint, Metal};

const TOKEN: &str = "metalAPIKey";
const HMAC: &str = "metalAPIHMac";

pub struct Shoot<'a> {
    pub cluster: &'a Cluster,
    pub owner: Owner,
    pub firewall: FirewallConfig,
    pub metal: Metal,
    pub stack: &'a MetalStack,
}

impl<'a> Shoot<'a> {
    pub async fn read(pass: &Pass, cluster: &'a Cluster, stack: &'a MetalStack) -> Result<Self, Failure> {
        let InfrastructureConfig { partition, project, firewall } =
            InfrastructureConfig::decode(&pass.object().spec.provider_config).map_err(misconfigured)?;
        let owner = owner(pass, cluster, project, partition)?;
        Self::connect(pass, cluster, stack, owner, firewall).await
    }

    /// Like [`read`](Self::read), but prefers the recorded owner. A deletion then works even if the
    /// configuration or the Cluster has changed.
    pub async fn for_deletion(
        pass: &Pass,
        cluster: &'a Cluster,
        stack: &'a MetalStack,
    ) -> Result<Self, Failure> {
        let field = |name: &str| pass.object().spec.provider_config[name].as_str().unwrap_or_default().into();
        let owner = match Inventory::binding_owner(pass.object()) {
            Some(recorded) => recorded,
            None => owner(pass, cluster, field("projectID"), field("partitionID"))?,
        };
        Self::connect(pass, cluster, stack, owner, FirewallConfig::default()).await
    }

    async fn connect(
        pass: &Pass,
        cluster: &'a Cluster,
        stack: &'a MetalStack,
        owner: Owner,
        firewall: FirewallConfig,
    ) -> Result<Self, Failure> {
        let server = endpoint(cluster, &owner.partition)
            .map_err(|problem| with_code(code::CONFIGURATION, cluster_attempt(pass), problem))?;
        let secret = secret_key(pass);
        let credentials = credentials(pass, &secret).await?;
        // Shoots share their cloud profile, so any stored Cluster can vouch for the server of a new one.
        let names_it = |stored: &Cluster| endpoint(stored, &owner.partition).is_ok_and(|its| its == server);
        pass.ensure_known_destination(&secret, &server.to_string(), names_it).await?;
        let metal = stack.connections.open(server, credentials);
        Ok(Self { cluster, owner, firewall, metal, stack })
    }
}

fn owner(pass: &Pass, cluster: &Cluster, project: String, partition: String) -> Result<Owner, Failure> {
    require(&[("projectID", &project), ("partitionID", &partition)])?;
    let problem = if cluster.has_shoot() { "its shoot has no UID" } else { "it has no shoot" };
    let uid = cluster.shoot_uid().ok_or_else(|| Failure::new(cluster_attempt(pass), problem))?;
    Ok(Owner { project, partition, uid: uid.into() })
}

fn cluster_attempt(pass: &Pass) -> String {
    format!("read Cluster {}", pass.key().namespace)
}

/// Fails for the first of these configuration fields that is blank.
pub fn require(fields: &[(&str, &String)]) -> Result<(), Failure> {
    let missing = fields.iter().find(|(_, value)| value.trim().is_empty());
    missing.map_or(Ok(()), |(field, _)| Err(misconfigured(format!("has no {field}"))))
}

fn endpoint(cluster: &Cluster, partition: &str) -> Result<Endpoint, String> {
    let profile = CloudProfileConfig::decode(cluster.profile_config())
        .map_err(|problem| format!("its cloud profile's providerConfig {problem}"))?;
    let (name, endpoint) = (profile.control_plane_of(partition))
        .ok_or_else(|| format!("no control plane of its cloud profile has the partition {partition}"))?;
    Endpoint::parse(endpoint).map_err(|problem| format!("the endpoint of the control plane {name} {problem}"))
}

fn secret_key(pass: &Pass) -> Key {
    let reference = &pass.object().spec.secret_ref;
    match reference.namespace.as_str() {
        "" => pass.key().sibling(&reference.name),
        namespace => Key::new(namespace, &reference.name),
    }
}

async fn credentials(pass: &Pass, key: &Key) -> Result<Credentials, Failure> {
    let attempt = format!("read the credentials in Secret {key}");
    let secret =
        pass.fetch::<Secret>(key).await?.ok_or_else(|| Failure::new(&attempt, "it does not exist"))?;
    credentials_in(&secret).map_err(|problem| with_code(code::UNAUTHENTICATED, attempt, problem))
}

fn credentials_in(secret: &Secret) -> Result<Credentials, String> {
    let value = |key: &str| secret_bytes(&secret.data.as_ref()?.get(key)?.0);
    match (value(HMAC), value(TOKEN).map(secret_token)) {
        (Some(key), _) => Ok(Credentials::Hmac(key.to_vec().into())),
        (None, Some(Ok(token))) => Ok(Credentials::Token(token.into())),
        (None, Some(Err(error))) => Err(format!("{TOKEN} {error}")),
        (None, None) => Err(format!("it has neither {TOKEN} nor {HMAC}")),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use secrecy::ExposeSecret;

    use super::*;

    fn read(data: &[(&str, &str)]) -> Result<String, String> {
        let data = data.iter().map(|(key, value)| ((*key).into(), ByteString(value.as_bytes().into())));
        credentials_in(&Secret { data: Some(data.collect()), ..Secret::default() }).map(|read| match read {
            Credentials::Token(token) => format!("token {}", token.expose_secret()),
            Credentials::Hmac(key) => format!("hmac {}", key.expose_secret().escape_ascii()),
        })
    }

    #[test]
    fn the_hmac_key_takes_precedence_and_both_values_are_cleaned() {
        assert_eq!(read(&[(TOKEN, "t"), (HMAC, "a key\r\n")]).unwrap(), "hmac a key");
        assert_eq!(read(&[(TOKEN, "\u{feff}t \n"), (HMAC, "\n")]).unwrap(), "token t");
        assert!(read(&[("metalAPIURL", "u")]).unwrap_err().contains("neither"));
        assert!(!read(&[(TOKEN, "open\nsesame")]).unwrap_err().contains("sesame"));
    }
}
