//! Paths on the command line.

use std::path::{Path, PathBuf};

use super::GatherError;
use crate::offline::parse::Input;

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub(super) fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.components().collect::<PathBuf>().display().to_string() }
}

/// The files under these paths, and what could not be listed. With several paths, each file's name begins with its own.
pub(super) fn inputs(paths: &[PathBuf]) -> Result<(Vec<Input>, Vec<String>), GatherError> {
    let (mut inputs, mut gaps) = (Vec::new(), Vec::new());
    for path in paths {
        let label = if paths.len() > 1 { path } else { Path::new("") };
        let found = if is_stdin(path) { Ok(vec![Input::stdin()]) } else { Input::under(path, label, &mut gaps) };
        match found {
            Ok(found) => inputs.extend(found),
            Err(source) if paths.len() == 1 => return Err(GatherError::Unreadable { path: name(path), source }),
            Err(error) => gaps.push(format!("{}: {error}", name(path))),
        }
    }
    Ok((inputs, gaps))
}

/// The first argument that is neither there nor an address.
pub(crate) fn missing(arguments: &[PathBuf]) -> Option<&PathBuf> {
    arguments.iter().find(|path| !is_stdin(path) && !path.exists() && !path.to_string_lossy().contains("://"))
}
