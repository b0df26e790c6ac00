//! A VM's reservations, limits and shares of CPU and memory.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
pub struct Resources {
    /// What is reserved for the VM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<Amounts>,
    /// The most that the VM may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Amounts>,
    /// The VM's relative priority when VMs compete for the host's resources.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shares: Option<Shares>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
pub struct Amounts {
    /// CPU in hertz, such as "2G". It is rounded up to whole MHz.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    /// Memory in bytes, such as "4Gi". It is rounded up to whole MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
pub struct Shares {
    /// Shares of CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub cpu: Option<i32>,
    /// Shares of memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub memory: Option<i32>,
}

// k8s-openapi's Quantity turns a number into a string. This one does not, so a copied spec equals its
// original.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(schema_with = "schema::quantity")]
pub enum Quantity {
    Number(i64),
    Text(String),
}

impl Quantity {
    /// The quantity in whole units, rounded up. `None` if it is negative, malformed or too large.
    pub fn in_units_of(&self, unit: u32) -> Option<i64> {
        let (numerator, denominator) = match self {
            Self::Number(number) => ((*number).try_into().ok()?, 1),
            Self::Text(text) => fraction(text)?,
        };
        let denominator = denominator.checked_mul(unit.into()).filter(|product| *product > 0)?;
        numerator.div_ceil(denominator).try_into().ok()
    }
}

/// Parses a Kubernetes quantity as a numerator and a denominator.
fn fraction(text: &str) -> Option<(u128, u128)> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{decimals}").parse().ok()?;
    let rank = |suffixes: &[&str]| i32::try_from(suffixes.iter().position(|known| *known == suffix)?).ok();
    let (digits, exponent) = if let Some(rank) = rank(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (digits.checked_mul(1_u128 << (10 * rank))?, 0_i32)
    } else if let Some(rank) = rank(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (digits, 3 * rank - 9)
    } else {
        (digits, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)
    };
    let exponent = exponent.checked_sub(decimals.len().try_into().ok()?)?;
    let scale = 10_u128.checked_pow(exponent.unsigned_abs())?;
    Some(if exponent < 0 { (digits, scale) } else { (digits.checked_mul(scale)?, 1) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const MEGA: u32 = 1_000_000;
    const MEBI: u32 = 1 << 20;

    #[test]
    fn a_quantity_is_rounded_up_to_whole_units_or_refused() {
        for (quantity, unit, expected) in [
            (json!("2G"), MEGA, Some(2000)),
            (json!("+2.5G"), MEGA, Some(2500)),
            (json!("1500k"), MEGA, Some(2)),
            (json!("100m"), MEGA, Some(1)),
            (json!("12e6"), MEGA, Some(12)),
            (json!("1E"), MEGA, Some(1_000_000_000_000)),
            (json!(".5Gi"), MEBI, Some(512)),
            (json!("1G"), MEBI, Some(954)),
            (json!("0"), MEBI, Some(0)),
            (json!(8_589_934_593_i64), MEBI, Some(8193)),
            (json!(-1), MEBI, None),
            (json!("-1Gi"), MEBI, None),
            (json!("1e30"), MEBI, None),
            (json!("1e2147483647"), MEBI, None),
            (json!("1.5e-2147483648"), MEBI, None),
            (json!("1GB"), MEBI, None),
            (json!(""), MEBI, None),
        ] {
            let parsed: Quantity = serde_json::from_value(quantity.clone()).unwrap();
            assert_eq!(parsed.in_units_of(unit), expected, "{quantity}");
        }
    }
}
