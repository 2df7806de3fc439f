//! Chooses the engine as the `docker` command does: `DOCKER_HOST`, then `DOCKER_CONTEXT`, then the current context.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{DockerError, Result};
use crate::facts::Json;
use crate::util::digest::sha256_hex;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";

pub(super) fn resolve(variable: impl Fn(&str) -> Option<String>) -> Result<String> {
    let variable = |name| variable(name).filter(|value| !value.is_empty());
    let read = |path: PathBuf| serde_json::from_slice::<Value>(&std::fs::read(path).ok()?).ok();
    let config = variable("DOCKER_CONFIG")
        .map_or_else(|| Path::new(&variable("HOME").unwrap_or_default()).join(".docker"), PathBuf::from);
    let context =
        variable("DOCKER_CONTEXT").or_else(|| Some(read(config.join("config.json"))?.text("currentContext").into()));

    let host = match (variable("DOCKER_HOST"), context.as_deref()) {
        (Some(host), _) => host,
        (None, None | Some("" | "default")) => DEFAULT_HOST.into(),
        (None, Some(name)) => {
            let meta = read(config.join("contexts/meta").join(sha256_hex(name)).join("meta.json"));
            let missing =
                || DockerError(format!("there is no Docker context {name:?}. Choose one from `docker context ls`."));
            meta.ok_or_else(missing)?.text("Endpoints.docker.Host").into()
        }
    };
    if host.starts_with("unix://") || (host.starts_with("tcp://") && variable("DOCKER_TLS_VERIFY").is_none()) {
        Ok(host)
    } else {
        Err(DockerError(
            "deflake reaches Docker only by unix:// or plain tcp://. Forward the socket, and set DOCKER_HOST to it."
                .into(),
        ))
    }
}

pub(super) fn port_host(docker_host: &str) -> String {
    let remote = docker_host.parse::<http::Uri>().ok().filter(|url| url.scheme_str() == Some("tcp"));
    remote.as_ref().and_then(http::Uri::host).unwrap_or("127.0.0.1").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_beats_the_context_variable_which_beats_the_file() {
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
        assert_eq!((port_host("tcp://dind:2375"), port_host(DEFAULT_HOST)), ("dind".into(), "127.0.0.1".into()));
    }
}
