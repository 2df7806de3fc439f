//! The chart and the plain manifests.

use serde_json::{Value, json};

use harness::*;

const APP: &str = "registry.test/app:dev";

#[test]
fn the_packaged_chart_is_quiet_on_a_healthy_cluster_upgrades_with_its_diagnoses_and_uninstalls_cleanly() {
    in_lab(|| {
        let cluster = Cluster::start("main");
        let node = Node::start(&cluster, "node-1");
        node.load(&deflake_image());
        let install = |version: &str, flags: &str| {
            let folder = scratch("charts").display().to_string();
            cluster.command("helm", &format!("package charts/deflake --version {version} -d {folder}")).succeed();
            let release = format!("deflake {folder}/deflake-{version}.tgz -n deflake-system --create-namespace");
            cluster.command("helm", &format!("upgrade --install {release} --wait --timeout 150s {flags}")).succeed();
        };
        install("1.0.0", "");

        let granted =
            cluster.kubectl("auth can-i --list --as system:serviceaccount:deflake-system:deflake-controller").succeed();
        assert!(granted.lines().any(|row| row.starts_with("secrets ") && row.ends_with("[get]")), "{granted}");

        say("A healthy cluster: a pulled image, a preloaded one, and a webhook that starts and is replaced");
        publish("pulled", &sleeper_image("registry.test/pulled:1", b""));
        node.load(&webhook_image());
        node.load(&sleeper_image(APP, b""));
        cluster.apply(&[deployment("pulled", "registry.test/pulled:1", "Always")]);
        cluster.deploy_webhook();
        cluster.wait_until_running("pulled");
        cluster.kubectl("rollout restart deployment/webhook").succeed();
        cluster.kubectl("rollout status deployment/webhook --timeout 150s").succeed();
        wait_for("the webhook", || cluster.call_webhook().ok());
        let coverage = cluster.wait_for_coverage(|coverage| coverage["imagesPinned"] == 3);
        assert_eq!(coverage["gaps"], json!([]));
        assert!(!node.is_labelled_pinned("registry.test/pulled:1"));
        assert!(
            cluster.deflake("report --fail-on any").succeed().starts_with("No diagnoses\nCoverage: 1 cluster watched")
        );

        say("imagePullPolicy: Always, on a node that has just collected images");
        node.collect_images(&cluster);
        cluster.apply(&[deployment("always", APP, "Always")]);
        let diagnosis = cluster.wait_for_diagnosis("ImagePreloadIneffective", |_| true);
        assert_eq!(
            (text(&diagnosis["status"]["origin"]), text(&diagnosis["spec"]["subject"]["name"])),
            ("Test", "always")
        );
        assert_eq!(cluster.causes(), ["ImagePreloadIneffective"]);

        say("An upgrade, which brings a rule of the team's own");
        let rules = write(
            "rules.yaml",
            "rules: [{cause: NoSuchVolume, origin: Test, pattern: 'configmap \"\\w+\" not found'}]",
        );
        cluster.apply(&[stand_in_service_monitor_crd()]);
        wait_until("the CRD", || cluster.kubectl("get servicemonitors").attempt().is_ok());
        install("1.0.1", &format!("--values {rules} --set causes.NoSuchVolume=observe,serviceMonitor.enabled=true"));
        wait_until("the controller and the agent to be scrape targets", || scraped_ports(&cluster) == [9810, 9811]);
        let mut app = deployment("volume", "registry.test/pulled:1", "Always");
        let pod = &mut app["spec"]["template"]["spec"];
        pod["volumes"] = json!([{"name": "a", "configMap": {"name": "absent"}}]);
        pod["containers"][0]["volumeMounts"] = json!([{"name": "a", "mountPath": "/a"}]);
        cluster.apply(&[app]);
        cluster.wait_for_diagnosis("NoSuchVolume", |_| true);
        let kept = cluster.wait_for_diagnosis("ImagePreloadIneffective", |_| true);
        assert_eq!(kept["metadata"]["uid"], diagnosis["metadata"]["uid"]);
        assert_eq!(kept["status"]["firstSeen"], diagnosis["status"]["firstSeen"]);

        say("helm uninstall");
        cluster.command("helm", "uninstall deflake -n deflake-system --wait").succeed();
        wait_until("the Pods to go", || cluster.list("/api/v1/namespaces/deflake-system/pods").is_empty());
        let kinds = "all,configmaps,secrets,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings";
        assert_eq!(cluster.kubectl(&format!("get {kinds} -A -o name -l app.kubernetes.io/name=deflake")).succeed(), "");
        wait_until("the processes to end", no_deflake_process);
        assert_eq!(cluster.causes(), ["ImagePreloadIneffective", "NoSuchVolume"]);
    });
}

