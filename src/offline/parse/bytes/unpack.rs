//! Opens gzip, tar and zip files, also inside each other, and visits each file in them. Nothing is unpacked to disk.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::ops::Range;
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::decode::{FORMAT_DETECTION_BYTES, head, peek};
use crate::offline::parse::Input;

/// Enough for a compressed archive that holds compressed archives of compressed files.
const MAX_NESTING: usize = 6;
/// One file may unpack to this size, or to `MAX_RATIO` times the bytes read from it if that is more. Logs shrink 10 to 100 times.
const ALWAYS_ALLOWED_BYTES: u64 = 1 << 30;
const MAX_RATIO: u64 = 250;
const MAX_ENTRIES: usize = 1_000_000;
/// A zip's index is at its end, so a zip from a pipe or another archive has to be held in memory.
const MAX_STREAMED_ZIP: u64 = 256 << 20;

/// Where a tar header has the word `ustar`.
const TAR_MAGIC: Range<usize> = 257..262;

/// Is given each file's content, or the reason why a file or the rest of it cannot be read.
pub(crate) type Visit<'a> = &'a mut dyn FnMut(&Input, Result<&mut dyn Read, String>);

pub(crate) fn read_file(input: &Input, path: &Path, visit: Visit<'_>) {
    unpack(visit, |unpacker| match File::open(path) {
        Ok(file) if is_zip_file(&file) => unpacker.open_zip(input, Counted { inner: file, bytes: unpacker.packed }, 0),
        Ok(file) => unpacker.open(input, &mut Counted { inner: file, bytes: unpacker.packed }, 0),
        Err(error) => unpacker.add_gap(input, &error),
    });
}

pub(crate) fn read_stream(input: &Input, reader: &mut dyn Read, visit: Visit<'_>) {
    unpack(visit, |unpacker| unpacker.open(input, &mut Counted { inner: reader, bytes: unpacker.packed }, 0));
}

fn is_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04") || head.starts_with(b"PK\x05\x06")
}

/// A pipe, as from `<(command)`, cannot seek, and is left untouched.
fn is_zip_file(file: &File) -> bool {
    let mut magic = [0; 4];
    std::os::unix::fs::FileExt::read_exact_at(file, &mut magic, 0).is_ok() && is_zip(&magic)
}

/// Counts the bytes that are read.
struct Counted<'a, R> {
    inner: R,
    bytes: &'a Cell<u64>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.bytes.set(self.bytes.get() + length as u64);
        Ok(length)
    }
}

impl<R: Seek> Seek for Counted<'_, R> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}

/// Stops a decompression bomb: reading fails once the unpacked size is out of proportion to the packed size.
struct Limited<'a, R> {
    unpacked: Counted<'a, R>,
    packed: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unpacked.bytes.get() > ALWAYS_ALLOWED_BYTES.max(self.packed.get().saturating_mul(MAX_RATIO)) {
            let limit = ALWAYS_ALLOWED_BYTES >> 30;
            return Err(io::Error::other(format!("unpacks to over {limit} GiB and {MAX_RATIO} times its size")));
        }
        self.unpacked.read(buffer)
    }
}

struct Unpacker<'a> {
    visit: Visit<'a>,
    packed: &'a Cell<u64>,
    unpacked: &'a Cell<u64>,
    files: usize,
}

fn unpack(visit: Visit<'_>, open: impl FnOnce(&mut Unpacker<'_>)) {
    open(&mut Unpacker { visit, packed: &Cell::new(0), unpacked: &Cell::new(0), files: 0 });
}

impl<'a> Unpacker<'a> {
    fn add_gap(&mut self, input: &Input, reason: &dyn std::fmt::Display) {
        self.files += 1;
        (self.visit)(input, Err(reason.to_string()));
    }

