//! Chooses the Docker engine as the `docker` command does: `DOCKER_HOST`, then `DOCKER_CONTEXT`, then the current context.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{DockerError, Result};
use crate::facts::Json;
use crate::util::digest::sha256_hex;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";

/// Returns the engine's address. `env` looks up an environment variable.
pub(super) fn resolve(env: impl Fn(&str) -> Option<String>) -> Result<String> {
    let variable = |name| env(name).filter(|value| !value.is_empty());
    let config_dir = match variable("DOCKER_CONFIG") {
        Some(path) => PathBuf::from(path),
        None => Path::new(&variable("HOME").unwrap_or_default()).join(".docker"),
    };
    let host = match variable("DOCKER_HOST") {
        Some(host) => host,
        None => context_host(&config_dir, variable("DOCKER_CONTEXT"))?,
    };
    let is_plain_tcp = host.starts_with("tcp://") && variable("DOCKER_TLS_VERIFY").is_none();
    if !host.starts_with("unix://") && !is_plain_tcp {
        return Err(DockerError(
            "deflake reaches Docker only by unix:// or plain tcp://. Forward the socket, and set DOCKER_HOST to it."
                .into(),
        ));
    }
    Ok(host)
}

/// The engine's address in the named Docker context, or else in the current context.
fn context_host(config_dir: &Path, context: Option<String>) -> Result<String> {
    let current_context =
        || read_json(&config_dir.join("config.json")).unwrap_or_default().text("currentContext").into();
    let name = context.unwrap_or_else(current_context);
    if name.is_empty() || name == "default" {
        return Ok(DEFAULT_HOST.into());
    }
    match read_json(&config_dir.join("contexts/meta").join(sha256_hex(&name)).join("meta.json")) {
        Some(meta) => Ok(meta.text("Endpoints.docker.Host").into()),
        None => Err(DockerError(format!("there is no Docker context {name:?}. Choose one from `docker context ls`."))),
    }
}

fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// The host on which the engine at this address publishes its containers' ports.
pub(super) fn port_host(docker_host: &str) -> String {
    let remote = docker_host.parse::<http::Uri>().ok().filter(|url| url.scheme_str() == Some("tcp"));
    remote.as_ref().and_then(http::Uri::host).unwrap_or("127.0.0.1").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn docker_host_overrides_docker_context_which_overrides_the_config_file() {
        let config = tempfile::tempdir().unwrap();
        std::fs::write(config.path().join("config.json"), r#"{"currentContext": "desktop"}"#).unwrap();
        let meta = config.path().join("contexts/meta").join(sha256_hex("desktop"));
        std::fs::create_dir_all(&meta).unwrap();
        std::fs::write(meta.join("meta.json"), r#"{"Endpoints": {"docker": {"Host": "unix:///desktop.sock"}}}"#)
            .unwrap();
        let host = |variables: &[(&str, &str)]| {
            let mut all = variables.to_vec();
            all.push(("DOCKER_CONFIG", config.path().to_str().unwrap()));
            resolve(|name| all.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into()))
                .map_err(|error| error.0)
        };

        assert_eq!(host(&[]).unwrap(), "unix:///desktop.sock");
        assert_eq!(host(&[("DOCKER_CONTEXT", "default")]).unwrap(), DEFAULT_HOST);
        assert_eq!(
            host(&[("DOCKER_CONTEXT", "default"), ("DOCKER_HOST", "tcp://dind:2375")]).unwrap(),
            "tcp://dind:2375"
        );
        assert!(host(&[("DOCKER_CONTEXT", "other")]).unwrap_err().contains("no Docker context"));
        assert!(host(&[("DOCKER_HOST", "ssh://host")]).unwrap_err().contains("unix://"));
    }

    #[test]
    fn published_ports_are_on_the_engines_host() {
        assert_eq!(port_host("tcp://dind:2375"), "dind");
        assert_eq!(port_host(DEFAULT_HOST), "127.0.0.1");
    }
}
