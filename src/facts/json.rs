//! Lenient reads from an object of any API version: a field that is missing, or of another type, reads as empty.

use jiff::Timestamp;
use serde_json::Value;

use super::NamespacedName;

/// Paths are field names joined by dots.
pub(crate) trait Json {
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn flag(&self, path: &str) -> bool {
        self.at(path).as_bool().unwrap_or_default()
    }

    fn time(&self, path: &str) -> Option<Timestamp> {
        self.text(path).parse().ok()
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self, path: &str) -> impl Iterator<Item = &str> {
        self.items(path).iter().filter_map(Value::as_str)
    }

    fn label(&self, key: &str) -> &str {
        self.at("metadata.labels")[key].as_str().unwrap_or_default()
    }

    fn has_annotation(&self, key: &str) -> bool {
        self.at("metadata.annotations").get(key).is_some()
    }

    /// The group in `apiVersion`, of an object or a reference.
    fn group(&self) -> &str {
        self.text("apiVersion").split_once('/').map_or("", |(group, _)| group)
    }

    fn key(&self) -> NamespacedName {
        NamespacedName::new(self.text("metadata.namespace"), self.text("metadata.name"))
    }

    /// The entry of `status.conditions` with this type.
    fn condition(&self, type_: &str) -> &Value {
        self.items("status.conditions").iter().find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
    }

    /// When a condition last became `status`, if it still is.
    fn condition_since(&self, type_: &str, status: &str) -> Option<Timestamp> {
        let condition = self.condition(type_);
        (condition["status"] == status).then(|| condition.time("lastTransitionTime")).flatten()
    }
}

impl Json for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self, |value, field| &value[field])
    }
}
