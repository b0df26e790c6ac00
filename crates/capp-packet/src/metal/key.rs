//! Reads the API key from the environment or from a file.

use std::path::PathBuf;

use keelson_cloud::{SecretError, read_text_file, secret_token};
use secrecy::{ExposeSecret, SecretString};

/// The limit is generous: a real key has 32 characters.
const MAX_FILE_KIB: u32 = 4;
/// Cluster templates put the key between quotes in shell scripts, where these characters are not plain text.
const SHELL_SPECIALS: [char; 5] = ['"', '\'', '\\', '`', '$'];

pub enum ApiKey {
    /// The value of `PACKET_API_KEY`.
    Fixed(SecretString),
    /// A file that is read for each request, so that a rotated Secret takes effect without a restart.
    File(PathBuf),
}

/// Why the API key cannot be used. The message never quotes the key.
#[derive(Debug, thiserror::Error)]
#[error("{origin} {problem}")]
pub struct UnusableKey {
    origin: String,
    problem: String,
}

impl ApiKey {
    pub fn current(&self) -> Result<SecretString, UnusableKey> {
        self.read().map_err(|problem| {
            let origin = match self {
                Self::Fixed(_) => "PACKET_API_KEY".into(),
                Self::File(path) => format!("--api-key-file {}", path.display()),
            };
            UnusableKey { origin, problem }
        })
    }

    fn read(&self) -> Result<SecretString, String> {
        let text = match self {
            Self::Fixed(key) => key.expose_secret().to_owned(),
            Self::File(path) => read_text_file(path, MAX_FILE_KIB).map_err(|error| error.to_string())?,
        };
        match secret_token(text.as_bytes()) {
            Ok(key) if !key.contains(SHELL_SPECIALS) => Ok(key.into()),
            Err(blank @ SecretError::Blank) => Err(blank.to_string()),
            _ => Err("holds characters that no API key has".into()),
        }
    }
}
