//! Every variable of every released file stays the text that the user typed.
//!
//! Each file is generated twice: with a harmless marker in every variable, and with an awkward value. The
//! results must differ only by those values, also inside embedded YAML, shell scripts and INI files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use keelson_harness::{ControlPlane, capi, compatibility, leash, manifests, programs};
use serde_json::Value;

use crate::values::{AWKWARD_NAME, AWKWARD_PASSWORD, Values};
use crate::{components, release, templates};

const AWKWARD: [&str; 13] = [
    "*/Resources",
    "VLAN #20",
    "100",
    "NO",
    "22.04",
    "[ssd] one",
    "Bob's VMs",
    r#"say "hi""#,
    r"LAB\new\",
    "$(exit 1) `exit 1` $HOME",
    " padded ",
    "null",
    AWKWARD_PASSWORD,
];

const MARKER: &str = "zz";

fn released_files() -> Result<Vec<PathBuf>> {
    let components = release::labels()?.into_iter().map(|label| release::components_file(&label));
    components.chain(release::templates()?.into_iter().map(Ok)).collect()
}

fn marker(variable: &str) -> String {
    format!("{MARKER}{variable}{MARKER}")
}

/// Sets each variable of the file that is not a number to the value that `choose` returns for its name.
fn text_values(file: &Path, choose: impl Fn(&str) -> String) -> Result<Values> {
    let names = compatibility::variables(&fs::read_to_string(file)?).into_keys();
    let names = names.filter(|name| !name.ends_with("_COUNT") && !name.ends_with("_PORT"));
    Ok(names.fold(Values::new(), |values, name| values.with(&name, &choose(&name))))
}

/// Sets every text variable to `value`, except those for which the file refuses that value with a message.
fn awkward_values(file: &Path, value: &str) -> Result<Values> {
    let text = text_values(file, |_| value.into())?.substitute(file)?;
    let is_refused = |name: &str| text.contains(&format!("\n*{name}_must_not_contain_"));
    text_values(file, |name| if is_refused(name) { marker(name) } else { value.into() })
}

/// The strings in generated objects: for each, its path, its text when the variables are markers, and its
/// actual text. The markers show which strings are embedded files that contain a variable.
#[derive(Default)]
struct Texts(Vec<(String, String, String)>);

impl Texts {
    fn collect(&mut self, path: &str, marked: &Value, actual: &Value) -> Result<()> {
        match (marked, actual) {
            (Value::Object(marked), Value::Object(actual)) if marked.len() == actual.len() => {
                for ((marked_key, marked), (key, actual)) in marked.iter().zip(actual) {
                    self.0.push((format!("a key of {path}"), marked_key.clone(), key.clone()));
                    self.collect(&format!("{path}/{key}"), marked, actual)?;
                }
            }
            (Value::Array(marked), Value::Array(actual)) if marked.len() == actual.len() => {
                for (index, (marked, actual)) in marked.iter().zip(actual).enumerate() {
                    self.collect(&format!("{path}/{index}"), marked, actual)?;
                }
            }
            (Value::String(marked), Value::String(actual)) if marked.contains(MARKER) => {
                if marked.contains('\n') {
                    let (marked, actual) = read_embedded(marked, actual).with_context(|| path.to_owned())?;
                    self.collect(path, &marked, &actual)?;
                } else {
                    self.0.push((path.into(), marked.clone(), actual.clone()));
                }
            }
            _ => ensure!(marked == actual, "{path} is {actual}, but has the form {marked}"),
        }
        Ok(())
    }
}

/// Reads both versions of an embedded file, the way the program that consumes it would.
fn read_embedded(marked: &str, actual: &str) -> Result<(Value, Value)> {
    if marked.starts_with("#!") {
        let last_use = marked.lines().enumerate().filter(|(_, line)| line.contains(MARKER)).last();
        // One more line ends the here-document.
        let lines = last_use.map_or(0, |(index, _)| index + 2);
        let variables = shell_variables(marked, lines)?;
        let assigned = variables.to_string().matches(MARKER).count();
        ensure!(assigned == marked.matches(MARKER).count(), "a value is not assigned to a shell variable");
        Ok((variables, shell_variables(actual, lines)?))
    } else if marked.starts_with('[') {
        Ok((quoted_strings(marked)?.into(), quoted_strings(actual)?.into()))
    } else {
        Ok((manifests::parse(marked)?.into(), manifests::parse(actual)?.into()))
    }
}

/// Runs the first lines of a script, and returns the variables that they set. The shell is restricted and
/// has no programs on its PATH, so the script can do nothing else.
fn shell_variables(script: &str, lines: usize) -> Result<Value> {
    let start = script.lines().take(lines).collect::<Vec<_>>().join("\n");
    let print = r#"for name in $(compgen -v); do printf '%s=%s\0' "$name" "${!name-}"; done"#;
    let mut bash = leash::command(&programs::tool("bash")?)?;
    bash.env("PATH", "/nonexistent").args(["--restricted", "--norc", "-ec", &format!("{start}\n{print}")]);
    let output = bash.output()?;
    ensure!(output.status.success(), "{}\n{start}", String::from_utf8_lossy(&output.stderr));
    let output = String::from_utf8(output.stdout)?;
    let pairs = output.split('\0').filter_map(|pair| pair.split_once('='));
    // The variables of the shell itself have names in upper case.
    Ok(pairs.filter(|(name, _)| name.starts_with(char::is_lowercase)).collect())
}

