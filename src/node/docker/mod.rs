//! A client for the Docker engine that runs kind's and CAPD's containers.

mod containers;
mod endpoint;
mod exec;
mod info;

use std::time::Duration;

use bollard::query_parameters::LogsOptions;
use bytes::Bytes;
use futures::{Stream, TryStreamExt};

pub(crate) use self::containers::{DockerEvent, follow_containers};
pub(crate) use self::exec::{NodeContainer, Output, until_input_closes};
pub(crate) use self::info::EngineInfo;
use crate::facts::ImageName;
use crate::util::text::{MAX_ERROR_LENGTH, root_error, sanitize};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HOST_LENGTH: usize = 200;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct DockerError(pub String);

type Result<T> = std::result::Result<T, DockerError>;

impl From<bollard::errors::Error> for DockerError {
    fn from(error: bollard::errors::Error) -> Self {
        Self(match error {
            bollard::errors::Error::DockerResponseServerError { message, .. } => sanitize(&message, MAX_ERROR_LENGTH),
            other => root_error(&other),
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Docker {
    api: bollard::Docker,
    /// The host on which deflake reaches the ports that the engine publishes.
    port_host: String,
}

impl Docker {
    /// Connects to the engine that the `docker` command would use.
    pub async fn connect() -> Result<Self> {
        let host = endpoint::resolve(|name| std::env::var(name).ok())?;
        let api = connect_to(&host).await.map_err(|DockerError(error)| {
            DockerError(format!(
                "cannot reach Docker at {}: {error}. Start Docker, or set DOCKER_HOST (chart value docker.socket).",
                sanitize(&host, MAX_HOST_LENGTH)
            ))
        })?;
        Ok(Self { api, port_host: endpoint::port_host(&host) })
    }

    /// The last lines of a container's output, as `docker logs --tail` prints them.
    pub async fn log_tail(&self, container: &str, lines: usize) -> Result<String> {
        let options = LogsOptions { stdout: true, stderr: true, tail: lines.to_string(), ..LogsOptions::default() };
        self.api.logs(container, Some(options)).map_ok(|chunk| chunk.to_string()).err_into().try_collect().await
    }

    /// Streams the image as the tar archive that `docker save` writes.
    pub async fn save(&self, image: &ImageName) -> Result<impl Stream<Item = Result<Bytes>>> {
        // The export reports a missing image only once its stream is read, so check first.
        self.api.inspect_image(image.as_str()).await?;
        Ok(self.api.export_image(image.as_str()).err_into())
    }
}

async fn connect_to(host: &str) -> Result<bollard::Docker> {
    let api = bollard::Docker::connect_with_host(host)?.with_timeout(REQUEST_TIMEOUT);
    match tokio::time::timeout(CONNECT_TIMEOUT, api.negotiate_version()).await {
        Ok(negotiated) => Ok(negotiated?),
        Err(_) => Err(DockerError(format!("Docker did not respond within {} s", CONNECT_TIMEOUT.as_secs()))),
    }
}
