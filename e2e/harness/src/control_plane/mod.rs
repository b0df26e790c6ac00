//! etcd, kube-apiserver and the part of kube-controller-manager that deletion relies on.

mod etcd_backup;

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir, TempPath};
use tokio::net::TcpSocket;

use super::api::{Api, Kind};
use super::audit::{self, ApiCall, AuditLog};
use super::https::Credentials;
use super::object::Object;
use super::process::{Output, Process};
use super::wait::eventually;
use super::{leash, programs};
use crate::lock;

/// A socket file in the control plane's directory. etcd wants its name to look like a host and a port.
const ETCD_URL: &str = "unix://localhost:2379";
const ETCD_PEER_URL: &str = "unix://localhost:2380";
const API_SERVER: &str = "kube-apiserver";
const WORKLOAD_FLAGS: [&str; 3] = [
    "--client-ca-file=ca.crt",
    "--enable-bootstrap-token-auth",
    // No controller runs that would create the default service account or remove a new Node's taint.
    "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
];

/// A Kubernetes control plane without nodes, on loopback. Dropping it stops it.
pub struct ControlPlane {
    /// In reverse start order, so that the last one started is stopped first.
    servers: Mutex<Vec<Process>>,
    address: SocketAddr,
    certificate: Vec<u8>,
    admin_token: String,
    directory: TempDir,
}

/// A service account token. The audit log distinguishes its requests from those of other tokens.
pub struct Identity {
    token: String,
    token_id: String,
    kubeconfig: TempPath,
    audit_log: AuditLog,
}

impl ControlPlane {
    /// Starts etcd and the API server. Call [`Self::install`] next.
    pub async fn start() -> Result<Self> {
        let port = reserve_port()?;
        let address = port.local_addr()?;
        Self::start_at(address, &Credentials::self_signed(address)?).await
    }

    /// Starts etcd and the API server on a reserved port. If the credentials have a CA, the API server is
    /// configured like a workload cluster's.
    pub async fn start_at(address: SocketAddr, credentials: &Credentials) -> Result<Self> {
        let flags: &[&str] = if credentials.authority.is_some() { &WORKLOAD_FLAGS } else { &[] };
        Self::prepare(address, credentials)?.launch(flags).await
    }

    /// As [`Self::start_at`], but clients' certificates must come from another CA, given in PEM.
    pub async fn start_with_client_ca(
        address: SocketAddr,
        credentials: &Credentials,
        client_ca: &str,
    ) -> Result<Self> {
        let plane = Self::prepare(address, credentials)?;
        fs::write(plane.file("client-ca.crt"), client_ca)?;
        plane.launch(&["--client-ca-file=client-ca.crt"]).await
    }

    async fn launch(self, api_server_flags: &[&str]) -> Result<Self> {
        self.start_etcd()?;
        self.restart_api_server(api_server_flags).await.map(|()| self)
    }

    /// Kills the API server if it runs, starts it with these further flags, and waits until it is ready.
    pub async fn restart_api_server(&self, flags: &[&str]) -> Result<()> {
        lock(&self.servers).retain(|server| server.name() != API_SERVER);
        self.start_api_server(flags)?;
        let api = self.api()?;
        let readiness = async || {
            self.ensure_running()?;
            Ok(api.is_ready().await.map_err(|error| format!("{error:#}")))
        };
        eventually("kube-apiserver is ready", readiness, Result::is_ok).await.map(drop)
    }

    /// Applies manifests, CRDs first, and starts the garbage collector and the namespace controller. Those
    /// two start after the CRDs exist, because they are slow to discover new kinds.
    pub async fn install(self, manifests: Vec<Value>) -> Result<Self> {
        let (crds, others): (Vec<_>, Vec<_>) =
            manifests.into_iter().partition(|one| one["kind"] == Kind::CRD.kind);
        self.establish(&crds).await?;
        self.start_controller_manager()?;
        self.apply(&others).await?;
        Ok(self)
    }

    /// Applies CRDs, and waits until they are served.
    pub async fn establish(&self, crds: &[Value]) -> Result<()> {
        self.apply(crds).await?;
        let api = self.api()?;
        for name in crds.iter().filter_map(|crd| crd["metadata"]["name"].as_str()) {
            api.object(Kind::CRD, name).until_true("Established").await?;
        }
        Ok(())
    }

