//! Decodes JSON replies.

use serde::{Deserialize, Deserializer};

use crate::TransportError;

/// Decodes a JSON reply. The error quotes none of the reply, which may hold secrets.
pub fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, TransportError> {
    serde_json::from_slice(body).map_err(|error| {
        let cause = if error.is_data() { "it does not have the expected fields" } else { "it is not JSON" };
        TransportError::BadReply(cause.into())
    })
}

/// For `#[serde(deserialize_with)]`: decodes `null` as the default value. Go writes an empty list as `null`,
/// and reads `null` as the zero value of any type.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(value: D) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}
