//! An OpenAPI 3.0 or Swagger description. Its files are read, and its schemas compiled, when first needed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, ValidationError, Validator};
use serde_json::{Map, Value, json};

use crate::lock;

/// An API description, with the files and schemas that have been read so far.
pub struct Description {
    root: PathBuf,
    files: Mutex<HashMap<PathBuf, Arc<Value>>>,
    validators: Mutex<HashMap<(PathBuf, String), Arc<Validator>>>,
}

/// A part of the description, with the file that its references are relative to.
pub struct Node {
    /// The file that holds this part.
    pub file: PathBuf,
    /// The part itself.
    pub value: Value,
}

/// The operation that a request matches.
pub struct Route {
    /// The operation's description.
    pub operation: Node,
    /// The name and value of each parameter in the request's path.
    pub path_parameters: Vec<(String, String)>,
}

impl Description {
    /// Reads the description's root file.
    pub fn load(root: &Path) -> Result<Self> {
        let description =
            Self { root: root.to_owned(), files: Mutex::default(), validators: Mutex::default() };
        description.file(&description.root)?;
        Ok(description)
    }

    /// The description's root file.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The operation for a method and a path below the base URL, if there is one.
    pub fn route(&self, method: &str, path: &str) -> Result<Option<Route>> {
        let root = self.file(&self.root)?;
        let items = root["paths"].as_object().context("the description has no paths")?.iter();
        let fitting = items.filter_map(|(template, item)| Some((match_template(template, path)?, item)));
        // `/network/find` takes precedence over `/network/{id}`.
        let Some((path_parameters, item)) = fitting.min_by_key(|(parameters, _)| parameters.len()) else {
            return Ok(None);
        };
        let item = self.resolve(&self.root, item)?;
        let operation = item.value.get(method.to_lowercase()).cloned();
        Ok(operation.map(|value| Route { operation: Node { file: item.file, value }, path_parameters }))
    }

    /// What `value` refers to, or `value` itself if it is no reference.
    pub fn resolve(&self, file: &Path, value: &Value) -> Result<Node> {
        let Some(reference) = value["$ref"].as_str() else {
            return Ok(Node { file: file.to_owned(), value: value.clone() });
        };
        let (file, pointer) = locate(file, reference)?;
        let value = self.file(&file)?.pointer(pointer).cloned();
        Ok(Node { value: value.with_context(|| format!("nothing at {reference}"))?, file })
    }

    /// Compiles a schema that appears in `file`.
    pub fn validator(&self, file: &Path, schema: &Value) -> Result<Arc<Validator>> {
        let key = (file.to_owned(), schema.to_string());
        let mut validators = lock(&self.validators);
        if let Some(validator) = validators.get(&key) {
            return Ok(Arc::clone(validator));
        }
        let mut bundle = Bundle { description: self, names: HashMap::new(), definitions: Map::new() };
        let mut schema = schema.clone();
        bundle.translate(file, &mut schema)?;
        let validator = jsonschema::options()
            .with_draft(Draft::Draft202012)
            .should_validate_formats(true)
            .build(&json!({"allOf": [schema], "$defs": bundle.definitions}))
            .map_err(|error| anyhow!("compiling a schema of {}: {error}", file.display()))?;
        Ok(Arc::clone(validators.entry(key).or_insert(Arc::new(validator))))
    }

    fn file(&self, path: &Path) -> Result<Arc<Value>> {
        let mut files = lock(&self.files);
        if let Some(file) = files.get(path) {
            return Ok(Arc::clone(file));
        }
        let text = std::fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
        // JSON is YAML too, but its own parser is far quicker.
        let value = serde_json::from_str(&text)
            .or_else(|_| serde_saphyr::from_str(&text))
            .with_context(|| format!("parsing {}", path.display()))?;
        Ok(Arc::clone(files.entry(path.to_owned()).or_insert(Arc::new(value))))
    }
}

/// Gathers a schema and all that it refers to, cycles included, into one JSON Schema document.
struct Bundle<'a> {
    description: &'a Description,
    names: HashMap<(PathBuf, String), usize>,
    definitions: Map<String, Value>,
}

impl Bundle<'_> {
    fn translate(&mut self, file: &Path, schema: &mut Value) -> Result<()> {
        if let Some(reference) = schema["$ref"].as_str() {
            let (target, pointer) = locate(file, reference)?;
            let next = self.names.len();
            let name = *self.names.entry((target, pointer.to_owned())).or_insert(next);
            if name == next {
                let mut definition = self.description.resolve(file, schema)?;
                self.translate(&definition.file, &mut definition.value)?;
                self.definitions.insert(name.to_string(), definition.value);
            }
            *schema = json!({"$ref": format!("#/$defs/{name}")});
            return Ok(());
        }
        match schema {
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.translate(file, item))?,
            Value::Object(fields) => fields.values_mut().try_for_each(|field| self.translate(file, field))?,
            _ => {}
        }
        if schema["nullable"] == true {
            *schema = json!({"anyOf": [schema.take(), {"type": "null"}]});
        }
        Ok(())
    }
}

/// The file and JSON pointer that a reference names.
fn locate<'a>(from: &Path, reference: &'a str) -> Result<(PathBuf, &'a str)> {
    let (relative, pointer) = reference.split_once('#').unwrap_or((reference, ""));
    let file = if relative.is_empty() { from.to_owned() } else { from.with_file_name(relative) };
    Ok((
        file.canonicalize().with_context(|| format!("following {reference} in {}", from.display()))?,
        pointer,
    ))
}

fn match_template(template: &str, path: &str) -> Option<Vec<(String, String)>> {
    if template.split('/').count() != path.split('/').count() {
        return None;
    }
    let mut parameters = Vec::new();
    for (expected, actual) in template.split('/').zip(path.split('/')) {
        match expected.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(name) => parameters.push((name.to_owned(), actual.to_owned())),
            None if expected == actual => {}
            None => return None,
        }
    }
    Some(parameters)
}

/// Describes where and why validation failed, including each alternative. It does not quote whole objects.
pub fn explain(error: &ValidationError) -> String {
    let reason = match error.kind() {
        ValidationErrorKind::OneOfNotValid { context } | ValidationErrorKind::AnyOf { context } => {
            let reasons: Vec<_> = context.iter().flatten().map(explain).collect();
            format!("fits no alternative ({} )", reasons.join(";"))
        }
        _ if error.instance().is_object() => error.masked().to_string(),
        _ => error.to_string(),
    };
    match error.instance_path().as_str() {
        "" => format!(" at the top: {reason}"),
        path => format!(" at {path}: {reason}"),
    }
}
