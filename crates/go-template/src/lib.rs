//! Go's `text/template`, for templates that users write, within limits.
//!
//! Errors give a line and never the engine's own text, which quotes the template and its values.

use std::time::Duration;

use gtmpl_ng::{Context, ExecError, Limits, ParseError, Template};
pub use gtmpl_ng::{Func, FuncError, Value};
use tokio::sync::oneshot;

/// As much as a Secret holds.
const MAX_OUTPUT_BYTES: usize = 1024 * 1024;
const MAX_ITERATIONS: usize = 10_000;
/// A backstop for templates that call each other without a loop. Real ones take milliseconds.
const MAX_TIME: Duration = Duration::from_secs(5);
/// The parser recurses on each parenthesis and each `else if`, and has no limit of its own for them.
const MAX_RECURSIONS: usize = 500;
/// Room for that many levels in a debug build. Only what is touched is ever resident.
const STACK_BYTES: usize = 64 * 1024 * 1024;

/// Why a template gave no text. Each message continues a sentence whose subject is the template.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TemplateError {
    /// It does not parse.
    #[error("is not a valid Go template{}", at(*.line))]
    Syntax {
        /// Where, if that is known.
        line: Option<usize>,
    },
    /// It would nest too deeply.
    #[error("has more than {MAX_RECURSIONS} parentheses and else branches in its actions")]
    TooComplex,
    /// It parses, but fails or runs away.
    #[error(
        "cannot be rendered{}: an action fails, or it exceeds {MAX_ITERATIONS} loop turns or {} MiB of output",
        at(*.line),
        MAX_OUTPUT_BYTES >> 20
    )]
    Execution {
        /// Where, if that is known.
        line: Option<usize>,
    },
    /// Not the template's fault, and worth a retry.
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
    if recursions(source) > MAX_RECURSIONS {
        return Err(TemplateError::TooComplex);
    }
    let (source, (sender, rendered)) = (source.to_owned(), oneshot::channel());
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread
        .spawn(move || sender.send(execute(source, data, functions)))
        .map_err(|_| TemplateError::NoThread)?;
    rendered.await.unwrap_or(Err(TemplateError::Execution { line: None }))
}

fn execute(source: String, data: Value, functions: &[(&str, Func)]) -> Result<String, TemplateError> {
    let limits = Limits::default()
        .with_output_bytes(MAX_OUTPUT_BYTES)
        .with_function_output(MAX_OUTPUT_BYTES)
        .with_total_iterations(MAX_ITERATIONS)
        .with_deadline(MAX_TIME);
    let mut template = Template::with_limits(limits);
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

/// Counts each `(` and `else` that is part of an action, and not of text, a string or a comment.
fn recursions(source: &str) -> usize {
    /// What follows the first `end` that no backslash escapes.
    fn past<'a>(mut rest: &'a [u8], end: &[u8], escapes: bool) -> &'a [u8] {
        while !rest.is_empty() && !rest.starts_with(end) {
            rest = rest.get(if escapes && rest[0] == b'\\' { 2 } else { 1 }..).unwrap_or_default();
        }
        rest.get(end.len()..).unwrap_or_default()
    }

    let (mut rest, mut count) = (past(source.as_bytes(), b"{{", false), 0);
    loop {
        rest = match rest {
            [] => return count,
            [b'}', b'}', text @ ..] => past(text, b"{{", false),
            [b'/', b'*', comment @ ..] => past(comment, b"*/", false),
            [quote @ (b'"' | b'\'' | b'`'), string @ ..] => past(string, &[*quote], *quote != b'`'),
            [b'(', more @ ..] | [b'e', b'l', b's', b'e', more @ ..] => {
                count += 1;
                more
            }
            [_, more @ ..] => more,
        };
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
    fn the_stack_holds_whatever_the_limit_lets_through() {
        for source in [parenthesised(MAX_RECURSIONS), chained(MAX_RECURSIONS)] {
            assert_ne!(rendered(&source), Err(TemplateError::TooComplex));
        }
    }

    #[test]
    fn only_actions_count_towards_the_limit() {
        assert_eq!(recursions(r#"$(a) else {{ `(}}` "\"(}}" '(' (1) }} ( {{/* ( }} */}} {{ else }}"#), 2);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn text_without_an_action_is_left_as_it_is(text in "[^{]{0,40}") {
            prop_assert_eq!(rendered(&text), Ok(text));
        }
    }
}
