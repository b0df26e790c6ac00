//! Wildcards in the name of an inventory object.

use regex_lite::{Regex, escape};

/// A pattern for one name. A malformed pattern matches nothing.
pub struct Pattern(Option<Regex>);

impl Pattern {
    /// Reads the syntax of Go's `path.Match`: `*`, `?`, `[a-z]`, `[^a-z]`, and `\` before a literal character.
    pub fn go(pattern: &str) -> Self {
        let (mut expression, mut is_in_class) = (String::new(), false);
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            match (character, is_in_class) {
                ('*', false) => expression.push_str(".*"),
                ('?', false) => expression.push('.'),
                ('[', false) | (']', true) => {
                    is_in_class = !is_in_class;
                    expression.push(character);
                }
                ('^' | '-', true) => expression.push(character),
                ('\\', _) => {
                    let Some(literal) = characters.next() else { return Self(None) };
                    expression.push_str(&escape(&literal.to_string()));
                }
                _ => expression.push_str(&escape(&character.to_string())),
            }
        }
        Self::whole_name(&expression)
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
}