/// Stands in for the Prometheus Operator's CRD, and accepts any spec.
fn stand_in_service_monitor_crd() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com", "scope": "Namespaced",
            "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// The ports that the `ServiceMonitor` leads to. An `EndpointSlice` has the labels of its Service.
fn scraped_ports(cluster: &Cluster) -> Vec<i64> {
    let monitor =
        cluster.get("/apis/monitoring.coreos.com/v1/namespaces/deflake-system/servicemonitors/deflake").unwrap();
    let selector = monitor["spec"]["selector"]["matchLabels"].as_object().unwrap();
    let mut slices = cluster.list("/apis/discovery.k8s.io/v1/namespaces/deflake-system/endpointslices");
    slices.retain(|slice| selector.iter().all(|(label, value)| slice["metadata"]["labels"][label] == *value));
    let ports = slices.iter().map(|slice| &slice["ports"][0]);
    let scraped = ports.filter(|port| port["name"] == monitor["spec"]["endpoints"][0]["port"]);
    let mut numbers: Vec<_> = scraped.filter_map(|port| port["port"].as_i64()).collect();
    numbers.sort_unstable();
    numbers
}

fn no_deflake_process() -> bool {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    !processes
        .filter_map(|process| std::fs::read_to_string(process.path().join("comm")).ok())
        .any(|name| name == "deflake\n")
}

#[test]
fn the_chart_follows_the_kinds_that_it_is_given_and_two_that_stall_for_one_reason_are_one_diagnosis() {
    in_lab(|| {
        let cluster = Cluster::start("main");
        let node = Node::start(&cluster, "node-1");
        cluster
            .helm_install(&node, "--set agent.enabled=false,stallAfter=5s,follow={deployments.apps,replicasets.apps}");
        let oversized = |name| {
            let mut app = deployment(name, APP, "IfNotPresent");
            app["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "512"}});
            app
        };
        cluster.apply(&["one", "two"].map(oversized));

        let is_of_both = |diagnosis: &Value| chain(diagnosis).len() == 2 && !is_over(diagnosis);
        let stall = cluster.wait_for_diagnosis("Undetermined", is_of_both);
        assert!(text(&stall["status"]["summary"]).contains("Insufficient cpu"), "{stall}");
        assert_eq!(cluster.wait_for_coverage(|_| true)["gaps"], json!([]));
    });
}

#[test]
fn the_plain_manifests_report_a_containerd_that_cannot_pin() {
    in_lab(|| {
        let cluster = Cluster::start("main");
        let node = Node::start_old(&cluster, "node-1");
        node.load(&deflake_image());
        node.load(&sleeper_image(APP, b""));

        cluster.kubectl("apply -k deploy").succeed();

        let diagnosis = cluster.wait_for_diagnosis("PinIneffective", |diagnosis| chain(diagnosis)[1].contains(APP));
        assert!(text(&diagnosis["status"]["summary"]).starts_with("containerd 1.6.20"), "{diagnosis}");
        assert_eq!(condition(&diagnosis, "Remediated")["reason"], "Failed");

        say("The warning is true: the kubelet collects the labelled image");
        assert!(node.is_labelled_pinned(APP));
        node.collect_images(&cluster);
        assert!(!node.has(APP));
    });
}

#[test]
fn the_schema_refuses_wrong_values() {
    in_lab(|| {
        let render = |flags: &str| {
            let mut helm = std::process::Command::new("helm");
            helm.arg("template").arg(repository("charts/deflake")).args(flags.split(' ')).attempt()
        };
        for (flags, named) in [
            ("--set mode=fix", "mode"),
            ("--set mdoe=observe", "mdoe"),
            ("--set causes.PinIneffective=on", "causes"),
            ("--set causes.PinInefective=off", r#"no cause "PinInefective""#),
        ] {
            assert!(render(flags).unwrap_err().contains(named), "{flags}");
        }
        render("--set causes.pinineffective=off").unwrap();
        let values = write("values.yaml", "causes: {PinIneffective: off}\npins: ['a: b*']");
        let manifests = render(&format!("-f {values}")).unwrap();
        assert!(manifests.contains("- --cause=PinIneffective=off") && manifests.contains(r#"- "--pin=a: b*""#));
    });
}
