//! Renders bootstrap data as a Go `text/template`.
//!
//! Errors give a position and never the engine's own text, which quotes the template and its values.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use gtmpl_ng::{Context, ExecError, Limits, ParseError, Template};
use secrecy::{ExposeSecret, SecretString};

/// As much as a Secret holds.
const MAX_OUTPUT_BYTES: usize = 1024 * 1024;
const MAX_ITERATIONS: usize = 10_000;
/// A backstop for templates that call each other without a loop. Real ones take a few milliseconds.
const MAX_TIME: Duration = Duration::from_secs(2);

/// What only control-plane machines are told.
#[derive(Clone, Copy)]
pub struct ControlPlane<'a> {
    pub api_key: &'a SecretString,
    pub endpoint: IpAddr,
}

/// Completes "the bootstrap data …".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("is not UTF-8 text")]
    NotText,
    #[error(
        "is not a valid Go template{}; what cloud-init is to expand must be quoted, as in {{{{ `{{{{ v1.instance_id }}}}` }}}}",
        at(*.line)
    )]
    Syntax { line: Option<usize> },
    #[error(
        "cannot be rendered{}: an action fails, or it exceeds {MAX_ITERATIONS} loop turns or {} MiB of output",
        at(*.line),
        MAX_OUTPUT_BYTES >> 20
    )]
    Execution { line: Option<usize> },
}

fn at(line: Option<usize>) -> String {
    line.map(|line| format!(" at line {line}")).unwrap_or_default()
}

pub fn render(
    source: &[u8],
    kubernetes_version: &str,
    control_plane: Option<ControlPlane<'_>>,
) -> Result<String, Invalid> {
    let mut variables = HashMap::from([("kubernetesVersion".to_owned(), kubernetes_version.to_owned())]);
    if let Some(ControlPlane { api_key, endpoint }) = control_plane {
        variables.insert("apiKey".into(), api_key.expose_secret().into());
        variables.insert("controlPlaneEndpoint".into(), endpoint.to_string());
    }
    let limits =
        (Limits::default().with_output_bytes(MAX_OUTPUT_BYTES).with_function_output(MAX_OUTPUT_BYTES))
            .with_total_iterations(MAX_ITERATIONS)
            .with_deadline(MAX_TIME);
    let mut template = Template::with_limits(limits);
    template.parse(str::from_utf8(source).map_err(|_| Invalid::NotText)?).map_err(|error| match error {
        ParseError::WithContext(context, _) => Invalid::Syntax { line: Some(context.line) },
        _ => Invalid::Syntax { line: None },
    })?;
    template.render(&Context::from(variables)).map_err(|error| match error {
        ExecError::Structured(error) => Invalid::Execution { line: Some(error.context.line) },
        _ => Invalid::Execution { line: None },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn for_worker(source: &str) -> Result<String, Invalid> {
        render(source.as_bytes(), "v1.31.2", None)
    }

    /// The expected texts are what Go 1.26 renders.
    #[test]
    fn templates_render_as_in_go() {
        let cases = [
            ("id: {{ `{{ v1.instance_id }}` }}", "id: {{ v1.instance_id }}"),
            ("{{ .kubernetesVersion }} {{ .apiKey }}", "v1.31.2 <no value>"),
            ("a \n {{- .kubernetesVersion -}} \n b", "av1.31.2b"),
            ("{{/* note */}}x{{- /* note */ -}} y", "xy"),
            (r#"{{ "<a>\t\"&\u00e9" }}"#, "<a>\t\"&é"),
            ("{{ if .apiKey }}a{{ else if .kubernetesVersion }}b{{ else }}c{{ end }}", "b"),
            ("{{ with .kubernetesVersion }}{{ slice . 1 5 }}{{ end }}", "1.31"),
            ("{{ range $k, $v := . }}{{ $k }}={{ $v }}{{ end }}", "kubernetesVersion=v1.31.2"),
            (r#"{{ .kubernetesVersion | printf "%q" }} {{ or .apiKey "none" }}"#, r#""v1.31.2" none"#),
            (r#"{{ define "t" }}[{{ . }}]{{ end }}{{ template "t" 7 }}"#, "[7]"),
            ("}} {% jinja %} ${X} é\r\n", "}} {% jinja %} ${X} é\r\n"),
            ("", ""),
        ];
        for (source, expected) in cases {
            assert_eq!(for_worker(source).as_deref(), Ok(expected), "{source}");
        }
    }

    #[test]
    fn only_a_control_plane_machine_gets_the_key_and_the_endpoint() {
        let control_plane = ControlPlane { api_key: &"k&<".into(), endpoint: [127, 0, 0, 9].into() };
        let source = "{{ .apiKey }} {{ .controlPlaneEndpoint }}";
        assert_eq!(render(source.as_bytes(), "", Some(control_plane)).unwrap(), "k&< 127.0.0.9");
        assert_eq!(for_worker(source).unwrap(), "<no value> <no value>");
    }

    #[test]
    fn what_go_refuses_is_refused_with_its_line_and_none_of_its_text() {
        for action in [
            "{{ s3cr3t.meta_data.hostname }}",
            "{{ end }}",
            "{{ if false }}{{ s3cr3t }}{{ end }}",
            "{{ $s3cr3t }}",
        ] {
            let error = for_worker(&format!("first\n{action}\nlast")).unwrap_err();
            assert_eq!(error, Invalid::Syntax { line: Some(2) }, "{action}");
            assert!(!error.to_string().contains("s3cr3t"));
        }
        assert_eq!(for_worker("\n\n{{ len .apiKey }}"), Err(Invalid::Execution { line: Some(3) }));
        assert_eq!(render(b"\x1f\x8b", "", None), Err(Invalid::NotText));
    }

    #[test]
    fn a_template_cannot_exhaust_the_process() {
        let runaways = [
            r#"{{ define "r" }}{{ template "r" . }}{{ end }}{{ template "r" . }}"#.to_owned(),
            "{{ range 1000000000 }}{{ end }}".to_owned(),
            r#"{{ $x := "ab" }}{{ range 60 }}{{ $x = print $x $x }}{{ end }}"#.to_owned(),
            r#"{{ range 100 }}{{ printf "%900000s" "" }}{{ end }}"#.to_owned(),
            format!("{{{{ {}1{} }}}}", "(".repeat(50_000), ")".repeat(50_000)),
        ];
        for source in runaways {
            assert!(for_worker(&source).is_err(), "{}", &source[..30]);
        }
    }
}
