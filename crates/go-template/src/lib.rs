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
    let scan = Scan::of(source);
    let copies = scan.operands.max(1) * if scan.has_calls { MAX_CALL_DEPTH } else { 1 };
    let value_bytes = MAX_OUTPUT_BYTES.min(MAX_VALUE_BYTES / copies);
    if scan.recursions > MAX_RECURSIONS {
        return Err(TemplateError::TooComplex);
    }
    if scan.longest_string > value_bytes {
        return Err(TemplateError::StringTooLong { limit: value_bytes });
    }
    if scan.has_misread_escape {
        return Err(TemplateError::UnsupportedEscape);
    }
    let (source, (sender, rendered)) = (source.to_owned(), oneshot::channel());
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
    let texts: Vec<_> = arguments.iter().map(Value::to_string).collect();
    let format = texts.first().map_or("", String::as_str);
    // A `*` takes a width from the arguments.
    let with_widths = if format.contains('*') { &texts[..] } else { &texts[..texts.len().min(1)] };
    let numbers = with_widths.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_digit()));
    let widths = numbers.filter_map(|digits| digits.parse().ok()).map(|width| MAX_OUTPUT_BYTES.min(width));
    let widest = widths.chain(texts.iter().skip(1).map(String::len)).max().unwrap_or(0);
    if format.matches('%').count() * widest > MAX_VALUE_BYTES {
        return Err(FuncError::Generic("printf would build too large a string".into()));
    }
    gtmpl_ng::funcs::printf(arguments)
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

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn text_without_an_action_is_left_as_it_is(text in "[^{]{0,40}") {
            prop_assert_eq!(rendered(&text), Ok(text));
        }
    }
}
