//! Reads the requests that service accounts have made from the API server's audit log.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::https::Request;
use super::object::Object;

/// One request to the API server. Fields that do not apply are empty.
#[derive(Clone, Debug, PartialEq)]
pub struct ApiCall {
    /// The user who made the request.
    pub user: String,
    /// `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: String,
    /// As RBAC names it: `secrets`, `packetmachines/status`.
    pub resource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The path and the query.
    pub uri: String,
    /// The client's `User-Agent`.
    pub user_agent: String,
    /// The status of the reply.
    pub code: u64,
}

impl ApiCall {
    /// Classifies a request as an API server would. The user and the code stay empty.
    pub fn of(request: &Request) -> Self {
        let segments: Vec<_> = request.uri().path().split('/').skip(1).collect();
        let rest = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let (resource, name) = match rest {
            [] => (String::new(), ""),
            [resource] => ((*resource).to_owned(), ""),
            [resource, name] => ((*resource).to_owned(), *name),
            [resource, name, subresource, ..] => (format!("{resource}/{subresource}"), *name),
        };
        let is_watch = request.uri().query().unwrap_or_default().split('&').any(|pair| pair == "watch=true");
        let verb = match request.method().as_str() {
            "GET" if is_watch => "watch",
            "GET" if name.is_empty() => "list",
            "POST" => "create",
            "PUT" => "update",
            other => other,
        };
        let user_agent = request.headers().get("user-agent").and_then(|value| value.to_str().ok());
        Self {
            user: String::new(),
            verb: verb.to_lowercase(),
            resource,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            uri: request.uri().to_string(),
            user_agent: user_agent.unwrap_or_default().to_owned(),
            code: 0,
        }
    }

    /// Whether this is a mutating call, whether or not it succeeded.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
            {"level": "Metadata", "users": ["kubernetes-admin"]},
        ],
    })
}

/// The audit log from some offset on. All scenarios share the log, so each skips what came before it.
pub(super) struct AuditLog {
    file: PathBuf,
    start: u64,
}

impl AuditLog {
    pub fn whole(file: PathBuf) -> Self {
        Self { file, start: 0 }
    }

    pub fn from_now(file: PathBuf) -> Result<Self> {
        Ok(Self { start: fs::metadata(&file).context("find the audit log")?.len(), file })
    }

    /// The calls made with one token, oldest first. Scenarios share a service account, but not a token.
    pub fn calls(&self, token_id: &str) -> Result<Vec<ApiCall>> {
        let (mut file, mut bytes) = (File::open(&self.file).context("open the audit log")?, Vec::new());
        file.seek(SeekFrom::Start(self.start))?;
        file.read_to_end(&mut bytes)?;
        calls(&String::from_utf8_lossy(&bytes), token_id)
    }
}

fn calls(log: &str, token_id: &str) -> Result<Vec<ApiCall>> {
    let mut calls = Vec::new();
    let mut seen = HashSet::new();
    // The last line may be half written.
    for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(token_id)) {
        let entry: Object = serde_json::from_str(line).context("parse the audit log")?;
        let text = |pointer| entry.text(pointer).to_owned();
        // A watch is logged as it starts and again as it ends.
        if !seen.insert(text("/auditID")) {
            continue;
        }
        calls.push(ApiCall {
            user: text("/user/username"),
            verb: text("/verb"),
            resource: match entry.text("/objectRef/subresource") {
                "" => text("/objectRef/resource"),
                subresource => format!("{}/{subresource}", entry.text("/objectRef/resource")),
            },
            namespace: text("/objectRef/namespace"),
            name: text("/objectRef/name"),
            uri: text("/requestURI"),
            user_agent: text("/userAgent"),
            code: entry["responseStatus"]["code"].as_u64().unwrap_or_default(),
        });
    }
    Ok(calls)
}
