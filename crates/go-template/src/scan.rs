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
}

impl Scan {
    pub fn of(source: &str) -> Self {
        let (mut scan, mut rest) = (Self::default(), split_at(source.as_bytes(), b"{{", false).1);
        loop {
            scan.has_calls |= rest.starts_with(b"template") || rest.starts_with(b"block");
            scan.recursions += usize::from(rest.starts_with(b"(") || rest.starts_with(b"else"));
            scan.operands += usize::from(matches!(rest, [b'$' | b'.' | b'(', ..] | [b'}', b'}', ..]));
            rest = match rest {
                [] => return scan,
                [b'}', b'}', text @ ..] => split_at(text, b"{{", false).1,
                [b'/', b'*', comment @ ..] => split_at(comment, b"*/", false).1,
                [quote @ (b'"' | b'\'' | b'`'), opened @ ..] => {
                    let (string, after) = split_at(opened, &[*quote], *quote != b'`');
                    scan.longest_string = scan.longest_string.max(string.len());
                    scan.has_misread_escape |= *quote == b'"' && has_misread_escape(string);
                    after
                }
                [_, more @ ..] => more,
            };
        }
    }
}

/// Returns the text before and after the first `end`. With `escapes`, a backslash hides the next byte.
fn split_at<'a>(text: &'a [u8], end: &[u8], escapes: bool) -> (&'a [u8], &'a [u8]) {
    let mut index = 0;
    while index < text.len() && !text[index..].starts_with(end) {
        index += if escapes && text[index] == b'\\' { 2 } else { 1 };
    }
    (text.get(..index).unwrap_or(text), text.get(index + end.len()..).unwrap_or_default())
}

/// After a `\x` or `\u` escape, the engine decodes the rest of the string as escapes of the same kind, for
/// as long as enough bytes remain. It turns `"\x41bc12"` into `"A\x12"`.
fn has_misread_escape(string: &[u8]) -> bool {
    let mut rest = string;
    loop {
        rest = split_at(rest, b"\\", false).1;
        let is_misread = |kind: &[u8], width: usize| {
            rest.starts_with(&kind[1..])
                && rest.get(width - 1..).is_some_and(|next| next.len() >= width && !next.starts_with(kind))
        };
        if is_misread(br"\x", 4) || is_misread(br"\u", 6) {
            return true;
        }
        let [_, more @ ..] = rest else { return false };
        rest = more;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_actions_are_counted() {
        let scan = Scan::of(r#"$(a) else block {{ `(}}` "\"(}}" '(' (.a) }} ( {{/* ( }} */}} {{ else }}"#);
        assert_eq!(scan, Scan { recursions: 2, operands: 5, longest_string: 5, ..Scan::default() });
    }
}