/// The quoted string on each line of an INI file, as Go's gcfg reads it.
pub fn quoted_strings(file: &str) -> Result<Vec<String>> {
    let unquote = |(_, quoted): (&str, &str)| {
        let (mut value, mut letters) = (String::new(), quoted.chars());
        loop {
            match letters.next().context("a string is not terminated")? {
                '"' if matches!(letters.as_str(), "" | "]") => return Ok(value),
                '"' => bail!("the string ends early in {quoted}"),
                '\\' => {
                    value.push(letters.next().filter(|it| "\"\\".contains(*it)).context("a wrong escape")?);
                }
                letter => value.push(letter),
            }
        }
    };
    file.lines().filter_map(|line| line.split_once('"')).map(unquote).collect()
}

fn ensure_values_arrive(file: &Path, values: &Values) -> Result<()> {
    let (marked, mut texts) = (text_values(file, marker)?.fill(file)?, Texts::default());
    texts.collect("", &marked.into(), &values.fill(file)?.into())?;
    for (path, marked, actual) in texts.0 {
        let fill = |text: String, (name, value): (&str, &str)| {
            // kubeadm's bootstrap provider cannot write ": " in an SSH key, so the templates drop the space.
            // For a topology, the ClusterClass's patch does that later.
            let is_ssh_key = name.ends_with("_AUTHORIZED_KEY") && path.contains("/sshAuthorizedKeys/");
            text.replace(&marker(name), &if is_ssh_key { value.replace(": ", ":") } else { value.into() })
        };
        let expected = values.pairs().into_iter().fold(marked, fill);
        ensure!(actual == expected, "{path} is {actual:?} instead of {expected:?}");
    }
    Ok(())
}

#[test]
fn every_variable_stays_the_text_that_was_typed() -> Result<()> {
    for file in released_files()? {
        for value in AWKWARD {
            let values = awkward_values(&file, value)?;
            let is_refused = values.pairs().iter().any(|(_, value)| value.starts_with(MARKER));
            ensure!(!is_refused || value.contains(['"', '\\']), "{} refuses {value:?}", file.display());
            ensure_values_arrive(&file, &values)
                .with_context(|| format!("{value:?} in {}", file.display()))?;
        }
    }
    Ok(())
}

/// Go's schemas refuse most empty strings, so one would prevent going back to the Go provider.
#[test]
fn an_optional_variable_that_is_not_set_leaves_no_empty_field() -> Result<()> {
    for file in release::templates()? {
        for object in Values::new().fill(&file)? {
            ensure!(!object.to_string().contains(":\"\""), "{object} in {}", file.display());
        }
    }
    Ok(())
}

/// clusterctl takes whatever follows a variable's name in its first use for a default, even a replacement.
/// It would then not report the variable as missing.
#[test]
fn no_variable_gets_a_default_by_accident() -> Result<()> {
    for file in released_files()? {
        let text = fs::read_to_string(&file)?;
        for (name, is_required) in compatibility::variables(&text) {
            ensure!(is_required || text.contains(&format!("${{{name}:=")), "{name} in {}", file.display());
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_api_server_accepts_every_template_with_awkward_values() -> Result<()> {
    let mut crds = [capi::crds()?, templates::foreign_crds()?].concat();
    for label in release::labels()? {
        crds.extend(
            components::of(&label)?.into_iter().filter(|it| it["kind"] == "CustomResourceDefinition"),
        );
    }
    let (plane, folder) = (ControlPlane::start().await?, leash::directory("templates")?);
    plane.establish(&crds).await?;

    // A dry run is slow, so the templates take turns with the values. Every value gets used.
    let (templates, mut turns) = (release::templates()?, AWKWARD.into_iter().cycle());
    for _ in 0..AWKWARD.len().div_ceil(templates.len()) {
        for ((index, file), value) in templates.iter().enumerate().zip(&mut turns) {
            let awkward = awkward_values(file, value)?;
            let awkward: BTreeMap<_, _> = awkward.pairs().into_iter().collect();
            // The API server checks the form of these.
            let is_identifier =
                |name: &str| ["_NAME", "_KIND", "_GROUP"].iter().any(|end| name.ends_with(end));
            let values = text_values(file, |name| match name {
                "KUBERNETES_VERSION" => "v1.19.16".into(),
                _ if is_identifier(name) => AWKWARD_NAME.into(),
                _ => awkward[name].into(),
            })?;
            // kubectl gets the text itself, because its YAML parser is the one that clusterctl has.
            fs::write(folder.path().join(format!("{index}.yaml")), values.substitute(file)?)?;
        }
        let files = format!("--filename={}", folder.path().display());
        let apply = ["apply", "--server-side", "--dry-run=server", "--validate=strict", &files];
        plane.kubectl(&apply).await?.success()?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL"]
async fn the_real_clusterctl_generates_the_same_objects_as_our_stand_in() -> Result<()> {
    for file in released_files()? {
        let mut cases = vec![Values::new().completed_for(&file)?, text_values(&file, |_| String::new())?];
        cases.extend(
            AWKWARD.map(|value| awkward_values(&file, value)).into_iter().collect::<Result<Vec<_>>>()?,
        );
        for values in cases {
            let real = manifests::parse(&values.run_clusterctl(&file).await?.success()?.stdout)?;
            ensure!(real == values.fill(&file)?, "{values:?} in {}", file.display());
        }

        let missing = Values::new().run_clusterctl(&file).await?.stderr;
        for (name, is_required) in compatibility::variables(&fs::read_to_string(&file)?) {
            let is_given = Values::new().pairs().iter().any(|(given, _)| *given == name);
            let is_reported = missing.split(['[', ']', ',', ' ']).any(|word| word == name);
            ensure!(is_reported == (is_required && !is_given), "{name} in {}: {missing}", file.display());
        }
    }
    Ok(())
}
