//! `docs/annotations.md` lists every annotation, tag and finalizer that the code defines.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use keelson_harness::manifests;

use crate::release;

/// The Rust code below a folder, without its unit tests.
fn product_code(folder: &Path) -> Result<String> {
    let mut code = String::new();
    for name in release::names_in(folder)?.iter().filter(|name| !name.starts_with("test")) {
        let path = folder.join(name);
        if path.is_dir() {
            code += &product_code(&path)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            code += fs::read_to_string(path)?.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
        }
    }
    Ok(code)
}

/// Every key of the form `keelson/name`, `keelson.name` or `keelson:name` that directly follows `quote`.
fn own_keys(text: &str, quote: char) -> BTreeSet<String> {
    let key = |rest: &str| {
        let name = rest.strip_prefix(['/', '.', ':'])?;
        let length = name.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-')?;
        (length > 0).then(|| format!("keelson{}", &rest[..=length]))
    };
    text.split(&format!("{quote}keelson")).skip(1).filter_map(key).collect()
}

/// The value of every constant whose name ends in `FINALIZER`, apart from Kubernetes' own, which have no dot.
fn finalizers(code: &str) -> BTreeSet<&str> {
    let definitions = code.split("FINALIZER: ").skip(1).filter_map(|rest| rest.split(';').next());
    definitions.filter_map(|text| text.split('"').nth(1)).filter(|name| name.contains('.')).collect()
}

#[test]
fn the_manual_lists_exactly_the_keys_of_the_code_and_every_finalizer() -> Result<()> {
    let crates = manifests::deploy_directory().with_file_name("crates");
    let released = release::names_in(&crates)?.into_iter().filter(|name| name != "example-provider");
    let code = released.map(|name| product_code(&crates.join(name).join("src")));
    let code = code.collect::<Result<String>>()?;
    let manual = fs::read_to_string(crates.with_file_name("docs").join("annotations.md"))?;

    let (keys, finalizers) = (own_keys(&code, '"'), finalizers(&code));

    assert!(keys.contains("keelson/create-intent") && finalizers.len() >= release::providers()?.len());
    assert_eq!(keys, own_keys(&manual, '`'), "the code (left) and docs/annotations.md (right) differ");
    for finalizer in finalizers {
        assert!(manual.contains(&format!("`{finalizer}`")), "docs/annotations.md lacks {finalizer}");
    }
    Ok(())
}
