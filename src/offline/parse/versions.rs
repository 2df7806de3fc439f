//! The images and versions that a run used, for comparing it with other runs.

use serde_json::Value;

use crate::facts::{ImageName, Json};
use crate::util::text::sanitize;

const MAX_LENGTH: usize = 200;

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Version {
    /// What has the version, in words, such as "provider cluster-api".
    pub component: String,
    pub version: String,
}

impl Version {
    pub fn new(component: &str, version: &str) -> Self {
        Self { component: sanitize(component, MAX_LENGTH), version: sanitize(version, MAX_LENGTH) }
    }

    pub(super) fn of_provider(name: &str, version: &str) -> Self {
        Self::new(&format!("provider {name}"), version)
    }

    pub(super) fn of_image(reference: &str) -> Option<Self> {
        let image = ImageName::parse(reference)?;
        let tag_or_digest = image.as_str().get(image.repository().len() + 1..)?;
        let repository = image.familiar().strip_suffix(tag_or_digest)?.trim_end_matches([':', '@']);
        Some(Self::new(&format!("image {repository}"), tag_or_digest))
    }

    pub fn is_of_cluster_api(&self) -> bool {
        self.component == "provider cluster-api"
    }

    pub(super) fn in_object(object: &Value) -> Vec<Self> {
        let field = |component: &str, path: &str| {
            Some(object.text(path)).filter(|version| !version.is_empty()).map(|version| Self::new(component, version))
        };
        match object.text("kind") {
            "Pod" => {
                let containers = object.at("spec.containers").as_array().into_iter().flatten();
                containers.filter_map(|container| Self::of_image(container.text("image"))).collect()
            }
            "Node" => {
                let runtime = field("the container runtime", "status.nodeInfo.containerRuntimeVersion");
                runtime.into_iter().chain(field("the kernel", "status.nodeInfo.kernelVersion")).collect()
            }
            "Machine" => Vec::from_iter(field("Kubernetes", "spec.version")),
            "DockerMachine" => Vec::from_iter(Self::of_image(object.text("spec.customImage"))),
            "DevMachine" => Vec::from_iter(Self::of_image(object.text("spec.backend.docker.customImage"))),
            _ => Vec::new(),
        }
    }
}
