//! Files and folders, with errors that name them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("read {}", path.display()))
}

/// Creates missing parent folders too.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content));
    written.with_context(|| format!("write {}", path.display()))
}

/// Deletes a folder and creates it again, so that no old file stays in it.
pub fn renew(directory: &Path) -> Result<()> {
    let removed = if directory.exists() { fs::remove_dir_all(directory) } else { Ok(()) };
    removed
        .and_then(|()| fs::create_dir_all(directory))
        .with_context(|| format!("make {}", directory.display()))
}

/// The entries of a folder, sorted by name. A missing folder has none.
pub fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    if !directory.is_dir() {
        return Ok(Vec::new());
    }
    let listed = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = listed.with_context(|| format!("list {}", directory.display()))?;
    paths.sort();
    Ok(paths)
}

/// The files in a folder and its subfolders, sorted by path.
pub fn below(directory: &Path) -> Result<Vec<PathBuf>> {
    let nested =
        entries(directory)?.into_iter().map(|path| if path.is_dir() { below(&path) } else { Ok(vec![path]) });
    Ok(nested.collect::<Result<Vec<_>>>()?.concat())
}
