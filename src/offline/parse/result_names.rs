//! Tells from a file's name whether it holds test results. That is all there is to go by if the file is damaged or not downloaded yet.

use super::{ArtifactPath, FileKind};

/// The extensions of reports, of console output, and of archives that could have either.
const EXTENSIONS: [&str; 13] =
    ["xml", "json", "jsonl", "txt", "log", "out", "tar", "tgz", "zip", "xz", "zst", "bz2", "7z"];
/// Neither Ginkgo's JSON report nor the output of `go test -json` has a fixed name, and other JSON files can be large logs.
const WORDS_OF_REPORTS: [&str; 6] = ["report", "result", "ginkgo", "test", "unit", "e2e"];

/// The file's name in lower case and without `.gz`, as its stem and its extension.
fn stem_and_extension(path: &str) -> (String, String) {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    let name = name.trim_end_matches(".gz");
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    (stem.into(), extension.into())
}

/// Whether the file is where a runner can have written it, as opposed to among the logs of a cluster.
pub(crate) fn is_beside_the_clusters(path: &str) -> bool {
    let path = ArtifactPath::of(path);
    path.names_no_cluster_node_or_pod() && matches!(path.file_kind, FileKind::Other | FileKind::SuiteOutput)
}

/// Whether failing to read this file or folder can hide a failed test.
pub(crate) fn may_hold_results(path: &str) -> bool {
    let (_, extension) = stem_and_extension(path);
    is_beside_the_clusters(path) && (extension.is_empty() || EXTENSIONS.contains(&extension.as_str()))
}

pub(super) fn is_xml(path: &str) -> bool {
    stem_and_extension(path).1 == "xml" && is_beside_the_clusters(path)
}

/// Whether the name is hardly used for anything but results, so that a file in no known format must be a damaged report.
pub(super) fn promises_results(path: &str) -> bool {
    let (stem, _) = stem_and_extension(path);
    ["junit", "report", "result", "diagnoses"].iter().any(|word| stem.contains(word))
        || stem.ends_with("test")
        || stem.ends_with("tests")
}

/// Whether the file is named like a JSON report, Prow's job status, or the diagnoses that `deflake run` saved.
pub(super) fn is_json_report(path: &str) -> bool {
    let (stem, extension) = stem_and_extension(path);
    let has_usual_name = WORDS_OF_REPORTS.iter().any(|word| stem.contains(word))
        || matches!(stem.as_str(), "out" | "output" | "started" | "finished" | "diagnoses");
    has_usual_name && matches!(extension.as_str(), "json" | "jsonl") && is_beside_the_clusters(path)
}

pub(crate) fn is_result_file(path: &str) -> bool {
    is_xml(path) || is_json_report(path)
}
