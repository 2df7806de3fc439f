//! Lists the files under the local paths on the command line.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::RunError;
use crate::offline::parse::{Gap, Input};

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The path as messages show it, without repeated or trailing slashes.
pub(super) fn display_name(path: &Path) -> String {
    if is_stdin(path) {
        return "standard input".into();
    }
    let normalized: PathBuf = path.components().collect();
    normalized.display().to_string()
}

/// Returns the files under these paths, and a message for each path that could not be listed.
pub(super) fn list_inputs(paths: &[PathBuf]) -> Result<(Vec<Input>, Vec<Gap>), RunError> {
    let mut inputs = Vec::new();
    let mut gaps = Vec::new();
    for path in paths {
        // With several paths, each file's name starts with the path that it was found under, so that names stay distinct.
        let prefix = if paths.len() > 1 { path } else { Path::new("") };
        let listing = if is_stdin(path) { Ok(vec![Input::stdin()]) } else { Input::under(path, prefix, &mut gaps) };
        match listing {
            Ok(files) => inputs.extend(files),
            Err(source) if paths.len() == 1 => return Err(RunError::Unreadable { path: display_name(path), source }),
            Err(error) => {
                gaps.push(Gap::new(display_name(path), error, true));
            }
        }
    }
    Ok((inputs, gaps))
}

/// The steps of one job share their artifacts, so a folder may hold an earlier step's files. deflake's own are in `deflake.1` and so on.
pub(super) fn is_written_since(input: &Input, time: SystemTime) -> bool {
    let modified = input.file.as_ref().and_then(|file| file.metadata().and_then(|metadata| metadata.modified()).ok());
    !input.name.starts_with("deflake.") && modified.is_none_or(|modified| modified >= time)
}

/// The first argument that is not an existing path, standard input or a URL.
pub(crate) fn first_missing_path(arguments: &[PathBuf]) -> Option<&PathBuf> {
    arguments.iter().find(|path| !is_stdin(path) && !path.exists() && !path.to_string_lossy().contains("://"))
}
