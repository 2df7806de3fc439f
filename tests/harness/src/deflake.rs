//! deflake, as its users run it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use super::{Api, Node, PATIENCE, Process, Run, deflake_image, poll, wait_for, wait_until};

/// The debug build, unless `DEFLAKE_LAB_BINARY` names another.
pub static DEFLAKE: LazyLock<String> = LazyLock::new(|| {
    // Cargo builds it for every integration test, one folder above the test's own binary.
    let debug_build = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("deflake");
    std::env::var("DEFLAKE_LAB_BINARY").unwrap_or_else(|_| debug_build().display().to_string())
});
pub const DIAGNOSES: &str = "/apis/deflake.dev/v1alpha1/flakediagnoses";
pub const REGISTRATION: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/deflake-guards";
/// The flags that turn the guards on for API servers in the lab's own namespace.
pub const GUARDS: &str = "--webhook-url https://127.0.0.1:9812";

impl Api {
    pub fn has_guards(&self) -> bool {
        self.get(REGISTRATION).is_some_and(|registration| registration["webhooks"][0]["name"] == "pause.deflake.dev")
    }

    pub fn wait_for_guards(&self) {
        wait_until("the guards", || self.has_guards());
    }

    pub fn guards_know_pause(&self, cluster: &str) -> bool {
        self.get(REGISTRATION)
            .is_some_and(|registration| registration["webhooks"][0]["matchConditions"].to_string().contains(cluster))
    }

    /// Installs or upgrades the chart.
    pub fn helm_install(&self, node: &Node, flags: &str) {
        if !node.has(super::DEFLAKE_IMAGE) {
            node.load(&deflake_image());
        }
        let words = format!(
            "upgrade --install deflake charts/deflake -n deflake-system --create-namespace --wait --timeout 150s {flags}"
        );
        self.command("helm", &words).succeed();
    }

    pub fn install_crd(&self) {
        self.kubectl("apply --server-side -f crds").succeed();
        wait_until("the CRD", || self.get(DIAGNOSES).is_some());
    }

    pub fn deflake(&self, words: &str) -> Command {
        self.command(&DEFLAKE, words)
    }

    /// Runs the controller from a kubeconfig, and waits until it is ready.
    pub fn start_controller(&self, flags: &str) -> Process {
        let controller = self.deflake(&format!("controller {flags}")).start("controller");
        wait_until("the controller", || http_get(9810, "/readyz").is_some());
        controller
    }

    pub fn diagnoses(&self) -> Vec<Value> {
        self.list(DIAGNOSES)
    }

    pub fn causes(&self) -> Vec<String> {
        self.diagnoses().iter().map(|diagnosis| text(&diagnosis["spec"]["cause"]).into()).collect()
    }

    #[track_caller]
    pub fn wait_for_diagnosis(&self, cause: &str, check: impl Fn(&Value) -> bool) -> Value {
        let matching = |diagnosis: &Value| diagnosis["spec"]["cause"] == cause && check(diagnosis);
        let Some(found) = poll(*PATIENCE, || self.diagnoses().into_iter().find(matching)) else {
            panic!("timed out waiting for {cause}, among {}", Value::Array(self.diagnoses()))
        };
        found
    }

    /// Waits until the coverage that `deflake report` gives passes the check.
    #[track_caller]
    pub fn wait_for_coverage(&self, check: impl Fn(&Value) -> bool) -> Value {
        wait_for("the coverage", || {
            let report: Value = serde_json::from_str(&self.deflake("report -o json").attempt().ok()?).unwrap();
            report.get("coverage").filter(|coverage| check(coverage)).cloned()
        })
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The condition of this type, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or_default()
}

pub fn is_over(diagnosis: &Value) -> bool {
    condition(diagnosis, "Active")["status"] == "False"
}

pub fn chain(diagnosis: &Value) -> Vec<&str> {
    diagnosis["status"]["chain"].as_array().unwrap().iter().map(|link| text(&link["message"])).collect()
}

/// The diagnoses in a controller's log, in order.
pub fn logged_diagnoses(log: &str) -> Vec<Value> {
    log.lines()
        .filter_map(|line| {
            serde_json::from_str::<Value>(line).ok()?.get("diagnosis").filter(|value| value.is_object()).cloned()
        })
        .collect()
}

/// The body of a successful GET on loopback.
pub fn http_get(port: u16, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    answer.split_once("\r\n\r\n").filter(|(head, _)| head.contains(" 200 ")).map(|(_, body)| body.into())
}

/// Runs a command that must give up, and returns its one message.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count(), output.stdout.len()), (Some(2), 1, 0), "{message}");
    message
}

pub fn is_repaired(diagnosis: &Value) -> bool {
    condition(diagnosis, "Remediated")["reason"] == "Repaired"
}
