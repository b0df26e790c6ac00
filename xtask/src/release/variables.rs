//! Rewrites clusterctl's variables so that each value stays the text that the user typed.
//!
//! clusterctl pastes values into a file before it parses the YAML, and kustomize drops any quotes that the
//! source had. So this module runs on kustomize's output, line by line, which also reaches embedded files.
//! A variable must be written in one of these forms. Any other form is an error.
//!
//! | Written in `deploy/` | Released as |
//! |---|---|
//! | `key: ${A}-suffix`, `- ${A:=default}` | A literal block |
//! | `key: ${A_COUNT}`, `key: ${A_PORT}` | Unchanged, because the value is a number |
//! | `key: ${A:=""}` (optional), `key: ${A:=}` (required) | A literal block, or no field if the value is empty |
//! | `name="${A}"`, at the top of a shell script | A quoted here-document |
//! | `"${A}": ...` in YAML, `key = "${A}"` and `[section "${A}"]` in an INI file | Unchanged. Generation fails on a backslash or double quote that the expression does not escape |

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

const NUMBER_SUFFIXES: [&str; 2] = ["_COUNT", "_PORT"];

/// The characters that are special between double quotes: each one's name, and its spelling in a pattern.
const SPECIAL_IN_QUOTES: [(&str, &str); 2] = [("backslash", r"\\"), ("double_quote", "\"")];

/// Returns the manifests with every variable protected.
pub fn protect(manifests: &str) -> Result<String> {
    let mut output = Output::default();
    for line in manifests.lines() {
        output.add(line).with_context(|| format!("cannot keep the value as text in `{}`", line.trim()))?;
    }
    Ok(output.finish())
}

#[derive(Default)]
struct Output {
    /// The original expressions of the fields that are left out when empty.
    declarations: BTreeSet<String>,
    lines: Vec<String>,
    /// Documents that make generation fail on a value that cannot be escaped.
    checks: BTreeSet<String>,
}

impl Output {
    fn add(&mut self, line: &str) -> Result<()> {
        let text = line.trim_start();
        if !text.contains("${") {
            self.lines.push(line.into());
        } else if let Some((name, value)) = shell_assignment(text) {
            let indent = &line[..line.len() - text.len()];
            let lines = [&format!("IFS= read -r {name} <<'END_OF_VALUE'"), value, "END_OF_VALUE"];
            self.lines.extend(lines.map(|line| format!("{indent}{line}")));
        } else if text.contains(" = \"") || text.starts_with('[') || text.ends_with("\":") {
            self.check_quoted(text);
            self.lines.push(line.into());
        } else if let Some((start, value)) = yaml_scalar(line) {
            self.check_quoted(start);
            self.add_scalar(start, value)?;
        } else {
            bail!("write the variable in a form that {} describes", file!());
        }
        Ok(())
    }

    /// `start` is the line up to the value: indentation, dashes and key.
    fn add_scalar(&mut self, start: &str, value: &str) -> Result<()> {
        let name = expressions(value).next().map_or("", |(name, _)| name);
        if NUMBER_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) && value.starts_with("${") {
            self.lines.push(format!("{start}{value}"));
            return Ok(());
        }
        let is_list_item = start.trim() == "-";
        let before_parent: &[char] = if is_list_item { &[' '] } else { &[' ', '-'] };
        let indent = start.len() - start.trim_start_matches(before_parent).len();
        // The explicit indentation keeps a value's leading spaces.
        let block = format!("{start}|2-\n{:indent$}  ", "");
        if ![format!("${{{name}:=\"\"}}"), format!("${{{name}:=}}")].iter().any(|form| form == value) {
            self.lines.push(block + value);
            return Ok(());
        }

