//! Bounds on text that comes from outside and ends up in a status, an event or a plan.

/// The start of `text` on one line, with at most `limit` characters of it.
pub fn excerpt(text: &str, limit: usize) -> String {
    let mut characters = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    let start: String = characters.by_ref().take(limit).collect();
    if characters.next().is_some() { start + "…" } else { start }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters_and_terminal_codes_are_dropped() {
        assert_eq!(excerpt("äöü", 3), "äöü");
        assert_eq!(excerpt("ä\u{1b}\nöü", 4), "ä  ö…");
    }
}
