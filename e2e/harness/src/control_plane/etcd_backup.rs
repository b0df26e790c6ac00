//! Backs up etcd and restores it, which makes resource versions go backwards.

use std::fs;

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::{API_SERVER, ControlPlane, ETCD_PEER_URL, ETCD_URL};
use crate::{Output, lock};

const ETCD: &str = "etcd";
const BACKUP: &str = "etcd-backup";

impl ControlPlane {
    /// Copies etcd's data, while etcd is paused.
    pub async fn back_up_etcd(&self) -> Result<()> {
        let signal_etcd = |signal| {
            lock(&self.servers)
                .iter()
                .find(|server| server.name() == ETCD)
                .context("no etcd runs")?
                .signal(signal)
        };
        let mut copy = self.command("cp")?;
        copy.args(["-R", ETCD, BACKUP]);
        signal_etcd(Signal::STOP)?;
        let copied = Output::of(copy).await;
        signal_etcd(Signal::CONT)?;
        copied?.success().map(drop)
    }

    /// Kills the API server and etcd, and starts both again with the data of the backup.
    pub async fn restore_etcd(&self) -> Result<()> {
        lock(&self.servers).retain(|server| ![API_SERVER, ETCD].contains(&server.name()));
        fs::remove_dir_all(self.file(ETCD))?;
        fs::rename(self.file(BACKUP), self.file(ETCD))?;
        // A killed etcd leaves its sockets behind, and does not start while they exist.
        for url in [ETCD_URL, ETCD_PEER_URL] {
            fs::remove_file(self.file(url.trim_start_matches("unix://")))?;
        }
        self.start_etcd()?;
        self.restart_api_server(&[]).await
    }
}