    fn limited<R: Read>(&self, reader: R) -> Limited<'a, R> {
        Limited { unpacked: Counted { inner: reader, bytes: self.unpacked }, packed: self.packed }
    }

    /// Detects the format from the content, because a file may be compressed and keep its old name.
    fn open(&mut self, input: &Input, reader: &mut dyn Read, depth: usize) {
        // macOS adds a `._NAME` metadata file to an archive for each real file.
        if input.name.rsplit('/').next().is_some_and(|name| name.starts_with("._")) {
            return;
        }
        let (mut reader, error) = peek(reader, FORMAT_DETECTION_BYTES);
        if let Some(error) = error {
            self.add_gap(input, &error);
        }
        let start = head(&reader);
        let is_gzip = start.starts_with(b"\x1f\x8b");
        let is_tar = start.get(TAR_MAGIC) == Some(b"ustar");
        if (is_gzip || is_tar || is_zip(start)) && depth >= MAX_NESTING {
            self.add_gap(input, &format_args!("packed more than {MAX_NESTING} levels deep"));
        } else if is_gzip {
            self.open(input, &mut self.limited(MultiGzDecoder::new(reader)), depth + 1);
        } else if is_tar {
            if let Err(error) = self.open_tar(input, &mut reader, depth) {
                self.add_gap(input, &format_args!("the rest of the archive cannot be read: {error}"));
            }
        } else if is_zip(start) {
            let (whole, error) = peek(reader, MAX_STREAMED_ZIP);
            match error {
                Some(error) => self.add_gap(input, &error),
                None if head(&whole).len() as u64 == MAX_STREAMED_ZIP => {
                    self.add_gap(
                        input,
                        &format_args!("a zip of over {} MiB must be a file of its own", MAX_STREAMED_ZIP >> 20),
                    );
                }
                None => self.open_zip(input, Cursor::new(head(&whole)), depth),
            }
        } else {
            if [".tar", ".tar.gz", ".tgz", ".zip"].iter().any(|extension| input.name.ends_with(extension)) {
                self.add_gap(input, &"named like an archive, but does not start like one");
            }
            self.files += 1;
            (self.visit)(input, Ok(&mut reader));
        }
    }

    fn open_tar(&mut self, input: &Input, reader: &mut dyn Read, depth: usize) -> io::Result<()> {
        let mut archive = tar::Archive::new(reader);
        for entry in archive.entries()? {
            let mut entry = entry?;
            if self.files >= MAX_ENTRIES {
                return Err(io::Error::other(format!("it has over {MAX_ENTRIES} files")));
            }
            if entry.header().entry_type().is_file() {
                let member = input.member(&String::from_utf8_lossy(&entry.path_bytes()));
                self.open(&member, &mut entry, depth + 1);
            }
        }
        // A tar ends with two empty blocks, of which the library has read one. It does not mind if they are missing.
        // Reading on to the end also makes gzip compare its checksum.
        let mut rest = BufReader::new(archive.into_inner()).bytes().peekable();
        if rest.peek().is_none() {
            return Err(io::Error::other("it is cut off"));
        }
        rest.try_for_each(
            |byte| if byte? == 0 { Ok(()) } else { Err(io::Error::other("it goes on after an empty block")) },
        )
    }

    fn open_zip(&mut self, input: &Input, file: impl Read + Seek, depth: usize) {
        let mut archive = match zip::ZipArchive::new(file) {
            Ok(archive) if archive.len() <= MAX_ENTRIES => archive,
            Ok(_) => return self.add_gap(input, &format_args!("it has over {MAX_ENTRIES} files")),
            Err(error) => return self.add_gap(input, &error),
        };
        for index in 0..archive.len() {
            let member = input.member(&archive.name_for_index(index).and_then(Result::ok).unwrap_or_default());
            match archive.by_index(index) {
                Ok(entry) if entry.is_file() => self.open(&member, &mut self.limited(entry), depth + 1),
                Ok(_) => {}
                Err(error) => self.add_gap(&member, &error),
            }
        }
    }
}
