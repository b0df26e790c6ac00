//! A password arrives whole in every place that a release puts it, or generation fails and says why.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keelson_harness::{Object, Output, compatibility, leash, manifests, programs};
use serde_json::Value;

use crate::release;
use crate::values::{AWKWARD_PASSWORD, Values};

const PASSWORDS: [&str; 7] =
    [AWKWARD_PASSWORD, r#"say "hi" ; # twice""#, "  leading", "trailing ", "\ttab", "0123", "$${HOME} é"];
const WITH_BACKSLASH: [&str; 3] = [r"s3cr3t\n", r#"s3cr3t\""#, r"s3cr3t\"];
const COMPLAINT: &str = "VSPHERE_PASSWORD_must_not_contain_a_backslash";
const USERNAME: &str = r"LAB\admin";

/// The files of the vSphere provider that have the password: the components first.
fn files() -> Result<(PathBuf, Vec<PathBuf>)> {
    let folder = release::version_of("infrastructure-vsphere")?;
    let mut templates = release::names_in(&folder)?;
    templates.retain(|name| name.starts_with("cluster-template"));
    assert_eq!(templates.len(), 5, "{templates:?}");
    Ok((
        folder.join("infrastructure-components.yaml"),
        templates.iter().map(|name| folder.join(name)).collect(),
    ))
}

fn values(password: &str) -> Values {
    Values::new().with("VSPHERE_USERNAME", USERNAME).with("VSPHERE_PASSWORD", password)
}

fn secret(objects: &[Value], name: &str) -> Result<Object> {
    let found = objects.iter().find(|it| it["kind"] == "Secret" && it["metadata"]["name"] == name);
    Ok(Object(found.with_context(|| format!("no Secret {name}"))?["stringData"].clone()))
}

/// A value as gcfg reads it, provided that it is one quoted string.
fn gcfg_value(file: &str, key: &str) -> Result<String> {
    let line =
        file.lines().find_map(|line| line.strip_prefix(&format!("{key} = \""))).context("no such key")?;
    let (mut value, mut letters) = (String::new(), line.chars());
    loop {
        match letters.next().context("the string is not terminated")? {
            '"' => break,
            '\\' => {
                value.push(letters.next().filter(|it| matches!(it, '"' | '\\')).context("a wrong escape")?);
            }
            letter => value.push(letter),
        }
    }
    ensure!(letters.next().is_none(), "the string ends early in {line}");
    Ok(value)
}

fn assert_whole_in_components(objects: &[Value], password: &str) -> Result<()> {
    let file =
        manifests::parse(secret(objects, "capv-manager-bootstrap-credentials")?.text("/credentials.yaml"))?;
    assert_eq!([&file[0]["username"], &file[0]["password"]], [USERNAME, password]);
    Ok(())
}

fn assert_whole_in_template(objects: &[Value], password: &str) -> Result<()> {
    let (own, addons) = (secret(objects, "alpha")?, secret(objects, "alpha-vsphere-credentials")?);
    assert_eq!([&own["username"], &own["password"]], [USERNAME, password]);
    let provider =
        secret(&manifests::parse(addons.text("/cloud-provider"))?, "cloud-provider-vsphere-credentials")?;
    assert_eq!(
        [&provider["vcenter.invalid.username"], &provider["vcenter.invalid.password"]],
        [USERNAME, password]
    );
    let driver = secret(&manifests::parse(addons.text("/storage-driver"))?, "vsphere-config-secret")?;
    let file = driver.text("/csi-vsphere.conf");
    assert_eq!([gcfg_value(file, "user")?, gcfg_value(file, "password")?], [USERNAME, password]);
    Ok(())
}

#[test]
fn a_vcenter_password_arrives_whole() -> Result<()> {
    let (components, templates) = files()?;
    for password in PASSWORDS.into_iter().chain(WITH_BACKSLASH) {
        assert_whole_in_components(&values(password).fill(&components)?, password)?;
    }
    for password in PASSWORDS {
        for template in &templates {
            assert_whole_in_template(&values(password).fill(template)?, password)?;
        }
    }
    Ok(())
}

#[test]
fn what_the_storage_drivers_file_cannot_take_is_refused_by_name() -> Result<()> {
    let mut cases = WITH_BACKSLASH.map(|password| ("VSPHERE_PASSWORD", password, "backslash")).to_vec();
    cases.extend([
        ("VSPHERE_USERNAME", "a\"b", "double_quote"),
        ("VSPHERE_DATACENTER", "DC \"1\"", "double_quote"),
    ]);
    for template in files()?.1 {
        for (name, value, character) in &cases {
            let values = Values::new().with(name, value);
            let text = compatibility::substitute(&std::fs::read_to_string(&template)?, &values.pairs())?;
            assert!(text.contains(&format!("\n*{name}_must_not_contain_a_{character}")), "{name}");
            assert!(values.fill(&template).is_err(), "{name}");
        }
    }
    Ok(())
}

#[test]
fn a_metal_key_arrives_whole() -> Result<()> {
    let file = release::version_of("infrastructure-packet")?.join("infrastructure-components.yaml");
    for key in PASSWORDS.into_iter().chain(WITH_BACKSLASH) {
        let objects = Values::new().with("PACKET_API_KEY", key).fill(&file)?;
        assert_eq!(
            secret(&objects, "cluster-api-provider-packet-manager-api-credentials")?["PACKET_API_KEY"],
            key
        );
    }
    Ok(())
}

async fn clusterctl(file: &Path, values: &Values) -> Result<Output> {
    let home = leash::directory("clusterctl")?;
    let mut command = leash::command(&programs::named_by("KEELSON_CLUSTERCTL")?)?;
    command.args(["generate", "yaml", "--from"]).arg(file).envs(values.pairs());
    // With these it needs no network, and reads no configuration.
    command.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true").env("GOPROXY", "off").env("HOME", home.path());
    Output::of(command).await
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL"]
async fn the_real_clusterctl_agrees_and_does_not_print_a_password_that_it_refuses() -> Result<()> {
    let (components, templates) = files()?;
    let generate = async |file: &Path, password: &str| {
        manifests::parse(&clusterctl(file, &values(password)).await?.success()?.stdout)
    };
    for password in PASSWORDS {
        assert_whole_in_components(&generate(&components, password).await?, password)?;
        assert_whole_in_template(&generate(&templates[0], password).await?, password)?;
    }
    for password in WITH_BACKSLASH {
        assert_whole_in_components(&generate(&components, password).await?, password)?;
        let refused = clusterctl(&templates[0], &values(password)).await?;
        assert!(refused.code != 0 && refused.stderr.contains(COMPLAINT), "{refused:?}");
        assert!(!format!("{refused:?}").contains("s3cr3t"), "{refused:?}");
    }
    Ok(())
}
