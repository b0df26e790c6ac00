//! Wildcards in the name of an inventory object.

use std::iter::Peekable;
use std::str::Chars;

use regex_lite::{Regex, escape};

/// A pattern for one name. A malformed pattern matches nothing.
pub struct Pattern(Option<Regex>);

impl Pattern {
    /// Reads the syntax of Go's `path.Match`: `*`, `?`, `[a-z]`, `[^a-z]`, and `\` before a literal character.
    pub fn go(pattern: &str) -> Self {
        translate(pattern).map_or(Self(None), |expression| Self::whole_name(&expression))
    }

    /// Treats only `*` as a wildcard, so that a name such as `[ssd] one` matches itself.
    pub fn stars_only(pattern: &str) -> Self {
        Self::whole_name(&pattern.split('*').map(escape).collect::<Vec<_>>().join(".*"))
    }

    fn whole_name(expression: &str) -> Self {
        Self(Regex::new(&format!("(?s)^{expression}$")).ok())
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_some_and(|regex| regex.is_match(name))
    }
}

/// The regular expression for a pattern in Go's syntax. `None` if the pattern is malformed.
fn translate(pattern: &str) -> Option<String> {
    let (mut expression, mut characters) = (String::new(), pattern.chars().peekable());
    while let Some(character) = characters.next() {
        expression += &match character {
            '*' => ".*".into(),
            '?' => ".".into(),
            '[' => translate_class(&mut characters)?,
            '\\' => literal(characters.next()?),
            _ => literal(character),
        };
    }
    Some(expression)
}

/// Reads what follows a `[`. Unlike a regular expression, Go refuses a bare `-` or `]` as a member, and takes
/// a range that runs backwards as empty.
fn translate_class(characters: &mut Peekable<Chars>) -> Option<String> {
    let member = |characters: &mut Peekable<Chars>| match characters.next()? {
        '-' | ']' => None,
        '\\' => characters.next(),
        other => Some(other),
    };
    let (is_negated, mut ranges) = (characters.next_if_eq(&'^').is_some(), String::new());
    loop {
        let low = member(characters)?;
        let high = if characters.next_if_eq(&'-').is_some() { member(characters)? } else { low };
        if low <= high {
            ranges.extend([&literal(low), "-", &literal(high)]);
        }
        if characters.next_if_eq(&']').is_some() {
            break;
        }
    }
    Some(match (is_negated, ranges.is_empty()) {
        (false, false) => format!("[{ranges}]"),
        (true, false) => format!("[^{ranges}]"),
        (false, true) => r"[^\s\S]".into(),
        (true, true) => ".".into(),
    })
}

fn literal(character: char) -> String {
    escape(&character.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_pattern_do_not_overlap() {
        for read in [Pattern::go, Pattern::stars_only] {
            let matches = |pattern, name| read(pattern).matches(name);
            assert!(matches("a*b*c", "abc") && matches("*", "") && matches("é*", "éa"));
            assert!(!matches("ab*bc", "abc") && !matches("a*c*b*", "abc"));
        }
    }

    #[test]
    fn the_syntax_of_regular_expressions_is_plain_text_and_a_malformed_pattern_matches_nothing() {
        assert!(Pattern::go("a+(b|c){2}$").matches("a+(b|c){2}$"));
        assert!(!Pattern::go("a[").matches("a[") && !Pattern::go("a\\").matches("a"));
    }

    #[test]
    fn a_bare_dash_or_bracket_is_no_member_of_a_class() {
        for malformed in ["[a-]", "[-a]", "[a-c-e]", "[]a]"] {
            assert!(!Pattern::go(malformed).matches("a"), "{malformed}");
        }
        assert!(Pattern::go(r"[a\-][\]]").matches("-]"));
    }

    #[test]
    fn a_range_that_runs_backwards_is_empty() {
        assert!(Pattern::go("[z-ab]").matches("b") && Pattern::go("[^z-a]").matches("b"));
        assert!(!Pattern::go("[z-a]").matches("b"));
    }
}
