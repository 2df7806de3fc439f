//! The Docker engine that kind's and CAPD's containers run in.

mod containers;
mod endpoint;
mod exec;

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};

pub(crate) use self::containers::{DockerNews, follow_containers};
pub(crate) use self::exec::{NodeContainer, Output};
use crate::facts::ImageName;
use crate::util::text::{root_error, sanitize};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct DockerError(pub String);

type Result<T> = std::result::Result<T, DockerError>;

impl From<bollard::errors::Error> for DockerError {
    fn from(error: bollard::errors::Error) -> Self {
        Self(match error {
            bollard::errors::Error::DockerResponseServerError { message, .. } => sanitize(&message, 300),
            other => root_error(&other),
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Docker {
    api: bollard::Docker,
    /// Where the engine's published ports are, as seen from here.
    port_host: String,
}

impl Docker {
    /// Connects to the engine that the `docker` command would use.
    pub async fn connect() -> Result<Self> {
        let host = endpoint::resolve(|name| std::env::var(name).ok())?;
        let connect = async {
            let api = bollard::Docker::connect_with_host(&host)?.with_timeout(Duration::from_secs(30));
            let negotiated = tokio::time::timeout(Duration::from_secs(5), api.negotiate_version()).await;
            Ok(negotiated.map_err(|_| DockerError("no answer in 5 s".into()))??)
        };
        let api = connect.await.map_err(|DockerError(error)| {
            DockerError(format!(
                "cannot reach Docker at {}: {error}. Start it, or set DOCKER_HOST (chart value docker.socket).",
                sanitize(&host, 200)
            ))
        })?;
        Ok(Self { api, port_host: endpoint::port_host(&host) })
    }

    /// The image as `docker save` writes it.
    pub async fn save(&self, image: &ImageName) -> Result<impl Stream<Item = Result<Bytes>>> {
        self.api.inspect_image(image.as_str()).await?;
        Ok(self.api.export_image(image.as_str()).err_into())
    }
}
