//! Hashes for names and fingerprints.

use std::fmt::Write;

pub(crate) fn sha256_hex(content: impl AsRef<[u8]>) -> String {
    ring::digest::digest(&ring::digest::SHA256, content.as_ref()).as_ref().iter().fold(
        String::new(),
        |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        },
    )
}
