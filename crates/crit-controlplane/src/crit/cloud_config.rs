//! The cloud-config that prepares a host and runs crit on it.
//!
//! cloud-init first renders it as a Jinja template, which users rely on, and then reads it as YAML 1.1.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize, Serializer};
use serde_saphyr::{DoubleQuoted, LitStr, SerializeError, SpaceAfter};

use super::Document;
use crate::api::{self, CritConfigSpec, Encoding};

const HEADER: &str = "## template: jinja\n#cloud-config\n";
const CONFIG_PATH: &str = "/var/lib/crit/config.yaml";
/// Creates the sentinel file that signals a successful bootstrap in Cluster API's contract.
const MARK_SUCCESS: &str =
    "mkdir -p /run/cluster-api && echo success > /run/cluster-api/bootstrap-success.complete";

/// A certificate or a key for the host.
pub struct PkiFile {
    /// The file's path, relative to crit's `pki` directory.
    pub name: &'static str,
    pub pem: String,
    pub is_private: bool,
}

/// The bootstrap data of a host. `document` takes the place of the spec's `config`.
pub fn write(spec: &CritConfigSpec, document: &Document, pki: &[PkiFile]) -> Result<String, SerializeError> {
    let config = File::encoded(CONFIG_PATH.into(), "0640", &document.to_yaml()?);
    let pki = pki.iter().map(|file| File::pem(&document.pki_directory(), file));
    let verbose = if spec.verbosity { " -v" } else { "" };
    let crit_up = format!("crit up --config {CONFIG_PATH}{verbose} && {MARK_SUCCESS}");
    let commands = spec.pre_crit_commands.iter().chain([&crit_up]).chain(&spec.post_crit_commands);
    let config = CloudConfig {
        write_files: spec.files.iter().map(File::of).chain([config]).chain(pki).collect(),
        runcmd: texts(commands),
        ntp: spec.ntp.as_ref().map(|ntp| Ntp { enabled: ntp.enabled, servers: texts(&ntp.servers) }),
        users: spec.users.iter().map(User::of).collect(),
    };
    Ok(format!("{HEADER}{}", serde_saphyr::to_string(&config)?))
}

/// The crit configuration in bootstrap data that this controller or the Go one has written.
pub fn document_in(data: &[u8]) -> Option<Document> {
    #[derive(Deserialize)]
    struct Entry {
        content: String,
    }
    // The full text may not be valid YAML until Jinja has run, so only this one entry is parsed.
    let lines: Vec<&str> = str::from_utf8(data).ok()?.lines().collect();
    let start = lines.iter().rposition(|line| {
        let path = line.strip_prefix('-').and_then(|entry| entry.trim_start().strip_prefix("path:"));
        path.is_some_and(|path| path.trim_matches([' ', '"']) == CONFIG_PATH)
    })?;
    let length = 1 + lines[start + 1..].iter().take_while(|line| line.starts_with(' ')).count();
    let [entry]: [Entry; 1] = serde_saphyr::from_str(&lines[start..start + length].join("\n")).ok()?;
    Document::parse(str::from_utf8(&BASE64_STANDARD.decode(entry.content.trim()).ok()?).ok()?).ok()
}

#[derive(Serialize)]
struct CloudConfig<'a> {
    write_files: Vec<File<'a>>,
    runcmd: Vec<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ntp: Option<Ntp<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    users: Vec<User<'a>>,
}

#[derive(Serialize)]
struct File<'a> {
    path: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    owner: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    permissions: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<Encoding>,
    content: Text<'a>,
}

impl<'a> File<'a> {
    fn of(file: &'a api::File) -> Self {
        Self {
            path: text(&file.path),
            owner: text(&file.owner),
            permissions: text(&file.permissions),
            encoding: file.encoding,
            content: text(&file.content),
        }
    }

    fn pem(directory: &str, file: &'a PkiFile) -> Self {
        let (path, permissions) =
            (format!("{directory}/{}", file.name), if file.is_private { "0600" } else { "0640" });
        // PEM allows any text around its blocks, and Jinja must not expand that text.
        if file.pem.contains('{') {
            Self::encoded(path, permissions, &file.pem)
        } else {
            Self::own(path, permissions, text(&file.pem))
        }
    }

    /// A base64-encoded file, whose content Jinja cannot change.
    fn encoded(path: String, permissions: &'a str, content: &str) -> Self {
        let content = text(BASE64_STANDARD.encode(content));
        Self { encoding: Some(Encoding::Base64), ..Self::own(path, permissions, content) }
    }

    fn own(path: String, permissions: &'a str, content: Text<'a>) -> Self {
        Self {
            path: text(path),
            owner: text("root:root"),
            permissions: text(permissions),
            encoding: None,
            content,
        }
    }
}

#[derive(Serialize)]
struct Ntp<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    servers: Vec<Text<'a>>,
}

#[derive(Serialize)]
struct User<'a> {
    name: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    passwd: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    gecos: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    groups: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    homedir: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    inactive: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock_passwd: Option<bool>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    shell: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    primary_group: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    sudo: Text<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ssh_authorized_keys: Vec<Text<'a>>,
}

impl<'a> User<'a> {
    fn of(user: &'a api::User) -> Self {
        Self {
            name: text(&user.name),
            passwd: text(&user.passwd),
            gecos: text(&user.gecos),
            groups: text(&user.groups),
            homedir: text(&user.home_dir),
            // cloud-init refuses a boolean here. It wants the days from a password's expiry until the
            // account is disabled.
            inactive: text(if user.inactive == Some(true) { "0" } else { "" }),
            lock_passwd: user.lock_password,
            shell: text(&user.shell),
            primary_group: text(&user.primary_group),
            sudo: text(&user.sudo),
            ssh_authorized_keys: texts(&user.ssh_authorized_keys),
        }
    }
}

/// A string that is always quoted or written as a block, so that no parser reads a number or a boolean.
struct Text<'a>(Cow<'a, str>);

fn text<'a>(text: impl Into<Cow<'a, str>>) -> Text<'a> {
    Text(text.into())
}

fn texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> Vec<Text<'a>> {
    texts.into_iter().map(text).collect()
}

impl Text<'_> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = &*self.0;
        let last_line = text.strip_suffix('\n').unwrap_or(text);
        if last_line.ends_with("%}") || last_line.ends_with("#}") {
            // Jinja removes the line break after such a tag, so add a second one.
            SpaceAfter(LitStr(text)).serialize(serializer)
        } else if ["\n", "{{", "{%"].iter().any(|mark| text.contains(mark)) {
            // A block scalar has no escapes, so Jinja sees expressions exactly as the user wrote them.
            LitStr(text).serialize(serializer)
        } else {
            DoubleQuoted(text).serialize(serializer)
        }
    }
}
