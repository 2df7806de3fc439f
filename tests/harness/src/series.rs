//! Runs a command under `deflake repeat` and `deflake reproduce`.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::moves::resource_set;
use crate::{DEFLAKE, GUARDS, Management, Release, Run, cache, figure, logs, repository, say, scratch, write};

/// A command, and the options that deflake needs for its clusters.
pub struct Series {
    pub options: Vec<String>,
    pub command: Vec<String>,
}

pub fn plan(name: &str) -> PathBuf {
    repository(&format!("tests/races/{name}.yaml"))
}

impl Series {
    /// tests/races/move.sh, between these clusters. They have the core controller alone.
    pub fn of_moves(source: &Management, target: &Management, release: Release, moves_back: bool) -> Self {
        // deflake learns of the target from a Cluster in the source, so one stays there.
        source.create_cluster(Release { namespace: "staying", ..release }, "staying", &target.cluster, |_| ());
        let template = Release { namespace: "@NAME@", ..release };
        let first = [&[template.namespace_object()][..], &resource_set(template, "@NAME@")].concat();
        // With a ClusterClass, the Cluster and its binding are moved in random order. An owner puts the Cluster last every time.
        let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "addon", "uid": "@OWNER@"}]);
        let mut objects = source.cluster_template(template, "@NAME@", &target.cluster, |cluster| {
            cluster["metadata"]["ownerReferences"] = owners;
        });
        objects.retain(|object| object["kind"] != "Namespace");
        let folder = format!("templates-{}", release.name);
        for (name, items) in [("first.json", first), ("cluster.json", objects)] {
            write(&format!("{folder}/{name}"), json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
        }
        write(&format!("{folder}/clusterctl.yaml"), "{}");

        let [source, target] = [source, target].map(|it| PathBuf::from(&it.cluster.kubeconfig));
        let options = format!("{GUARDS} --kubeconfig {}", source.display()).split(' ').map(String::from).collect();
        let paths = [
            repository("tests/races/move.sh"),
            cache(&format!("capi/{}/clusterctl", release.name)),
            source,
            target,
            scratch(&folder),
        ];
        Self {
            options,
            command: paths
                .iter()
                .map(|path| path.display().to_string())
                .chain(moves_back.then(|| "back".into()))
                .collect(),
        }
    }

    /// A script in tests/races, which is given the cluster's kubeconfig and a file with these objects.
    pub fn of_script(name: &str, management: &Management, objects: &[Value]) -> Self {
        let (kubeconfig, list) =
            (&management.cluster.kubeconfig, json!({"apiVersion": "v1", "kind": "List", "items": objects}));
        let template = write(&format!("{}.template.json", management.cluster.name), list.to_string());
        Self {
            options: format!("{GUARDS} --kubeconfig {kubeconfig}").split(' ').map(String::from).collect(),
            command: vec![
                repository(&format!("tests/races/{name}.sh")).display().to_string(),
                kubeconfig.clone(),
                template,
            ],
        }
    }

    fn deflake(&self, words: &str, out: &str) -> Command {
        let mut command = Command::new(&*DEFLAKE);
        command
            .args(words.split_whitespace())
            .arg("--out")
            .arg(logs().join(out))
            .args(&self.options)
            .arg("--")
            .args(&self.command);
        command
    }

    /// Returns the JSON report. The runs are in the folder `out` among the lab's logs.
    pub fn repeat(&self, out: &str, runs: usize, flags: &str) -> Value {
        let start = Instant::now();
        let output = self.deflake(&format!("repeat -o json --runs {runs} {flags}"), out).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
        say(&format!("{out}: {} of {runs} failed, in {:.0?}", report["failed"], start.elapsed()));
        for group in report["groups"].as_array().unwrap() {
            say(&format!("  {} {}", group["id"], group["example"]["status"]["summary"]));
        }
        assert_eq!(output.status.code(), Some((report["failed"] != 0).into()));
        report
    }

    /// Checks that the plan fails every run, in one way, and not by outlasting a wait.
    pub fn expect_race(&self, name: &str, runs: usize) {
        let report = self.repeat("with-plan", runs, &format!("--perturb {}", plan(name).display()));
        assert_eq!((&report["failed"], &report["outlasted"]), (&json!(runs), &json!(0)));
        assert_eq!(report["groups"][0]["runs"].as_array().unwrap().len(), runs);
    }

    /// Checks that every run passes, and that its plan fired, if it has one.
    pub fn expect_passes(&self, out: &str, runs: usize, flags: &str) {
        let report = self.repeat(out, runs, flags);
        assert_eq!((&report["failed"], &report["passedUnperturbed"]), (&json!(0), &json!(0)));
    }

    /// Fails a run by this race, and saves its log as the job would have left it without deflake, with no trace of the plan.
    pub fn save_red_run(&self, name: &str) -> String {
        self.expect_race(name, 1);
        let log = std::fs::read_to_string(logs().join("with-plan/run-001/build-log.txt")).unwrap();
        let of_the_command =
            log.split("\n\ndeflake: ").next().unwrap().lines().filter(|line| !line.starts_with("deflake: "));
        write("red-run/build-log.txt", of_the_command.collect::<Vec<_>>().join("\n") + "\n+ EXIT_VALUE=1\n")
    }

    /// Runs a `deflake` command line where `make test-e2e` is this series' command. Returns the exit status and all that it printed.
    pub fn as_make_target(&self, line: &str) -> (i32, String) {
        write("Makefile", format!("test-e2e:\n\t{}\n", self.command.join(" ")));
        let words: Vec<_> = line.split(' ').collect();
        let mut command = Command::new(&*DEFLAKE);
        command.arg(words[1]).args(&self.options).args(&words[2..]).current_dir(scratch(""));
        finish(&mut command, words[1])
    }

    /// Whether `reproduce` finds and confirms a plan within twelve runs, given only the log of a run that this race has failed.
    pub fn search_finds(&self, name: &str) -> bool {
        let red = self.save_red_run(name);
        let (status, _) = self.reproduce("search", &format!("--like {red} --budget 12m"));
        assert!(status <= 1);
        let is_found = status == 0 && !logs().join("search/run-013").exists();
        figure(&format!("search for {name}"), if is_found { "found" } else { "MISSED" });
        is_found
    }

    /// Returns the exit status and all that it printed.
    pub fn reproduce(&self, out: &str, flags: &str) -> (i32, String) {
        finish(&mut self.deflake(&format!("reproduce {flags}"), out), out)
    }
}

fn finish(command: &mut Command, name: &str) -> (i32, String) {
    let mut process = command.start(name);
    let status = process.wait_without_limit().code().unwrap();
    println!("{}", process.log());
    (status, process.log())
}
