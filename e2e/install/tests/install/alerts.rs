//! Evaluates the alerts with promtool, against the series in `alerts.yaml`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use keelson_harness::{Object, leash, manifests, programs};
use serde_json::json;

const CASES: &str = include_str!("alerts.yaml");

fn run(program: &str, arguments: &[&str], folder: &Path) -> Result<String> {
    let output = Command::new(programs::tool(program)?).args(arguments).current_dir(folder).output()?;
    let printed = String::from_utf8(output.stdout)?;
    ensure!(
        output.status.success(),
        "{program} failed:\n{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(printed)
}

#[test]
fn each_alert_fires_when_it_should_and_only_then() -> Result<()> {
    let overlay = leash::directory("alerts")?;
    let folder = overlay.path();
    // kustomize refuses absolute paths.
    std::os::unix::fs::symlink(manifests::deploy_directory(), folder.join("deploy"))?;
    let kustomization = json!({"namespace": "a", "components": ["deploy/monitoring"]});
    fs::write(folder.join("kustomization.yaml"), kustomization.to_string())?;
    let rendered = manifests::parse(&run("kubectl", &["kustomize"], folder)?)?;
    let rules = Object(rendered.into_iter().find(|it| it["kind"] == "PrometheusRule").context("no alerts")?);
    fs::write(folder.join("rules.yaml"), rules["spec"].to_string())?;
    fs::write(folder.join("cases.yaml"), CASES)?;

    run("promtool", &["test", "rules", "cases.yaml"], folder)?;

    let cases = Object(manifests::parse(CASES)?.remove(0));
    let checks = cases.items("/tests").filter_map(|case| case["alert_rule_test"].as_array()).flatten();
    let tested: BTreeSet<_> =
        checks.map(|check| (check["alertname"].as_str(), check["exp_alerts"].is_array())).collect();
    let names = rules.items("/spec/groups/0/rules").map(|rule| rule["alert"].as_str());
    let needed: BTreeSet<_> = names.flat_map(|name| [(name, true), (name, false)]).collect();
    assert_eq!(tested, needed, "each alert needs a case in which it fires, and one in which it does not");
    Ok(())
}
