//! `deflake doctor`, and the same checks in `deflake run`, against a real Docker engine.

use std::process::Command;

use serde_json::Value;

use crate::run::{saved_report, start_run};
use harness::*;

/// Returns the exit code and the report.
fn doctor() -> (Option<i32>, Value) {
    let output = Command::new(&*DEFLAKE).args(["doctor", "-o", "json"]).output().unwrap();
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap())
}

fn check<'a>(checks: &'a Value, name: &str) -> &'a Value {
    checks.as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

/// Only this lab's mount namespace sees the value. The host's setting stays as it is.
fn shadow_inotify_limit(name: &str, value: &str) {
    Command::new("mount").args(["--bind", &write(name, value), &format!("/proc/sys/fs/inotify/{name}")]).succeed();
}

#[test]
fn a_low_inotify_limit_fails_the_check_and_stays_in_the_report_of_a_failed_run() {
    in_lab_with(&["e2e/docker"], || {
        let _engine = Docker::start();
        shadow_inotify_limit("max_user_watches", "1048576");
        shadow_inotify_limit("max_user_instances", "8192");
        let (code, report) = doctor();
        assert_eq!(code, Some(0), "{report:#}");
        assert!(report["checks"].as_array().unwrap().iter().all(|check| check["status"] != "Skipped"), "{report:#}");
        assert_eq!(check(&report["checks"], "inotify")["status"], "Passed");
        for (name, field) in [("docker", "version {{.ServerVersion}}"), ("cgroups", "cgroup v{{.CgroupVersion}}")] {
            let expected = docker("info --format").arg(field).succeed();
            assert!(text(&check(&report["checks"], name)["message"]).contains(&expected), "{report:#}");
        }

        write("max_user_instances", "128");
        let (code, report) = doctor();
        let inotify = check(&report["checks"], "inotify");
        assert_eq!((code, text(&inotify["status"])), (Some(1), "Failed"));
        assert!(text(&inotify["fix"]).contains("sysctl fs.inotify.max_user_instances="));
        println!("{}", Command::new(&*DEFLAKE).arg("doctor").attempt().unwrap_err());

        say("deflake run warns, runs its command, and keeps the result");
        let mut run = start_run(Command::new(&*DEFLAKE), "");
        write("done", "");
        assert_eq!(run.wait().code(), Some(7));
        assert_eq!(check(&saved_report()["coverage"]["host"], "inotify"), inotify);
        let evidence = format!("\nHost: {}\n", text(&inotify["message"]));
        assert!(
            run.log().contains("`deflake doctor` prints the fixes") && run.log().contains(&evidence),
            "{}",
            run.log()
        );
        let later = Command::new(&*DEFLAKE).arg("diagnose").arg(scratch("artifacts")).succeed();
        assert!(later.contains(&evidence), "{later}");
    });
}
