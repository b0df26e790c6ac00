//! Go writes an empty list as `null`, and reads `null` as the zero value of any type.

use serde::{Deserialize, Deserializer};

/// For `#[serde(deserialize_with)]`: takes `null` for the default.
pub fn nullable<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
