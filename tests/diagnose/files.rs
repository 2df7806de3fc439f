//! Tests `deflake diagnose` on files in other encodings, in archives, damaged or empty.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use harness::runs::*;

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn tar(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, &content[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

fn zip(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (path, content) in files {
        archive.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn map_lines(text: &str, change: impl Fn(&str) -> String) -> Vec<u8> {
    text.lines().map(change).collect::<String>().into()
}

#[test]
fn however_the_files_were_saved_the_result_is_the_same() {
    type Variant = fn(&str) -> Vec<u8>;
    let variants: [(&str, Variant); 9] = [
        ("CRLF", |text| text.replace('\n', "\r\n").into()),
        ("a BOM", |text| format!("\u{feff}{text}").into()),
        ("UTF-16", |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("colours", |text| {
            map_lines(text, |line| format!("\x1b[31m{}\x1b[0m\n", line.replace("image", "\x1b[1mimage")))
        }),
        ("GitHub's times", |text| map_lines(text, |line| format!("2031-01-02T03:04:05.1234567Z {line}\n"))),
        ("Jenkins' times", |text| map_lines(text, |line| format!("[2031-01-02T03:04:05.123Z] {line}\r\n"))),
        ("gzip under the old name", |text| gzip(text.as_bytes())),
        ("invalid UTF-8", |text| [text.as_bytes(), b"# \xff\xfe\xc3\n"].concat()),
        (
            "a cut-off last line",
            |text| if text.starts_with('<') { text.into() } else { format!("{text}# Mar 04 05:").into() },
        ),
    ];
    let clean = diagnose(EXAMPLE);
    for (name, variant) in variants {
        let folder = tempfile::tempdir().unwrap();
        for (path, content) in files(EXAMPLE) {
            put(folder.path(), &path, variant(std::str::from_utf8(&content).unwrap()));
        }
        assert_eq!(diagnose(folder.path()), clean, "{name}");
    }
}

#[test]
fn an_archive_is_read_as_its_folder_is_from_a_file_or_a_pipe() {
    let clean = diagnose(EXAMPLE);
    let plain = files(EXAMPLE);
    let in_folder: Vec<_> =
        plain.iter().rev().map(|(path, content)| (format!("top/{path}"), content.clone())).collect();
    let nested = zip(&[("top.tgz".into(), gzip(&tar(&plain)))]);
    for (top, archive) in [("", gzip(&tar(&plain))), ("", zip(&plain)), ("top/", tar(&in_folder)), ("top.tgz/", nested)]
    {
        let folder = tempfile::tempdir().unwrap();
        put(folder.path(), "misnamed.log", &archive);
        for report in
            [diagnose(folder.path().join("misnamed.log")), json(piped(&["diagnose", "-o", "json", "-"], &archive))]
        {
            let report: Value = serde_json::from_str(&report.to_string().replace(&format!("\"{top}"), "\"")).unwrap();
            assert_eq!(report, clean, "{top}");
        }
    }
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_is_diagnosed() {
    let folder = tempfile::tempdir().unwrap();
    let outside = tempfile::tempdir().unwrap();
    for (path, content) in files(EXAMPLE) {
        put(folder.path(), &path, content);
    }
    put(outside.path(), "junit.xml", "<testsuite><testcase name='outside'><failure/></testcase></testsuite>");
    std::os::unix::fs::symlink(outside.path(), folder.path().join("link")).unwrap();
    put(folder.path(), "broken.log.gz", &gzip(&vec![b'a'; 100_000])[..60]);
    put(folder.path(), "broken.yaml", format!("kind: Pod\na: b: c\n{}", "d: e\n".repeat(20)));
    put(folder.path(), "broken.zip", b"PK\x03\x04 and no more");
    put(folder.path(), "damaged.log", (0..=255).cycle().take(4000).collect::<Vec<u8>>());
    put(folder.path(), "deep.log", (0..9).fold(b"text".to_vec(), |bytes, _| gzip(&bytes)));
    put(folder.path(), "long.log", vec![b'x'; 3 << 20]);

    let report = diagnose(folder.path());
    assert_eq!(report["items"], diagnose(EXAMPLE)["items"]);
    let mut named: Vec<_> =
        texts(&report["coverage"]["gaps"]).iter().map(|gap| gap.split(':').next().unwrap()).collect();
    named.dedup();
    assert_eq!(named, ["broken.log.gz", "broken.zip", "damaged.log", "deep.log", "link", "broken.yaml", "long.log"]);
}

#[test]
fn utf16_without_a_byte_order_mark_and_cr_line_ends_are_named_as_the_cause() {
    let text = "kind: Node\nmetadata:\n  name: a\n";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = tempfile::tempdir().unwrap();
    put(folder.path(), "junit.xml", junit(&[Spec { name: "a".into(), ..Spec::default() }]));
    put(folder.path(), "cr.yaml", text.replace('\n', "\r"));
    put(folder.path(), "utf16", &utf16);
    put(folder.path(), "utf16.yaml", &utf16);

    let report = diagnose(folder.path());
    let gaps = texts(&report["coverage"]["gaps"]);
    let no_bom = "UTF-16 without a byte order mark";
    for (file, cause) in [("cr.yaml:", "CR alone"), ("utf16:", no_bom), ("utf16.yaml:", no_bom)] {
        assert!(gaps.iter().any(|gap| gap.starts_with(file) && gap.contains(cause)), "{gaps:?}");
    }
    assert!(String::from_utf8(piped(&["diagnose", "-"], &utf16).stderr).unwrap().contains(no_bom));
}

#[test]
fn a_binary_journal_is_counted_and_not_scanned_but_a_log_with_nuls_is_read() {
    let error = b"MESSAGE=inotify_init: too many open files\n";
    // A journal is mostly small 64-bit integers, with each message in plain text between them.
    let integers = (1..200_u64).flat_map(|number| (number * 0x20 + 0x2020).to_le_bytes()).collect::<Vec<_>>();
    let journal = [b"LPKSHHRH", &integers[..], error].concat();
    let folder = tempfile::tempdir().unwrap();
    put(folder.path(), "junit.xml", junit(&[Spec { name: "a".into(), ..Spec::default() }]));
    put(folder.path(), "node/journal/0f3a/system.journal", &journal);

    let coverage = &diagnose(folder.path())["coverage"];
    assert_eq!((&coverage["artifacts"]["files"], &coverage["artifacts"]["filesBinary"]), (&1.into(), &1.into()));
    assert_eq!(texts(&coverage["gaps"]), [""; 0]);
    assert!(String::from_utf8(piped(&["diagnose", "-"], &journal).stderr).unwrap().contains("not text"));

    let log_with_nuls = [b"started\n", &[0; 4000][..], b"\n", error].concat();
    let docker_frame = [&b"\x01\0\0\0\0\0\0\x78"[..], &[b'a'; 0x77], b"\n"].concat();
    for log in [log_with_nuls, [&docker_frame.repeat(50)[..], error].concat()] {
        assert_eq!(causes(&json(piped(&["diagnose", "-o", "json", "-"], &log))), ["InotifyExhausted"]);
    }
}

#[test]
fn empty_or_unrecognised_input_is_never_called_healthy() {
    let folder = tempfile::tempdir().unwrap();
    for (output, expected) in [
        (piped(&["diagnose", "-"], b" \n"), "standard input is empty"),
        (piped(&["diagnose", "-"], b"Dear diary,\nall is well.\n"), "no known error"),
        (piped(&["diagnose", "-"], &[1; 100]), "not text"),
        (deflake(&["diagnose"]).arg(folder.path()).output().unwrap(), "is empty"),
        (deflake(&["diagnose", "/nonexistent"]).output().unwrap(), "cannot read /nonexistent"),
        (deflake(&["triage"]).arg(folder.path()).output().unwrap(), "is empty"),
        (
            deflake(&["diagnose", "https://user:hunter2@example.com/x"]).output().unwrap(),
            "not the address of a Prow run",
        ),
    ] {
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len(), message.lines().count()), (Some(2), 0, 1), "{message}");
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_junit_file_that_is_cut_off_or_a_mistyped_path_does_not_make_a_run_green() {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in files(EXAMPLE) {
        put(folder.path(), &path, if path.starts_with("junit") { &content[..700] } else { &content });
    }
    assert_eq!(causes(&diagnose(&folder)), ["ImageGarbageCollected"]);
    let output = deflake(&["diagnose", "--fail-on", "test", EXAMPLE, "/nonexistent"]).output().unwrap();
    assert!(output.status.code() == Some(2) && !output.stdout.is_empty());

    let empty = tempfile::tempdir().unwrap();
    let status =
        |gate: &[&str]| deflake(&["triage", EXAMPLE]).arg(empty.path()).args(gate).output().unwrap().status.code();
    assert_eq!([status(&[]), status(&["--fail-on", "test"])], [Some(0), Some(2)]);
}

#[test]
fn the_text_around_a_cluster_info_dump_is_read_as_a_log() {
    let dump = "apiVersion: v1\nitems: []\nkind: List\n\
                ==== START logs for container c of pod ns/p ====\nhello\n==== END logs for container c of pod ns/p ====\n";
    let text = format!("{dump}write /var/lib/docker/tmp/layer: no space left on device\n");
    let report = json(piped(&["diagnose", "-o", "json", "-"], text.as_bytes()));
    assert_eq!(causes(&report), ["HostDiskFull"]);
    assert_eq!(report["items"][0]["status"]["chain"][0]["log"]["line"], 7);
}
