//! Where the API key comes from.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use keelson_cloud::{SecretError, secret_token};
use secrecy::{ExposeSecret, SecretString};

/// A key has 32 characters.
const MAX_FILE_BYTES: u16 = 4096;
/// Cluster templates put the key between quotes in shell scripts, where these characters are not plain text.
const SHELL_SPECIALS: [char; 5] = ['"', '\'', '\\', '`', '$'];

pub enum ApiKey {
    /// The value of `PACKET_API_KEY`.
    Fixed(SecretString),
    /// Read for each request, so that a rotated Secret takes effect without a restart.
    File(PathBuf),
}

/// No message quotes the key.
#[derive(Debug, thiserror::Error)]
#[error("{origin} {fault}")]
pub struct UnusableKey {
    origin: String,
    fault: String,
}

impl ApiKey {
    pub fn current(&self) -> Result<SecretString, UnusableKey> {
        self.read().map_err(|fault| {
            let origin = match self {
                Self::Fixed(_) => "PACKET_API_KEY".into(),
                Self::File(path) => format!("--api-key-file {}", path.display()),
            };
            UnusableKey { origin, fault }
        })
    }

    fn read(&self) -> Result<SecretString, String> {
        let mut text = String::new();
        match self {
            Self::Fixed(key) => text.push_str(key.expose_secret()),
            Self::File(path) => {
                File::open(path)
                    .and_then(|file| file.take(u64::from(MAX_FILE_BYTES) + 1).read_to_string(&mut text))
                    .map_err(|error| format!("cannot be read: {error}"))?;
            }
        }
        if text.len() > MAX_FILE_BYTES.into() {
            return Err(format!("is larger than {MAX_FILE_BYTES} bytes"));
        }
        match secret_token(text.as_bytes()) {
            Ok(key) if !key.contains(SHELL_SPECIALS) => Ok(key.into()),
            Err(blank @ SecretError::Blank) => Err(blank.to_string()),
            _ => Err("holds characters that no API key has".into()),
        }
    }
}
