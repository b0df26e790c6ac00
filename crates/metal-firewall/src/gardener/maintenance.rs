//! A shoot's daily maintenance window.

use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::strtime;

const DAY: i64 = 24 * 3600;
/// No maintenance starts within this many seconds of the end of the window.
const MARGIN: i64 = 15 * 60;

/// Whether maintenance may begin now. A missing or unreadable window allows it at any time.
pub fn may_begin(window: Option<(&str, &str)>, now: Timestamp) -> bool {
    let Some((begin, end)) = window.and_then(|(begin, end)| utc_second(begin).zip(utc_second(end))) else {
        return true;
    };
    (now.as_second() - begin).rem_euclid(DAY) <= (end - begin).rem_euclid(DAY) - MARGIN
}

/// Converts a time of day such as `220000+0100` to a Unix time on an arbitrary, fixed date.
fn utc_second(time: &str) -> Option<i64> {
    let on_a_day = strtime::parse("%F %H%M%S%z", format!("2000-01-01 {time}")).ok()?;
    Some(on_a_day.to_timestamp().ok()?.as_second())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Timestamp {
        format!("2026-06-01T{time}Z").parse().unwrap()
    }

    #[test]
    fn a_window_has_an_offset_may_span_midnight_and_closes_early() {
        let window = Some(("233000+0100", "020000+0100"));
        let cases = [
            ("22:29:59", false),
            ("22:30:00", true),
            ("00:00:00", true),
            ("00:45:00", true),
            ("00:45:01", false),
        ];
        for (time, expected) in cases {
            assert_eq!(may_begin(window, at(time)), expected, "{time}");
        }
        assert!(may_begin(Some(("220000-0500", "230000-0500")), at("03:10:00")));
    }

    #[test]
    fn a_missing_or_unreadable_window_is_always_open() {
        for window in
            [None, Some(("220000", "230000+0000")), Some(("010000+0000", "250000+0000")), Some(("é", ""))]
        {
            assert!(may_begin(window, at("12:00:00")), "{window:?}");
        }
    }
}
