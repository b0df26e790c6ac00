//! Validates a kubeconfig that comes from a Secret.
//!
//! An unchecked kubeconfig could run a program, read a file of this pod, or send this pod's token to any
//! server. Only a server URL, an inline CA and inline credentials are accepted.

use kube::config::{AuthInfo, Cluster, Kubeconfig};

use crate::client::endpoint::describe_kubeconfig_error;

const MAX_KUBECONFIG_BYTES: usize = 256 * 1024;

/// Why a kubeconfig from a Secret is not used. No message quotes the kubeconfig.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KubeconfigRefused {
    /// The kubeconfig cannot be parsed or used.
    #[error("the kubeconfig cannot be used: {0}")]
    Malformed(String),
    /// The kubeconfig sets a field that would act on this pod, or weaken the connection.
    #[error(
        "the kubeconfig sets `{0}`, which is not allowed; give only a server, an inline CA and inline credentials"
    )]
    Forbidden(&'static str),
}

pub(super) fn malformed(why: impl Into<String>) -> KubeconfigRefused {
    KubeconfigRefused::Malformed(why.into())
}

/// Checks every entry, used or not, so that the result does not depend on how a context is resolved.
pub(super) fn validate(bytes: &[u8]) -> Result<Kubeconfig, KubeconfigRefused> {
    if bytes.len() > MAX_KUBECONFIG_BYTES {
        return Err(malformed(format!("it is larger than {} KiB", MAX_KUBECONFIG_BYTES / 1024)));
    }
    let text = str::from_utf8(bytes).map_err(|_| malformed("it is not UTF-8 text"))?;
    let kubeconfig =
        Kubeconfig::from_yaml(text).map_err(|error| malformed(describe_kubeconfig_error(&error)))?;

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
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;
    use crate::testing::seeded;

    const VALID: &str = "clusters:\n- {name: k, cluster: {server: 'https://127.0.0.1:1'}}\nusers:\n- {name: u, user: {token: s3cr3t}}\n";
    /// The ways in which YAML can give a user one field. `FIELD` stands for its name.
    const SPELLINGS: [&str; 5] = [
        "- {name: v, user: {FIELD: file}}",
        "- name: v\n  user:\n    \"FIELD\": file",
        "- name: v\n  user:\n    ? FIELD\n    : file",
        "- {name: v, other: &shared {FIELD: file}, user: {<<: *shared}}",
        "---\nusers:\n- {name: v, user: {FIELD: file}}",
    ];

    #[test]
    fn the_sample_is_accepted() {
        assert_eq!(validate(VALID.as_bytes()).err(), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_forbidden_field_is_found_however_it_is_spelt_and_saved(
            field in select(&["tokenFile", "client-certificate", "client-key", "as", "as-uid"][..]),
            spelling in select(&SPELLINGS[..]),
            start in "\u{feff}?(# [ -~]{0,9}\n)?",
            line_end in "\r?\n",
        ) {
            let text = format!("{start}{VALID}{}\n", spelling.replace("FIELD", field)).replace('\n', &line_end);
            prop_assert_eq!(validate(text.as_bytes()).err(), Some(KubeconfigRefused::Forbidden(field)));
        }

        #[test]
        fn a_damaged_kubeconfig_is_still_https_or_is_refused_without_a_quote(
            damage in proptest::collection::vec((any::<Index>(), "[ \n\t:,&*!|>'\"#%{}\\[\\]?a-z-]"), 1..4),
        ) {
            let mut text = VALID.to_owned();
            for (place, letter) in damage {
                text.insert_str(place.index(text.len()), &letter);
            }
            match validate(text.as_bytes()) {
                Ok(kubeconfig) => {
                    let mut servers = kubeconfig.clusters.into_iter().filter_map(|named| named.cluster?.server);
                    prop_assert!(servers.all(|server| server.starts_with("https://")));
                }
                Err(refusal) => prop_assert!(!refusal.to_string().contains("s3cr3t"), "{refusal}"),
            }
        }
    }
}
