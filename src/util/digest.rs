//! Computes SHA-256 hashes, for names and certificate fingerprints.

use std::fmt::Write;

pub(crate) fn sha256_hex(content: impl AsRef<[u8]>) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, content.as_ref());
    let mut hex = String::new();
    for byte in digest.as_ref() {
        let _ = write!(hex, "{byte:02x}");
    }
    hex
}
