//! The reports.

use serde_json::Value;

use harness::runs::*;

const FORMATS: [&str; 6] = ["text", "json", "yaml", "junit", "markdown", "html"];
const MARKUP: &str = "<script>alert(1)</script> ]]> [x](y) `|` @team \u{7}\u{202e}";

#[test]
fn markup_stays_text_and_secrets_stay_hidden_in_every_format() {
    let folder = tempfile::tempdir().unwrap();
    let words = format!("write /a: no space left on device {MARKUP} for s3cret-of-the-run with token=abcdef123456");
    let spec = Spec { name: MARKUP.into(), failure: Some((String::new(), String::new(), words)), ..Spec::default() };
    put(folder.path(), "junit.xml", junit(&[spec]));
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndata: {key: czNjcmV0LW9mLXRoZS1ydW4=}\n";
    put(folder.path(), "clusters/c1/resources/ns/Secret/a.yaml", secret);

    let runs = FORMATS.map(|format| ("diagnose", format)).into_iter().chain(FORMATS.map(|format| ("triage", format)));
    for (command, format) in runs.chain([("triage", "issue")]) {
        let report = stdout(deflake(&[command, "-o", format]).arg(folder.path()).output().unwrap());
        assert!(report.contains("no space left") && report.contains("alert(1)"), "{report}");
        let mut banned = vec!["s3cret", "czNjcmV0", "abcdef123456", "\u{7}", "\u{202e}"];
        banned.extend(match format {
            "junit" | "html" => &["<script", "]]>"][..],
            "markdown" | "issue" => &["<script", "[x](y)", " `|` ", "@team"],
            _ => &[],
        });
        assert_eq!(banned.into_iter().find(|text| report.contains(text)), None, "{command} -o {format}");
    }
}

#[test]
fn colour_needs_a_terminal_or_force_and_no_color_wins() {
    let is_coloured = |variables: &[&str]| {
        let mut command = deflake(&["diagnose", EXAMPLE]);
        stdout(command.envs(variables.iter().map(|name| (name, "1"))).output().unwrap()).contains('\x1b')
    };
    assert_eq!([&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(is_coloured), [false, true, false]);
}

#[test]
fn a_saved_report_opens_whole_and_deflakes_other_files_are_no_evidence() {
    let (folder, expected) = (tempfile::tempdir().unwrap(), diagnose(EXAMPLE));
    let saved = |format| stdout(deflake(&["diagnose", "-o", format, EXAMPLE]).output().unwrap());
    for format in ["json", "yaml"] {
        assert_eq!(json(piped(&["diagnose", "-o", "json", "-"], saved(format).as_bytes())), expected, "{format}");
    }
    for (file, format) in
        [("diagnoses.json", "json"), ("report.txt", "text"), ("report.html", "html"), ("junit.deflake.xml", "junit")]
    {
        put(folder.path(), &format!("deflake/{file}"), saved(format));
    }
    let logged = serde_json::json!({"level": "WARN", "diagnosis": expected["items"][0]});
    put(folder.path(), "deflake/deflake.log", format!("{logged}\n"));
    assert_eq!(diagnose(folder.path())["items"], expected["items"]);

    let stored_files = files(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored"));
    for (name, stored) in
        stored_files.into_iter().filter(|(name, _)| !name.contains("rules") && !name.starts_with("plan"))
    {
        let report = json(piped(&["diagnose", "-o", "json", "-"], &stored));
        let stored: Value = serde_saphyr::from_slice(&stored).unwrap();
        let stored = stored.get("items").map_or(&stored, |items| &items[0]);
        assert_eq!(
            (&report["items"][0]["spec"], &report["items"][0]["status"]),
            (&stored["spec"], &stored["status"]),
            "{name}"
        );
    }
}

#[test]
fn the_page_loads_nothing_and_opens_with_the_reason() {
    let page = stdout(deflake(&["diagnose", "-o", "html", EXAMPLE]).output().unwrap());
    assert!(!page.contains("<script") && !page.contains("src=") && page.contains("default-src 'none'"));
    let index = page.split_once(r#"<ol class="index">"#).unwrap().1.split_once("</ol>").unwrap().0;
    assert!(index.contains("#failure-1") && index.contains("The kubelet deleted preloaded images"), "{index}");
}

#[test]
fn the_page_has_the_lines_around_each_cited_line_from_a_folder_and_from_an_archive() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("run.tar.gz");
    assert!(
        std::process::Command::new("tar")
            .arg("-czf")
            .arg(&archive)
            .args(["-C", EXAMPLE, "."])
            .status()
            .unwrap()
            .success()
    );
    for input in [std::path::Path::new(EXAMPLE), &archive] {
        let page = stdout(deflake(&["diagnose", "-o", "html"]).arg(input).output().unwrap());
        let cited = page.lines().find(|line| line.starts_with(r#"<p class="cited"><span>1</span>"#));
        assert!(cited.is_some_and(|line| line.contains("over the high threshold")), "{page}");
    }
}
