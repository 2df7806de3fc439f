//! A node: containerd and a kubelet.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use super::images::{PAUSE_IMAGE, registry};
use super::{BALLAST_IMAGE, Cluster, LAB_IP, Process, Run, cache, scratch, sleeper_image, wait_until, write};

pub struct Node {
    pub name: String,
    program: String,
    containerd: Process,
}

impl Node {
    /// containerd 1.7 and a kubelet in the lab's own namespaces, which have room for one node.
    pub fn start(cluster: &Cluster, name: &str) -> Self {
        let node = Self::containerd_only(name);
        node.join(cluster);
        node
    }

    /// As `start`, with containerd 1.6.20.
    pub fn start_old(cluster: &Cluster, name: &str) -> Self {
        let node = Self::with_containerd(name, &cache("debian/bookworm/containerd/usr/bin/containerd"));
        node.join(cluster);
        node
    }

    pub fn containerd_only(name: &str) -> Self {
        Self::with_containerd(name, &cache("bin/containerd"))
    }

    fn with_containerd(name: &str, program: &Path) -> Self {
        let ipam = json!({"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
        let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]});
        write(&format!("{name}/cni/pods.conflist"), network.to_string());
        write(&format!("{name}/hosts/registry.test/hosts.toml"), format!("server = {0:?}\n[host.{0:?}]\n", registry()));
        let config = format!(
            r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "{plugins}", conf_dir = "{directory}/cni" }}
registry = {{ config_path = "{directory}/hosts" }}
"#,
            plugins = cache("conda/cni-plugins/lib/cni").display(),
            directory = scratch(name).display(),
        );
        write(&format!("{name}/containerd.toml"), config);
        let program = program.display().to_string();
        let node = Self { containerd: start_containerd(name, &program), name: name.into(), program };
        node.wait_for_containerd();
        node.load(&sleeper_image(PAUSE_IMAGE, b""));
        // As kind does, so that no test depends on deflake for it.
        node.ctr(&format!("images label {PAUSE_IMAGE} io.cri-containerd.pinned=pinned")).succeed();
        node
    }

    /// Starts the kubelet, and waits until the Node takes Pods.
    pub fn join(&self, cluster: &Cluster) {
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failSwapOn": false, "makeIPTablesUtilChains": false,
            "resolvConf": "", "oomScoreAdj": 0, "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            "nodeStatusUpdateFrequency": "2s",
            // Periodic collection runs every five minutes. The eviction loop runs the same code every ten seconds.
            "evictionHard": {"imagefs.available": "15%", "nodefs.available": "0%", "nodefs.inodesFree": "0%"},
            "evictionPressureTransitionPeriod": "1s",
        });
        Command::new("kubelet")
            .args(["--config", &write(&format!("{}/kubelet.json", self.name), config.to_string())])
            .args(["--kubeconfig", &cluster.kubeconfig, "--hostname-override", &self.name, "--node-ip", LAB_IP])
            .args([
                "--minimum-image-ttl-duration=0",
                "--container-runtime-endpoint=unix:///run/containerd/containerd.sock",
            ])
            // As kubeadm does. An old kubelet ignores the pin on the pause image.
            .arg(format!("--pod-infra-container-image={PAUSE_IMAGE}"))
            .start(&format!("{}.kubelet", self.name));
        self.wait_until_untainted(cluster);
    }

    fn wait_until_untainted(&self, cluster: &Cluster) {
        let path = format!("/api/v1/nodes/{}", self.name);
        wait_until("the Node to take Pods", || cluster.get(&path).is_some_and(|node| node["spec"]["taints"].is_null()));
    }

    fn wait_for_containerd(&self) {
        wait_until("containerd", || self.ctr("--connect-timeout 200ms version").attempt().is_ok());
    }

    pub fn restart_containerd(&mut self) {
        self.containerd.stop(Signal::SIGKILL);
        self.containerd = start_containerd(&self.name, &self.program);
        self.wait_for_containerd();
    }

    /// `words` are split at spaces.
    pub fn ctr(&self, words: &str) -> Command {
        let mut command = Command::new("ctr");
        command.args(["-n", "k8s.io"]).args(words.split_whitespace());
        command
    }

    /// Side-loads an image with the flags of `kind load`.
    pub fn load(&self, archive: &Path) {
        self.ctr("images import --all-platforms --digests -").attempt_with(&std::fs::read(archive).unwrap()).unwrap();
    }

    pub fn pull(&self, image: &str) {
        self.ctr(&format!("images pull --hosts-dir {}/hosts {image}", scratch(&self.name).display())).succeed();
    }

    /// The image's row in `ctr images list`, which ends with its labels.
    pub fn record(&self, image: &str) -> Option<String> {
        let rows = self.ctr("images list").succeed();
        rows.lines().find(|row| row.split(' ').next() == Some(image)).map(String::from)
    }

    pub fn has(&self, image: &str) -> bool {
        self.record(image).is_some()
    }

    pub fn is_labelled_pinned(&self, image: &str) -> bool {
        self.record(image).is_some_and(|row| row.contains("io.cri-containerd.pinned=pinned"))
    }

    /// Fills the image filesystem until the kubelet has collected every image that it may, then empties it again.
    pub fn collect_images(&self, cluster: &Cluster) {
        const FILLER: &str = "/var/lib/containerd/filler";
        // Deleting this frees enough that the kubelet evicts no Pod.
        self.pull(BALLAST_IMAGE);
        let usage = Command::new("df").args(["--output=size,used", "-B1", "/var/lib/containerd"]).succeed();
        let numbers: Vec<u64> = usage.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        Command::new("fallocate").args(["-l", &(numbers[0] / 100 * 87 - numbers[1]).to_string(), FILLER]).succeed();

        let path = format!("/api/v1/nodes/{}", self.name);
        wait_until("the kubelet to collect images", || !self.has(BALLAST_IMAGE));
        Command::new("rm").arg(FILLER).succeed();
        // The pass is over once the pressure has come and gone.
        wait_until("disk pressure", || cluster.get(&path).is_some_and(|node| node["spec"]["taints"].is_array()));
        self.wait_until_untainted(cluster);
    }
}

fn start_containerd(name: &str, program: &str) -> Process {
    Command::new(program)
        .arg("--config")
        .arg(scratch(&format!("{name}/containerd.toml")))
        .start(&format!("{name}.containerd"))
}
