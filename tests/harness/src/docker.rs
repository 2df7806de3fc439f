//! A real Docker engine, and real kind clusters in it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::{Api, Process, Run, cache, scratch, wait_until, write};

/// The version of the node image that tests/e2e/install.sh builds first.
pub const NODE_VERSION: &str = "1.32.3";

pub struct Docker {
    command: Command,
    daemon: Process,
    events: Process,
}

/// `words` are split at spaces.
pub fn docker(words: &str) -> Command {
    let mut command = Command::new("docker");
    command.args(words.split_whitespace());
    command
}

/// Whether CRI, which the kubelet asks, reports a pin on the image in this node's container.
pub fn is_pinned_in(node: &str, image: &str) -> bool {
    docker(&format!("exec {node} crictl inspecti {image}"))
        .attempt()
        .is_ok_and(|status| status.contains(r#""pinned": true"#))
}

/// The archive of the node image with this version of Kubernetes.
pub fn node_image(version: &str) -> PathBuf {
    let containerd = super::e2e_setting("CONTAINERD", "1");
    cache(&format!("e2e/images/node-{version}-containerd{containerd}.tar"))
}

impl Docker {
    /// Starts the engine, with the node image loaded.
    pub fn start() -> Self {
        let disk = env::var("DEFLAKE_LAB_DISK").unwrap();
        provide_kernel_modules_directory();
        let config = format!(
            r#"version = 2
root = "{disk}/containerd"
state = "/run/docker-containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
grpc = {{ address = "/run/docker-containerd/containerd.sock" }}
"#
        );
        Command::new("containerd")
            .args(["--config", &write("docker/containerd.toml", config)])
            .start("docker.containerd");
        wait_until("Docker's containerd", || fs::exists("/run/docker-containerd/containerd.sock").unwrap());
        let mut command = Command::new("dockerd");
        command.args(["--containerd=/run/docker-containerd/containerd.sock", &format!("--data-root={disk}/docker")]);
        command.args(["--config-file", &write("docker/daemon.json", r#"{"live-restore": true}"#)]);
        let daemon = command.start("dockerd");
        wait_until("Docker", || docker("version").attempt().is_ok());
        // The nodes pull from their gateway. This registry has no images, so every pull is "not found".
        Command::new("standin").args(["registry", ":5000"]).arg(scratch("registry")).start("registry");

        let events = docker("events --since 1 --filter type=container").start("docker.events");
        let engine = Self { command, daemon, events };
        engine.load(&node_image(NODE_VERSION));
        engine
    }

    pub fn load(&self, archive: &Path) {
        docker("load --input").arg(archive).succeed();
    }

    /// Restarts the daemon. Its containers go on running.
    pub fn restart(&mut self) {
        self.daemon.stop(nix::sys::signal::Signal::SIGTERM);
        self.daemon = self.command.start("dockerd");
        wait_until("Docker", || docker("version").attempt().is_ok());
    }

    /// Runs `kind create cluster`, which also makes it the current context.
    pub fn kind_cluster(&self, name: &str) -> Api {
        let image = format!("--image=kindest/node:v{NODE_VERSION}");
        Command::new("kind").args(["create", "cluster", "--name", name, &image]).succeed();
        let kubeconfig = Command::new("kind").args(["get", "kubeconfig", "--name", name]).succeed();
        Api::new(&write(&format!("{name}/kubeconfig"), kubeconfig))
    }

    /// Starts a node's container as CAPD does, but never bootstraps it, and waits until systemd is up.
    pub fn start_node(&self, name: &str, cluster: &str) {
        if docker("network inspect kind").attempt().is_err() {
            docker("network create kind").succeed();
        }
        docker(&format!(
            "run --detach --tty --privileged --cgroupns private --network kind --name {name} --hostname {name} \
             --label io.x-k8s.kind.cluster={cluster} --label io.x-k8s.kind.role=control-plane \
             --tmpfs /tmp --tmpfs /run --volume /var kindest/node:v{NODE_VERSION}"
        ))
        .succeed();
        wait_until("the node to boot", || docker(&format!("logs {name}")).succeed().contains("Multi-User System"));
    }

    /// Whether anything has run a command in the container.
    pub fn has_entered(&self, name: &str) -> bool {
        self.has_run(name, "")
    }

    /// Whether anything has run a command there that starts with these words.
    pub fn has_run(&self, name: &str, words: &str) -> bool {
        let (start, container) = (format!(" exec_create: {words}"), format!(" name={name})"));
        self.events.log().lines().any(|event| event.contains(&start) && event.contains(&container))
    }
}

/// kind and CAPD mount /lib/modules, which a sandbox may lack. An overlay adds it without writing to the host.
fn provide_kernel_modules_directory() {
    if fs::exists("/lib/modules").unwrap() {
        return;
    }
    let (upper, work) = (scratch("usr-lib/upper"), scratch("usr-lib/work"));
    fs::create_dir_all(upper.join("modules")).unwrap();
    fs::create_dir_all(&work).unwrap();
    let options = format!("lowerdir=/usr/lib,upperdir={},workdir={}", upper.display(), work.display());
    Command::new("mount").args(["-t", "overlay", "-o", &options, "overlay", "/usr/lib"]).succeed();
}
