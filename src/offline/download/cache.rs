//! Keeps fetched files, for the user's eyes only, since dumps hold Secrets.
//!
//! A file is named by a hash of where it came from and its generation, so no object's name reaches the file system.
//! It is written under `drafts` and moved to `objects` when whole, so several processes can share the cache.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::{Error, Location, Object, Result, random};
use crate::util::digest::sha256_hex;
use crate::util::text::printable;

const OBJECTS: &str = "objects";
const DRAFTS: &str = "drafts";
/// A draft that has not grown for so long was left by a process that was killed.
const ABANDONED: Duration = Duration::from_hours(1);

/// Fetched dumps hold Secrets, so they are not kept for ever. This is well over the week that `triage` looks back.
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);

/// `DEFLAKE_CACHE`, or else `deflake` in `XDG_CACHE_HOME` or `~/.cache`.
pub(crate) fn default_cache() -> PathBuf {
    choose(|name| std::env::var_os(name), std::env::home_dir())
}

fn choose(variable: impl Fn(&str) -> Option<OsString>, home: Option<PathBuf>) -> PathBuf {
    let variable = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("DEFLAKE_CACHE").unwrap_or_else(|| {
        // XDG's specification says to ignore a relative path.
        let base = variable("XDG_CACHE_HOME").filter(|path| path.is_absolute());
        base.unwrap_or_else(|| home.unwrap_or_default().join(".cache")).join("deflake")
    })
}

pub(super) struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn open(root: PathBuf) -> Result<Self> {
        let cache = Self { root };
        // The root may be a folder of the user's with other uses, so if it exists its mode is left alone.
        for folder in [OBJECTS, DRAFTS].map(|name| cache.root.join(name)) {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&folder)
                .and_then(|()| fs::set_permissions(&folder, Permissions::from_mode(0o700)))
                .map_err(|error| cache.error(&error))?;
        }
        cache.sweep();
        Ok(cache)
    }

    pub fn find(&self, at: &Location, object: &Object) -> Option<PathBuf> {
        let path = self.path(at, object);
        let length = fs::metadata(&path).ok()?.len();
        (object.generation != 0 && object.fetched_size().is_none_or(|size| size == length)).then_some(path)
    }

    pub fn draft(&self) -> Result<Draft<'_>> {
        let path = self.root.join(DRAFTS).join(format!("{:016x}.deflake", random()));
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        Ok(Draft { cache: self, file: file.map_err(|error| self.error(&error))?.into(), path })
    }

    fn path(&self, at: &Location, object: &Object) -> PathBuf {
        let key = format!("{}\n{}\n{}\n{}", at.endpoint, at.bucket, object.generation, at.path);
        self.root.join(OBJECTS).join(sha256_hex(key))
    }

    /// Removes abandoned drafts and old files. It goes by their names too, in case the folder holds something of the user's.
    fn sweep(&self) {
        let is_draft: fn(&str) -> bool = |name| name.ends_with(".deflake");
        let is_object: fn(&str) -> bool = |name| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        for (folder, is_ours, limit) in [(DRAFTS, is_draft, ABANDONED), (OBJECTS, is_object, KEPT_FOR)] {
            for file in fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten() {
                let age =
                    file.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|at| at.elapsed().ok());
                if age > Some(limit) && is_ours(&file.file_name().to_string_lossy()) {
                    let _ = fs::remove_file(file.path());
                }
            }
        }
    }

    fn error(&self, error: &io::Error) -> Error {
        Error::Cache { folder: printable(&self.root.to_string_lossy()).into(), cause: error.to_string() }
    }
}

/// A file on its way into the cache. Dropping it removes it.
pub(super) struct Draft<'a> {
    cache: &'a Cache,
    file: tokio::fs::File,
    path: PathBuf,
}

impl Draft<'_> {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).await.map_err(|error| self.cache.error(&error))
    }

    pub async fn keep(mut self, at: &Location, object: &Object) -> Result<PathBuf> {
        let path = self.cache.path(at, object);
        let finish = async {
            // Tokio writes in the background, and only a flush reports that the last write failed.
            self.file.flush().await?;
            // A crash could leave the file short, and `find` has no length to tell that by.
            if object.compressed {
                self.file.sync_data().await?;
            }
            fs::rename(&self.path, &path)
        };
        finish.await.map_err(|error| self.cache.error(&error))?;
        Ok(path)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn deflakes_variable_beats_xdgs_which_beats_home() {
        let chosen = |own: &str, xdg: &str| {
            choose(|name| Some(if name == "DEFLAKE_CACHE" { own } else { xdg }.into()), Some("/home".into()))
        };
        assert_eq!(chosen("/own", "/xdg"), PathBuf::from("/own"));
        assert_eq!(chosen("", "/xdg"), PathBuf::from("/xdg/deflake"));
        assert_eq!(chosen("", "relative"), PathBuf::from("/home/.cache/deflake"));
    }

    #[test]
    fn only_abandoned_drafts_are_swept() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join(DRAFTS)).unwrap();
        let drafts = [("old.deflake", 2), ("new.deflake", 0), ("letter.txt", 2)].map(|(name, age)| {
            let path = root.path().join(DRAFTS).join(name);
            fs::File::create(&path).unwrap().set_modified(SystemTime::now() - ABANDONED * age).unwrap();
            path
        });
        Cache::open(root.path().into()).unwrap();
        assert_eq!(drafts.map(|path| path.exists()), [false, true, true]);
    }

    #[test]
    fn a_file_that_was_fetched_long_ago_is_removed() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join(OBJECTS)).unwrap();
        let files =
            [(sha256_hex("old"), 31), (sha256_hex("new"), 29), ("letter.txt".into(), 31)].map(|(name, days)| {
                let path = root.path().join(OBJECTS).join(name);
                fs::File::create(&path)
                    .unwrap()
                    .set_modified(SystemTime::now() - Duration::from_hours(24 * days))
                    .unwrap();
                path
            });
        Cache::open(root.path().into()).unwrap();
        assert_eq!(files.map(|path| path.exists()), [false, true, true]);
    }
}