    /// A new connection as the administrator, for objects outside namespaces; see [`Api::within`].
    pub fn api(&self) -> Result<Api> {
        self.client().map(Api::new)
    }

    /// A new client with the administrator's token.
    pub fn client(&self) -> Result<kube::Client> {
        let mut config = self.anonymous_config()?;
        config.auth_info.token = Some(self.admin_token.clone().into());
        Ok(config.try_into()?)
    }

    pub(super) fn anonymous_config(&self) -> Result<kube::Config> {
        let mut config = kube::Config::new(self.url().parse()?);
        config.root_cert = Some(vec![self.certificate.clone()]);
        config.default_retry = false;
        Ok(config)
    }

    /// Every request so far of a user whom the audit policy names.
    pub fn calls_by(&self, user: &str) -> Result<Vec<ApiCall>> {
        AuditLog::whole(self.file("audit.log")).calls(user)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.file("admin.kubeconfig")
    }

    /// Runs kubectl as the administrator, whatever its exit code.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<Output> {
        let mut kubectl = self.command("kubectl")?;
        kubectl.env("KUBECONFIG", self.kubeconfig()).args(arguments);
        Output::of(kubectl).await
    }

    /// Applies manifests in order. Fails on unknown fields, and on Pod Security warnings.
    pub async fn apply(&self, manifests: &[Value]) -> Result<()> {
        if manifests.is_empty() {
            return Ok(());
        }
        let list = self.temporary_file(&json!({"apiVersion": "v1", "kind": "List", "items": manifests}))?;
        let arguments =
            ["apply", "--server-side", "--validate=strict", "--filename", &list.to_string_lossy()];
        let applied = self.kubectl(&arguments).await?.success().context("kubectl apply")?;
        ensure!(!applied.stderr.contains("PodSecurity"), "{}", applied.stderr);
        Ok(())
    }

    /// Issues a new token for a service account.
    pub async fn identity(&self, namespace: &str, service_account: &str) -> Result<Identity> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token");
        let issued = self.api()?.post(&path, &json!({"spec": {"expirationSeconds": 30 * 24 * 3600}})).await?;
        let token = issued.text("/status/token").to_owned();
        let claims =
            BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).context("the token is no JWT")?)?;
        let token_id = serde_json::from_slice::<Object>(&claims)?.text("/jti").to_owned();
        ensure!(!token_id.is_empty(), "this kube-apiserver is too old: its tokens have no ID");
        let kubeconfig = self.temporary_file(&self.kubeconfig_for(&token))?;
        Ok(Identity { token, token_id, kubeconfig, audit_log: AuditLog::from_now(self.file("audit.log"))? })
    }

    /// Fails, with the end of its log, if one of the servers has ended.
    pub fn ensure_running(&self) -> Result<()> {
        lock(&self.servers).iter().rev().try_for_each(Process::ensure_running)
    }

    /// The address that the API server listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The API server's URL.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    fn prepare(address: SocketAddr, credentials: &Credentials) -> Result<Self> {
        let plane = Self {
            servers: Mutex::default(),
            address,
            certificate: credentials.root()?.to_vec(),
            admin_token: random_token()?,
            directory: leash::directory("control-plane")?,
        };
        for (name, content) in [
            ("serving.crt", credentials.certificate.pem()),
            ("serving.key", credentials.key.serialize_pem()),
            ("ca.crt", credentials.authority.clone().unwrap_or_else(|| credentials.certificate.pem())),
            ("tokens.csv", format!("{},admin,admin,system:masters\n", plane.admin_token)),
            ("audit-policy.json", audit::policy().to_string()),
            ("admin.kubeconfig", plane.kubeconfig_for(&plane.admin_token).to_string()),
        ] {
            fs::write(plane.file(name), content)?;
        }
        Ok(plane)
    }

    fn start_etcd(&self) -> Result<()> {
        self.start_server(
            "etcd",
            &[
                "--data-dir=etcd",
                &format!("--listen-client-urls={ETCD_URL}"),
                &format!("--advertise-client-urls={ETCD_URL}"),
                &format!("--listen-peer-urls={ETCD_PEER_URL}"),
                &format!("--initial-advertise-peer-urls={ETCD_PEER_URL}"),
                &format!("--initial-cluster=default={ETCD_PEER_URL}"),
                "--enable-grpc-gateway=false",
                "--unsafe-no-fsync",
                // Even a single member waits for an election timeout before it serves.
                "--heartbeat-interval=20",
                "--election-timeout=100",
            ],
        )
    }

    fn start_api_server(&self, more_flags: &[&str]) -> Result<()> {
        let flags: &[&str] = &[
            &format!("--etcd-servers={ETCD_URL}"),
            &format!("--bind-address={}", self.address.ip()),
            &format!("--advertise-address={}", self.address.ip()),
            &format!("--secure-port={}", self.address.port()),
            "--permit-port-sharing",
            "--tls-cert-file=serving.crt",
            "--tls-private-key-file=serving.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            &format!("--service-account-issuer={}", self.url()),
            "--service-account-key-file=serving.crt",
            "--service-account-signing-key-file=serving.key",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=10000",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--endpoint-reconciler-type=none",
            // With this flag, a webhook's Service has no endpoint. Otherwise the API server would dial its
            // cluster IP, which is not loopback.
            "--enable-aggregator-routing",
            "--enable-priority-and-fairness=false",
            "--profiling=false",
        ];
        self.start_server(API_SERVER, &[flags, more_flags].concat())
    }

    fn start_controller_manager(&self) -> Result<()> {
        self.start_server(
            "kube-controller-manager",
            &[
                "--kubeconfig=admin.kubeconfig",
                "--controllers=garbage-collector-controller,namespace-controller",
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=200",
                "--kube-api-burst=400",
            ],
        )
    }

    fn start_server(&self, program: &str, arguments: &[&str]) -> Result<()> {
        let log = self.file(&format!("{program}.log"));
        // Running Go's garbage collector less often saves CPU, which is scarcer in tests than memory. Only the
        // benchmark's largest fleets reach the limit, where it runs more often again.
        let collector = [("GOGC", "400"), ("GOMEMLIMIT", "12GiB")];
        let server = Process::spawn(self.command(program)?.envs(collector).args(arguments), log)?;
        lock(&self.servers).insert(0, server);
        Ok(())
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = leash::command(&programs::tool(program)?)?;
        command.current_dir(&self.directory).env("HOME", self.directory.path());
        // The program may be a wrapper that looks for the real one.
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs(std::env::var_os("GOMAXPROCS").map(|threads| ("GOMAXPROCS", threads)));
        Ok(command)
    }

    fn kubeconfig_for(&self, token: &str) -> Value {
        let cluster = json!({"server": self.url(), "certificate-authority": self.file("ca.crt")});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "keelson", "cluster": cluster}],
            "users": [{"name": "keelson", "user": {"token": token}}],
            "contexts": [{"name": "keelson", "context": {"cluster": "keelson", "user": "keelson"}}],
            "current-context": "keelson",
        })
    }

    fn temporary_file(&self, content: &Value) -> Result<TempPath> {
        let mut file = NamedTempFile::with_suffix_in(".json", &self.directory)?;
        file.write_all(content.to_string().as_bytes())?;
        Ok(file.into_temp_path())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

impl Identity {
    /// The bearer token.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// A kubeconfig with the token.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Every request made with the token so far, oldest first.
    pub fn calls(&self) -> Result<Vec<ApiCall>> {
        self.audit_log.calls(&self.token_id)
    }
}

/// Reserves a loopback port.
///
/// kube-apiserver cannot choose a port itself, and a port that we released could be taken before it binds. So
/// this socket stays bound without listening, and shares the port. Sharing is enabled only after binding, or
/// the kernel could give two reservations the same port.
pub fn reserve_port() -> Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    socket.set_reuseport(true)?;
    Ok(socket)
}

/// A free port, for a program that can neither choose a port nor share one. Another process may take the port
/// first.
pub fn free_port() -> Result<u16> {
    Ok(reserve_port()?.local_addr()?.port())
}

/// Other users of this machine can reach the port, so the token must be hard to guess.
fn random_token() -> Result<String> {
    let mut bytes = [0; 24];
    let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    random.fill(&mut bytes).ok().context("the system has no randomness")?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
