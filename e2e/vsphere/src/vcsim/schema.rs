//! Checks SOAP requests against VMware's own schema.
//!
//! vcsim accepts elements in any order and ignores the API version, but a real vCenter does neither. The
//! check runs in `schema.py`. Loading pyvmomi is slow, so all scenarios of a test binary share one process.

use std::collections::{BTreeSet, HashSet};
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result};
use keelson_harness::{leash, lock, programs};

static CHECKER: Mutex<Option<Checker>> = Mutex::new(None);

/// A SOAP request as the client sent it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SoapRequest {
    /// The `SOAPAction` header.
    pub action: String,
    /// The whole envelope.
    pub body: String,
}

struct Checker {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// The requests that have passed, which need no second check.
    valid: HashSet<SoapRequest>,
}

/// Everything in the requests that breaks the schema.
pub async fn schema_violations(requests: Vec<SoapRequest>) -> Result<BTreeSet<String>> {
    let check_all = move || {
        let mut shared = lock(&CHECKER);
        let checker = shared.take().map_or_else(Checker::start, Ok)?;
        let checker = shared.insert(checker);
        let found: Vec<_> =
            requests.into_iter().map(|request| checker.check(request)).collect::<Result<_>>()?;
        Ok(found.into_iter().flatten().collect())
    };
    tokio::task::spawn_blocking(check_all).await?
}

impl Checker {
    /// The process ends when this one does, because its input is closed.
    fn start() -> Result<Self> {
        let mut command = leash::command(&programs::tool("pyvmomi-python")?)?;
        command.args(["-c", include_str!("schema.py")]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = command.spawn().context("start the schema checker")?;
        let (input, output) = child.stdin.zip(child.stdout).context("the schema checker has no pipes")?;
        Ok(Self { input, output: BufReader::new(output), valid: HashSet::new() })
    }

    fn check(&mut self, request: SoapRequest) -> Result<Vec<String>> {
        if self.valid.contains(&request) {
            return Ok(Vec::new());
        }
        let (question, mut answer) = (serde_json::json!([request.action, request.body]), String::new());
        self.input.write_all(format!("{question}\n").as_bytes()).context("the schema checker has ended")?;
        self.output.read_line(&mut answer)?;
        let violations: Vec<String> =
            serde_json::from_str(&answer).context("the schema checker has ended")?;
        if violations.is_empty() {
            self.valid.insert(request);
        }
        Ok(violations)
    }
}
