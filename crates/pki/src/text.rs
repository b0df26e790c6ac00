//! Reads PEM leniently, and writes it in one normalised form.

use pem::{EncodeConfig, LineEnding, Pem};

pub const CERTIFICATE: &str = "CERTIFICATE";

/// The blocks whose label `wanted` accepts, or none if any block is damaged. Text between blocks, such as a
/// byte order mark, is ignored.
pub fn blocks(text: &[u8], wanted: impl Fn(&str) -> bool) -> Vec<Pem> {
    let mut blocks = pem::parse_many(text).unwrap_or_default();
    blocks.retain(|block| wanted(block.tag()));
    blocks
}

pub fn encode(blocks: &[Pem]) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    blocks.iter().map(|block| pem::encode_config(block, config)).collect()
}
