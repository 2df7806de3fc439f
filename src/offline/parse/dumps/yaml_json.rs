//! Parses YAML or JSON text into documents. If the text is damaged, each whole document and each whole list item is kept.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// Deeper than any CRD's schema.
const MAX_YAML_DEPTH: usize = 100;

pub(crate) struct Parsed {
    pub documents: Vec<Value>,
    /// The first error, if some of the text could not be read.
    pub error: Option<SyntaxError>,
}

pub(crate) struct SyntaxError {
    pub line: usize,
    /// A fixed text, because the parser's own message could quote a Secret.
    pub reason: &'static str,
}

pub(crate) fn parse_json(text: &str) -> Parsed {
    let mut documents = Vec::new();
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    loop {
        let start = stream.byte_offset();
        match stream.next() {
            None => return Parsed { documents, error: None },
            Some(Ok(document)) => documents.push(document),
            Some(Err(error)) => {
                documents.extend(read_whole_parts(&mut serde_json::Deserializer::from_str(&text[start..])));
                let reason = if error.is_eof() { "cut off" } else { "not valid JSON, or nested too deeply" };
                return Parsed { documents, error: Some(SyntaxError { line: error.line(), reason }) };
            }
        }
    }
}

pub(crate) fn parse_yaml(text: &str) -> Parsed {
    let error = match serde_saphyr::from_multiple_with_options(text, yaml_options(text)) {
        Ok(documents) => return Parsed { documents, error: None },
        Err(error) => error,
    };
    let line = error.location().map_or(1, |location| location.line().try_into().unwrap_or(1));
    let reason = if matches!(error, serde_saphyr::Error::Budget { .. }) {
        "nested too deeply, or expands too much through aliases"
    } else if line >= text.trim_end().lines().count() {
        "cut off"
    } else {
        "not valid YAML, or nested or aliased too deeply"
    };

    // The parser cannot continue after a syntax error, so each document gets a parser of its own.
    let mut documents = Vec::new();
    for document in text.split("\n---") {
        let _ = serde_saphyr::with_deserializer_from_str_with_options(document, yaml_options(document), |parser| {
            documents.extend(read_whole_parts(parser));
            Ok(())
        });
    }
    Parsed { documents, error: Some(SyntaxError { line, reason }) }
}

fn yaml_options(text: &str) -> serde_saphyr::Options {
    // The size of the text is already limited. These limits grow with it, so that only aliases can exceed them.
    let limit = text.len() * 2 + 1000;
    serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        emit_comments: false,
        // The last value wins in the map that is built, so the parser need not remember the keys too.
        duplicate_keys: serde_saphyr::options::DuplicateKeyPolicy::PassThrough,
        budget: serde_saphyr::budget! {
            max_depth: MAX_YAML_DEPTH, max_nodes: limit, max_events: limit, max_documents: limit, max_total_scalar_bytes: limit,
        },
    }
}

/// Reads one document. Of a damaged list, or a damaged report that deflake saved, it returns the items and fields before the error.
fn read_whole_parts<'de>(parser: impl Deserializer<'de>) -> Option<Value> {
    let mut document = Value::Null;
    let is_whole = StreamInto(&mut document).deserialize(parser).is_ok();
    let has_parts = document.is_array() || document.get("items").is_some() || document.get("coverage").is_some();
    if is_whole || has_parts || is_secret(&document) { Some(document) } else { None }
}

/// Half of an object would mislead the rules. Half of a Secret is kept, because its values must still be redacted.
fn is_secret(object: &Value) -> bool {
    object["kind"] == "Secret"
}

/// Stores each field of a map, or each item of a list, as soon as it is parsed, so that a later error does not discard it.
struct StreamInto<'a>(&'a mut Value);

impl<'de> DeserializeSeed<'de> for StreamInto<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for StreamInto<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let document = self.0;
        while let Some(key) = fields.next_key::<String>()? {
            if key == "items" {
                let items = &mut document[key];
                *items = Value::Null;
                fields.next_value_seed(StreamInto(items))?;
            } else {
                document[key] = fields.next_value()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut kept = Vec::new();
        let result = loop {
            let mut item = Value::Null;
            match items.next_element_seed(StreamInto(&mut item)) {
                Ok(Some(())) => kept.push(item),
                Ok(None) => break Ok(()),
                Err(error) => {
                    if is_secret(&item) {
                        kept.push(item);
                    }
                    break Err(error);
                }
            }
        };
        *self.0 = Value::Array(kept);
        result
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn whole_documents_and_items_are_kept_and_a_damaged_item_is_dropped() {
        let from_json = parse_json(r#"{"a": 1} {"items": [{"b": 2}, {"c": 3, "d": "hunt"#);
        let from_yaml = parse_yaml("a: 1\n---\nitems:\n- b: 2\n- c: 3\n  d: \"hunt");
        for parsed in [from_json, from_yaml] {
            assert_eq!(parsed.documents, [json!({"a": 1}), json!({"items": [{"b": 2}]})]);
            assert_eq!(parsed.error.unwrap().reason, "cut off");
        }
    }

    #[test]
    fn half_of_an_object_is_dropped_unless_it_is_a_secret() {
        assert!(parse_json(r#"{"kind": "Pod", "metadata": {"name": "a"}, "status": {"#).documents.is_empty());
        let secret = r#"{"data": {"a": "b"}, "kind": "Secret", "metadata": {"#;
        assert_eq!(parse_json(secret).documents[0]["data"]["a"], "b");
        assert_eq!(parse_json(&format!("[{secret}")).documents[0][0]["data"]["a"], "b");
    }
}
