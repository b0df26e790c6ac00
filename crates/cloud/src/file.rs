//! Reads a small text file that a user has supplied, such as a credential or a certificate.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Why a file is unusable. The message is a predicate, to follow the name of the file. It never quotes the
/// file.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The file is missing, or the system refuses to read it.
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
    /// The file exceeds its limit, which is given in KiB.
    #[error("is larger than {0} KiB")]
    TooLarge(u32),
    /// The file has another encoding.
    #[error("is not UTF-8 text; if it was saved as UTF-16, save it again as UTF-8")]
    NotText,
}

/// Reads a file of at most `max_kib`. A larger one is not read past the limit.
pub fn read_text_file(path: &Path, max_kib: u32) -> Result<String, FileError> {
    let (max_bytes, mut bytes) = (u64::from(max_kib) * 1024, Vec::new());
    let read = File::open(path).and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes));
    if read.map_err(FileError::Unreadable)? as u64 > max_bytes {
        return Err(FileError::TooLarge(max_kib));
    }
    String::from_utf8(bytes).map_err(|_| FileError::NotText)
}
