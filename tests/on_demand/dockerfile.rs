//! `docker build`, with a stand-in for the Rust base image, which the lab cannot pull. `make test-dockerfile` runs this.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::path::Path;
use std::process::{Command, Stdio};

use harness::*;

const BASE_IMAGE: &str = "registry.test/rust:stand-in";
/// What the Rust image has beside Rust, as a Debian host keeps it: a shell, make, a C compiler and the C library.
const SYSTEM_PATHS: [&str; 9] = [
    "/bin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/lib64",
    "/usr/lib/gcc",
    "/usr/libexec/gcc",
    "/usr/include",
    "/etc/alternatives",
];

/// Packs this host's toolchain and the crates that it has downloaded.
fn import_base_image() {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    let cargo_home = Path::new(env!("CARGO_HOME"));
    let libraries = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let mut tar = Command::new("tar")
        .args(["--create", "--ignore-failed-read", "--no-recursion", "/tmp", "--recursion", &libraries])
        .args(SYSTEM_PATHS)
        .args(["bin", "lib"].map(|folder| toolchain.join(folder)))
        .args(["config.toml", "registry/cache", "registry/index"].map(|path| cargo_home.join(path)))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    // Optimising would triple the time, and says nothing of the Dockerfile.
    let environment = format!(
        "ENV PATH={}/bin:/usr/bin CARGO_HOME={} CARGO_NET_OFFLINE=true IMAGE_PROFILE=release CARGO_PROFILE_RELEASE_OPT_LEVEL=0",
        toolchain.display(),
        cargo_home.display()
    );
    let mut import = docker("import --change");
    assert!(import.args([&environment, "-", BASE_IMAGE]).stdin(tar.stdout.take().unwrap()).status().unwrap().success());
    assert!(tar.wait().unwrap().success());
}

#[test]
fn the_dockerfile_builds_an_image_that_runs() {
    in_lab_with(&["e2e/docker"], || {
        let _engine = Docker::start();
        say("Packing the stand-in base image");
        import_base_image();

        say("docker build");
        let mut build =
            docker(&format!("build --network none --build-arg RUST_IMAGE={BASE_IMAGE} --tag deflake:built"));
        let mut build = build.arg(repository("")).start("build");
        assert!(build.wait_without_limit().success(), "{}", build.log());

        let version = docker("run --rm --network none deflake:built --version").succeed();
        assert_eq!(version, concat!("deflake ", env!("CARGO_PKG_VERSION")));
    });
}
