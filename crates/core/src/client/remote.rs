//! Clients for other clusters, from kubeconfigs that come out of Secrets.
//!
//! Such a kubeconfig is untrusted. Taken as it is, it could run a program, read a file of this pod,
//! or send this pod's own token to any server. Only a server URL, an inline CA and inline credentials
//! are accepted.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use kube::{Client, Config};
use parking_lot::Mutex;

use super::{Bounds, describe_kubeconfig_error};
use crate::Key;

const MAX_KUBECONFIG_BYTES: usize = 256 * 1024;

/// Why a kubeconfig from a Secret is not used. No message quotes the kubeconfig.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KubeconfigRefused {
    /// It cannot be read.
    #[error("the kubeconfig cannot be used: {0}")]
    Malformed(String),
    /// It sets a field that would act on this pod, or weaken the connection.
    #[error(
        "the kubeconfig sets `{0}`, which is not allowed; give only a server, an inline CA and inline credentials"
    )]
    Forbidden(&'static str),
}

/// Builds a client for the current context of an untrusted kubeconfig. Nothing is dialled yet.
pub fn connect(kubeconfig: &[u8], user_agent: &str, timeout: Duration) -> Result<Client, KubeconfigRefused> {
    let config =
        Config::try_from(vet(kubeconfig)?).map_err(|error| malformed(describe_kubeconfig_error(&error)))?;
    super::connect(config, user_agent, &Bounds::with_timeout(timeout))
        .map_err(|_| malformed("its CA, client certificate, key or token is not valid"))
}

/// Keeps one client for each kubeconfig Secret, so that connections are reused.
pub struct Clients {
    user_agent: &'static str,
    timeout: Duration,
    by_secret: Mutex<HashMap<Key, Kept>>,
}

struct Kept {
    /// Gone once the Secret has changed or nobody reads it any more.
    secret: Weak<Secret>,
    client: Client,
}

impl Clients {
    /// `timeout` holds for each request.
    pub fn new(user_agent: &'static str, timeout: Duration) -> Self {
        Self { user_agent, timeout, by_secret: Mutex::default() }
    }

    /// The client for the kubeconfig under the key `value` of a Secret from an [`OnDemand`](crate::OnDemand).
    pub fn get(&self, secret: &Arc<Secret>) -> Result<Client, KubeconfigRefused> {
        let (key, mut by_secret) = (Key::of(&secret.metadata), self.by_secret.lock());
        if let Some(kept) = by_secret.get(&key).filter(|kept| kept.secret.as_ptr() == Arc::as_ptr(secret)) {
            return Ok(kept.client.clone());
        }
        let value = secret.data.as_ref().and_then(|data| data.get("value"));
        let kubeconfig = value.ok_or_else(|| malformed("its Secret has no key `value`"))?;
        let client = connect(&kubeconfig.0, self.user_agent, self.timeout)?;
        by_secret.retain(|_, kept| kept.secret.strong_count() > 0);
        by_secret.insert(key, Kept { secret: Arc::downgrade(secret), client: client.clone() });
        Ok(client)
    }
}

fn malformed(why: impl Into<String>) -> KubeconfigRefused {
    KubeconfigRefused::Malformed(why.into())
}

/// Checks every entry, used or not, so that the result does not depend on how a context is resolved.
fn vet(bytes: &[u8]) -> Result<Kubeconfig, KubeconfigRefused> {
    if bytes.len() > MAX_KUBECONFIG_BYTES {
        return Err(malformed(format!("it is larger than {} KiB", MAX_KUBECONFIG_BYTES / 1024)));
    }
    let text = str::from_utf8(bytes).map_err(|_| malformed("it is not UTF-8 text"))?;
    let kubeconfig = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}'))
        .map_err(|error| malformed(describe_kubeconfig_error(&error)))?;

    let clusters = || kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    let mut fields = clusters().flat_map(cluster_fields).chain(users.flat_map(user_fields));
    if let Some((field, _)) = fields.find(|(_, is_set)| *is_set) {
        return Err(KubeconfigRefused::Forbidden(field));
    }
    if !clusters().all(|cluster| cluster.server.as_ref().is_some_and(|url| url.starts_with("https://"))) {
        return Err(malformed("its `server` is not an https:// URL"));
    }
    Ok(kubeconfig)
}

