//! Deserializes a struct from a JSON value so that a field which is null or of the wrong type reads as empty.
//!
//! A struct's fields can be `&str`, `bool`, `Vec`, `BTreeMap`, `Value`, another struct or an `Option` of a struct. A timestamp or a
//! number has no empty value, so declare it as an `Option` with `#[serde(deserialize_with = "or_none")]`.

use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserialize, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Error, Value};

/// Reads `T` from the value, and borrows its strings.
pub fn decode<'a, T: Default + Deserialize<'a>>(value: &'a Value) -> T {
    T::deserialize(Lenient(value)).unwrap_or_default()
}

/// Reads an invalid timestamp or number as `None`.
#[expect(clippy::unnecessary_wraps, reason = "serde's `deserialize_with` requires a Result")]
pub fn or_none<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(T::deserialize(deserializer).ok())
}

/// A JSON value that gives serde an empty value whenever serde asks for another type than the value has.
struct Lenient<'a>(&'a Value);

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = Error;

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.0.as_str().unwrap_or_default())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.0.as_bool().unwrap_or_default())
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.0.as_array().into_iter().flatten();
        visitor.visit_seq(SeqDeserializer::new(items.map(Lenient)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let entries = self.0.as_object().into_iter().flatten();
        let entries = entries.map(|(key, value)| (BorrowedStrDeserializer::new(key), Lenient(value)));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_object() { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    /// Skips a field that the struct does not declare, without walking through its content.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char string bytes byte_buf
        unit unit_struct newtype_struct tuple tuple_struct enum identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use jiff::Timestamp;
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default)]
    struct Example<'a> {
        valid: &'a str,
        text: &'a str,
        flag: bool,
        list: Vec<Inner<'a>>,
        map: BTreeMap<&'a str, &'a str>,
        inner: Inner<'a>,
        optional: Option<Inner<'a>>,
        #[serde(deserialize_with = "or_none")]
        time: Option<Timestamp>,
        #[serde(deserialize_with = "or_none")]
        port: Option<u16>,
    }

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default)]
    struct Inner<'a> {
        name: &'a str,
    }

    #[test]
    fn a_field_of_the_wrong_type_reads_as_empty_and_leaves_the_other_fields_intact() {
        for field in ["text", "flag", "list", "map", "inner", "optional", "time", "port", "undeclared"] {
            let other_type = if field == "text" { json!({}) } else { json!("text") };
            for wrong in [json!(null), json!(-1), json!([]), other_type] {
                let object = json!({field: wrong, "valid": "yes"});
                assert_eq!(decode::<Example>(&object), Example { valid: "yes", ..Example::default() }, "{object}");
            }
        }
    }

    #[test]
    fn a_list_item_of_the_wrong_type_leaves_the_other_items_intact() {
        let object = json!({"list": [["not a struct"], {"name": "second"}]});
        assert_eq!(decode::<Example>(&object).list, [Inner::default(), Inner { name: "second" }]);
    }
}
