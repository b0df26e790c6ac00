//! Turns objects into facts that two runs can be compared by.

use anyhow::Result;
use regex_lite::Regex;
use serde_json::Value;

use crate::Object;

/// These fields depend on how a state was reached, so they are not compared.
const HISTORICAL_FIELDS: [&str; 6] = [
    "managedFields",
    "generation",
    "observedGeneration",
    "resourceVersion",
    "message",
    "keelson.example/nudge",
];

/// A pattern for values that differ between runs, and the text that replaces them.
pub type Mask = (&'static str, &'static str);

const COMMON_MASKS: [Mask; 5] = [
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<uuid>"),
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", "<time>"),
    (r"scenario-[a-z0-9]{5}", "<namespace>"),
    (r"127\.0\.0\.1:\d+", "127.0.0.1:<port>"),
    // Keys, certificates and tokens are random, and a password changes when it is rotated.
    (r"(Secret \S+ \.data\.\S+) = .+", "$1 is set"),
];

/// Hides what is generated anew in each run. Everything else in a fact is compared as it is.
pub struct Masks(Vec<(Regex, &'static str)>);

impl Masks {
    /// The common masks, and then a provider's own.
    pub fn with(own: &[Mask]) -> Result<Self> {
        let masks = COMMON_MASKS.iter().chain(own).map(|(pattern, text)| Ok((Regex::new(pattern)?, *text)));
        masks.collect::<Result<_>>().map(Self)
    }

    pub fn apply(&self, fact: String) -> String {
        self.0.iter().fold(fact, |fact, (pattern, text)| pattern.replace_all(&fact, *text).into_owned())
    }
}

/// One fact for each field of an object, formatted as "Kind name .path = value".
pub fn facts_of(object: &Object) -> Vec<String> {
    let mut facts = Vec::new();
    collect(&format!("{} {} ", object.text("/kind"), object.name()), object, &mut facts);
    facts
}

fn collect(path: &str, value: &Value, facts: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields.iter().filter(|(name, _)| !HISTORICAL_FIELDS.contains(&name.as_str()))
            {
                collect(&format!("{path}.{name}"), field, facts);
            }
        }
        Value::Array(items) => {
            for item in items {
                collect(&format!("{path}[{}]", item["type"].as_str().unwrap_or_default()), item, facts);
            }
        }
        other => facts.push(format!("{path} = {other}")),
    }
}

/// `+` marks an extra fact, and `-` a missing one.
pub fn difference(found: &[String], expected: &[String]) -> Vec<String> {
    let (mut missing, mut lines) = (expected.to_vec(), Vec::new());
    for fact in found {
        match missing.iter().position(|it| it == fact) {
            Some(index) => drop(missing.remove(index)),
            None => lines.push(format!("+ {fact}")),
        }
    }
    lines.extend(missing.iter().map(|fact| format!("- {fact}")));
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn machine(value: &str) -> Vec<String> {
        let object = Object(json!({"kind": "Machine", "metadata": {"name": "a"}, "spec": {"field": value}}));
        facts_of(&object).into_iter().map(|fact| Masks::with(&[]).unwrap().apply(fact)).collect()
    }

    #[test]
    fn an_id_or_a_time_makes_no_difference() {
        let first = machine("id://3f2a1b4c-0000-4000-8000-00000000000a at 2026-01-02T03:04:05Z");
        let second = machine("id://9e8d7c6b-1111-4111-8111-11111111111b at 2027-02-03T04:05:06.789Z");
        assert_eq!(difference(&first, &second), [""; 0]);
    }

    #[test]
    fn a_cidr_an_image_a_zone_or_a_name_does() {
        for (found, expected) in [
            ("10.0.0.0/24", "10.0.1.0/24"),
            ("ubuntu-22", "ubuntu-24"),
            ("us-east-1a", "us-east-1b"),
            ("md-0", "md-1"),
        ] {
            let lines = [("+", found), ("-", expected)]
                .map(|(sign, it)| format!(r#"{sign} Machine a .spec.field = "{it}""#));
            assert_eq!(difference(&machine(found), &machine(expected)), lines);
        }
    }

    #[test]
    fn a_second_of_the_same_is_a_difference() {
        assert_eq!(difference(&["device".into(), "device".into()], &["device".into()]), ["+ device"]);
    }
}
