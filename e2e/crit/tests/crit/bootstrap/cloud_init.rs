//! Checks the bootstrap data with the real cloud-init. Only its Jinja renderer, YAML parser and schema check
//! are run, each on a temporary file.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use keelson_e2e_crit::{CloudConfig, Member, WORKER_CONFIG};
use keelson_harness::{Object, Output, guest, leash};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{bootstrap_only, running};

const RENDER: &str = "import sys; from cloudinit import templater; \
    print(templater.render_string(open(sys.argv[1], newline='').read(), {'v1': {'local-hostname': \"it's\"}}), end='')";
const READ: &str = "import sys, json; from cloudinit import util; \
    print(json.dumps(util.load_yaml(open(sys.argv[1], 'rb').read())))";
/// Fragments with a special meaning in YAML 1.1. None of them opens a Jinja tag.
const PIECES: [&str; 40] = [
    " ",
    "  ",
    "\t",
    "\n",
    "\n",
    "\n\n",
    "\r",
    "\r\n",
    ": ",
    " #",
    "'",
    "\"",
    "\\",
    "|",
    ">",
    "&a",
    "*a",
    "!",
    "%}",
    "#}",
    "- ",
    "---",
    "...",
    "? ",
    "[",
    "{ ",
    "~",
    "yes",
    "0640",
    "1:30",
    "2001-01-01",
    "=",
    "\0",
    "\x1b",
    "\u{85}",
    "\u{a0}",
    "\u{2028}",
    "\u{feff}",
    "é",
    "🦀",
];

struct CloudInit {
    program: PathBuf,
    files: TempDir,
}

impl CloudInit {
    fn new() -> Result<Self> {
        Ok(Self { program: guest::cloud_init()?, files: leash::directory("cloud-init")? })
    }

    /// A member's data after cloud-init has rendered it with Jinja.
    async fn render(&self, member: &Member) -> Result<String> {
        member.config.until_true("Ready").await?;
        let data = member.data.get().await?.secret_value("value")?;
        Ok(self.python(&["-c".as_ref(), RENDER.as_ref()], &data).await?.success()?.stdout)
    }

    async fn read(&self, rendered: &str) -> Result<CloudConfig> {
        let read = self.python(&["-c".as_ref(), READ.as_ref()], rendered).await?;
        Ok(CloudConfig(Object(read.success()?.json()?)))
    }

    async fn check(&self, rendered: &str) -> Result<Output> {
        self.python(&[self.program.as_ref(), "schema".as_ref(), "--config-file".as_ref()], rendered).await
    }

    /// Runs cloud-init's interpreter, with the name of a file that holds `text` as the last argument.
    async fn python(&self, arguments: &[&OsStr], text: &str) -> Result<Output> {
        let file = self.files.path().join("user-data");
        fs::write(&file, text)?;
        let mut command = guest::cloud_inits_python()?;
        command.args(arguments).arg(file);
        Output::of(command).await
    }
}

fn contents(data: &CloudConfig, count: usize) -> Vec<Value> {
    data.0.items("/write_files").take(count).map(|file| file["content"].clone()).collect()
}

#[tokio::test]
async fn the_data_passes_cloud_inits_schema_check_and_false_stays_false() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let (cloud_init, (cluster, first)) = (CloudInit::new()?, running(crit, crit.cluster("alpha")).await?);
            let user = json!({
                "name": "no", "passwd": "$6$a: #b", "gecos": "1.10", "groups": "a, b", "homeDir": "/a", "inactive": false,
                "lockPassword": false, "shell": "/bin/sh", "primaryGroup": "on", "sudo": "ALL=(ALL) NOPASSWD: ALL",
                "sshAuthorizedKeys": ["ssh-ed25519 AAAA a: b"],
            });
            let spec = json!({
                "users": [user, {"name": "other", "inactive": true}],
                "ntp": {"enabled": false, "servers": ["ntp.test"]},
                "files": [{"path": "/a", "content": "", "owner": "0:0", "permissions": "0640", "encoding": "gzip+base64"}],
            });
            let worker = crit.worker(&cluster, "worker").spec(spec).create().await?;

            cloud_init.check(&cloud_init.render(&first).await?).await?.success()?;
            let rendered = cloud_init.render(&worker).await?;
            cloud_init.check(&rendered).await?.success()?;

            let read = cloud_init.read(&rendered).await?.0;
            let user = json!({
                "name": "no", "passwd": "$6$a: #b", "gecos": "1.10", "groups": "a, b", "homedir": "/a",
                "lock_passwd": false, "shell": "/bin/sh", "primary_group": "on", "sudo": "ALL=(ALL) NOPASSWD: ALL",
                "ssh_authorized_keys": ["ssh-ed25519 AAAA a: b"],
            });
            assert_eq!(read["users"], json!([user, {"name": "other", "inactive": "0"}]));
            assert_eq!(read["ntp"], json!({"enabled": false, "servers": ["ntp.test"]}));
            let unquoted = cloud_init.check(&rendered.replace("\"0640\"", "0640")).await?;
            let complaint = format!("{}{}", unquoted.stdout, unquoted.stderr);
            assert!(unquoted.code != 0 && complaint.contains("permissions: 416 is not of type 'string'"), "{unquoted:?}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn cloud_init_reads_any_file_and_command_byte_for_byte() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let (cloud_init, (cluster, _)) = (CloudInit::new()?, running(crit, crit.cluster("alpha")).await?);
            let mut random = fastrand::Rng::with_seed(1);
            let mut text = || (0..random.usize(..7)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
            let mut texts: Vec<String> = (0..1000).map(|_| text()).collect();
            // Trailing line breaks are most easily lost at the very end of the document.
            texts.push("last\n\n".into());
            let files: Vec<_> = texts.iter().map(|text| json!({"path": "/a", "content": text})).collect();
            let spec = json!({"files": files, "postCritCommands": texts});
            let worker = crit.worker(&cluster, "worker").spec(spec).create().await?;

            let read = cloud_init.read(&cloud_init.render(&worker).await?).await?;

            let (files, commands) = (contents(&read, texts.len()), read.0.items("/runcmd").skip(1));
            let read: Vec<_> = files.iter().zip(commands).collect();
            assert_eq!(read.len(), texts.len());
            for ((file, command), text) in read.into_iter().zip(&texts) {
                assert_eq!([file, command], [text, text]);
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn jinja_expands_the_users_text_and_leaves_the_crit_config_alone() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let (cloud_init, (cluster, _)) = (CloudInit::new()?, running(crit, crit.cluster("alpha")).await?);
            let texts = [
                "echo {{ v1[\"local-hostname\"] }}",
                "{% raw %}${#a}{% endraw %}",
                "a {% if v1 %}b{% endif %}\n",
            ];
            let files = texts.map(|text| json!({"path": "/a", "content": text}));
            let config = format!("{WORKER_CONFIG}note: '{{{{ v1 }}}}'");
            let spec = json!({"config": config, "files": files, "preCritCommands": texts});
            let worker = crit.worker(&cluster, "worker").spec(spec).create().await?;

            let read = cloud_init.read(&cloud_init.render(&worker).await?).await?;

            let expanded = ["echo it's", "${#a}", "a b\n"];
            assert_eq!(contents(&read, 3), expanded);
            assert_eq!(read.0.items("/runcmd").take(3).collect::<Vec<_>>(), expanded);
            assert_eq!(read.crit_config()?["note"], "{{ v1 }}");
            Ok(())
        })
        .await
}
