//! Caches downloaded files on disk. Only the user can read them, because resource dumps contain Secrets.
//!
//! A file's name is a hash of its location and generation, so an object's name never reaches the file system. A download is
//! written to a temporary file and renamed when it is complete, so several processes can share the cache.
//!
//! An object is a file in a Google Cloud Storage bucket. Its generation is the number that Cloud Storage gives to each version of
//! its content.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::{Error, Location, Object, Result, UNKNOWN_GENERATION};
use crate::util::digest::sha256_hex;
use crate::util::text::printable;

const OBJECTS_FOLDER: &str = "objects";
const TEMP_FOLDER: &str = "drafts";
const TEMP_SUFFIX: &str = ".deflake";
const SHA256_HEX_LENGTH: usize = 64;

/// A temporary file that has not changed for this long was left behind by a process that was killed.
const MAX_TEMP_FILE_AGE: Duration = Duration::from_hours(1);

/// Downloads contain Secrets, so they expire. The limit is well over the week that `triage` covers by default.
const MAX_OBJECT_AGE: Duration = Duration::from_hours(30 * 24);

/// Returns `DEFLAKE_CACHE`, or else `deflake` in `XDG_CACHE_HOME` or `~/.cache`.
pub(crate) fn default_cache() -> PathBuf {
    cache_folder(|name| std::env::var_os(name), std::env::home_dir())
}

fn cache_folder(variable: impl Fn(&str) -> Option<OsString>, home: Option<PathBuf>) -> PathBuf {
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
        // The user may use the root folder for other things too, so the permissions of an existing root are not changed.
        for folder in [OBJECTS_FOLDER, TEMP_FOLDER].map(|name| cache.root.join(name)) {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&folder)
                .and_then(|()| fs::set_permissions(&folder, Permissions::from_mode(0o700)))
                .map_err(|error| cache.error(&error))?;
        }
        cache.remove_expired_files();
        Ok(cache)
    }

    pub fn find(&self, location: &Location, object: &Object) -> Option<PathBuf> {
        let path = self.path(location, object);
        let length = fs::metadata(&path).ok()?.len();
        let has_expected_size = object.fetched_size().is_none_or(|size| size == length);
        // Without a generation, there is no way to tell whether the cached copy is current.
        (object.generation != UNKNOWN_GENERATION && has_expected_size).then_some(path)
    }

    pub fn create_temp_file(&self) -> Result<TempFile<'_>> {
        let path = self.root.join(TEMP_FOLDER).join(random_temp_file_name());
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        Ok(TempFile { cache: self, file: file.map_err(|error| self.error(&error))?.into(), path })
    }

    fn path(&self, location: &Location, object: &Object) -> PathBuf {
        let key = format!("{}\n{}\n{}\n{}", location.endpoint, location.bucket, object.generation, location.path);
        self.root.join(OBJECTS_FOLDER).join(sha256_hex(key))
    }

    fn remove_expired_files(&self) {
        remove_older_than(&self.root.join(TEMP_FOLDER), MAX_TEMP_FILE_AGE, is_temp_file_name);
        remove_older_than(&self.root.join(OBJECTS_FOLDER), MAX_OBJECT_AGE, is_object_file_name);
    }

    fn error(&self, error: &io::Error) -> Error {
        Error::Cache { folder: printable(&self.root.to_string_lossy()).into(), cause: error.to_string() }
    }
}

/// Checks each file's name too, in case the user keeps other files in the folder.
fn remove_older_than(folder: &Path, max_age: Duration, is_cache_file: fn(&str) -> bool) {
    let Ok(entries) = fs::read_dir(folder) else { return };
    for entry in entries.flatten() {
        let Ok(modified) = entry.metadata().and_then(|metadata| metadata.modified()) else { continue };
        let is_expired = modified.elapsed().is_ok_and(|age| age > max_age);
        if is_expired && is_cache_file(&entry.file_name().to_string_lossy()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn is_temp_file_name(name: &str) -> bool {
    name.ends_with(TEMP_SUFFIX)
}

fn is_object_file_name(name: &str) -> bool {
    name.len() == SHA256_HEX_LENGTH && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn random_temp_file_name() -> String {
    // Each `RandomState` has different random keys, which is enough for a unique name.
    format!("{:016x}{TEMP_SUFFIX}", RandomState::new().hash_one(()))
}

/// A download in progress. The file is deleted on drop, unless `persist` has moved it into the cache.
pub(super) struct TempFile<'a> {
    cache: &'a Cache,
    file: tokio::fs::File,
    path: PathBuf,
}

impl TempFile<'_> {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).await.map_err(|error| self.cache.error(&error))
    }

    pub async fn persist(mut self, location: &Location, object: &Object) -> Result<PathBuf> {
        let path = self.cache.path(location, object);
        let finish = async {
            // Tokio writes in the background, and only a flush reports that the last write failed.
            self.file.flush().await?;
            // A crash could truncate the file, and `find` cannot detect that, since the decompressed size is unknown.
            if object.compressed {
                self.file.sync_data().await?;
            }
            fs::rename(&self.path, &path)
        };
        finish.await.map_err(|error| self.cache.error(&error))?;
        Ok(path)
    }
}

impl Drop for TempFile<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn deflake_cache_overrides_xdg_cache_home_which_overrides_home() {
        let chosen = |own: &str, xdg: &str| {
            cache_folder(|name| Some(if name == "DEFLAKE_CACHE" { own } else { xdg }.into()), Some("/home".into()))
        };
        assert_eq!(chosen("/own", "/xdg"), PathBuf::from("/own"));
        assert_eq!(chosen("", "/xdg"), PathBuf::from("/xdg/deflake"));
        assert_eq!(chosen("", "relative"), PathBuf::from("/home/.cache/deflake"));
    }

    #[test]
    fn only_abandoned_temp_files_are_removed() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join(TEMP_FOLDER)).unwrap();
        let temp_files = [("old.deflake", 2), ("new.deflake", 0), ("letter.txt", 2)].map(|(name, age)| {
            let path = root.path().join(TEMP_FOLDER).join(name);
            fs::File::create(&path).unwrap().set_modified(SystemTime::now() - MAX_TEMP_FILE_AGE * age).unwrap();
            path
        });
        Cache::open(root.path().into()).unwrap();
        assert_eq!(temp_files.map(|path| path.exists()), [false, true, true]);
    }

    #[test]
    fn a_file_that_was_fetched_long_ago_is_removed() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join(OBJECTS_FOLDER)).unwrap();
        let files =
            [(sha256_hex("old"), 31), (sha256_hex("new"), 29), ("letter.txt".into(), 31)].map(|(name, days)| {
                let path = root.path().join(OBJECTS_FOLDER).join(name);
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