        // An empty list is left out together with its key, which is the previous line.
        let field = if is_list_item { self.lines.pop().unwrap_or_default() + "\n" + &block } else { block };
        ensure!(!field.trim_start().starts_with('-'), "the first field of a list item cannot be left out");
        // clusterctl has no conditions, so a replacement stands in for one. The pattern matches the whole
        // value, unless the value is empty. Appending to the previous line leaves no blank line behind.
        let previous = self.lines.last_mut().context("the first line cannot be left out")?;
        previous.push_str(&replace(name, &format!("${{{name}:=-}}"), &format!("\n{field}")));
        // kubeadm's bootstrap provider writes an SSH key into YAML without quotes. There ": " in the key's
        // comment would turn the key into a map, and the host would get no key or no bootstrap data at all.
        let operation = if name.ends_with("_AUTHORIZED_KEY") { "//: /:" } else { "" };
        previous.push_str(&["${", name, operation, "}"].concat());
        self.declarations.insert(value.into());
        Ok(())
    }

    fn check_quoted(&mut self, text: &str) {
        for (name, operation) in expressions(text) {
            let unescaped = SPECIAL_IN_QUOTES
                .into_iter()
                .filter(|(_, pattern)| !operation.starts_with(&format!("//{pattern}/")));
            self.checks.extend(unescaped.map(|character| refuse(name, character)));
        }
    }

    /// The declarations come first, because clusterctl takes a variable's default from its first use.
    fn finish(self) -> String {
        let declarations = self.declarations.into_iter().map(|form| format!("# Left out if empty: {form}"));
        declarations.chain(self.lines).chain(self.checks).map(|line| line + "\n").collect()
    }
}

/// The name of each variable in a text, and what follows the name.
fn expressions(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("${").skip(1).map(|rest| rest.split_at(rest.find([':', '/', '}']).unwrap_or(rest.len())))
}

/// Splits `name="value"`. The value must have no shell expansion, since a here-document would not expand it.
fn shell_assignment(text: &str) -> Option<(&str, &str)> {
    let (name, value) = text.strip_suffix('"')?.split_once("=\"")?;
    let is_name = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    (is_name && !value.replace("${", "").contains(['$', '`', '"', '\\'])).then_some((name, value))
}

/// Splits `key: value` or `- value` before the value, if that is an unquoted word.
fn yaml_scalar(line: &str) -> Option<(&str, &str)> {
    let (start, value) = line.split_at(line.rfind(' ')? + 1);
    let key = start.trim_start_matches([' ', '-']).trim_end();
    let is_field = key.ends_with(':') && !key.contains(' ') && (key.starts_with('"') || !key.contains("${"));
    ((is_field || start.trim() == "-") && !value.starts_with(['"', '\'', '[', '{'])).then_some((start, value))
}

/// The expression for a variable's value, with the first match of `pattern` replaced.
fn replace(name: &str, pattern: &str, replacement: &str) -> String {
    format!("${{{name}/{pattern}/{replacement}}}")
}

/// A YAML document that is only a comment, unless the variable contains the character. Then it is an
/// undefined alias, and clusterctl fails with the alias's name as the message.
///
/// clusterctl prints the document that it cannot parse. The value may be a password, so the alias replaces
/// all of it.
fn refuse(name: &str, (character_name, character): (&str, &str)) -> String {
    let doubled = format!("${{{name}//{character}/{character}{character}}}");
    // This is the whole value if the value contains the character. Otherwise it is the character, which
    // then matches nothing.
    let pattern = replace(name, &doubled, character);
    let alias = format!("\n*{name}_must_not_contain_a_{character_name}_because_clusterctl_cannot_escape_it");
    format!("---\n# {}", replace(name, &pattern, &alias))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_becomes_a_literal_block_and_a_number_does_not() -> Result<()> {
        assert_eq!(protect("  - key: ${A}-b")?, "  - key: |2-\n      ${A}-b\n");
        assert_eq!(protect("- ${A}")?, "- |2-\n  ${A}\n");
        assert_eq!(protect("port: ${A_PORT:=1}")?, "port: ${A_PORT:=1}\n");
        Ok(())
    }

    #[test]
    fn a_variable_that_cannot_be_protected_is_an_error() {
        for line in [
            "key: a ${A}",
            "key: '${A}'",
            "key: [\"${A}\"]",
            "${A}.key: b",
            "curl \"${A}\"",
            "url=\"$base/${A}\"",
            "list:\n- key: ${A:=\"\"}",
        ] {
            assert!(protect(line).is_err(), "{line}");
        }
    }
}
