//! Opens folders, archives and streams. Nothing is unpacked to disk.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use walkdir::WalkDir;

use super::decode::{HEAD, head, peek};
use super::evidence::{Evidence, Source};
use super::{ArtifactPath, FileKind};
use crate::rules::RuleSet;

/// An archive in an archive in a gzip file, with gzip files in it.
const MAX_NESTING: usize = 6;
/// What one file may unpack to: a fixed allowance, and so many times what has been read of it. Logs shrink 10 to 100 times.
const ALLOWANCE: u64 = 1 << 30;
const MAX_RATIO: u64 = 250;
const MAX_ENTRIES: usize = 1_000_000;
/// A zip's index is at its end, so one that is not a file of its own has to be held in memory.
const MAX_STREAMED_ZIP: u64 = 256 << 20;

/// A file on disk, or standard input.
#[derive(Clone, Debug)]
pub(crate) struct Input {
    /// `None` for standard input.
    pub file: Option<PathBuf>,
    /// Its name in reports, and its whole path, which may say more of its place.
    pub name: String,
    pub whole_path: String,
    pub explicit_input: bool,
    /// It is the only input, so if it is an archive, its name is left out of its files' paths.
    pub alone: bool,
}

impl Input {
    pub fn stdin() -> Self {
        Self { file: None, name: "stdin".into(), whole_path: "stdin".into(), explicit_input: true, alone: true }
    }

    /// A file of a run, wherever its copy lies.
    pub fn copy_of(path: &str, file: PathBuf) -> Self {
        Self { file: Some(file), name: path.into(), whole_path: path.into(), explicit_input: false, alone: false }
    }

    /// The file at this path, or the files under it. What cannot be listed goes into `gaps`.
    pub fn under(root: &Path, label: &Path, gaps: &mut Vec<String>) -> io::Result<Vec<Self>> {
        let whole = std::path::absolute(root)?;
        let input = |file: &Path, name: &Path, explicit_input| Self {
            file: Some(file.into()),
            name: name.to_string_lossy().into(),
            whole_path: whole
                .join(file.strip_prefix(root).unwrap_or(file))
                .to_string_lossy()
                .trim_end_matches('/')
                .into(),
            explicit_input,
            alone: explicit_input && label.as_os_str().is_empty(),
        };
        if !root.metadata()?.is_dir() {
            return Ok(vec![input(root, root, true)]);
        }
        let real_root = root.canonicalize()?;
        let mut inputs = Vec::new();
        for entry in
            WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(|entry| entry.file_name() != ".git")
        {
            let name = |path: &Path| label.join(path.strip_prefix(root).unwrap_or(path));
            match entry {
                Ok(entry) if entry.file_type().is_file() => {
                    inputs.push(input(entry.path(), &name(entry.path()), false));
                }
                Ok(entry) if entry.file_type().is_dir() => {}
                // What it points to is read under its own name.
                Ok(entry)
                    if entry.path_is_symlink()
                        && entry.path().canonicalize().is_ok_and(|to| to.starts_with(&real_root)) => {}
                Ok(entry) if entry.path_is_symlink() => {
                    gaps.push(format!(
                        "{}: a link that leads out of the folder, not followed",
                        name(entry.path()).display()
                    ));
                }
                Ok(entry) => gaps.push(format!("{}: not a regular file", name(entry.path()).display())),
                Err(error) => {
                    let reason = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                    gaps.push(format!("{}: {reason}", name(error.path().unwrap_or(root)).display()));
                }
            }
        }
        Ok(inputs)
    }

    /// The evidence of each file in it, by path.
    pub(super) fn read(&self, rules: &Arc<RuleSet>) -> Vec<(String, Evidence)> {
        let Some(path) = &self.file else { return self.read_from(&mut io::stdin().lock(), rules) };
        unpack(rules, |unpacker| match File::open(path) {
            Ok(file) if is_zip_file(&file) => unpacker.open_zip(self, Counted(file, unpacker.packed), 0),
            Ok(file) => unpacker.open(self, &mut Counted(file, unpacker.packed), 0),
            Err(error) => unpacker.refuse(self, &error),
        })
    }

    pub(super) fn read_from(&self, reader: &mut dyn Read, rules: &Arc<RuleSet>) -> Vec<(String, Evidence)> {
        unpack(rules, |unpacker| unpacker.open(self, &mut Counted(reader, unpacker.packed), 0))
    }

    fn member(&self, path: &str) -> Self {
        let path = path.replace('\\', "/");
        let path = path.trim_start_matches("./");
        let name = if self.alone { path.into() } else { format!("{}/{path}", self.name) };
        let folder = self.whole_path.rsplit_once('/').map_or("", |(folder, _)| folder);
        Self { file: None, name, whole_path: format!("{folder}/{path}"), explicit_input: false, alone: false }
    }
}

fn is_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04") || head.starts_with(b"PK\x05\x06")
}

/// A pipe, as from `<(command)`, cannot seek, and is left untouched.
fn is_zip_file(file: &File) -> bool {
    let mut magic = [0; 4];
    std::os::unix::fs::FileExt::read_exact_at(file, &mut magic, 0).is_ok() && is_zip(&magic)
}

