//! Suggests the names that a user may have meant.

use crate::excerpt;

const MAX_SUGGESTIONS: usize = 3;
const MAX_NAME_LENGTH: usize = 200;
/// From 0 for nothing in common to 1 for the same text.
const MIN_SIMILARITY: f64 = 0.6;

/// Says that nothing has the name `sought`, and which of the `existing` names are nearest to it.
pub fn not_found<S: AsRef<str>>(noun: &str, sought: &str, existing: impl IntoIterator<Item = S>) -> String {
    format!("found no {noun} {:?}{}", excerpt(sought, MAX_NAME_LENGTH), did_you_mean(sought, existing))
}

/// The end of a message, such as `; did you mean "VM Network"?`. If no name is similar, it lists the nearest
/// ones anyway. It is empty if there are no names.
pub fn did_you_mean<S: AsRef<str>>(sought: &str, existing: impl IntoIterator<Item = S>) -> String {
    let comparable = |name: &str| excerpt(name, MAX_NAME_LENGTH).to_lowercase();
    let sought = comparable(sought);
    let rate = |name: S| {
        let name = name.as_ref();
        (strsim::normalized_damerau_levenshtein(&sought, &comparable(name)), excerpt(name, MAX_NAME_LENGTH))
    };
    let mut rated: Vec<_> = existing.into_iter().map(rate).collect();
    rated.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    rated.dedup();
    rated.truncate(MAX_SUGGESTIONS);
    let quoted = |least: f64| {
        let similar = rated.iter().filter(|(similarity, _)| *similarity >= least);
        similar.map(|(_, name)| format!("{name:?}")).collect::<Vec<_>>()
    };
    match (quoted(MIN_SIMILARITY), quoted(0.0)) {
        (_, all) if all.is_empty() => String::new(),
        (similar, all) if similar.is_empty() => format!("; the nearest that exist are {}", all.join(", ")),
        (similar, _) => format!("; did you mean {}?", similar.join(" or ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_similar_name_is_suggested_and_otherwise_the_nearest_are_listed() {
        let networks = ["storage", "VM Network", "dmz", "backup"];
        assert_eq!(
            not_found("network", "VM Netwrok", networks),
            r#"found no network "VM Netwrok"; did you mean "VM Network"?"#
        );
        assert_eq!(did_you_mean("DMZ", networks), r#"; did you mean "dmz"?"#);
        assert_eq!(did_you_mean("x", ["b", "a", "a"]), r#"; the nearest that exist are "a", "b""#);
        assert_eq!(did_you_mean("x", [""; 0]), "");
    }
}
