//! The vCenter password arrives unchanged everywhere that a release puts it, or generation fails and says why.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelson_harness::{Object, manifests};
use serde_json::Value;

use super::LABEL;
use crate::release;
use crate::values::{AWKWARD_PASSWORD, Values};
use crate::variables::quoted_strings;

const PASSWORDS: [&str; 7] =
    [AWKWARD_PASSWORD, r#"say "hi" ; # twice""#, "  leading", "trailing ", "\ttab", "0123", "$${HOME} é"];
const WITH_BACKSLASH: [&str; 3] = [r"s3cr3t\n", r#"s3cr3t\""#, r"s3cr3t\"];
const COMPLAINT: &str = "VSPHERE_PASSWORD_must_not_contain_a_backslash";
const USERNAME: &str = r"LAB\admin";

/// The files that contain the password: the components, and the templates of clusters.
fn files() -> Result<(PathBuf, Vec<PathBuf>)> {
    let mut templates = release::templates_of(LABEL)?;
    templates.retain(|file| !file.file_name().unwrap_or_default().to_string_lossy().contains("clusterclass"));
    assert_eq!(templates.len(), 5, "{templates:?}");
    Ok((release::components_file(LABEL)?, templates))
}

fn values(password: &str) -> Values {
    super::values().with("VSPHERE_USERNAME", USERNAME).with("VSPHERE_PASSWORD", password)
}

fn secret(objects: &[Value], name: &str) -> Result<Object> {
    let found = objects.iter().find(|it| it["kind"] == "Secret" && it["metadata"]["name"] == name);
    Ok(Object(found.with_context(|| format!("no Secret {name}"))?["stringData"].clone()))
}

fn assert_unchanged_in_components(objects: &[Value], password: &str) -> Result<()> {
    let file =
        manifests::parse(secret(objects, "capv-manager-bootstrap-credentials")?.text("/credentials.yaml"))?;
    assert_eq!([&file[0]["username"], &file[0]["password"]], [USERNAME, password]);
    Ok(())
}

fn assert_unchanged_in_template(objects: &[Value], password: &str) -> Result<()> {
    let (own, addons) = (secret(objects, "alpha")?, secret(objects, "alpha-vsphere-credentials")?);
    assert_eq!([&own["username"], &own["password"]], [USERNAME, password]);
    let provider =
        secret(&manifests::parse(addons.text("/cloud-provider"))?, "cloud-provider-vsphere-credentials")?;
    assert_eq!(
        [&provider["vcenter.invalid.username"], &provider["vcenter.invalid.password"]],
        [USERNAME, password]
    );
    let driver = secret(&manifests::parse(addons.text("/storage-driver"))?, "vsphere-config-secret")?;
    let settings = quoted_strings(driver.text("/csi-vsphere.conf"))?;
    assert!(settings.ends_with(&[USERNAME.into(), password.into()]), "{settings:?}");
    Ok(())
}

#[test]
fn a_vcenter_password_arrives_unchanged() -> Result<()> {
    let (components, templates) = files()?;
    for password in PASSWORDS.into_iter().chain(WITH_BACKSLASH) {
        assert_unchanged_in_components(&values(password).fill(&components)?, password)?;
    }
    for password in PASSWORDS {
        for template in &templates {
            assert_unchanged_in_template(&values(password).fill(template)?, password)?;
        }
    }
    Ok(())
}

#[test]
fn a_character_that_cannot_be_escaped_for_the_csi_driver_is_refused_by_name() -> Result<()> {
    let mut cases = WITH_BACKSLASH.map(|password| ("VSPHERE_PASSWORD", password, "backslash")).to_vec();
    cases
        .extend([("VSPHERE_USERNAME", "a\"b", "double_quote"), ("VSPHERE_DATACENTER", r"DC\1", "backslash")]);
    for template in files()?.1 {
        for (name, value, character) in &cases {
            let values = super::values().with(name, value);
            let text = values.substitute(&template)?;
            assert!(text.contains(&format!("\n*{name}_must_not_contain_a_{character}")), "{name}");
            assert!(values.fill(&template).is_err(), "{name}");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL"]
async fn the_real_clusterctl_agrees_and_does_not_print_a_password_that_it_refuses() -> Result<()> {
    let (components, templates) = files()?;
    let generate = async |file: &Path, password: &str| {
        manifests::parse(&values(password).run_clusterctl(file).await?.success()?.stdout)
    };
    for password in PASSWORDS {
        assert_unchanged_in_components(&generate(&components, password).await?, password)?;
        assert_unchanged_in_template(&generate(&templates[0], password).await?, password)?;
    }
    for password in WITH_BACKSLASH {
        assert_unchanged_in_components(&generate(&components, password).await?, password)?;
        let refused = values(password).run_clusterctl(&templates[0]).await?;
        assert!(refused.code != 0 && refused.stderr.contains(COMPLAINT), "{refused:?}");
        assert!(!format!("{refused:?}").contains("s3cr3t"), "{refused:?}");
    }
    Ok(())
}
