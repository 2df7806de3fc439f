//! The lab's images, and a stand-in registry that has only the ones a test publishes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::{Value, json};

use super::{LAB_IP, Run, cache, repository, scratch, wait_until};

pub const WEBHOOK_IMAGE: &str = "registry.test/webhook:dev";
pub const DEFLAKE_IMAGE: &str = concat!("localhost/deflake:", env!("CARGO_PKG_VERSION"));
pub(super) const PAUSE_IMAGE: &str = "registry.test/pause:1";
/// Large, and in the registry: what a kubelet can collect without harm.
pub const BALLAST_IMAGE: &str = "registry.test/ballast:1";

fn pack(name: &str, config: &Value, fill: impl FnOnce(&Path)) -> PathBuf {
    let root = tempfile::tempdir().unwrap();
    fill(root.path());
    let archive = scratch(&format!("images/{}.tar", root.path().file_name().unwrap().display()));
    Command::new(repository("scripts/pack-image.sh"))
        .arg(root.path())
        .arg(name)
        .arg(&archive)
        .arg(config.to_string())
        .succeed();
    archive
}

/// An image that sleeps. Another `content` gives another image ID.
pub fn sleeper_image(name: &str, content: &[u8]) -> PathBuf {
    pack(name, &json!({"Entrypoint": ["/busybox", "sleep", "1000000"]}), |root| {
        fs::copy(cache("bin/busybox"), root.join("busybox")).unwrap();
        fs::write(root.join("content"), [name.as_bytes(), content].concat()).unwrap();
    })
}

pub fn webhook_image() -> PathBuf {
    pack(WEBHOOK_IMAGE, &json!({"Entrypoint": ["/standin", "webhook", ":9443", "/certs"]}), |root| {
        fs::copy(cache("bin/standin"), root.join("standin")).unwrap();
    })
}

/// The archive from `make image`. A bare `cargo test --test lab` packs the debug build and its libraries instead, which is quicker.
pub fn deflake_image() -> PathBuf {
    if let Some(archive) = env::var_os("DEFLAKE_LAB_IMAGE") {
        return archive.into();
    }
    image_of_binary(DEFLAKE_IMAGE, &super::DEFLAKE)
}

/// Packs a dynamically linked build of deflake with its libraries.
pub fn image_of_binary(name: &str, binary: &str) -> PathBuf {
    pack(name, &json!({"Entrypoint": ["/deflake"]}), |root| {
        Command::new("strip").args([binary, "-o"]).arg(root.join("deflake")).succeed();
        let libraries = Command::new("ldd").arg(binary).succeed();
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            Command::new("install").args(["-D", library]).arg(root.join(&library[1..])).succeed();
        }
    })
}

/// The URL that stands for registry.test.
pub(super) fn registry() -> &'static str {
    static REGISTRY: LazyLock<String> = LazyLock::new(|| {
        let address = format!("{LAB_IP}:5000");
        Command::new("standin").args(["registry", &address]).arg(scratch("registry")).start("registry");
        wait_until("the registry", || std::net::TcpStream::connect(&address).is_ok());
        publish("ballast", &sleeper_image(BALLAST_IMAGE, &vec![0; 50 << 20]));
        format!("http://{address}")
    });
    &REGISTRY
}

/// Makes an image pullable as registry.test/NAME.
pub fn publish(name: &str, archive: &Path) {
    let layout = scratch(&format!("registry/{name}/index.json"));
    Command::new("tar").arg("-xf").arg(archive).current_dir(layout.parent().unwrap()).succeed();
}
