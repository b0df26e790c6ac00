//! Reads a credential from the value of a Secret, a file or an environment variable.
//!
//! Such a value often comes from a file that an editor saved. It may then start with a byte order mark and
//! end with a line break. Neither is part of the credential.

/// Why a value is unusable. The message is a predicate, to follow the name of the value. It never quotes
/// the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretError {
    /// The value is empty, or holds only white space.
    #[error("is empty")]
    Blank,
    /// The value is not UTF-8.
    #[error("is not UTF-8 text")]
    NotText,
    /// The value cannot be sent in an HTTP header.
    #[error("has characters that no token has")]
    NotAToken,
}

/// Reads a binary key. Returns `None` if the value is blank.
pub fn secret_bytes(value: &[u8]) -> Option<&[u8]> {
    let mut value = value;
    while let Some(rest) = value.strip_prefix("\u{feff}".as_bytes()) {
        value = rest;
    }
    while let [rest @ .., b'\r' | b'\n'] = value {
        value = rest;
    }
    Some(value).filter(|value| !value.trim_ascii().is_empty())
}

/// Reads a password or a document. Spaces are kept, because a password may start or end with one.
pub fn secret_text(value: &[u8]) -> Result<&str, SecretError> {
    str::from_utf8(secret_bytes(value).ok_or(SecretError::Blank)?).map_err(|_| SecretError::NotText)
}

/// Reads an API key or a token, which is one word of printable ASCII. White space around it is removed.
pub fn secret_token(value: &[u8]) -> Result<&str, SecretError> {
    match secret_text(value)?.trim() {
        "" => Err(SecretError::Blank),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token),
        _ => Err(SecretError::NotAToken),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_and_final_line_breaks_are_removed() {
        let saved = "\u{feff} key \r\n\n".as_bytes();
        assert_eq!((secret_text(saved), secret_token(saved)), (Ok(" key "), Ok("key")));
        assert_eq!(secret_bytes(b"\xff\x01\n"), Some(&b"\xff\x01"[..]));
        assert_eq!(secret_text("\u{feff} \r\n".as_bytes()), Err(SecretError::Blank));
    }

    #[test]
    fn a_token_that_would_break_its_header_is_rejected() {
        assert_eq!(secret_token(b"a\nb"), Err(SecretError::NotAToken));
        assert_eq!(secret_token(b"a b"), Err(SecretError::NotAToken));
        assert_eq!(secret_token(b"\xff"), Err(SecretError::NotText));
    }
}
