//! Finds the e2d cluster size that a plane's files and commands configure. e2d is the program that runs etcd
//! on crit's hosts.

use crate::api::CritConfigSpec;

const VARIABLE: &str = "E2D_REQUIRED_CLUSTER_SIZE=";
const FLAG: &str = "--required-cluster-size";

/// The size that an unencoded file or a command sets, through e2d's flag or environment variable. The flag
/// takes precedence. If it is set several times, the last value wins.
pub fn declared_size(config: &CritConfigSpec) -> Option<usize> {
    let plain = config.files.iter().filter(|file| file.encoding.is_none()).map(|file| &file.content);
    let texts: Vec<_> = plain.chain(&config.pre_crit_commands).collect();
    let last = |setting| texts.iter().rev().find_map(|text| Some((value_after(text, setting)?, text)));
    let (value, text) = last(FLAG).or_else(|| last(VARIABLE))?;
    match value.strip_prefix('$') {
        Some(name) => assigned(text, name.trim_matches(['{', '}']))?.parse().ok(),
        None => value.parse().ok(),
    }
}

fn value_after<'a>(text: &'a str, setting: &str) -> Option<&'a str> {
    let mut lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    first_word(lines.rfind(|line| line.contains(setting))?.split_once(setting)?.1.trim_start_matches('='))
}

/// The last value that a shell script assigns to the variable `name`.
fn assigned<'a>(script: &'a str, name: &str) -> Option<&'a str> {
    first_word(script.lines().rev().find_map(|line| line.trim_start().strip_prefix(name)?.strip_prefix('='))?)
}

fn first_word(text: &str) -> Option<&str> {
    Some(text.split_whitespace().next()?.trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn size(content: &str) -> Option<usize> {
        let config = json!({"config": "", "files": [{"path": "/etc/e2d.conf", "content": content}]});
        declared_size(&serde_json::from_value(config).unwrap())
    }

    #[test]
    fn the_size_is_found_however_it_is_written() {
        for content in [
            format!("A=1\r\n{VARIABLE}3\r\n"),
            format!("export {VARIABLE}'3'"),
            format!("Environment=\"{VARIABLE}3\" B=2"),
            format!("e2d run {FLAG}=3 --data-dir /a"),
            format!("size=\"3\"\nsizes=5\ne2d run \\\n  {FLAG} $size --data-dir /a"),
            format!("n=3\n{VARIABLE}\"${{n}}\""),
        ] {
            assert_eq!(size(&content), Some(3), "{content}");
        }
        let command = json!({"config": "", "preCritCommands": [format!("e2d run {FLAG} 5")]});
        assert_eq!(declared_size(&serde_json::from_value(command).unwrap()), Some(5));
    }

    #[test]
    fn a_comment_or_a_size_that_the_host_works_out_declares_none() {
        for content in [
            format!("# {VARIABLE}5"),
            format!("{VARIABLE}{{{{ size }}}}"),
            include_str!("../../../../deploy/crit-controlplane/templates/default/start-e2d.sh").into(),
        ] {
            assert_eq!(size(&content), None, "{content}");
        }
    }
}
