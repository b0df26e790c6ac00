//! The syntax of an AWS config file.
//!
//! The SDK's parser is not used, because it is tied to credential providers that run programs and read files.

use std::collections::BTreeMap;

use keelson_cloud::secret_text;

use super::invalid_secret::InvalidSecret;

pub(super) type Profile = BTreeMap<String, String>;
pub(super) type Profiles = BTreeMap<String, Profile>;

/// An error never quotes the file, which contains secrets.
pub(super) fn parse(text: &str) -> Result<Profiles, InvalidSecret> {
    let (mut profiles, mut current) = (Profiles::new(), None);
    for (index, line) in text.lines().enumerate() {
        let line = without_comment(line).trim();
        let malformed =
            |what: &str| InvalidSecret::Malformed(format!("line {} of `aws_config` {what}", index + 1));
        if line.is_empty() {
            continue;
        }
        if let Some(header) = line.strip_prefix('[') {
            let header = header.strip_suffix(']').ok_or_else(|| malformed("lacks a closing bracket"))?;
            let words = header.split_whitespace().collect::<Vec<_>>().join(" ");
            current = Some(words.strip_prefix("profile ").unwrap_or(&words).to_owned());
            continue;
        }
        let (key, value) = line.split_once('=').ok_or_else(|| malformed("is not of the form key = value"))?;
        let profile = current.clone().ok_or_else(|| malformed("comes before any [profile]"))?;
        // A pasted value can bring its own byte order mark, and quotes can enclose a line end or only blanks.
        let value = secret_text(unquoted(value.trim()).as_bytes()).unwrap_or_default();
        profiles.entry(profile).or_default().insert(key.trim().to_ascii_lowercase(), value.into());
    }
    Ok(profiles)
}

/// A comment starts at the beginning of a line or after white space. Elsewhere, `#` and `;` are part of the
/// value.
fn without_comment(line: &str) -> &str {
    let mut marks = line.match_indices(['#', ';']).map(|(at, _)| &line[..at]);
    marks.find(|before| before.is_empty() || before.ends_with([' ', '\t'])).unwrap_or(line)
}

fn unquoted(value: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_cleaned_like_a_key_of_the_secret() {
        for (value, cleaned) in [("\u{feff}s3cr3t", "s3cr3t"), ("'s3cr3t\r'", "s3cr3t"), ("'  '", "")] {
            let profiles = parse(&format!("[default]\nkey = {value}")).unwrap();
            assert_eq!(profiles["default"]["key"], cleaned, "{value:?}");
        }
    }
}
