//! No credential reaches a report. Each one here is made up, and holds `Zq`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::specs::{run, spec};
use harness::runs::*;

/// Every format of both commands, as one text.
fn all_reports(folder: &tempfile::TempDir) -> String {
    let of_diagnose = ["text", "json", "yaml", "junit", "markdown", "html"].map(|format| ["diagnose", "-o", format]);
    let of_triage = ["text", "json", "html", "issue"].map(|format| ["triage", "-o", format]);
    of_diagnose
        .iter()
        .chain(&of_triage)
        .map(|args| stdout(deflake(args).arg(folder.path()).output().unwrap()))
        .collect()
}

#[test]
fn a_secrets_value_is_hidden_however_its_message_is_shortened() {
    // Neither has a shape or a name that marks it.
    let values = ["Zq-".repeat(400), "Zq one Zq two, ".repeat(80).trim().to_owned()];
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"},
        "data": {"a": BASE64_STANDARD.encode(&values[0])}, "stringData": {"b": values[1]},
    });
    let specs = [spec("a", &format!("apply {} failed", values[0])), spec("b", &format!("apply {} failed", values[1]))];
    let reports = all_reports(&run(&specs, &[("clusters/bootstrap/resources/ns/Secret/s.yaml", secret.to_string())]));
    assert!(!reports.contains("Zq") && reports.contains("failed"), "{reports}");
}

#[test]
fn capds_bootstrap_data_is_hidden_and_its_error_is_not() {
    let cloud_config = format!(
        "## template: jinja\n#cloud-config\nwrite_files:\n- path: /etc/kubernetes/pki/ca.key\n  content: |\n    \
         -----BEGIN RSA PRIVATE KEY-----\n{}",
        "    ZqZqZqZqZqZqZqZqZqZqZqZqZqZq\n".repeat(20)
    );
    let data = BASE64_STANDARD.encode(cloud_config);
    let line =
        format!(r#""Failed running command" stderr="write /a: no space left on device" bootstrap data="{data}""#);
    let reports = all_reports(&run(&[spec("a", &line)], &[]));
    let shown = (0..data.len() - 16).map(|at| &data[at..at + 16]).find(|piece| reports.contains(piece));
    assert_eq!(shown, None);
    assert!(reports.contains("no space left on device"));
}

#[test]
fn a_credential_that_a_name_a_flag_a_header_or_a_prefix_marks_is_hidden() {
    let failures = [
        "OS_PASSWORD='a Zq b'",
        "GCP_B64ENCODED_CREDENTIALS: Zq0123456789",
        r#"{"name":"API_TOKEN","value":"Zq01234"}"#,
        "podman login -p Zq01234 reg.test",
        "wget --http-password Zq01234",
        "map[Private-Token:[Zq01234]]",
        "with dckr_pat_Zq0123456789abcdefgh",
    ];
    let specs: Vec<_> =
        failures.iter().enumerate().map(|(number, failure)| spec(&format!("s{number}"), failure)).collect();
    let reports = all_reports(&run(&specs, &[]));
    assert_eq!(reports.lines().find(|line| line.contains("Zq")), None);
}

#[test]
fn a_secret_in_a_cluster_template_is_hidden_wherever_it_is_quoted() {
    let template = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: cloud\nstringData:\n  login: plum-Orchard-77\n";
    let folder = run(
        &[spec("a", "The cloud refused plum-Orchard-77 twice")],
        &[("clusters/bootstrap/a-c1-cluster-template.yaml", template.into())],
    );
    let reports = all_reports(&folder);
    assert!(reports.contains("The cloud refused") && !reports.contains("Orchard"));
}
