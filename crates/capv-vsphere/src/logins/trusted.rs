//! The list of trusted vCenters. A shared password is sent only to the servers in it.
//!
//! Anyone who can create a VSphereCluster can choose its server. The list is in the controller's namespace,
//! where only an administrator can write.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use keelson_core::{Failure, Key, LazyCache, Manager, Pass, Reconciled};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{Access, no_access};
use crate::vcenter::{self, Endpoint, Trust};

const NAME: &str = "capv-trusted-vcenters";

#[derive(clap::Args)]
pub struct InitialVCenter {
    /// Create the list of trusted vCenters with this server, unless the list exists
    #[arg(long = "initial-vcenter", env = "CAPV_INITIAL_VCENTER", value_name = "SERVER")]
    server: Option<String>,
    /// The thumbprint of that server's certificate
    #[arg(long = "initial-vcenter-thumbprint", env = "CAPV_INITIAL_VCENTER_THUMBPRINT", value_name = "HEX")]
    thumbprint: Option<String>,
}

/// One value of the ConfigMap. Its key has no meaning.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    server: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    thumbprint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ca: Option<String>,
}

pub struct TrustedVCenters {
    key: Key,
    source: LazyCache<ConfigMap>,
}

/// The result of looking up one server in the list.
pub(super) struct TrustLookup {
    key: Key,
    stored: Option<Arc<ConfigMap>>,
    /// The thumbprints and CAs of the server's entries. `None` if it has no entry.
    pub trust: Option<Trust>,
    /// An error for each entry that cannot be parsed. Any of them may have been meant for this server.
    invalid_entries: Vec<String>,
}

impl TrustedVCenters {
    pub fn watch(manager: &mut Manager, namespace: &str, initial: &InitialVCenter) -> Self {
        let key = Key::new(namespace, NAME);
        let given =
            |text: &Option<String>| Some(text.as_deref()?.trim().to_owned()).filter(|it| !it.is_empty());
        if let Some(server) = given(&initial.server) {
            let entry = Entry { server, thumbprint: given(&initial.thumbprint), ca: None };
            manager.create_if_absent(&list_of(&key, "initial".into(), &entry));
        }
        Self { source: manager.single_object_cache(key.clone()), key }
    }

    pub(super) async fn look_up<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        endpoint: &Endpoint,
    ) -> Result<TrustLookup, Failure> {
        Ok(TrustLookup::of(self.key.clone(), pass.get_lazy(&self.source, &self.key).await?, endpoint))
    }
}

impl TrustLookup {
    fn of(key: Key, stored: Option<Arc<ConfigMap>>, endpoint: &Endpoint) -> Self {
        let (mut trust, mut invalid_entries) = (None::<Trust>, Vec::new());
        for (name, text) in stored.iter().flat_map(|list| list.data.iter().flatten()) {
            match parse(text) {
                Ok(listed) if listed.address() == endpoint.address() => {
                    trust.get_or_insert_default().extend(&listed.trust);
                }
                Ok(_) => {}
                Err(why) => {
                    invalid_entries
                        .push(format!("the entry {name} of ConfigMap {key} is ignored, since {why}"));
                }
            }
        }
        Self { key, stored, trust, invalid_entries }
    }

    /// Fails if a shared password would go to a server that has no entry.
    pub fn ensure_may_log_in(&self, access: Access<'_>) -> Result<(), Failure> {
        if self.trust.is_some() || !access.is_shared() {
            return Ok(());
        }
        let cause = format!(
            "it is not a trusted vCenter, so it gets neither the controller's nor a VSphereClusterIdentity's \
             password; have an administrator add it to ConfigMap {}, or use an identityRef of kind Secret",
            self.key
        );
        Err(self.with_invalid_entries(no_access(Failure::new(format!("log in to {}", access.server), cause))))
    }

    /// Turns a login error into a failure. A certificate error also names the invalid entries.
    pub fn explain(&self, access: Access<'_>, error: &vcenter::Error) -> Failure {
        let failure = access.failure(error);
        if matches!(error, vcenter::Error::Certificate { .. }) {
            self.with_invalid_entries(failure)
        } else {
            failure
        }
    }

    fn with_invalid_entries(&self, failure: Failure) -> Failure {
        self.invalid_entries.iter().fold(failure, Failure::and)
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    /// A ConfigMap to merge into the list, which adds an entry for the server and replaces no existing entry.
    pub fn addition(&self, address: &str, thumbprint: &str) -> ConfigMap {
        let mut name = address.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_");
        let taken = self.stored.as_ref().and_then(|list| list.data.as_ref());
        while taken.is_some_and(|taken| taken.contains_key(&name)) {
            name.push('_');
        }
        list_of(
            &self.key,
            name,
            &Entry { server: address.into(), thumbprint: Some(thumbprint.into()), ca: None },
        )
    }
}

fn list_of(key: &Key, name: String, entry: &Entry) -> ConfigMap {
    let (namespace, text) =
        (Some(key.namespace.to_string()), serde_saphyr::to_string(entry).unwrap_or_default());
    ConfigMap {
        metadata: ObjectMeta { namespace, name: Some(key.name.to_string()), ..ObjectMeta::default() },
        data: Some(BTreeMap::from([(name, text)])),
        ..ConfigMap::default()
    }
}

/// The error appears on objects in every namespace, so it does not quote the entry.
fn parse(text: &str) -> Result<Endpoint, String> {
    let entry: Entry = serde_saphyr::from_str(text)
        .map_err(|_| "it is not YAML with a `server` and, at most, a `thumbprint` and a `ca`")?;
    let endpoint = Endpoint::parse(&entry.server).and_then(|mut endpoint| {
        endpoint.trust.add_thumbprint(&entry.thumbprint.unwrap_or_default())?;
        endpoint.trust.add_authorities(&entry.ca.unwrap_or_default())?;
        Ok(endpoint)
    });
    endpoint.map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(list: ConfigMap, server: &str) -> TrustLookup {
        TrustLookup::of(Key::new("capv", NAME), Some(list.into()), &Endpoint::parse(server).unwrap())
    }

    fn with_entry(text: &str) -> ConfigMap {
        ConfigMap { data: Some([("vc.example".into(), text.into())].into()), ..ConfigMap::default() }
    }

    #[test]
    fn an_entry_covers_every_spelling_of_its_host_and_port_and_nothing_else() {
        let is_listed = |server| lookup(with_entry("\u{feff}server: VC.example\r\n"), server).trust.is_some();
        assert!(["vc.example", "vc.example:443", "https://vc.example/sdk"].into_iter().all(is_listed));
        assert!(!["vc.example:8443", "vc.example.org", "other/vc.example"].into_iter().any(is_listed));
    }

    #[test]
    fn a_mistyped_entry_trusts_nothing_and_is_named() {
        for text in ["", "vc.example", "server: vc.example\nthumprint: x", "{server: vc.example, ca: x}"] {
            let access = Access { server: "vc.example", thumbprint: None, cluster: None };
            let refusal = lookup(with_entry(text), "vc.example").ensure_may_log_in(access).unwrap_err();
            assert!(refusal.to_string().contains("the entry vc.example of ConfigMap"), "{refusal}");
        }
    }

    #[test]
    fn an_addition_reads_back_with_its_pin_and_replaces_no_entry() {
        for server in ["vc.example", "[fd00::1]:8443"] {
            let addition = lookup(with_entry("broken"), server).addition(server, &"1".repeat(40));
            assert!(!addition.data.as_ref().unwrap().contains_key("vc.example"));
            assert!(!lookup(addition, server).trust.unwrap().is_empty());
        }
    }
}
