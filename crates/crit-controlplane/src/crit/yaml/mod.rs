//! A YAML tree that can be written back without changing its meaning.
//!
//! Parsers disagree on what `0640`, `1.10` or `yes` mean, and a normal serialiser would commit to one
//! reading. So each scalar keeps its spelling and whether it was quoted, and crit interprets it.

mod read;

use serde_json::Value;
use serde_saphyr::DoubleQuoted;

pub use self::read::{Unreadable, read};

/// YAML wants a `?` before a key of more than 1024 characters.
const LONGEST_SIMPLE_KEY: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Scalar(Scalar),
    List(Vec<Node>),
    Map(Vec<(Scalar, Node)>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    /// An unquoted scalar, whose type depends on its spelling.
    Bare(String),
    /// A scalar that every parser reads as a string.
    Text(String),
}

impl Scalar {
    fn spelling(&self) -> &str {
        let (Self::Bare(spelling) | Self::Text(spelling)) = self;
        spelling
    }

    /// The value that crit's YAML 1.1 reader sees.
    fn to_json(&self) -> Value {
        let Self::Bare(word) = self else { return self.spelling().into() };
        match word.as_str() {
            "~" | "null" | "Null" | "NULL" => Value::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
                false.into()
            }
            word => number(word).unwrap_or_else(|| word.into()),
        }
    }

    fn to_yaml(&self) -> Result<String, serde_saphyr::SerializeError> {
        match self {
            Self::Bare(word) => Ok(word.clone()),
            Self::Text(text) => Ok(serde_saphyr::to_string(&DoubleQuoted(text))?.trim_end().into()),
        }
    }
}

fn number(word: &str) -> Option<Value> {
    if !word.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let word = word.replace('_', "");
    let (sign, unsigned) = word.split_at(usize::from(word.starts_with(['+', '-'])));
    let (radix, digits) = [("0x", 16), ("0X", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, unsigned.strip_prefix(prefix)?)))
        .filter(|(_, digits)| digits.starts_with(|first: char| first.is_ascii_alphanumeric()))
        .unwrap_or((10, unsigned));
    let integer = i64::from_str_radix(&format!("{sign}{digits}"), radix).ok().map(Value::from);
    integer.or_else(|| serde_json::Number::from_f64(word.parse().ok()?).map(Value::Number))
}

impl Node {
    pub fn text(text: &str) -> Self {
        Self::Scalar(Scalar::Text(text.into()))
    }

    pub fn number(number: i32) -> Self {
        Self::Scalar(Scalar::Bare(number.to_string()))
    }

    /// The node at `path`. The node and its parent mappings are created if they are absent or empty.
    pub fn entry(&mut self, path: &[&str]) -> &mut Self {
        let Some((name, rest)) = path.split_first() else { return self };
        let Self::Map(entries) = self else {
            *self = Self::Map(Vec::new());
            return self.entry(path);
        };
        let index = entries.iter().position(|(key, _)| key.spelling() == *name).unwrap_or_else(|| {
            entries.push((Scalar::Bare((*name).into()), Self::Map(Vec::new())));
            entries.len() - 1
        });
        entries[index].1.entry(rest)
    }

    /// Appends to the node, which becomes a list if it is empty.
    pub fn push(&mut self, item: Self) {
        match self {
            Self::List(items) => items.push(item),
            _ => *self = Self::List(vec![item]),
        }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Scalar(scalar) => scalar.to_json(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(entries) => {
                entries.iter().map(|(key, value)| (key.spelling(), value.to_json())).collect()
            }
        }
    }

    pub fn to_yaml(&self) -> Result<String, serde_saphyr::SerializeError> {
        let mut yaml = String::new();
        self.write(0, &mut yaml)?;
        Ok(format!("{}\n", yaml.trim_start()))
    }

    /// Appends the node to `yaml`, whose last line must end in `key:` or `-`.
    fn write(&self, depth: usize, yaml: &mut String) -> Result<(), serde_saphyr::SerializeError> {
        let new_line = format!("\n{}", "  ".repeat(depth));
        match self {
            Self::Scalar(scalar) => yaml.extend([" ", &scalar.to_yaml()?]),
            Self::List(items) if items.is_empty() => yaml.push_str(" []"),
            Self::Map(entries) if entries.is_empty() => yaml.push_str(" {}"),
            Self::List(items) => {
                for item in items {
                    yaml.extend([&new_line, "-"]);
                    item.write(depth + 1, yaml)?;
                }
            }
            Self::Map(entries) => {
                for (key, value) in entries {
                    match key.to_yaml()? {
                        key if key.len() > LONGEST_SIMPLE_KEY => {
                            yaml.extend([&new_line, "? ", &key, &new_line, ":"]);
                        }
                        key => yaml.extend([&new_line, &key, ":"]),
                    }
                    value.write(depth + 1, yaml)?;
                }
            }
        }
        Ok(())
    }
}
