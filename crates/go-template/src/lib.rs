//! Renders users' templates in the syntax of Go's `text/template`, with limits on time and memory.
//!
//! Errors give a line number but never the engine's own message, which would quote the template and its
//! values.

mod scan;

use std::time::Duration;

use gtmpl_ng::{Context, ExecError, Limits, ParseError, Template};
pub use gtmpl_ng::{Func, FuncError, Value};
use tokio::sync::oneshot;

use self::scan::Scan;

/// The size limit of a Secret.
const MAX_OUTPUT_BYTES: usize = 1024 * 1024;
/// The most that all values together may hold at one time. The engine limits each value but not their
/// number, so this is divided evenly among the operands of a template.
const MAX_VALUE_BYTES: usize = 8 * 1024 * 1024;
/// The engine's limit on nested `template` calls. Each level has its own variables.
const MAX_CALL_DEPTH: usize = 100;
const MAX_ITERATIONS: usize = 10_000;
/// Stops templates that are slow although they stay within the other limits. Real templates take
/// milliseconds.
const MAX_TIME: Duration = Duration::from_secs(5);
/// The parser recurses on each parenthesis and each `else if`, and has no limit of its own for them.
const MAX_RECURSIONS: usize = 500;
/// The parse tree takes about 400 bytes of memory for each byte of an action.
const MAX_ACTION_BYTES: usize = 32 * 1024;
/// The engine may search the rest of the format for each verb of a `printf`.
const MAX_VERBS: usize = 1000;
/// The engine passes a precision on to Rust's formatting, which panics if it does not fit in 16 bits.
const MAX_PRECISION: usize = 65_000;
/// Enough stack for `MAX_RECURSIONS` levels in a debug build. Only the pages that are used take up memory.
const STACK_BYTES: usize = 64 * 1024 * 1024;

/// Why a template could not be rendered. Each message continues a sentence whose subject is the template.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TemplateError {
    /// The template does not parse.
    #[error("is not a valid Go template{}", at(*.line))]
    Syntax {
        /// The line of the error, if that is known.
        line: Option<usize>,
    },
    /// Parsing the template could overflow the stack.
    #[error("has more than {MAX_RECURSIONS} parentheses and else branches in its actions")]
    TooComplex,
    /// Parsing the template could exhaust the memory.
    #[error("has more than {} KiB of actions, not counting their strings", MAX_ACTION_BYTES >> 10)]
    TooManyActions,
    /// Copies of one of the template's strings could exhaust the memory.
    #[error("has a string of more than {limit} bytes, which is the most that its number of actions allows")]
    StringTooLong {
        /// The longest string that this template may have.
        limit: usize,
    },
    /// The engine would decode one of the template's strings wrongly.
    #[error(
        r"has a string with text after a \x or \u escape, which is not supported; write the character itself"
    )]
    UnsupportedEscape,
    /// The template parses, but an action fails or a limit is exceeded.
    #[error(
        "cannot be rendered{}: an action fails, or it exceeds {MAX_ITERATIONS} loop turns or {} MiB of output",
        at(*.line),
        MAX_OUTPUT_BYTES >> 20
    )]
    Execution {
        /// The line of the error, if that is known.
        line: Option<usize>,
    },
    /// A temporary failure that is not the template's fault. A retry may succeed.
    #[error("cannot be rendered now: no thread could be started")]
    NoThread,
}

fn at(line: Option<usize>) -> String {
    line.map(|line| format!(" at line {line}")).unwrap_or_default()
}

/// Renders `source` with Go's built-in functions and `functions`. It runs on a thread of its own, so
/// that a slow template holds up no other pass.
pub async fn render(
    source: &str,
    data: Value,
    functions: &'static [(&'static str, Func)],
) -> Result<String, TemplateError> {
    let (scan, source) = Scan::of(source);
    let copies = scan.operands.max(1) * if scan.has_calls { MAX_CALL_DEPTH } else { 1 };
    let value_bytes = MAX_OUTPUT_BYTES.min(MAX_VALUE_BYTES / copies);
    if scan.recursions > MAX_RECURSIONS {
        return Err(TemplateError::TooComplex);
    }
    if scan.action_bytes > MAX_ACTION_BYTES {
        return Err(TemplateError::TooManyActions);
    }
    if scan.longest_string > value_bytes {
        return Err(TemplateError::StringTooLong { limit: value_bytes });
    }
    if let line @ Some(_) = scan.line_of_broken_escape {
        return Err(TemplateError::Syntax { line });
    }
    if scan.has_misread_escape {
        return Err(TemplateError::UnsupportedEscape);
    }
    let (sender, rendered) = oneshot::channel();
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread
        .spawn(move || sender.send(execute(source, data, functions, value_bytes)))
        .map_err(|_| TemplateError::NoThread)?;
    rendered.await.unwrap_or(Err(TemplateError::Execution { line: None }))
}

