//! Flag values as Go programs spell them, for use as clap's `value_parser`.

use std::time::Duration;

/// A longer duration is a typing mistake, and could overflow the clock.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// A positive duration such as `10m`, `600s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed: kube::core::Duration =
        text.parse().map_err(|error| format!("{error}; write it like 30s or 10m"))?;
    let duration = Duration::from(parsed);
    if parsed.is_negative() || duration.is_zero() || duration > MAX_DURATION {
        return Err("it must be above zero and at most a year".into());
    }
    Ok(duration)
}

/// Like [`duration`], for an interval that zero disables. Zero gives the longest allowed duration.
pub fn duration_or_never(text: &str) -> Result<Duration, String> {
    let is_zero = text.parse::<kube::core::Duration>().is_ok_and(|parsed| Duration::from(parsed).is_zero());
    if is_zero { Ok(MAX_DURATION) } else { duration(text) }
}

/// A boolean in any spelling that Go accepts.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("it must be true or false".into()),
    }
}

/// Makes a flag work both bare and as `=true` or `=false`: `#[arg(long, switch = ())]`.
pub trait Switch {
    /// Makes the flag a boolean with an optional value.
    fn switch(self, _: ()) -> Self;
}

impl Switch for clap::Arg {
    fn switch(self, (): ()) -> Self {
        (self.action(clap::ArgAction::Set).value_parser(boolean).value_name("BOOL"))
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
    }
}

/// Parses one `Name=true` of `--feature-gates`. An empty item gives an empty name.
pub fn feature_gate(text: &str) -> Result<(String, bool), String> {
    if text.trim().is_empty() {
        return Ok(Default::default());
    }
    let (name, value) = text.split_once('=').ok_or("write each gate as Name=true or Name=false")?;
    Ok((name.trim().into(), boolean(value.trim())?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        for (text, millis) in
            [("10m", 600_000), ("600s", 600_000), ("10m0s", 600_000), ("1.5s", 1500), ("20ms", 20)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "10", "0", "0s", "-1s", "1d", "99999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn zero_turns_an_interval_off() {
        assert_eq!(["0", "0s", "0h0m"].map(duration_or_never), [const { Ok(MAX_DURATION) }; 3]);
        assert_eq!(duration_or_never("1m"), Ok(Duration::from_secs(60)));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_gives_an_error_or_a_usable_duration(text in "[-+]?([0-9.e]{0,25}[hmsunµ]{0,2}){0,3}") {
            prop_assert!(duration(&text).map_or(true, |value| !value.is_zero() && value <= MAX_DURATION));
        }
    }
}
