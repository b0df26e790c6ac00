//! Reads manifests from files, folders and standard input.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

const MAX_FILE_MIB: usize = 32;
/// Generous for real manifests. The limit on a file's size is reached long before it.
const MAX_NODES: usize = 5_000_000;
const MAX_FOLDER_DEPTH: usize = 32;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// One object from a file.
#[derive(Debug, PartialEq)]
pub(crate) struct Document {
    /// Where it is, such as `pools.yaml, document 2`. Empty documents are not counted.
    pub source: String,
    pub object: Value,
}

/// Reads all objects, in order. The error has one message for each file or document that cannot be used.
pub(crate) fn read_documents(paths: &[PathBuf], is_recursive: bool) -> Result<Vec<Document>, Vec<String>> {
    let mut reader = Reader { is_recursive, documents: Vec::new(), errors: Vec::new() };
    for path in paths {
        if path == Path::new("-") {
            reader.stream("standard input", io::stdin());
        } else if let Err(error) = reader.path(path, 0) {
            reader.errors.push(format!("{}: {error}", path.display()));
        }
    }
    // A generator that fails in a pipeline prints nothing, and that must not pass as "no changes".
    if reader.documents.is_empty() && reader.errors.is_empty() {
        reader.errors.push("the files hold no object".into());
    }
    if reader.errors.is_empty() { Ok(reader.documents) } else { Err(reader.errors) }
}

struct Reader {
    is_recursive: bool,
    documents: Vec<Document>,
    errors: Vec<String>,
}

impl Reader {
    fn path(&mut self, path: &Path, depth: usize) -> io::Result<()> {
        if !path.is_dir() {
            self.stream(&path.display().to_string(), File::open(path)?);
            return Ok(());
        }
        if depth == MAX_FOLDER_DEPTH {
            return Err(io::Error::other(format!("it has more than {MAX_FOLDER_DEPTH} levels of folders")));
        }
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        for entry in entries {
            let is_manifest = entry.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known));
            if if entry.is_dir() { self.is_recursive } else { is_manifest } {
                self.path(&entry, depth + 1)?;
            }
        }
        Ok(())
    }

    fn stream(&mut self, name: &str, mut input: impl Read) {
        let options = serde_saphyr::options! {
            // kubectl reads YAML 1.1.
            legacy_octal_numbers: true,
            // A snippet could quote a Secret.
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_reader_input_bytes: Some(MAX_FILE_MIB << 20),
                max_documents: MAX_NODES,
                max_nodes: MAX_NODES,
                max_events: 2 * MAX_NODES,
            },
        };
        for (index, parsed) in serde_saphyr::read_with_options(&mut input, options).enumerate() {
            let source = format!("{name}, document {}", index + 1);
            match parsed {
                Ok(object) => self.object(source, object),
                Err(error) => return self.errors.push(format!("{source}: {error}")),
            }
        }
    }

    fn object(&mut self, source: String, mut object: Value) {
        let lacks = |field: &&str| object[field].as_str().is_none_or(str::is_empty);
        if let Some(field) = ["apiVersion", "kind"].into_iter().find(lacks) {
            return self
                .errors
                .push(format!("{source}: it is no Kubernetes object, since it has no {field}"));
        }
        let is_list = object["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match object.get_mut("items").filter(|_| is_list).map(Value::take) {
            Some(Value::Array(items)) => {
                for (index, item) in items.into_iter().enumerate() {
                    self.object(format!("{source}, item {}", index + 1), item);
                }
            }
            Some(Value::Null) => {}
            Some(_) => self.errors.push(format!("{source}: its items are not a list")),
            None => self.documents.push(Document { source, object }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TWO: &str = "# a comment\n---\napiVersion: v1\nkind: A\nmode: 0644\n---\n---\n# nothing\n---\napiVersion: v1\nkind: B\ntext: |\n  é\n  b\n";

    fn read(bytes: &[u8]) -> (Vec<Value>, Vec<String>) {
        let mut reader = Reader { is_recursive: false, documents: Vec::new(), errors: Vec::new() };
        reader.stream("f", bytes);
        (reader.documents.into_iter().map(|document| document.object).collect(), reader.errors)
    }

    #[test]
    fn a_file_gives_the_same_objects_however_it_was_saved() {
        let expected = vec![
            json!({"apiVersion": "v1", "kind": "A", "mode": 420}),
            json!({"apiVersion": "v1", "kind": "B", "text": "é\nb\n"}),
        ];
        let list = json!({"apiVersion": "v1", "kind": "List", "items": expected});
        let utf16 = format!("\u{feff}{TWO}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            TWO.as_bytes().to_vec(),
            TWO.replace('\n', "\r\n").into_bytes(),
            format!("\u{feff}{TWO}").into_bytes(),
            utf16,
            format!("{list:#}").replace("  ", "\t").into_bytes(),
        ] {
            assert_eq!(read(&bytes), (expected.clone(), vec![]), "{:?}", String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn an_error_names_the_document_and_quotes_no_line_of_it() {
        let (_, errors) = read(b"apiVersion: v1\nkind: A\n---\nkind: B\n---\npassword: hunter2\n  b: [\n");
        assert_eq!(errors[0], "f, document 2: it is no Kubernetes object, since it has no apiVersion");
        assert!(errors[1].starts_with("f, document 3: ") && !errors[1].contains("hunter2"), "{errors:?}");
        assert_eq!(read(b"just text").1.len(), 1);
    }

    #[test]
    fn an_endless_file_and_an_alias_bomb_are_refused() {
        let mut reader = Reader { is_recursive: false, documents: Vec::new(), errors: Vec::new() };
        reader.stream("f", io::repeat(b'a'));
        let levels = (1..12)
            .map(|level| format!("k{level}: &k{level} [{}]\n", format!("*k{}, ", level - 1).repeat(9)));
        reader.stream("g", format!("k0: &k0 x\n{}", levels.collect::<String>()).as_bytes());
        assert_eq!((reader.documents, reader.errors.len()), (vec![], 2));
    }
}
