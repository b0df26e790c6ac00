//! Scans a template before it is parsed, for input that would crash the engine or that it would misread.

/// What the actions of a template contain. Text outside of actions, and comments, are not counted.
#[derive(Debug, Default, PartialEq)]
pub struct Scan {
    /// The parentheses and `else` branches. The parser recurses on each of them.
    pub recursions: usize,
    /// The actions, variables, fields and parentheses. Each of them can hold its own copy of a value.
    pub operands: usize,
    /// Whether there is a `template` or `block` action, through which the template may call itself.
    pub has_calls: bool,
    /// The length in bytes of the longest string literal.
    pub longest_string: usize,
    /// Whether a string literal has an escape that the engine would decode wrongly.
    pub has_misread_escape: bool,
    /// The line of the first `\x` or `\u` escape that lacks a digit. The engine would hang or panic on it.
    pub line_of_broken_escape: Option<usize>,
    /// The bytes of the actions, without what their strings enclose. The parse tree grows with them.
    pub action_bytes: usize,
}

impl Scan {
    /// Also returns the source with its strings [`respelled`]. The counts hold only for that text, because
    /// in the original the engine can see an action where the scan sees a string.
    pub fn of(source: &str) -> (Self, String) {
        let (mut scan, mut rest) = (Self::default(), next_action(source.as_bytes()));
        let (mut for_engine, mut copied) = (String::new(), 0);
        loop {
            scan.has_calls |= rest.starts_with(b"template") || rest.starts_with(b"block");
            scan.recursions += usize::from(rest.starts_with(b"(") || rest.starts_with(b"else"));
            scan.operands += usize::from(matches!(rest, [b'$' | b'.' | b'(', ..] | [b'}', b'}', ..]));
            rest = match rest {
                [] => return (scan, for_engine + &source[copied..]),
                [b'}', b'}', text @ ..] => {
                    scan.action_bytes += "{{}}".len();
                    next_action(text)
                }
                [quote @ (b'"' | b'\'' | b'`'), opened @ ..] => {
                    let (string, after) = split_at(opened, &[*quote], *quote != b'`');
                    let start = source.len() - opened.len();
                    for_engine.push_str(&source[copied..start]);
                    copied = start + string.len();
                    scan.action_bytes += 2;
                    scan.longest_string = scan.longest_string.max(string.len());
                    let string = respelled(&source[start..copied], *quote);
                    scan.check_escapes(string.as_bytes(), &source[..start]);
                    for_engine.push_str(&string);
                    after
                }
                [_, more @ ..] => {
                    scan.action_bytes += 1;
                    more
                }
            };
        }
    }

    /// After a `\x` or `\u` escape, the engine decodes the rest of the string as escapes of the same kind, for
    /// as long as enough bytes remain. It turns `"\x41bc12"` into `"A\x12"`.
    fn check_escapes(&mut self, string: &[u8], source_before: &str) {
        let mut rest = string;
        while let [kind, more @ ..] = split_at(rest, b"\\", false).1 {
            rest = more;
            let digits = match kind {
                b'x' => 2,
                b'u' => 4,
                _ => continue,
            };
            match more.split_at_checked(digits) {
                Some((number, next)) if number.iter().all(u8::is_ascii_hexdigit) => {
                    self.has_misread_escape |= next.len() >= digits + 2 && !next.starts_with(&[b'\\', *kind]);
                }
                _ => _ = self.line_of_broken_escape.get_or_insert_with(|| source_before.split('\n').count()),
            }
        }
    }
}

/// Returns what follows the next `{{`. A comment is skipped only there, because anywhere else the engine
/// reads `/*` as part of the action.
fn next_action(text: &[u8]) -> &[u8] {
    match split_at(text, b"{{", false).1 {
        [b'/', b'*', comment @ ..] | [b'-', b' ' | b'\t' | b'\r' | b'\n', b'/', b'*', comment @ ..] => {
            split_at(comment, b"*/", false).1
        }
        action => action,
    }
}

/// Spells the content of a string so that the engine reads it as Go reads the original. The engine decodes
/// escapes even in a raw string, and takes the quote after an escaped backslash as escaped too.
fn respelled(string: &str, quote: u8) -> String {
    if quote == b'`' {
        return string.replace('\\', r"\\");
    }
    string.strip_suffix(r"\\").map_or_else(|| string.to_owned(), |start| format!(r"{start}\x5c"))
}

/// Returns the text before and after the first `end`. With `escapes`, a backslash hides the next byte.
fn split_at<'a>(text: &'a [u8], end: &[u8], escapes: bool) -> (&'a [u8], &'a [u8]) {
    let mut index = 0;
    while index < text.len() && !text[index..].starts_with(end) {
        index += if escapes && text[index] == b'\\' { 2 } else { 1 };
    }
    (text.get(..index).unwrap_or(text), text.get(index + end.len()..).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_actions_are_counted() {
        let (scan, _) =
            Scan::of(r#"$(a) else block {{ `(}}` "\"(}}" '(' (.a) }} ( {{/* ( }} */}} {{ else }}"#);
        assert_eq!(
            scan,
            Scan { recursions: 2, operands: 5, longest_string: 5, action_bytes: 33, ..Scan::default() }
        );
    }
}
