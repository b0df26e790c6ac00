use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use tempfile::TempDir;

use super::*;
use crate::command;

const ETCD: &Tool = &TOOLS[0];
const API_SERVER: &Tool = &TOOLS[1];
const CONTENT: &str = "abc";
/// The digest of [`CONTENT`], from FIPS 180.
const DIGEST: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// A machine with no programs and no conda, whose release sites are directories.
struct Host {
    root: TempDir,
    sources: Sources,
}

impl Host {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let site = format!("file://{}/site", root.path().display());
        let sources = Sources {
            assets: Some(root.path().join("assets")),
            path: vec![root.path().join("path")],
            root: root.path().join("root"),
            cache: Cache(root.path().join("cache")),
            releases: Releases { etcd: site.clone(), kubernetes: site, os: "linux", arch: "amd64" },
        };
        Self { root, sources }
    }

    fn write(&self, path: &str, content: &str) -> PathBuf {
        let path = self.root.path().join(path);
        write_program(&path, content);
        path
    }

    fn publish_api_server(&self, content: &str) {
        let file = format!("site/v{KUBERNETES_VERSION}/bin/linux/amd64/kube-apiserver");
        self.write(&file, content);
        self.write(&format!("{file}.sha256"), DIGEST);
    }

    /// Returns the archive.
    fn publish_etcd(&self) -> PathBuf {
        let folder = format!("etcd-v{ETCD_VERSION}-linux-amd64");
        self.write(&format!("{folder}/etcd"), CONTENT);
        let archive = self.write(&format!("site/v{ETCD_VERSION}/{folder}.tar.gz"), "");
        command::run(Command::new("tar").current_dir(&self.root).arg("-czf").arg(&archive).arg(&folder))
            .unwrap();
        let list =
            format!("{DIGEST}  another.zip\n{}  {folder}.tar.gz\n", release::sha256(&archive).unwrap());
        self.write(&format!("site/v{ETCD_VERSION}/SHA256SUMS"), &list);
        archive
    }

    fn failure(&self, tool: &Tool) -> String {
        self.sources.get(tool).unwrap_err().to_string()
    }
}

fn write_program(path: &Path, content: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn assets_come_before_path_and_path_before_the_cache() {
    let host = Host::new();
    host.publish_etcd();
    assert!(host.sources.get(ETCD).unwrap().starts_with(&host.sources.cache.0));
    let on_path = host.write("path/etcd", CONTENT);
    assert_eq!(host.sources.get(ETCD).unwrap(), on_path);
    let in_assets = host.write("assets/etcd", CONTENT);
    assert_eq!(host.sources.get(ETCD).unwrap(), in_assets);
}

#[test]
fn a_download_that_matches_its_checksum_is_installed_once() {
    let host = Host::new();
    host.publish_etcd();
    host.publish_api_server(CONTENT);
    let installed = [ETCD, API_SERVER].map(|tool| host.sources.get(tool).unwrap());
    assert_eq!(installed.each_ref().map(|path| fs::read_to_string(path).unwrap()), [CONTENT; 2]);

    fs::remove_dir_all(host.root.path().join("site")).unwrap();
    assert_eq!([ETCD, API_SERVER].map(|tool| host.sources.get(tool).unwrap()), installed);
}

#[test]
fn a_download_that_fails_its_checksum_is_refused_and_not_remembered() {
    let host = Host::new();
    host.publish_api_server("damaged");
    fs::write(host.publish_etcd(), "damaged").unwrap();
    for tool in [ETCD, API_SERVER] {
        assert!(host.failure(tool).contains("has the checksum"), "{}", host.failure(tool));
    }

    host.publish_api_server(CONTENT);
    assert_eq!(fs::read_to_string(host.sources.get(API_SERVER).unwrap()).unwrap(), CONTENT);
}

#[test]
fn a_program_that_cannot_be_installed_is_an_error_that_says_how_to_get_it() {
    let failure = Host::new().failure(API_SERVER);
    for part in ["none of micromamba", "kube-apiserver.sha256", "Put kube-apiserver on PATH"] {
        assert!(failure.contains(part), "{failure}");
    }
}

#[test]
fn a_vcsim_on_path_is_taken_and_without_apt_the_error_says_how_to_get_one() {
    let host = Host::new();
    let failure = vcsim::get(&host.sources).unwrap_err().to_string();
    for part in ["apt-get is not on PATH", "govmomi v0.24.2", "go build ./vcsim"] {
        assert!(failure.contains(part), "{failure}");
    }

    let on_path = host.write("path/vcsim", CONTENT);
    assert_eq!(vcsim::get(&host.sources).unwrap(), on_path);
}

#[test]
fn conda_is_tried_first_and_its_failure_falls_back_on_the_release() {
    let host = Host::new();
    let system_path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap()).collect();
    link(&find(&system_path, "false").unwrap(), &host.sources.path[0], "mamba").unwrap();
    assert!(host.failure(API_SERVER).contains("kubernetes-server==1.34.3` failed"));

    host.publish_api_server(CONTENT);
    assert_eq!(fs::read_to_string(host.sources.get(API_SERVER).unwrap()).unwrap(), CONTENT);
}

#[test]
fn an_interrupted_installation_is_done_again() {
    let host = Host::new();
    host.publish_api_server(CONTENT);
    host.write(&format!("cache/{}/bin/kube-apiserver", release::entry(API_SERVER)), "a");
    assert_eq!(fs::read_to_string(host.sources.get(API_SERVER).unwrap()).unwrap(), CONTENT);
}

#[test]
fn concurrent_installations_fill_an_entry_once() {
    let host = Host::new();
    let fills = AtomicUsize::new(0);
    let install = || {
        let path = host.sources.cache.install("entry", "program", |draft| {
            fills.fetch_add(1, Ordering::SeqCst);
            thread::sleep(std::time::Duration::from_millis(50));
            write_program(&draft.directory.join("bin/program"), CONTENT);
            Ok(())
        });
        assert_eq!(fs::read_to_string(path.unwrap()).unwrap(), CONTENT);
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(install);
        }
    });
    assert_eq!(fills.into_inner(), 1);
}

#[test]
fn cloud_init_on_the_path_is_used_and_its_absence_is_explained() {
    let host = Host::new();
    let failure = cloud_init::get(&host.sources).unwrap_err().to_string();
    assert!(failure.contains("apt-get is not on PATH") && failure.contains("Put cloud-init on"), "{failure}");
    let own = host.write("path/cloud-init", CONTENT);
    assert_eq!(cloud_init::get(&host.sources).unwrap(), own);
}

#[test]
fn moto_on_the_path_is_used_and_its_absence_is_explained() {
    let host = Host::new();
    let failure = moto::get(&host.sources).unwrap_err().to_string();
    for part in ["python3 is not on PATH", "none of micromamba", "pipx install"] {
        assert!(failure.contains(part), "{failure}");
    }
    let own = host.write("path/moto_server", CONTENT);
    assert_eq!(moto::get(&host.sources).unwrap(), own);
}