fn execute(
    source: String,
    data: Value,
    functions: &[(&str, Func)],
    value_bytes: usize,
) -> Result<String, TemplateError> {
    let limits = Limits::default()
        .with_output_bytes(MAX_OUTPUT_BYTES)
        .with_function_output(value_bytes)
        .with_total_iterations(MAX_ITERATIONS)
        .with_deadline(MAX_TIME);
    let mut template = Template::with_limits(limits);
    template.add_func("printf", bounded_printf);
    template.add_funcs(functions);
    template.parse(source).map_err(|error| match error {
        ParseError::WithContext(context, _) => TemplateError::Syntax { line: Some(context.line) },
        _ => TemplateError::Syntax { line: None },
    })?;
    template.render(&Context::from(data)).map_err(|error| match error {
        ExecError::Structured(error) => TemplateError::Execution { line: Some(error.context.line) },
        _ => TemplateError::Execution { line: None },
    })
}

/// The engine measures the result of `printf` only after building it, and every verb can repeat an argument
/// or pad to a width. So this refuses a call if its verbs, each as wide as possible, would be too large.
fn bounded_printf(arguments: &[Value]) -> Result<Value, FuncError> {
    let Some((Value::String(format), values)) = arguments.split_first() else {
        return gtmpl_ng::funcs::printf(arguments);
    };
    let refuse = |why: &str| Err(FuncError::Generic(format!("printf has {why}")));
    if format.matches('%').count() > MAX_VERBS {
        return refuse("too many verbs");
    }
    let longest = values.iter().map(|value| value.to_string().len()).max().unwrap_or(0);
    let parts = values.iter().map(padded_parts).max().unwrap_or(0);
    let numbers =
        values.iter().filter_map(|it| if let Value::Number(number) = it { number.as_i64() } else { None });
    // A `*` takes a width or a precision from the arguments. The engine ignores one above a million.
    let largest = numbers.map(i64::unsigned_abs).filter(|&it| it <= 1_000_000).max().unwrap_or(0);
    let size = |flags: &str| {
        let numbers = flags.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
        let numbers = numbers.map(|digits| digits.parse().unwrap_or(u64::MAX));
        let size = numbers.chain(flags.contains('*').then_some(largest)).max().unwrap_or(0);
        usize::try_from(size).unwrap_or(usize::MAX)
    };
    let mut total = 0_usize;
    for directive in format.split('%').skip(1) {
        let verb = directive.trim_start_matches(|c: char| c.is_ascii_digit() || "#+- .*[]".contains(c));
        let flags = &directive[..directive.len() - verb.len()];
        if flags.split_once('.').is_some_and(|(_, precision)| size(precision) > MAX_PRECISION) {
            return refuse("too high a precision");
        }
        // `%# x` writes five bytes for each byte, and `%q` up to four.
        let text = if verb.starts_with(['x', 'X', 'q']) { 5 * longest } else { longest };
        total = total.saturating_add(size(flags).saturating_mul(parts).max(text));
    }
    if total > MAX_VALUE_BYTES {
        return refuse("too large a result");
    }
    gtmpl_ng::funcs::printf(arguments)
}