fn cluster_fields(cluster: &Cluster) -> [(&'static str, bool); 3] {
    [
        ("certificate-authority", cluster.certificate_authority.is_some()),
        ("insecure-skip-tls-verify", cluster.insecure_skip_tls_verify == Some(true)),
        ("proxy-url", cluster.proxy_url.is_some()),
    ]
}

fn user_fields(user: &AuthInfo) -> [(&'static str, bool); 9] {
    [
        ("exec", user.exec.is_some()),
        ("auth-provider", user.auth_provider.is_some()),
        ("tokenFile", user.token_file.is_some()),
        ("client-certificate", user.client_certificate.is_some()),
        ("client-key", user.client_key.is_some()),
        ("as", user.impersonate.is_some()),
        ("as-uid", user.impersonate_uid.is_some()),
        ("as-groups", user.impersonate_groups.is_some()),
        ("as-user-extra", user.impersonate_user_extra.is_some()),
    ]
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    fn kubeconfig(cluster_extra: &str, user: &str) -> String {
        let ca = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap().cert.pem();
        format!(
            "current-context: c\n\
             contexts: [{{name: c, context: {{cluster: k, user: u}}}}]\n\
             clusters:\n- name: k\n  cluster:\n    server: https://127.0.0.1:1\n    \
             certificate-authority-data: {}\n    {cluster_extra}\n\
             users:\n- name: u\n  user:\n    {user}\n",
            BASE64_STANDARD.encode(ca)
        )
    }

    fn refusal(text: &str) -> Option<KubeconfigRefused> {
        connect(text.as_bytes(), "test", Duration::from_secs(1)).err()
    }

    #[tokio::test]
    async fn inline_credentials_are_accepted_however_the_file_was_saved() {
        let clean = kubeconfig("insecure-skip-tls-verify: false", "token: abc");
        for text in [clean.clone(), clean.replace('\n', "\r\n"), format!("\u{feff}{clean}")] {
            assert_eq!(refusal(&text), None);
        }
    }

    #[tokio::test]
    async fn whatever_would_act_on_this_pod_is_refused_by_name() {
        let users = [
            "exec: {command: absent-program}",
            "auth-provider: {name: gcp, config: {cmd-path: absent-program}}",
            "tokenFile: absent-file",
            "client-certificate: absent-file",
            "client-key: absent-file",
            "as: admin",
            "as-uid: '1'",
            "as-groups: [admins]",
            "as-user-extra: {a: [b]}",
        ];
        let clusters = [
            "certificate-authority: absent-file",
            "insecure-skip-tls-verify: true",
            "proxy-url: http://127.0.0.1:1",
        ];
        let cases = (users.iter().map(|line| (line, kubeconfig("", line))))
            .chain(clusters.iter().map(|line| (line, kubeconfig(line, "token: abc"))));
        for (line, text) in cases {
            let field = line.split(':').next().unwrap();
            assert_eq!(refusal(&text), Some(KubeconfigRefused::Forbidden(field)));
        }
    }

    #[tokio::test]
    async fn a_changed_secret_is_vetted_again_and_its_old_client_dropped() {
        let secret = |text: String| {
            let data = [("value".to_owned(), k8s_openapi::ByteString(text.into_bytes()))];
            Arc::new(Secret { data: Some(data.into()), ..Secret::default() })
        };
        let (clients, good) =
            (Clients::new("test", Duration::from_secs(1)), secret(kubeconfig("", "token: abc")));
        assert!(clients.get(&good).is_ok() && clients.get(&good).is_ok());
        assert_eq!(Arc::weak_count(&good), 1);
        assert!(clients.get(&secret(kubeconfig("", "tokenFile: absent-file"))).is_err());
        assert!(clients.get(&secret(kubeconfig("", "token: def"))).is_ok());
        assert_eq!(Arc::weak_count(&good), 0);
    }

    #[tokio::test]
    async fn plain_http_and_oversized_input_are_refused() {
        let plain = kubeconfig("", "token: abc").replace("https://", "http://");
        assert_eq!(refusal(&plain), Some(malformed("its `server` is not an https:// URL")));
        assert_eq!(refusal(&"#".repeat(300_000)), Some(malformed("it is larger than 256 KiB")));
    }

    #[tokio::test]
    async fn a_syntax_error_gives_its_place_and_quotes_nothing() {
        let message = refusal(&kubeconfig("", "token: [s3cr3t")).unwrap().to_string();
        assert!(message.contains("at line") && !message.contains("s3cr3t"), "{message}");
    }
}
