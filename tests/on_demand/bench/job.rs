//! What `deflake run` adds to a real job: Cluster API's quick-start spec on kind and CAPD.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use serde_json::Value;

use harness::*;

/// The unit of the times in /proc.
const TICKS_PER_SECOND: f64 = 100.0;

fn sum_of_fields(line: &str, fields: &[usize]) -> f64 {
    let words: Vec<_> = line.split_whitespace().collect();
    fields.iter().map(|field| words[*field].parse::<f64>().unwrap()).sum()
}

/// How long the machine's processors have been busy: in user, nice, system, irq and softirq.
fn machine_seconds() -> f64 {
    sum_of_fields(&fs::read_to_string("/proc/stat").unwrap(), &[1, 2, 3, 6, 7]) / TICKS_PER_SECOND
}

/// Waits for the process to exit, and returns the processor time of its own threads.
fn own_seconds_at_exit(process: &Process) -> f64 {
    waitid(Id::Pid(Pid::from_raw(process.id().cast_signed())), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
    sum_of_fields(&fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap(), &[13, 14]) / TICKS_PER_SECOND
}

#[test]
fn around_the_quick_start_spec() {
    in_lab_with(&[&SUITE_PROGRAMS[..], &["bench"]].concat(), || {
        let _engine = Docker::for_suite();
        let suite = Suite::matching("quick-start")
            .script("after-kind", "start_audit_log --all-requests")
            .script("before-teardown", "save_audit_log");
        let before = machine_seconds();
        let mut run = suite.start(Protection::Run(""));
        let watching = own_seconds_at_exit(&run.process);
        let job = machine_seconds() - before;
        assert!(run.passes());

        // The final report is a child process, as the suite is, so the same work is timed again by itself.
        let times =
            Command::new("time").args(["-f", "%U %S", &DEFLAKE, "diagnose"]).arg(&run.artifacts).output().unwrap();
        let reporting = sum_of_fields(&String::from_utf8(times.stderr).unwrap(), &[0, 1]);
        figure("processor time", format!("{watching:.2} s watching and {reporting:.2} s reporting, of {job:.0} s"));
        target("deflake run's share of the job's CPU", (watching + reporting) / job * 100.0, "%", 1.0);

        // A watch is logged when it starts and again when it ends.
        let log = fs::read_to_string(logs().join("audit.log")).unwrap();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let is_ours = |entry: Value| (entry["auditID"].to_string(), text(&entry["userAgent"]).starts_with("deflake/"));
        let requests: HashMap<_, _> = entries.map(is_ours).collect();
        let [ours, all] = [requests.values().filter(|is_ours| **is_ours).count(), requests.len()]
            .map(|count| u32::try_from(count).unwrap());
        figure("requests to the management cluster", format!("{ours} of {all}"));
        target("deflake run's share of the API requests", f64::from(ours) / f64::from(all) * 100.0, "%", 3.0);
    });
}
