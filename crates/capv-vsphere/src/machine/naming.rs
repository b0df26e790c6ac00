//! Chooses the name of a machine's VSphereVM. The VM and the Node get the same name.

use std::collections::HashMap;

use keelson_core::Failure;
use keelson_go_template::{self as template, Func, FuncError, Value};

use crate::api::VSphereMachineSpec;

const ATTEMPT: &str = "name the VM";
const MAX_LENGTH: usize = 63;
/// The limit of a NetBIOS name.
const MAX_WINDOWS_LENGTH: usize = 15;
const WINDOWS_HEAD: usize = 9;
const WINDOWS_TAIL: usize = 5;

/// The two functions that Cluster API's naming templates have, with Sprig's order of arguments.
const FUNCTIONS: [(&str, Func); 2] = [("trimSuffix", trim_suffix), ("trunc", trunc)];

pub async fn vm_name(spec: &VSphereMachineSpec, machine: &str) -> Result<String, Failure> {
    let name = match spec.naming_template() {
        Some(source) => from_template(source, machine).await?,
        None => machine.to_owned(),
    };
    let is_long_windows_name = spec.clone.is_windows() && machine.len() > MAX_WINDOWS_LENGTH;
    Ok(if is_long_windows_name { shorten(&name).unwrap_or(name) } else { name })
}

async fn from_template(source: &str, machine: &str) -> Result<String, Failure> {
    let data =
        HashMap::from([("machine".to_owned(), HashMap::from([("name".to_owned(), machine.to_owned())]))]);
    let rendered = (template::render(source, data.into(), &FUNCTIONS).await)
        .map_err(|error| Failure::new(ATTEMPT, format!("spec.naming.template {error}")))?;
    // A template written as a YAML block ends in a line break.
    let name: String = rendered.trim().chars().take(MAX_LENGTH).collect();
    if name.split('.').all(is_dns_label) {
        Ok(name)
    } else {
        Err(Failure::new(
            ATTEMPT,
            format!("spec.naming.template gives {name:?}, which is not a valid object name"),
        )
        .permanent())
    }
}

fn is_dns_label(label: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !label.is_empty() && !label.starts_with('-') && !label.ends_with('-') && label.bytes().all(allowed)
}

/// Keeps the start of the name and its random suffix. Returns `None` if the name is too short for that.
fn shorten(name: &str) -> Option<String> {
    let (head, tail) = (name.get(..WINDOWS_HEAD)?, name.get(name.len().checked_sub(WINDOWS_TAIL)?..)?);
    Some(format!("{}-{tail}", head.strip_suffix('-').unwrap_or(head)))
}

fn trim_suffix(arguments: &[Value]) -> Result<Value, FuncError> {
    let [Value::String(suffix), Value::String(text)] = arguments else {
        return Err(FuncError::Generic("trimSuffix takes two strings".into()));
    };
    Ok(text.strip_suffix(suffix.as_str()).unwrap_or(text).into())
}

/// The first `count` characters, or the last ones if it is negative.
fn trunc(arguments: &[Value]) -> Result<Value, FuncError> {
    let usage = || FuncError::Generic("trunc takes a whole number and a string".into());
    let [Value::Number(count), Value::String(text)] = arguments else { return Err(usage()) };
    let count = count.as_i64().ok_or_else(usage)?;
    let kept = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
    let skipped = if count < 0 { text.chars().count().saturating_sub(kept) } else { 0 };
    Ok(text.chars().skip(skipped).take(kept).collect::<String>().into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Naming;

    async fn name(machine: &str, template: Option<&str>, os: &str) -> Result<String, Failure> {
        let naming = template.map(|template| Naming { template: Some(template.into()) });
        let mut spec = VSphereMachineSpec { naming, ..VSphereMachineSpec::default() };
        spec.clone.os = Some(os.into());
        vm_name(&spec, machine).await
    }

    #[tokio::test]
    async fn a_template_has_sprigs_two_functions_and_is_cut_to_length() {
        let ends = r#"{{ trunc 5 .machine.name | trimSuffix "-" }}-{{ trunc -3 .machine.name }}"#;
        assert_eq!(name("prod-workers-x7k2p", Some(ends), "Linux").await.unwrap(), "prod-k2p");
        assert_eq!(
            name(&"a".repeat(70), Some("{{ .machine.name }}\n"), "Linux").await.unwrap(),
            "a".repeat(63)
        );
    }

    #[tokio::test]
    async fn a_template_that_gives_no_valid_name_is_an_error() {
        for template in
            ["{{ .machine.nmae }}", "{{ .machine.name }}-", "{{ trunc .machine.name 3 }}", "{{", "é"]
        {
            let error = name("web", Some(template), "Linux").await.unwrap_err().to_string();
            assert!(error.contains("spec.naming.template"), "{error}");
        }
    }

    #[tokio::test]
    async fn a_long_windows_name_is_shortened_and_a_short_one_is_left() {
        assert_eq!(name("prod-win-workers-x7k2p", None, "Windows").await.unwrap(), "prod-win-x7k2p");
        assert_eq!(name("fifteen-letters", None, "Windows").await.unwrap(), "fifteen-letters");
        assert_eq!(
            name("prod-win-workers-x7k2p", Some("w{{ trunc -5 .machine.name }}"), "Windows").await.unwrap(),
            "wx7k2p"
        );
    }
}
