//! Whatever happens to a red run's files on their way to deflake, the run does not pass.

use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::files::{gzip, tar};
use crate::real_runs::{Run, names};
use harness::runs::*;

const CASES_PER_RUN: u64 = 10;
/// Only results decide the gate, so a sample of the logs and dumps keeps the test quick.
const SAMPLED_FILES: usize = 4;
/// Names that mean something in one layout or another.
const FOLDERS: [&str; 11] = [
    "repository",
    "clusters",
    "logs",
    "pods",
    "containers",
    "metrics",
    "deflake",
    "saved",
    "artifacts",
    "v1.2.3",
    "a_b_c",
];

type Files = Vec<(String, Vec<u8>)>;

/// Cuts the content off, or overwrites or removes a part of it.
fn harm(rng: &mut Rng, content: &mut Vec<u8>) {
    let start = if rng.u8(..4) == 0 { 0 } else { rng.usize(..=content.len()) };
    let part = start..content.len().min(start + (1 << rng.u8(..18)));
    match rng.u8(..5) {
        0 => content.truncate(start),
        1 => content.truncate(start / 512 * 512),
        2 => content[part].fill(0),
        3 => rng.fill(&mut content[part]),
        _ => drop(content.drain(part)),
    }
}

/// A tar has no index, so one that loses whole entries and nothing else is like one that never had them.
fn is_whole_tar_of_fewer_files(archive: &[u8], files: &[(String, Vec<u8>)]) -> bool {
    let Ok(entries) = tar::Archive::new(archive).entries().and_then(|entries| {
        entries.map(|it| Ok(it?.path()?.display().to_string())).collect::<std::io::Result<Vec<_>>>()
    }) else {
        return false;
    };
    let kept = tar(&files.iter().filter(|(path, _)| entries.contains(path)).cloned().collect::<Files>());
    let rest = archive.get(kept.len()..);
    entries.len() < files.len()
        && rest.is_some_and(|rest| rest.iter().all(|byte| *byte == 0))
        && archive.ends_with(&[0; 1024])
}

/// Saves the files in a folder, or in an archive that may be harmed. Returns its path.
fn save(rng: &mut Rng, files: &[(String, Vec<u8>)], path: PathBuf) -> PathBuf {
    if rng.bool() {
        std::fs::create_dir_all(&path).unwrap();
        for (name, content) in files {
            put(&path, name, content);
        }
        return path;
    }
    let (mut archive, extension) = if rng.bool() { (tar(files), "tar") } else { (gzip(&tar(files)), "tgz") };
    let mut harmed = archive.clone();
    harm(rng, &mut harmed);
    if rng.bool() && !is_whole_tar_of_fewer_files(&harmed, files) {
        archive = harmed;
    }
    put(path.parent().unwrap(), &format!("{}.{extension}", path.file_name().unwrap().display()), archive);
    path.with_added_extension(extension)
}

/// Returns the paths to diagnose.
fn mistreat(rng: &mut Rng, all: &Files, folder: &Path) -> Vec<PathBuf> {
    let (results, others): (Vec<_>, Vec<_>) = all.iter().partition(|(path, _)| path.starts_with("junit"));
    let small = others.into_iter().filter(|(_, content)| content.len() < 20_000);
    let mut files: Files = results.into_iter().chain(rng.choose_multiple(small, SAMPLED_FILES)).cloned().collect();
    let parents: String = (0..rng.u8(..4)).flat_map(|_| [FOLDERS[rng.usize(..FOLDERS.len())], "/"]).collect();
    for (path, content) in &mut files {
        path.insert_str(0, &parents);
        if rng.u8(..3) > 0 {
            harm(rng, content);
        }
    }
    // Another suite's results, which would pass by themselves.
    files.push((format!("{parents}junit.unit.xml"), r#"<testsuite><testcase name="a"/></testsuite>"#.into()));
    rng.shuffle(&mut files);
    let second = files.split_off(if rng.bool() { rng.usize(1..files.len()) } else { files.len() });
    let parts = [("first", files), ("second", second)].into_iter().filter(|(_, files)| !files.is_empty());
    let paths = parts.map(|(name, files)| save(rng, &files, folder.join(name))).collect();
    if rng.bool() { paths } else { vec![folder.into()] }
}

#[test]
fn no_recorded_red_run_passes_when_it_is_damaged_cut_off_moved_or_split() {
    // More cases can be asked for when looking for faults.
    let cases = std::env::var("DAMAGE_CASES").map_or(CASES_PER_RUN, |cases| cases.parse().unwrap());
    for (name, number) in names("").into_iter().filter(|name| !name.starts_with("green-")).zip(0..) {
        let all = files(Run::unpack(&name).artifacts());
        for seed in (0..cases).map(|case| number << 32 | case) {
            let folder = tempfile::tempdir().unwrap();
            let paths = mistreat(&mut Rng::with_seed(seed), &all, folder.path());
            let output = deflake(&["diagnose", "--fail-on", "any"]).args(&paths).output().unwrap();
            let said = String::from_utf8_lossy(&output.stdout);
            assert!(
                matches!(output.status.code(), Some(1 | 2)),
                "{name}, seed {seed}, kept in {}: {said}",
                folder.keep().display()
            );
        }
    }
}
