//! Scenarios with programs that we cannot install. They are ignored tests, which run if the environment
//! names those programs.

use std::env;

use anyhow::Result;

use crate::cargo;

/// The module of the scenarios, and the variables that it needs.
const GROUPS: [(&str, &[&str]); 4] = [
    ("real_core::", &["KEELSON_CLUSTERCTL", "KEELSON_CAPI_CORE"]),
    ("passwords::", &["KEELSON_CLUSTERCTL"]),
    ("real_go::", &["KEELSON_GO_CAPV"]),
    ("last_release::", &["KEELSON_LAST_RELEASE"]),
];

/// `arguments` are those of the other tests. A run that is narrowed by them leaves these out.
pub fn run(arguments: &[String]) -> Result<()> {
    for (module, variables) in GROUPS.iter().filter(|_| arguments.is_empty()) {
        if variables.iter().all(|name| env::var_os(name).is_some_and(|value| !value.is_empty())) {
            cargo::test(&["--ignored", module].map(String::from))?;
        } else {
            eprintln!("The scenarios in {module} did not run; they need {}.", variables.join(" and "));
        }
    }
    Ok(())
}
