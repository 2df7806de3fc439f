//! `deflake inspect`.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use crate::specs::{klog, run, spec};
use harness::runs::*;
use harness::text;

const POD: &str = "pod/cert-manager-f56696b9d-96d9t";

fn inspect(folder: &Path, words: &[&str]) -> Value {
    json(deflake(&["inspect", "-o", "json"]).arg(folder).args(words).output().unwrap())
}

fn messages<'a>(story: &'a Value, kind: &str) -> Vec<&'a str> {
    list(&story["entries"]).iter().filter(|entry| entry["kind"] == kind).map(|entry| text(&entry["message"])).collect()
}

#[test]
fn a_story_merges_dumps_and_logs_in_time_order_and_cites_each_line() {
    let story = inspect(Path::new(EXAMPLE), &[POD]);
    let entries = list(&story["entries"]);
    assert_eq!(story["object"]["namespace"], "cert-manager");
    assert!(entries.iter().filter_map(|entry| text(&entry["time"]).parse::<jiff::Timestamp>().ok()).is_sorted());
    assert!(
        messages(&story, "State").contains(&"Created")
            && messages(&story, "Log").iter().any(|it| it.contains("ImagePullBackOff"))
    );
    for source in entries.iter().map(|entry| &entry["source"]) {
        let file = std::fs::read_to_string(Path::new(EXAMPLE).join(text(&source["path"]))).unwrap();
        assert!(
            file.lines().nth(usize::try_from(source["line"].as_u64().unwrap()).unwrap() - 1).unwrap().contains("96d9t")
        );
    }
    assert!(
        inspect(Path::new(EXAMPLE), &[POD, "--at", "09:36:00"])["at"]["evidence"][0]
            .to_string()
            .contains("cannot pull")
    );
}

#[test]
fn a_recording_gives_the_state_and_the_path_at_a_moment() {
    let recording = unpack("tests/recordings/faults-workload.tar.xz");
    // Each call replays the whole file, and the Cluster is gone after its first third.
    let timeline = std::fs::read_to_string(recording.path().join("timeline.jsonl")).unwrap();
    put(recording.path(), "timeline.jsonl", timeline.split_inclusive('\n').take(9000).collect::<String>());
    let at = |time| inspect(recording.path(), &["clusters/quick-start-xd560g", "--at", time]);
    let (early, stuck) = (at("05:16:00"), at("2026-12-29T05:19:30Z"));
    assert_eq!(early["at"]["state"], "It is not known to exist yet");
    let path: Vec<_> = list(&stuck["at"]["path"]).iter().map(|object| text(&object["kind"])).collect();
    assert_eq!(path[..4], ["Cluster", "MachineDeployment", "MachineSet", "Machine"]);
    assert!(stuck["at"]["evidence"][0].to_string().contains("unknown flag: --network-plugin"));
    assert!(messages(&stuck, "State").into_iter().collect::<BTreeSet<_>>().len() > 3);
}

#[test]
fn it_shows_no_secret_no_other_objects_line_and_names_what_it_cannot_find() {
    let lines = [
        ("05:01:00", r#""Picked" Plum="a-ns/p1" with="ripe-and-hidden" password=hunter2"#),
        ("05:02:00", r#""Picked" Plum="a-ns/p1-twin""#),
        ("05:03:00", r#""Dropped" namespace="b-ns" name="p1""#),
    ];
    let secret =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: p1, namespace: a-ns}\nstringData: {word: ripe-and-hidden}\n";
    let plum = "apiVersion: fruit.test/v1\nkind: Plum\nmetadata: {name: p1, namespace: a-ns}\n";
    let folder =
        run(&[spec("a", "")], &[("a.log", klog(&lines)), ("secret.yaml", secret.into()), ("plum.yaml", plum.into())]);
    for object in ["plum/p1", "a-ns/Secret/p1"] {
        assert_eq!(
            messages(&inspect(folder.path(), &[object]), "Log"),
            [r#""Picked" Plum="a-ns/p1" with="[redacted]" password=[redacted]"#]
        );
    }
    for (object, problem) in [
        ("Pear/p1", "It has a-ns/Plum/p1 and a-ns/Secret/p1"),
        ("Plum/p2", "no file of the run names"),
        ("p1", "expected KIND/NAME"),
    ] {
        let output = deflake(&["inspect"]).arg(folder.path()).arg(object).output().unwrap();
        assert!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(problem),
            "{output:?}"
        );
    }
}
