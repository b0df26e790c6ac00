//! Reads an AWS identity from an untrusted Secret.
//!
//! Only access keys and roles are read. A setting that selects another source of credentials is refused, not
//! ignored, because its author expects a different identity from the one that we would use.

use std::collections::BTreeMap;

use keelson_cloud::secret_bytes;

use super::config_file::{self, Profile, Profiles};
use super::invalid_secret::InvalidSecret;

const CONFIG_KEY: &str = "aws_config";
const DEFAULT_PROFILE: &str = "default";
const MAX_BYTES: usize = 64 * 1024;
const MAX_ROLES: usize = 5;
/// Settings that run a program, read a file, use this pod's identity or send requests to another server.
const FORBIDDEN: [&str; 13] = [
    "ca_bundle",
    "credential_process",
    "credential_source",
    "ec2_metadata_service_endpoint",
    "endpoint_url",
    "login_session",
    "mfa_serial",
    "services",
    "sso_account_id",
    "sso_role_name",
    "sso_session",
    "sso_start_url",
    "web_identity_token_file",
];

/// Access keys, and the roles to assume with them. The type has no `Debug`, so that a key cannot be logged.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    /// `None` means the credentials in the process's environment.
    pub(super) keys: Option<Keys>,
    /// Each role is assumed with the credentials of the role before it.
    pub(super) roles: Vec<Role>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Keys {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Role {
    pub arn: String,
    pub external_id: Option<String>,
    pub session_name: Option<String>,
}

impl Identity {
    /// The identity from the process's environment.
    pub fn own() -> Self {
        Self::default()
    }

    /// Reads the profile `default` from the Secret's key `aws_config`. If the Secret has no such key, each of
    /// its keys is a setting of that profile.
    pub fn from_secret(data: &BTreeMap<&str, &[u8]>) -> Result<Self, InvalidSecret> {
        let profiles = match data.get(CONFIG_KEY) {
            Some(file) => config_file::parse(text(CONFIG_KEY, file)?)?,
            None => [(DEFAULT_PROFILE.to_owned(), settings(data))].into(),
        };
        let is_set = |key: &&str| profiles.values().any(|profile| profile.contains_key(*key));
        match FORBIDDEN.into_iter().find(is_set) {
            Some(key) => Err(InvalidSecret::Forbidden(key)),
            None => resolve(&profiles),
        }
    }

    pub fn assuming(mut self, role: Role) -> Self {
        self.roles.push(role);
        self
    }
}

fn text<'a>(key: &str, bytes: &'a [u8]) -> Result<&'a str, InvalidSecret> {
    if bytes.len() > MAX_BYTES {
        return Err(InvalidSecret::Malformed(format!("`{key}` is larger than {} KiB", MAX_BYTES / 1024)));
    }
    let bytes = secret_bytes(bytes).unwrap_or_default();
    str::from_utf8(bytes).map_err(|_| InvalidSecret::Malformed(format!("`{key}` is not UTF-8 text")))
}

/// A value that is not UTF-8 is an error only if the setting is used.
fn settings(data: &BTreeMap<&str, &[u8]>) -> Profile {
    let clean = |bytes| String::from_utf8_lossy(secret_bytes(bytes).unwrap_or_default()).trim().to_owned();
    data.iter().map(|(key, bytes)| (key.to_ascii_lowercase(), clean(bytes))).collect()
}

/// Follows `source_profile` from the default profile to one with keys.
fn resolve(profiles: &Profiles) -> Result<Identity, InvalidSecret> {
    let malformed = |why: &str| InvalidSecret::Malformed(why.into());
    let mut profile =
        profiles.get(DEFAULT_PROFILE).ok_or_else(|| malformed("it has no profile `default`"))?;
    let mut roles = Vec::new();
    // As in the AWS SDKs, a source profile that has both keys and a role provides its keys.
    while roles.is_empty() || !profile.contains_key("aws_access_key_id") {
        let Some(arn) = setting(profile, "role_arn")? else { break };
        if roles.len() == MAX_ROLES {
            return Err(InvalidSecret::Malformed(format!(
                "`source_profile` leads to no keys within {MAX_ROLES} roles"
            )));
        }
        let (external_id, session_name) =
            (setting(profile, "external_id")?, setting(profile, "role_session_name")?);
        roles.insert(0, Role { arn, external_id, session_name });
        let Some(source) = profile.get("source_profile") else { break };
        profile = profiles.get(source).ok_or_else(|| malformed("`source_profile` names no profile"))?;
    }
    let required =
        |key| setting(profile, key)?.ok_or_else(|| InvalidSecret::Malformed(format!("it lacks `{key}`")));
    let keys = Keys {
        id: required("aws_access_key_id")?,
        secret: required("aws_secret_access_key")?,
        session_token: setting(profile, "aws_session_token")?,
    };
    Ok(Identity { keys: Some(keys), roles })
}