/// How often `printf` applies a width to the value. It pads each key and each item by itself.
fn padded_parts(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(padded_parts).sum(),
        Value::Map(entries) | Value::Object(entries) => entries.values().map(|it| 1 + padded_parts(it)).sum(),
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;

    fn seeded() -> ProptestConfig {
        let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
        ProptestConfig { rng_seed, failure_persistence: None, ..ProptestConfig::default() }
    }

    fn rendered(source: &str) -> Result<String, TemplateError> {
        let data = HashMap::from([("v".to_owned(), "v1.31.2".to_owned())]);
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(render(
            source,
            data.into(),
            &[],
        ))
    }

    /// The expected texts are what Go 1.26 renders.
    #[test]
    fn templates_render_as_in_go() {
        let cases = [
            ("id: {{ `{{ v1.instance_id }}` }}", "id: {{ v1.instance_id }}"),
            ("{{ .v }} {{ .absent }}", "v1.31.2 <no value>"),
            ("a \n {{- .v -}} \n b", "av1.31.2b"),
            ("{{/* note */}}x{{- /* note */ -}} y", "xy"),
            (r#"{{ "<a>\t\"&\u00e9" }}"#, "<a>\t\"&é"),
            ("{{ if .absent }}a{{ else if .v }}b{{ else }}c{{ end }}", "b"),
            ("{{ with .v }}{{ slice . 1 5 }}{{ end }}", "1.31"),
            ("{{ range $k, $v := . }}{{ $k }}={{ $v }}{{ end }}", "v=v1.31.2"),
            (r#"{{ .v | printf "%q" }} {{ or .absent "none" }}"#, r#""v1.31.2" none"#),
            (r#"{{ define "t" }}[{{ . }}]{{ end }}{{ template "t" 7 }}"#, "[7]"),
            ("}} {% jinja %} ${X} é\r\n", "}} {% jinja %} ${X} é\r\n"),
            ("", ""),
        ];
        for (source, expected) in cases {
            assert_eq!(rendered(source).as_deref(), Ok(expected), "{source}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused_with_its_line() {
        for action in
            ["{{ ds.meta_data.hostname }}", "{{ end }}", "{{ if false }}{{ upper }}{{ end }}", "{{ $x }}"]
        {
            let error = rendered(&format!("first\n{action}\nlast"));
            assert_eq!(error, Err(TemplateError::Syntax { line: Some(2) }), "{action}");
        }
        assert_eq!(rendered("\n\n{{ len .absent }}"), Err(TemplateError::Execution { line: Some(3) }));
    }

    fn parenthesised(depth: usize) -> String {
        format!("{{{{ {}1{} }}}}", "(".repeat(depth), ")".repeat(depth))
    }

    fn chained(length: usize) -> String {
        format!("{{{{ if 0 }}}}{}{{{{ end }}}}", "{{ else if 0 }}".repeat(length))
    }

    #[test]
    fn a_template_cannot_exhaust_the_process() {
        let runaways = [
            r#"{{ define "r" }}{{ template "r" . }}{{ end }}{{ template "r" . }}"#.to_owned(),
            "{{ range 1000000000 }}{{ end }}".to_owned(),
            r#"{{ $x := "ab" }}{{ range 60 }}{{ $x = print $x $x }}{{ end }}"#.to_owned(),
            r#"{{ range 100 }}{{ printf "%900000s" "" }}{{ end }}"#.to_owned(),
            "{{ if 1 }}".repeat(50_000),
            parenthesised(50_000),
            chained(50_000),
        ];
        for source in runaways {
            assert!(rendered(&source).is_err(), "{}", &source[..30]);
        }
    }

    #[test]
    fn copies_of_a_value_are_limited_in_total() {
        let large = r#"{{ $x := printf "%900000s" "" }}"#;
        assert_eq!(rendered(&format!("{large}{{{{ len $x }}}}")).as_deref(), Ok("900000"));
        let (string, copies) = ("a".repeat(100_000), "{{ $y := $x }}".repeat(100));
        for source in [
            format!("{large}{copies}"),
            format!("{{{{ $x := `{string}` }}}}{copies}"),
            format!(r#"{{{{ block "r" `{string}` }}}}{{{{ $x := . }}}}{{{{ end }}}}"#),
        ] {
            assert!(rendered(&source).is_err(), "{}", &source[..30]);
        }
        for (verb, argument) in
            [("%[1]s", Value::from(string)), ("%100000[1]d", 1.into()), ("%[1]*[1]d", 100_000.into())]
        {
            assert!(bounded_printf(&[verb.repeat(100).into(), argument]).is_err(), "{verb}");
        }
    }

    #[test]
    fn an_escape_is_decoded_as_in_go_or_refused() {
        let string = |text: &str| rendered(&format!(r#"{{{{ "{text}" }}}}"#));
        for text in [r"\x41bc12", r"\u00e9 a2024", r"\t\x41\x42 more"] {
            assert_eq!(string(text), Err(TemplateError::UnsupportedEscape), "{text}");
        }
        for (text, decoded) in [(r"\x41\x42c", "ABc"), (r"caf\u00e9s", "cafés"), (r"\\x41bc12", r"\x41bc12")]
        {
            assert_eq!(string(text).as_deref(), Ok(decoded), "{text}");
        }
    }

    #[test]
    fn the_stack_holds_whatever_the_limit_lets_through() {
        for source in [parenthesised(MAX_RECURSIONS), chained(MAX_RECURSIONS)] {
            assert_ne!(rendered(&source), Err(TemplateError::TooComplex));
        }
    }

    #[test]
    fn an_escape_that_lacks_a_digit_is_a_syntax_error() {
        for literal in [r#""\xaé""#, r#""\u000é""#, r#""\x+1""#, r#""\x""#, r#""\u00h""#, r#""\x41\x4""#] {
            let error = rendered(&format!("first\n{{{{ {literal} }}}}"));
            assert_eq!(error, Err(TemplateError::Syntax { line: Some(2) }), "{literal}");
        }
    }

    #[test]
    fn a_backslash_is_plain_in_a_raw_string_and_may_end_any_string() {
        for (literal, text) in [
            (r"`a\nb`", r"a\nb"),
            (r"`\d\x\`", r"\d\x\"),
            (r#""C:\\""#, r"C:\"),
            (r#""\\\\""#, r"\\"),
            (r"'\\'", "92"),
        ] {
            assert_eq!(rendered(&format!("{{{{ {literal} }}}}")).as_deref(), Ok(text), "{literal}");
        }
    }

    #[test]
    fn a_string_that_ends_in_a_backslash_hides_no_parentheses() {
        let (open, close) = ("(".repeat(400_000), ")".repeat(400_000));
        let source = format!(r#"{{{{ print "\\" " {open}1{close} }}}}"#);
        assert_eq!(rendered(&source), Err(TemplateError::Syntax { line: Some(1) }));
    }

    #[test]
    fn the_size_of_the_actions_is_limited_but_not_that_of_text_and_comments() {
        let commas = ",".repeat(40_000);
        for source in [
            "{{1}}".repeat(7000),
            format!("{{{{ 1{} }}}}", "|or".repeat(11_000)),
            format!("{{{{ 1 /*{commas}*/}}}}"),
        ] {
            let error = rendered(&source).err().map(|error| error.to_string());
            assert_eq!(error.as_deref(), Some("has more than 32 KiB of actions, not counting their strings"));
        }
        assert_eq!(rendered(&"{{1}}".repeat(6000)), Ok("1".repeat(6000)));
        assert_eq!(rendered(&format!("{commas}{{{{- /*{commas}*/}}}}")), Ok(commas));
    }

    #[test]
    fn printf_refuses_a_call_before_it_costs_too_much() {
        let map = HashMap::from([("a".to_owned(), 1), ("b".to_owned(), 2)]);
        for (format, argument) in [
            ("%9999999d".to_owned(), Value::from(1)),
            ("%900000[1]v".repeat(3), map.into()),
            ("%# [1]x".repeat(8), "a".repeat(300_000).into()),
            ("%[".repeat(1001), 1.into()),
            ("%.70000U".to_owned(), 1.into()),
            ("%.70000g".to_owned(), 1.5.into()),
            ("%.70000s".to_owned(), 1.5.into()),
            ("%.[1]*[1]g".to_owned(), 70_000.into()),
        ] {
            assert!(bounded_printf(&[format.as_str().into(), argument]).is_err(), "{}", &format[..8]);
        }
        assert_eq!(
            rendered(r#"{{ printf "%s 123456789012 %03d" "a" 7 }}"#).as_deref(),
            Ok("a 123456789012 007")
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn text_without_an_action_is_left_as_it_is(text in "[^{]{0,40}") {
            prop_assert_eq!(rendered(&text), Ok(text));
        }
    }
}
