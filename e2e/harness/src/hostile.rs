//! Input that is small to send but expensive to parse.

use std::fmt::Write;

/// YAML of a few hundred bytes whose aliases expand to a billion strings.
pub fn alias_bomb() -> String {
    let mut yaml = "level0: &level0 some text\n".to_owned();
    for level in 1..10 {
        let _ =
            writeln!(yaml, "level{level}: &level{level} [{}]", format!("*level{},", level - 1).repeat(10));
    }
    yaml
}

/// A YAML field whose lists nest deeply enough to overflow the stack of a recursive reader.
pub fn deep_yaml() -> String {
    format!("deep:\n{}x\n", "- ".repeat(20_000))
}

/// A YAML comment of this many KiB.
pub fn padding(kibibytes: usize) -> String {
    format!("# {}\n", "x".repeat(kibibytes << 10))
}
