//! Kubeconfigs that hold everything inline.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::authority::{decode, expiry};
use crate::{Authority, Error, Pair, text};

/// A kubeconfig with one cluster, one user, and one context.
#[derive(Clone, Copy, Debug)]
pub struct Kubeconfig<'a> {
    /// The name of the cluster's entry.
    pub cluster: &'a str,
    /// The URL of the API server.
    pub server: &'a str,
    /// The certificates to trust, in PEM form.
    pub authority: &'a str,
    /// The name of the user's entry.
    pub user: &'a str,
    /// The user's certificate and key.
    pub client: &'a Pair,
}

impl Kubeconfig<'_> {
    /// The file's text, with the context `user@cluster`.
    pub fn to_yaml(&self) -> Result<String, Error> {
        self.to_yaml_with_context(&format!("{}@{}", self.user, self.cluster))
    }

    /// The file's text, with a context of this name.
    pub fn to_yaml_with_context(&self, context: &str) -> Result<String, Error> {
        let Self { cluster, server, authority, user, client } = *self;
        let document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{
                "name": cluster,
                "cluster": {"server": server, "certificate-authority-data": STANDARD.encode(authority)},
            }],
            "users": [{
                "name": user,
                "user": {
                    "client-certificate-data": STANDARD.encode(&client.certificate),
                    "client-key-data": STANDARD.encode(client.key.as_ref().ok_or(Error::BadPrivateKey)?),
                },
            }],
            "contexts": [{"name": context, "context": {"cluster": cluster, "user": user}}],
            "current-context": context,
        });
        serde_saphyr::to_string(&document).map_err(|_| Error::Failed("write a kubeconfig"))
    }
}

/// The facts about a kubeconfig's current context that decide whether it must be reissued.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The URL of the API server.
    pub server: String,
    /// The inline CA certificates, as normalised PEM. Empty if there are none.
    pub authority: String,
    /// The inline client certificate, as normalised PEM. Empty if there is none.
    pub client: String,
    /// When the inline client certificate expires, if there is one.
    pub expiry: Option<Timestamp>,
}

impl Summary {
    /// Parses a kubeconfig. It never reads a file or runs a program that the kubeconfig names.
    pub fn of(kubeconfig: &[u8]) -> Result<Self, Error> {
        let yaml = str::from_utf8(kubeconfig).map_err(|_| Error::BadKubeconfig("is not UTF-8 text"))?;
        // The parser's own message would quote the text.
        let document: Value =
            serde_saphyr::from_str(yaml).map_err(|_| Error::BadKubeconfig("is not valid YAML"))?;
        let context = entry(&document, "context", &document["current-context"]);
        let [cluster, user] = ["cluster", "user"].map(|kind| entry(&document, kind, &context[kind]));
        let server = cluster["server"].as_str();
        let client = certificates(&user["client-certificate-data"])?;
        Ok(Self {
            server: server.ok_or(Error::BadKubeconfig("has no current context with a server"))?.into(),
            authority: text::encode(&certificates(&cluster["certificate-authority-data"])?),
            client: text::encode(&client),
            expiry: client.first().map(|block| expiry(&decode(block.contents())?)).transpose()?,
        })
    }

    /// Whether the kubeconfig trusts every certificate of `authority`.
    pub fn trusts(&self, authority: &Authority) -> bool {
        let read = |pem: &str| text::blocks(pem.as_bytes(), |label| label == text::CERTIFICATE);
        let trusted = read(&self.authority);
        read(&authority.pair().certificate).iter().all(|certificate| trusted.contains(certificate))
    }
}

fn entry<'a>(document: &'a Value, kind: &str, name: &Value) -> &'a Value {
    let mut entries = document[format!("{kind}s")].as_array().into_iter().flatten();
    entries.find(|entry| entry["name"] == *name).map_or(&Value::Null, |entry| &entry[kind])
}

fn certificates(data: &Value) -> Result<Vec<pem::Pem>, Error> {
    let data: String = data.as_str().unwrap_or_default().split_whitespace().collect();
    let pem =
        STANDARD.decode(data).map_err(|_| Error::BadKubeconfig("has a certificate that is not base64"))?;
    Ok(text::blocks(&pem, |label| label == text::CERTIFICATE))
}
