//! Reads the value of a Secret. No error quotes the value.

use aws_lc_rs::digest::{SHA256, digest};
use keelson_cloud::secret_text;
use serde_json::{Map, Value};

const MAX_BYTES: usize = 64 * 1024;

/// Identifies credentials in a cache, so that the cache does not hold the credentials themselves.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint(Vec<u8>);

impl Fingerprint {
    /// Also checks the size of the value.
    pub fn of(value: &[u8]) -> Result<Self, String> {
        if value.len() > MAX_BYTES {
            return Err(format!("is larger than {} KiB", MAX_BYTES / 1024));
        }
        Ok(Self(digest(&SHA256, value).as_ref().to_vec()))
    }
}

/// The fields of a JSON credentials file.
pub(super) struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(value: &[u8]) -> Result<Self, String> {
        let text = secret_text(value).map_err(|error| error.to_string())?;
        // serde's own message can quote the input.
        let fields = serde_json::from_str(text).map_err(|error| {
            format!("is not a JSON object (line {}, column {})", error.line(), error.column())
        });
        fields.map(Self)
    }

    /// A string field, without the white space around it. As in Go, the name matches in any letter case.
    pub fn get(&self, name: &str) -> Option<&str> {
        let any_case =
            || self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        self.0.get(name).or_else(any_case)?.as_str().map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<String, String> {
        self.get(name).map(String::from).ok_or_else(|| format!("lacks `{name}`"))
    }
}
