//! Validates `spec.sshKeys`. The Go controller also accepted the names of keys, and then ignored them.

use keelson_cloud::secret_text;

use crate::api::non_blank;

/// A longer entry may be a private key, so the error message does not quote it.
const MAX_QUOTED_BYTES: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "sshKeys has {0}, which is not a public key; give the key itself, as in \"ssh-ed25519 AAAA…\", or leave \
     sshKeys out to get the keys of the project and its members"
)]
pub struct NotAPublicKey(String);

/// Returns the trimmed keys, and skips blank entries.
pub fn parse<'a>(entries: impl IntoIterator<Item = &'a String>) -> Result<Vec<&'a str>, NotAPublicKey> {
    let entries = entries.into_iter().filter_map(|entry| non_blank(secret_text(entry.as_bytes()).ok()?));
    let checked = entries.map(|entry| match entry.len() {
        _ if is_public_key(entry) => Ok(entry),
        ..=MAX_QUOTED_BYTES => Err(NotAPublicKey(format!("{entry:?}"))),
        length => Err(NotAPublicKey(format!("an entry of {length} bytes"))),
    });
    checked.collect()
}

/// Checks for OpenSSH's format: a key type, followed by base64 data that starts with a length field.
fn is_public_key(entry: &str) -> bool {
    let mut words = entry.split_whitespace();
    words.next().is_some_and(|kind| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| kind.starts_with(start)))
        && words.next().is_some_and(|data| data.starts_with("AAAA"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_pasted_from_a_file_is_trimmed() {
        let entries =
            ["\u{feff}ssh-rsa AAAAB3 me@host\r\n", "", "ecdsa-sha2-nistp256 AAAAE2"].map(String::from);
        assert_eq!(parse(&entries), Ok(vec!["ssh-rsa AAAAB3 me@host", "ecdsa-sha2-nistp256 AAAAE2"]));
    }

    #[test]
    fn a_key_name_is_rejected_and_a_private_key_is_not_quoted() {
        let refusal = |entry: &str| parse([&entry.to_owned()]).unwrap_err().to_string();
        for name in ["my-ssh", "ssh-key", "ssh-key of ops", "~/.ssh/id_rsa.pub"] {
            assert!(refusal(name).contains(name), "{name}");
        }
        let private = format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{}", "s3cr3t".repeat(20));
        assert!(!refusal(&private).contains("s3cr3t"));
    }
}
