//! A resource type for kube's `Api` that turns each object into a small view while the response is parsed.
//!
//! A list therefore never holds a page of whole objects, and an object that cannot be decoded never fails the list.

use std::borrow::Cow;

use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::facts::{Json, NamespacedName, View};

#[derive(Clone, Debug)]
pub(crate) struct Decoded<V> {
    /// Holds only the resource version, which kube's watcher needs in order to resume.
    metadata: ObjectMeta,
    pub key: NamespacedName,
    /// `None` for an object that no rule reads.
    pub view: Option<V>,
}

impl<'de, V: View> Deserialize<'de> for Decoded<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        let metadata = ObjectMeta {
            resource_version: Some(object.text("metadata.resourceVersion").into()),
            ..ObjectMeta::default()
        };
        Ok(Self { metadata, key: object.key(), view: V::decode(&object) })
    }
}

impl<V: View> Resource for Decoded<V> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.plural)
    }

    fn metadata_api() -> bool {
        V::METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
