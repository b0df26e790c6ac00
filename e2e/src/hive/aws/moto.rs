//! The moto server that a process's scenarios share. Accounts keep them apart.

use std::env;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::harness::{Process, eventually, leash, programs};

const ANNOUNCEMENT: &str = "Running on ";

static SHARED: OnceCell<Result<Arc<Server>, String>> = OnceCell::const_new();

struct Server {
    url: String,
    process: Process,
    _directory: TempDir,
}

/// A connection to it, which works only on the runtime that made it.
#[derive(Clone)]
pub(super) struct Moto {
    server: Arc<Server>,
    client: reqwest::Client,
}

impl Moto {
    pub async fn connect() -> Result<Self> {
        let start = async || Server::start().await.map(Arc::new).map_err(|error| format!("{error:#}"));
        let server = SHARED.get_or_init(start).await.clone().map_err(|error| anyhow!(error))?;
        // moto closes every connection after one reply.
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        Ok(Self { server, client: client.build()? })
    }

    /// moto takes the service and the region from `authorization`, and checks no signature. Without an
    /// `account`, it goes by the access key.
    pub async fn post(
        &self,
        authorization: &str,
        account: Option<&str>,
        form: String,
    ) -> Result<(u16, String)> {
        let mut request = (self.client.post(&self.server.url).body(form))
            .header("content-type", "application/x-www-form-urlencoded")
            .header("authorization", authorization);
        if let Some(account) = account {
            request = request.header("x-moto-account-id", account);
        }
        let reply = request.send().await;
        self.server.process.ensure_running()?;
        let reply = reply.context("call moto")?;
        Ok((reply.status().as_u16(), reply.text().await?))
    }
}

impl Server {
    async fn start() -> Result<Self> {
        let directory = leash::directory("moto")?;
        let mut command = leash::command(&programs::tool("moto_server")?)?;
        command.args(["--host", "127.0.0.1", "--port", "0"]);
        // Or each account would load a catalogue of images that nothing asks for.
        command.env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false").env("AWS_EC2_METADATA_DISABLED", "true");
        // The program may be a wrapper that looks for the real one.
        command.envs(env::var_os("PATH").map(|path| ("PATH", path)));
        let process = Process::spawn(&mut command, directory.path().join("moto.log"))?;
        let announced = async || {
            process.ensure_running()?;
            let log = process.log()?;
            Ok(log.split_once(ANNOUNCEMENT).and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned())))
        };
        let url = eventually("moto listens", announced, Option::is_some).await?.context("moto has no URL")?;
        Ok(Self { url, process, _directory: directory })
    }
}
