//! Compares our kinds with the CRDs and cluster templates of the Go controller that they replace.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{manifests, merge};

/// The files in a folder of [upstream's](manifests::upstream). A test that calls this must be marked
/// `#[ignore = "needs KEELSON_UPSTREAM"]`.
pub fn files(folder: &str) -> Result<Vec<PathBuf>> {
    let upstream = manifests::upstream()?.context("KEELSON_UPSTREAM is not set")?;
    let entries = fs::read_dir(upstream.join(folder)).with_context(|| format!("list upstream's {folder}"))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    ensure!(!files.is_empty(), "upstream has no {folder}");
    files.sort();
    Ok(files)
}

/// The CRDs in a folder of upstream's. Without upstream's files there are none.
pub fn their_crds(folder: &str) -> Result<Vec<Value>> {
    let Some(upstream) = manifests::upstream()? else { return Ok(Vec::new()) };
    let files = fs::read_dir(upstream.join(folder))?.map(|entry| manifests::read(&entry?.path()));
    Ok(files.collect::<Result<Vec<_>>>()?.concat())
}

/// An edit of the manifests that replaces our CRDs with the Go provider's, from these [`files`].
pub fn with_their_crds(folder: &str) -> Result<impl FnOnce(&mut Vec<Value>) + use<>> {
    let theirs =
        files(folder)?.iter().map(|file| manifests::read(file)).collect::<Result<Vec<_>>>()?.concat();
    Ok(move |manifests: &mut Vec<Value>| {
        for manifest in manifests {
            if let Some(crd) =
                theirs.iter().find(|crd| crd["metadata"]["name"] == manifest["metadata"]["name"])
            {
                manifest.clone_from(crd);
            }
        }
    })
}

/// The constraints on each field in one of a CRD's `versions`, keyed by a path such as `.spec.tags[]`.
///
/// They include whether the field is `required`, and every schema keyword except descriptions and CEL rules.
pub fn fields(version: &Value) -> BTreeMap<String, Value> {
    let mut fields = BTreeMap::new();
    let mut pending = vec![(String::new(), &version["schema"]["openAPIV3Schema"], false)];
    while let Some((path, schema, required)) = pending.pop() {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            pending.push((format!("{path}.{name}"), field, required));
        }
        pending.extend(schema.get("items").map(|item| (format!("{path}[]"), item, false)));
        let mut facts = schema.clone();
        merge(&mut facts, json!({"required": required}));
        for keyword in ["properties", "items", "title", "description", "x-kubernetes-validations"] {
            merge(&mut facts, json!({keyword: null}));
        }
        if schema["x-kubernetes-int-or-string"] == true {
            // This `anyOf` only repeats `x-kubernetes-int-or-string`.
            merge(&mut facts, json!({"anyOf": null}));
        }
        // 1 and 1.0 are the same bound.
        for bound in ["minimum", "maximum"] {
            merge(&mut facts, json!({bound: schema[bound].as_f64()}));
        }
        fields.insert(path, facts);
    }
    // The API server supplies these.
    fields.retain(|path, _| ![".apiVersion", ".kind", ".metadata"].contains(&path.as_str()));
    fields
}

/// A template's objects, with its variables filled in as clusterctl does.
pub fn generate(file: &Path, values: &[(&str, &str)]) -> Result<Vec<Value>> {
    manifests::parse(&substitute(&fs::read_to_string(file)?, values)?)
}

/// The variables of a template, and whether each is required. As in clusterctl, a variable is optional if its
/// first use has an argument.
pub fn variables(template: &str) -> BTreeMap<String, bool> {
    let mut variables = BTreeMap::new();
    for expression in template.replace("$$", "").split("${").skip(1) {
        let (name, rest) = expression.split_at(expression.find([':', '/', '}']).unwrap_or_default());
        variables.entry(name.to_owned()).or_insert(rest.starts_with('}') || rest.starts_with(":=}"));
    }
    variables
}

/// Fills in `${NAME}`, `${NAME:=default}`, `${NAME/first/replacement}` and `${NAME//each/replacement}`.
pub fn substitute(template: &str, values: &[(&str, &str)]) -> Result<String> {
    for (name, is_required) in variables(template) {
        ensure!(!is_required || values.iter().any(|(given, _)| *given == name), "{name} has no value");
    }
    let (mut text, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('$') {
        text += before;
        if let Some(expression) = after.strip_prefix('{') {
            rest = expression;
            text += &expand(&mut rest, values)?;
        } else {
            text.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    Ok(text + rest)
}

/// Consumes one expression from `rest`, from its name to its closing brace, and returns its value.
fn expand(rest: &mut &str, values: &[(&str, &str)]) -> Result<String> {
    let (name, after) = rest.split_at(rest.find([':', '/', '}']).context("a variable is not closed")?);
    let value =
        values.iter().find_map(|&(known, value)| (known == name).then_some(value)).unwrap_or_default();
    let operator = [":=", "//", "/", "}"].into_iter().find(|operator| after.starts_with(operator));
    let operator = operator.with_context(|| format!("{name} has an unknown operator"))?;
    *rest = &after[operator.len()..];
    if operator == ":=" {
        let default = argument(rest, '}', values)?;
        return Ok(if value.is_empty() { default } else { value.into() });
    }
    if operator == "}" {
        return Ok(value.into());
    }
    let (pattern, replacement) = (argument(rest, '/', values)?, argument(rest, '}', values)?);
    Ok(value.replacen(&pattern, &replacement, if operator == "//" { usize::MAX } else { 1 }))
}

/// Consumes a literal or a nested expression from `rest`, along with the `end` character after it.
fn argument(rest: &mut &str, end: char, values: &[(&str, &str)]) -> Result<String> {
    let mut nested = None;
    if let Some(expression) = rest.strip_prefix("${") {
        *rest = expression;
        nested = Some(expand(rest, values)?);
    }
    let (text, after) = rest.split_once(end).context("a variable is not closed")?;
    *rest = after;
    Ok(nested.unwrap_or_default() + &text.replace(r"\\", r"\"))
}
