//! Tells the public keys in `spec.sshKeys` from the names of keys, which the Go controller took and ignored.

use crate::api::given;

/// A longer entry may be a private key, and is not repeated.
const MAX_QUOTED_BYTES: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "sshKeys has {0}, which is not a public key; give the key itself, as in \"ssh-ed25519 AAAA…\", or leave \
     sshKeys out to get the keys of the project and its members"
)]
pub struct NotAPublicKey(String);

/// The keys, without blanks around them and without empty entries.
pub fn parse<'a>(entries: impl IntoIterator<Item = &'a String>) -> Result<Vec<&'a str>, NotAPublicKey> {
    let entries = entries.into_iter().filter_map(|entry| given(entry.trim_start_matches('\u{feff}')));
    let checked = entries.map(|entry| match entry.len() {
        _ if is_public_key(entry) => Ok(entry),
        ..=MAX_QUOTED_BYTES => Err(NotAPublicKey(format!("{entry:?}"))),
        length => Err(NotAPublicKey(format!("an entry of {length} bytes"))),
    });
    checked.collect()
}

/// OpenSSH's form: a type, then base64 that starts with the length of that type's name.
fn is_public_key(entry: &str) -> bool {
    let mut words = entry.split_whitespace();
    words.next().is_some_and(|kind| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| kind.starts_with(start)))
        && words.next().is_some_and(|data| data.starts_with("AAAA"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_taken_as_its_file_holds_it() {
        let entries =
            ["\u{feff}ssh-rsa AAAAB3 me@host\r\n", "", "ecdsa-sha2-nistp256 AAAAE2"].map(String::from);
        assert_eq!(parse(&entries), Ok(vec!["ssh-rsa AAAAB3 me@host", "ecdsa-sha2-nistp256 AAAAE2"]));
    }

    #[test]
    fn a_name_is_refused_and_a_private_key_is_not_repeated() {
        let refusal = |entry: &str| parse([&entry.to_owned()]).unwrap_err().to_string();
        for name in ["my-ssh", "ssh-key", "ssh-key of ops", "~/.ssh/id_rsa.pub"] {
            assert!(refusal(name).contains(name), "{name}");
        }
        let private = format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{}", "s3cr3t".repeat(20));
        assert!(!refusal(&private).contains("s3cr3t"));
    }
}