fn setting(profile: &Profile, key: &str) -> Result<Option<String>, InvalidSecret> {
    let Some(value) = profile.get(key).filter(|value| !value.is_empty()) else { return Ok(None) };
    if !text(key, value.as_bytes())?.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(InvalidSecret::Malformed(format!(
            "`{key}` holds a blank or a character that is not ASCII"
        )));
    }
    Ok(Some(value.clone()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::platform::tests::seeded;

    const KEYS: &str = "aws_access_key_id = ID\naws_secret_access_key = s3cr3t#1\n";

    fn read(pairs: &[(&str, &str)]) -> Result<Identity, InvalidSecret> {
        Identity::from_secret(&pairs.iter().map(|(key, value)| (*key, value.as_bytes())).collect())
    }

    fn read_file(text: &str) -> Result<Identity, InvalidSecret> {
        read(&[(CONFIG_KEY, text)])
    }

    #[test]
    fn keys_are_the_same_however_they_were_saved() {
        let keys = Keys { id: "ID".into(), secret: "s3cr3t#1".into(), session_token: None };
        let clean = format!("[default]\n{KEYS}");
        let variants = [
            read(&[
                ("aws_access_key_id", "\u{feff}ID\r\n"),
                ("aws_secret_access_key", "s3cr3t#1\n"),
                ("note", "a b"),
            ]),
            read(&[(CONFIG_KEY, &clean), ("aws_access_key_id", "OTHER")]),
            read_file(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
            read_file(&format!(
                "; note\n[ profile  default ] # ours\nregion=eu-west-1\ns3 =\n  a = b\n{KEYS}"
            )),
            read_file("[default]\nAWS_ACCESS_KEY_ID='ID' ; note\naws_secret_access_key=\"s3cr3t#1\""),
        ];
        for (index, identity) in variants.into_iter().enumerate() {
            assert!(identity == Ok(Identity { keys: Some(keys.clone()), roles: vec![] }), "variant {index}");
        }
    }

    #[test]
    fn roles_are_assumed_from_the_keys_outwards() {
        let chain = format!(
            "[default]\nrole_arn=outer\nexternal_id=x\nsource_profile=a\n\
             [profile a]\nrole_arn=inner\nsource_profile=b\n[profile b]\nrole_arn=unused\n{KEYS}"
        );
        let roles = read_file(&chain).unwrap().roles;
        let roles: Vec<_> =
            roles.iter().map(|role| (role.arn.as_str(), role.external_id.as_deref())).collect();
        assert_eq!(roles, [("inner", None), ("outer", Some("x"))]);
        let own_source = format!("[default]\nrole_arn=only\nsource_profile=default\n{KEYS}");
        assert_eq!(read_file(&own_source).unwrap().roles.len(), 1);
    }

    #[test]
    fn a_forbidden_setting_is_refused_by_name_in_any_profile_or_key() {
        for key in FORBIDDEN {
            let in_file =
                read_file(&format!("[default]\n{KEYS}[profile other]\n  {} = x", key.to_uppercase()));
            assert_eq!(in_file.err(), Some(InvalidSecret::Forbidden(key)));
            assert_eq!(read(&[(key, "x")]).err(), Some(InvalidSecret::Forbidden(key)));
        }
    }

    #[test]
    fn an_error_says_where_the_mistake_is_and_quotes_no_value() {
        for (text, complaint) in [
            ("[default]\ns3cr3t", "line 2"),
            (KEYS, "line 1 of `aws_config` comes before"),
            ("[other]\na=s3cr3t", "no profile `default`"),
            ("[default]\naws_access_key_id=s3cr3t", "lacks `aws_secret_access_key`"),
            ("[default]\nrole_arn=s3cr3t", "lacks `aws_access_key_id`"),
            ("[default]\naws_access_key_id=s3cr3t x", "holds a blank"),
            ("[default]\nrole_arn=a\nsource_profile=default", "no keys within 5 roles"),
            ("[default]\nrole_arn=a\nsource_profile=s3cr3t", "names no profile"),
            (&"#".repeat(70_000), "larger than 64 KiB"),
        ] {
            let message = read_file(text).err().unwrap().to_string();
            assert!(message.contains(complaint) && !message.contains("s3cr3t"), "{message}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_secret_ever_yields_the_processs_own_identity(
            text in "(\\[(default|profile a|)\\]?\n|(role_arn|source_profile|aws_access_key_id|aws_secret_access_key|ä) ?=? ?(a|default|'| #|)\r?\n){0,12}"
        ) {
            prop_assert!(read_file(&text).ok().is_none_or(|identity| identity.keys.is_some()));
        }
    }
}
