//! Prepares text from a server or a user for a log, an event, a condition or a plan.

use std::cmp::Reverse;

const HIDDEN: &str = "[hidden]";
const MAX_TEXT_CHARACTERS: usize = 500;
/// No name or tag is this long. A longer word is probably a key or encoded user data.
const MAX_WORD_BYTES: usize = 160;
/// Shorter lines of a secret, such as `fi` in a script, are too common to hide.
const MIN_SECRET_LINE_BYTES: usize = 8;

/// Returns a server's text as one short line. It hides each of `secrets`, each line of a secret, and any
/// word that is long enough to be a secret in another encoding.
pub fn redact(text: &str, secrets: &[&str]) -> String {
    let lines = secrets.iter().flat_map(|secret| secret.lines()).map(str::trim);
    let mut hidden: Vec<&str> = lines.filter(|line| line.len() >= MIN_SECRET_LINE_BYTES).collect();
    hidden.extend(secrets.iter().filter(|secret| !secret.is_empty()));
    // One secret can contain another. Hiding the shorter first would leave the rest of the longer visible.
    hidden.sort_by_key(|secret| Reverse(secret.len()));
    let text = hidden.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN));
    let words = text.split_whitespace().map(|word| if word.len() > MAX_WORD_BYTES { HIDDEN } else { word });
    // A reply can have millions of words, and each fills at least one character of the excerpt.
    excerpt(&words.take(MAX_TEXT_CHARACTERS).collect::<Vec<_>>().join(" "), MAX_TEXT_CHARACTERS)
}

/// Returns at most `limit` characters from the start of `text`, with control characters replaced by spaces.
pub fn excerpt(text: &str, limit: usize) -> String {
    let mut characters = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    let start: String = characters.by_ref().take(limit).collect();
    if characters.next().is_some() { start + "…" } else { start }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_a_secret_is_hidden_unless_it_is_very_short() {
        let user_data = "#cloud-config\n  token: abc.def\nfi\n";
        assert_eq!(redact("bad line 'token: abc.def' in file", &[user_data]), "bad line '[hidden]' in file");
    }

    #[test]
    fn a_secret_that_contains_another_is_hidden_completely() {
        assert_eq!(redact("got key-and-more, key", &["key", "", "key-and-more"]), "got [hidden], [hidden]");
    }

    #[test]
    fn a_very_long_word_is_hidden_and_line_breaks_are_removed() {
        let message = format!("key the-key,\nbad \"data:,{}\" here", "LS0t".repeat(50));
        assert_eq!(redact(&message, &["the-key"]), "key [hidden], bad [hidden] here");
    }

    #[test]
    fn long_text_is_cut_between_characters_and_terminal_codes_are_dropped() {
        assert_eq!(excerpt("äöü", 3), "äöü");
        assert_eq!(excerpt("ä\u{1b}\nöü", 4), "ä  ö…");
        assert_eq!(redact(&"ä ".repeat(1000), &[]).chars().count(), MAX_TEXT_CHARACTERS + 1);
    }
}
