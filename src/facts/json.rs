//! Reads single fields of a JSON object by path. A field that is missing or of another type reads as empty.
//!
//! A typo in a path also reads as empty, so code that reads many fields uses the structs in `raw` instead.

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

    /// The group in `apiVersion`, of an object or a reference.
    fn group(&self) -> &str {
        self.text("apiVersion").split_once('/').map_or("", |(group, _)| group)
    }

    fn key(&self) -> NamespacedName {
        NamespacedName::new(self.text("metadata.namespace"), self.text("metadata.name"))
    }
}

impl Json for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self, |value, field| &value[field])
    }
}
