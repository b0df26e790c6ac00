//! Renders bootstrap data as a Go template, with the variables that cluster templates use.

use std::collections::HashMap;
use std::net::IpAddr;

use keelson_go_template::{self as template, TemplateError};
use secrecy::{ExposeSecret, SecretString};

/// The template variables that only control-plane machines get.
#[derive(Clone, Copy)]
pub struct ControlPlane<'a> {
    pub api_key: &'a SecretString,
    pub endpoint: IpAddr,
}

/// Why the bootstrap data cannot be rendered. The message follows "the bootstrap data …" and never quotes the
/// data.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RenderError {
    #[error("is not UTF-8 text")]
    NotText,
    #[error("{0}{hint}", hint = hint(.0))]
    Template(#[from] TemplateError),
}

fn hint(error: &TemplateError) -> &'static str {
    match error {
        TemplateError::Syntax { .. } => {
            "; quote what cloud-init is to expand, as in {{ `{{ v1.instance_id }}` }}"
        }
        _ => "",
    }
}

impl RenderError {
    /// Whether the error is in the data itself, so that a retry cannot help.
    pub fn is_permanent(&self) -> bool {
        *self != Self::Template(TemplateError::NoThread)
    }
}

pub async fn render(
    source: &[u8],
    kubernetes_version: &str,
    control_plane: Option<ControlPlane<'_>>,
) -> Result<String, RenderError> {
    let mut variables = HashMap::from([("kubernetesVersion".to_owned(), kubernetes_version.to_owned())]);
    if let Some(ControlPlane { api_key, endpoint }) = control_plane {
        variables.insert("apiKey".into(), api_key.expose_secret().into());
        variables.insert("controlPlaneEndpoint".into(), endpoint.to_string());
    }
    let source = str::from_utf8(source).map_err(|_| RenderError::NotText)?;
    Ok(template::render(source, variables.into(), &[]).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_control_plane_machine_gets_the_key_and_the_endpoint() {
        let control_plane = ControlPlane { api_key: &"k&<".into(), endpoint: [127, 0, 0, 9].into() };
        let source = b"{{ .kubernetesVersion }} {{ .apiKey }} {{ .controlPlaneEndpoint }}";
        assert_eq!(render(source, "v1", Some(control_plane)).await.unwrap(), "v1 k&< 127.0.0.9");
        assert_eq!(render(source, "v1", None).await.unwrap(), "v1 <no value> <no value>");
    }

    #[tokio::test]
    async fn an_error_gives_the_line_and_the_fix_and_none_of_the_data() {
        assert_eq!(
            render(b"first\n{{ s3cr3t.hostname }}", "", None).await.unwrap_err().to_string(),
            "is not a valid Go template at line 2; quote what cloud-init is to expand, as in {{ `{{ v1.instance_id }}` }}"
        );
        assert_eq!(render(b"\x1f\x8b", "", None).await, Err(RenderError::NotText));
    }
}
