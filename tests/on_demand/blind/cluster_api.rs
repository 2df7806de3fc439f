//! Turns mutations into rows for the Ginkgo suite in tests/e2e, in the format of faults.yaml, and runs them.

use harness::blind::*;
use harness::*;
use serde_json::{Value, json};

/// The cluster template, with the mutation's edit of it or of the CNI's manifest.
fn template(site: &Site, manifests: &Manifests) -> Vec<Value> {
    let mut objects = manifests.edited(Part::Template, site);
    for object in &mut objects {
        if object["kind"] == "ConfigMap" && site.part == Part::AddOn {
            object["data"] = json!({"resources": json!(manifests.edited(Part::AddOn, site)).to_string()});
        }
        // The one node must take the Pods of the move's target.
        if object["kind"] == "KubeadmControlPlane" && site.phase == Phase::Move {
            object["spec"]["kubeadmConfigSpec"]["initConfiguration"]["nodeRegistration"]["taints"] = json!([]);
        }
    }
    objects
}

/// The scripts that inject and undo the mutation. One that is made in the template still has a script, to show that its phase began.
fn scripts(site: &Site, manifests: &Manifests) -> (String, String) {
    let Object { kind, name } = &site.object;
    match &site.change {
        Change::Run { inject, undo } => (inject.clone(), undo.clone()),
        Change::Edit(_) if site.part != Part::Provider => ("true".into(), String::new()),
        Change::Edit(patch) if kind == "Deployment" => {
            let provider = name.trim_end_matches("-controller-manager");
            (format!("break_controller {provider} '{patch}'"), format!("mend_controller {provider}"))
        }
        Change::Edit(patch) => {
            let is_it = |object: &&Value| object["kind"] == **kind && object["metadata"]["name"] == **name;
            let original = manifests.0[&Part::Provider].iter().find(is_it).unwrap();
            let mut edited = original.clone();
            json_patch::patch(&mut edited, patch).unwrap();
            let namespace = original["metadata"]["namespace"].as_str().unwrap_or("default");
            let apply =
                |patch| format!("kubectl patch {kind} {name} --namespace {namespace} --type json --patch '{patch}'");
            (apply(patch), apply(&json_patch::diff(&edited, original)))
        }
    }
}

pub fn row(Mutation { id, kind, site, .. }: &Mutation, manifests: &Manifests) -> Value {
    // These need something to strike, which provisioning has yet to create.
    let waits_for_its_object = matches!(kind, Kind::Pause | Kind::Kill | Kind::Freeze);
    let (hook, timeouts) = match site.phase {
        Phase::Provisioning => (
            if waits_for_its_object { "inBackground" } else { "beforeCluster" },
            json!({"wait-cluster": "60s", "wait-control-plane": "100s", "wait-add-ons": "70s"}),
        ),
        Phase::AddOns => ("beforeAddOns", json!({"wait-add-ons": "80s"})),
        Phase::Scaling => ("whenProvisioned", json!({"wait-worker-nodes": "100s"})),
        Phase::Upgrade => ("whenProvisioned", json!({"wait-machine-upgrade": "200s"})),
        Phase::Move => ("beforeTargetInit", json!({})),
        Phase::Deletion => ("whenProvisioned", json!({"wait-delete-cluster": "100s"})),
    };
    let (inject, undo) = scripts(site, manifests);
    let phase = name_of(site.phase);
    json!({
        "name": id,
        "spec": if site.phase == Phase::Move { "self-hosted" } else { "quick-start" },
        "serial": site.part == Part::Provider,
        "template": template(site, manifests),
        "then": matches!(site.phase, Phase::Scaling | Phase::Upgrade).then_some(&phase),
        "timeouts": timeouts,
        hook: inject,
        "failedForAnotherReason": format!("failed_for_another_reason {phase}"),
        "undo": undo,
    })
}

pub fn start_engine() -> Docker {
    let engine = Docker::for_suite();
    engine.load(&node_image("1.31.4"));
    engine
}

pub fn run_rows(rows: &[Value], processes: &str, deflake_flags: &str) -> SuiteRun {
    let names: Vec<_> = rows.iter().map(|row| text(&row["name"])).collect();
    let suite = Suite::with_faults(&write("faults.json", json!(rows).to_string()), &names);
    let mut run = suite.processes(processes).start(Protection::Run(deflake_flags));
    run.passes();
    assert!(logs().join("injections").exists(), "no spec ran");
    run
}

pub fn run(mutations: &[Mutation], manifests: &Manifests) {
    let _engine = start_engine();
    let rows: Vec<_> = mutations.iter().map(|mutation| row(mutation, manifests)).collect();
    // Most of a red spec's time goes to its timeout, so several can run at once.
    run_rows(&rows, &e2e_setting("PROCS", "5"), crate::DEFLAKE_FLAGS);
}
