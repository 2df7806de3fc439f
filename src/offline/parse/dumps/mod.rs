//! The Kubernetes objects in YAML and JSON files.

pub(super) mod documents;
pub(super) mod manifests;
pub(super) mod objects;
pub(super) mod yaml_json;
