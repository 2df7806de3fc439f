//! From paths and archives to the text of each file.

pub(super) mod ansi;
pub(super) mod decode;
pub(super) mod input;
pub(super) mod unpack;
