//! What a kubeconfig from a Secret may hold.
//!
//! Taken as it is, it could run a program, read a file of this pod, or send this pod's own token to any
//! server. Only a server URL, an inline CA and inline credentials are accepted.

use kube::config::{AuthInfo, Cluster, Kubeconfig};

use crate::client::describe_kubeconfig_error;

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

pub(super) fn malformed(why: impl Into<String>) -> KubeconfigRefused {
    KubeconfigRefused::Malformed(why.into())
}

/// Checks every entry, used or not, so that the result does not depend on how a context is resolved.
pub(super) fn vet(bytes: &[u8]) -> Result<Kubeconfig, KubeconfigRefused> {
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
