//! Implements `Runtime` with gRPC calls to containerd's Unix socket. The agent uses this client.
//!
//! `Runtime` is deflake's interface to one node's containerd, and the agent is `deflake agent`, which pins images on the node where
//! it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::{Stream, TryFutureExt, TryStreamExt};
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::net::UnixStream;
use tonic::client::Grpc;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::{CriPins, Labels, NAMESPACE, Record, Result, Runtime, RuntimeError, proto};
use crate::facts::ImageName;
use crate::util::text::{MAX_ERROR_LENGTH, root_error, sanitize};

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 16 << 20;

pub(crate) struct Containerd {
    channel: Channel,
}

impl Containerd {
    /// Connects at the first call, and again after containerd restarts.
    pub fn new(socket: &Path) -> Self {
        let socket = PathBuf::from(socket);
        let connector = tower::service_fn(move |_| UnixStream::connect(socket.clone()).map_ok(TokioIo::new));
        Self { channel: Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector) }
    }

    async fn ready(&self) -> std::result::Result<Grpc<Channel>, Status> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc)
    }

    async fn call<A, B>(&self, method: &'static str, message: A) -> std::result::Result<B, Status>
    where
        A: Message + 'static,
        B: Message + Default + 'static,
    {
        let call = async {
            self.ready().await?.unary(request(message), PathAndQuery::from_static(method), ProstCodec::default()).await
        };
        let response = tokio::time::timeout(DEADLINE, call).await.map_err(|_| {
            Status::deadline_exceeded(format!("containerd did not respond within {} s", DEADLINE.as_secs()))
        })?;
        Ok(response?.into_inner())
    }
}

fn request<A>(message: A) -> Request<A> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("containerd-namespace", MetadataValue::from_static(NAMESPACE));
    request
}

impl From<Status> for RuntimeError {
    fn from(status: Status) -> Self {
        Self(
            std::error::Error::source(&status).map_or_else(|| sanitize(status.message(), MAX_ERROR_LENGTH), root_error),
        )
    }
}

impl Runtime for Containerd {
    const OWNER: &str = "agent";

    async fn version(&self) -> Result<String> {
        let response: proto::VersionResponse =
            self.call("/containerd.services.version.v1.Version/Version", proto::Empty {}).await?;
        Ok(response.version)
    }

    fn image_events(&self) -> impl Stream<Item = Result<()>> + Send {
        let subscribe = async {
            let message =
                proto::SubscribeRequest { filters: vec![format!(r#"namespace=="{NAMESPACE}",topic~="^/images/""#)] };
            let method = PathAndQuery::from_static("/containerd.services.events.v1.Events/Subscribe");
            let response =
                self.ready().await?.server_streaming(request(message), method, ProstCodec::default()).await?;
            Ok::<_, Status>(response.into_inner())
        };
        subscribe.try_flatten_stream().map_ok(|proto::Empty {}| ()).err_into()
    }

    async fn records(&self) -> Result<Vec<Record>> {
        let response: proto::ListImagesResponse =
            self.call("/containerd.services.images.v1.Images/List", proto::Empty {}).await?;
        let record = |image: proto::Image| Record {
            name: image.name,
            digest: image.target.unwrap_or_default().digest,
            labels: image.labels,
        };
        Ok(response.images.into_iter().map(record).collect())
    }

    async fn content_labels(&self, digests: &BTreeSet<&str>) -> Result<BTreeMap<String, Labels>> {
        let mut labels = BTreeMap::new();
        for &digest in digests {
            let message = proto::ContentInfoRequest { digest: digest.into() };
            match self.call("/containerd.services.content.v1.Content/Info", message).await {
                Ok(proto::ContentInfoResponse { info }) => {
                    labels.insert(digest.into(), info.unwrap_or_default().labels);
                }
                Err(status) if matches!(status.code(), Code::NotFound | Code::InvalidArgument) => {}
                Err(status) => return Err(status.into()),
            }
        }
        Ok(labels)
    }

    async fn set_labels(&self, name: &str, labels: &[(&str, &str)]) -> Result<()> {
        let image = proto::Image {
            name: name.into(),
            labels: labels.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            // The mask leaves the target as it is, but containerd crashes on an update that has no target.
            target: Some(proto::Descriptor::default()),
        };
        // An empty mask would replace the whole record.
        let mask = proto::FieldMask { paths: labels.iter().map(|(key, _)| format!("labels.{key}")).collect() };
        let message = proto::UpdateImageRequest { image: Some(image), update_mask: Some(mask) };
        let proto::Empty {} = self.call("/containerd.services.images.v1.Images/Update", message).await?;
        Ok(())
    }

    async fn cri_pins(&self) -> Result<Option<CriPins>> {
        let images = match self.call("/runtime.v1.ImageService/ListImages", proto::Empty {}).await {
            Ok(proto::CriListImagesResponse { images }) => images,
            Err(status) if status.code() == Code::Unimplemented => return Ok(None),
            Err(status) => return Err(status.into()),
        };
        let mut pins = BTreeMap::new();
        for image in images {
            let names = image.repo_tags.iter().chain(&image.repo_digests);
            for name in names.filter_map(|name| ImageName::parse(name)) {
                pins.insert(name, image.pinned);
            }
        }
        Ok(Some(pins))
    }
}
