//! Tests that need something which xtask cannot install. Each is marked `#[ignore = "needs A and B"]`, where
//! A and B are environment variables, and runs if they are all set.

use std::collections::BTreeMap;
use std::env;

use anyhow::{Context, Result};

const UPSTREAM: &str = "KEELSON_UPSTREAM";

#[derive(Debug, PartialEq)]
pub struct OptionalTest {
    pub name: String,
    variables: Vec<String>,
}

impl OptionalTest {
    /// Reads a line of a test binary's output. An ignored test that names no variable is an error, since
    /// it would never run.
    pub fn ignored_in(line: &str) -> Result<Option<Self>> {
        let ignored = line.strip_prefix("test ").and_then(|rest| rest.split_once(" ... ignored"));
        let Some((name, reason)) = ignored else { return Ok(None) };
        let words = reason.split([' ', ',']).filter(|word| word.starts_with("KEELSON_"));
        let variables = Some(words.map(String::from).collect::<Vec<_>>()).filter(|found| !found.is_empty());
        let variables =
            variables.with_context(|| format!("{name} is ignored, but needs no KEELSON_ variable"))?;
        Ok(Some(Self { name: name.to_owned(), variables }))
    }

    pub fn can_run(&self) -> bool {
        self.variables.iter().all(|name| is_set(name))
    }
}

/// Prints the tests that did not run, grouped by what they need.
pub fn report_not_run<'a>(tests: impl Iterator<Item = &'a OptionalTest>) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for test in tests {
        groups.entry(test.variables.join(" and ")).or_default().push(test.name.as_str());
    }
    for (variables, names) in groups {
        eprintln!("\nNOT RUN, for lack of {variables}:\n  {}", names.join("\n  "));
    }
    if !is_set(UPSTREAM) {
        eprintln!(
            "\nNOT CHECKED, for lack of {UPSTREAM}:\n  \
             objects of other projects' kinds against their real CRDs (open schemas stood in)\n  \
             calls to the simulators against the vendors' API descriptions\n\
             docs/development.md says where those files come from."
        );
    }
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ignored_test_needs_every_variable_that_its_reason_names() {
        let line = "test real::moves ... ignored, needs KEELSON_A, KEELSON_B and KEELSON_C";
        let test = OptionalTest::ignored_in(line).unwrap().unwrap();
        assert_eq!(
            (&*test.name, test.variables.join(" ")),
            ("real::moves", "KEELSON_A KEELSON_B KEELSON_C".into())
        );
        assert!(!test.can_run());
        assert_eq!(OptionalTest::ignored_in("test result: ok. 0 passed; 1 ignored").unwrap(), None);
    }

    #[test]
    fn a_test_cannot_be_ignored_for_another_reason() {
        for line in ["test flaky ... ignored", "test flaky ... ignored, fails at times"] {
            assert!(OptionalTest::ignored_in(line).is_err(), "{line}");
        }
    }
}