struct Counted<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|read| self.1.set(self.1.get() + *read as u64))
    }
}

impl<R: Seek> Seek for Counted<'_, R> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

/// Fails once too much has come out of too little.
struct Limited<'a, R>(Counted<'a, R>, &'a Cell<u64>);

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.1.get() > ALLOWANCE.max(self.1.get().saturating_mul(MAX_RATIO)) {
            let limit = ALLOWANCE >> 30;
            return Err(io::Error::other(format!("unpacks to over {limit} GiB and {MAX_RATIO} times its size")));
        }
        self.0.read(buffer)
    }
}

struct Unpacker<'a> {
    rules: &'a Arc<RuleSet>,
    packed: &'a Cell<u64>,
    unpacked: &'a Cell<u64>,
    found: Vec<(String, Evidence)>,
}

fn unpack(rules: &Arc<RuleSet>, open: impl FnOnce(&mut Unpacker<'_>)) -> Vec<(String, Evidence)> {
    let mut unpacker = Unpacker { rules, packed: &Cell::new(0), unpacked: &Cell::new(0), found: Vec::new() };
    open(&mut unpacker);
    unpacker.found
}

impl<'a> Unpacker<'a> {
    fn refuse(&mut self, input: &Input, reason: &dyn std::fmt::Display) {
        let gaps = vec![format!("{}: {reason}", input.name)];
        self.found.push((input.name.clone(), Evidence { gaps, ..Evidence::default() }));
    }

    fn limited<R: Read>(&self, reader: R) -> Limited<'a, R> {
        Limited(Counted(reader, self.unpacked), self.packed)
    }

    /// Goes by the content, because names lie.
    fn open(&mut self, input: &Input, reader: &mut dyn Read, depth: usize) {
        let mut parsed_path = ArtifactPath::of(&input.whole_path);
        parsed_path.set_path_names(&input.name);
        if parsed_path.file_kind == FileKind::Irrelevant && input.explicit_input {
            parsed_path.file_kind = FileKind::Other;
        }
        // macOS adds such a twin of each file to an archive.
        if parsed_path.file_kind == FileKind::Irrelevant
            || input.name.rsplit('/').next().is_some_and(|name| name.starts_with("._"))
        {
            return;
        }
        let (mut reader, error) = peek(reader, HEAD);
        error.inspect(|error| self.refuse(input, error));
        let start = head(&reader);
        let (is_gzip, is_tar) = (start.starts_with(b"\x1f\x8b"), start.get(257..262) == Some(b"ustar"));
        if (is_gzip || is_tar || is_zip(start)) && depth >= MAX_NESTING {
            self.refuse(input, &format_args!("packed more than {MAX_NESTING} levels deep"));
        } else if is_gzip {
            self.open(input, &mut self.limited(MultiGzDecoder::new(reader)), depth + 1);
        } else if is_tar {
            if let Err(error) = self.open_tar(input, &mut reader, depth) {
                self.refuse(input, &format_args!("the rest of the archive cannot be read: {error}"));
            }
        } else if is_zip(start) {
            let (whole, error) = peek(reader, MAX_STREAMED_ZIP);
            match error {
                Some(error) => self.refuse(input, &error),
                None if head(&whole).len() as u64 == MAX_STREAMED_ZIP => {
                    self.refuse(
                        input,
                        &format_args!("a zip of over {} MiB must be a file of its own", MAX_STREAMED_ZIP >> 20),
                    );
                }
                None => self.open_zip(input, Cursor::new(head(&whole)), depth),
            }
        } else {
            let source = Source { path: input.name.clone(), parsed_path, explicit_input: input.explicit_input };
            self.found.push((input.name.clone(), super::read_file(&source.into(), reader, self.rules)));
        }
    }

    fn open_tar(&mut self, input: &Input, reader: &mut dyn Read, depth: usize) -> io::Result<()> {
        for entry in tar::Archive::new(reader).entries()? {
            let mut entry = entry?;
            if self.found.len() >= MAX_ENTRIES {
                return Err(io::Error::other(format!("it has over {MAX_ENTRIES} files")));
            }
            if entry.header().entry_type().is_file() {
                let member = input.member(&String::from_utf8_lossy(&entry.path_bytes()));
                self.open(&member, &mut entry, depth + 1);
            }
        }
        Ok(())
    }

    fn open_zip(&mut self, input: &Input, file: impl Read + Seek, depth: usize) {
        let mut archive = match zip::ZipArchive::new(file) {
            Ok(archive) if archive.len() <= MAX_ENTRIES => archive,
            Ok(_) => return self.refuse(input, &format_args!("it has over {MAX_ENTRIES} files")),
            Err(error) => return self.refuse(input, &error),
        };
        for index in 0..archive.len() {
            let member = input.member(&archive.name_for_index(index).and_then(Result::ok).unwrap_or_default());
            match archive.by_index(index) {
                Ok(entry) if entry.is_file() => self.open(&member, &mut self.limited(entry), depth + 1),
                Ok(_) => {}
                Err(error) => self.refuse(&member, &error),
            }
        }
    }
}
