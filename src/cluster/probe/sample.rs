//! Builds the smallest object that a CRD's `OpenAPI` schema is sure to accept, for use in a dry run.
//!
//! The object always has a `spec`, because a provider's webhook may panic on an invalid or emptier object.

use serde_json::{Map, Value, json};

use crate::facts::Json;

const MAX_DEPTH: usize = 12;
/// The largest `minLength`, `minItems` or `minProperties` that is worth meeting.
const MAX_MINIMUM_SIZE: usize = 64;
/// A value cannot be checked against these keywords without a full validator.
const UNSUPPORTED_KEYWORDS: [&str; 8] =
    ["allOf", "anyOf", "oneOf", "not", "multipleOf", "exclusiveMinimum", "exclusiveMaximum", "$ref"];

/// Returns `None` if no object can be built that is sure to be valid.
pub(super) fn sample(schema: &Value) -> Option<Value> {
    let mut object = sample_value(schema, 0).filter(Value::is_object)?;
    // The API server applies the defaults under `spec` only if the object has a `spec`.
    if let Some(spec) = schema["properties"].get("spec") {
        object["spec"] = sample_value(spec, 1)?;
    }
    Some(object)
}

fn sample_value(schema: &Value, depth: usize) -> Option<Value> {
    if let Some(default) = schema.get("default") {
        return Some(default.clone());
    }
    if depth > MAX_DEPTH || has_cel_rules_for_create(schema) || has_unsupported_keyword(schema) {
        return None;
    }
    if let Some(first) = schema.items("enum").first() {
        return Some(first.clone());
    }
    match schema.text("type") {
        "string" => sample_string(schema),
        "boolean" => Some(json!(false)),
        "array" => sample_array(schema, depth),
        "object" => sample_object(schema, depth),
        _ => sample_number(schema),
    }
}

/// A CEL rule that refers to `oldSelf` is not run on a create, unless it sets `optionalOldSelf`.
fn has_cel_rules_for_create(schema: &Value) -> bool {
    let rules = schema.items("x-kubernetes-validations");
    rules.iter().any(|rule| !rule.text("rule").contains("oldSelf") || rule.flag("optionalOldSelf"))
}

fn has_unsupported_keyword(schema: &Value) -> bool {
    // An int-or-string field has an `anyOf`, which any number satisfies.
    !schema.flag("x-kubernetes-int-or-string")
        && UNSUPPORTED_KEYWORDS.iter().any(|keyword| schema.get(keyword).is_some())
}

/// Returns `None` for a minimum above `MAX_MINIMUM_SIZE`.
fn minimum_size(schema: &Value, keyword: &str) -> Option<usize> {
    let minimum = schema[keyword].as_u64().unwrap_or_default();
    usize::try_from(minimum).ok().filter(|minimum| *minimum <= MAX_MINIMUM_SIZE)
}

/// Uses 1 if the bounds allow it. Returns `None` if a bound is not an integer.
fn sample_number(schema: &Value) -> Option<Value> {
    let mut number = 1;
    if let Some(minimum) = schema.get("minimum") {
        number = minimum.as_i64()?.max(number);
    }
    if let Some(maximum) = schema.get("maximum") {
        number = maximum.as_i64()?.min(number);
    }
    Some(json!(number))
}

fn sample_string(schema: &Value) -> Option<Value> {
    let text = match schema.text("format") {
        "date-time" => "2000-01-01T00:00:00Z".into(),
        "" => "a".repeat(minimum_size(schema, "minLength")?.max(1)),
        _ => return None,
    };
    let fits = schema["maxLength"].as_u64().is_none_or(|max_length| text.len() as u64 <= max_length);
    let matches = regex::Regex::new(schema.text("pattern")).is_ok_and(|pattern| pattern.is_match(&text));
    (fits && matches).then(|| text.into())
}

fn sample_array(schema: &Value, depth: usize) -> Option<Value> {
    match minimum_size(schema, "minItems")? {
        0 => Some(json!([])),
        1 => Some(json!([sample_value(&schema["items"], depth + 1)?])),
        // Several items may have to differ from each other.
        _ => None,
    }
}

fn sample_object(schema: &Value, depth: usize) -> Option<Value> {
    let mut fields = Map::new();
    for name in schema.texts("required") {
        fields.insert(name.into(), sample_value(&schema["properties"][name], depth + 1)?);
    }
    // Optional fields fill the object up to `minProperties`. Booleans come first, as they are the least likely to be validated.
    let min_properties = minimum_size(schema, "minProperties")?;
    let mut optional: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    optional.sort_by_key(|(_, field)| field["type"] != "boolean");
    for (name, field) in optional {
        if fields.len() < min_properties
            && !fields.contains_key(name)
            && let Some(value) = sample_value(field, depth + 1)
        {
            fields.insert(name.clone(), value);
        }
    }
    (fields.len() >= min_properties).then(|| fields.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{mutated, seeded};

    fn schema() -> Value {
        let spec = json!({"type": "object", "required": ["name", "mode", "ports"], "minProperties": 4, "properties": {
            "name": {"type": "string", "minLength": 2},
            "mode": {"type": "string", "enum": ["On", "Off"]},
            "ports": {"type": "array", "minItems": 1, "items": {"type": "integer", "minimum": 1024}},
            "extra": {"type": "string"},
            "paused": {"type": "boolean"},
        }});
        json!({"type": "object", "required": ["spec"], "properties": {"spec": spec, "status": {"type": "object"}}})
    }

    #[test]
    fn only_what_the_schema_demands_is_filled_in() {
        assert_eq!(
            sample(&schema()).unwrap(),
            json!({"spec": {"name": "aa", "mode": "On", "ports": [1024], "paused": false}})
        );
    }

    #[test]
    fn an_optional_spec_is_included_and_a_rule_that_cannot_be_checked_gives_no_object() {
        let with_spec = |spec: Value| sample(&json!({"type": "object", "properties": {"spec": spec}}));
        assert_eq!(with_spec(json!({"type": "object"})), Some(json!({"spec": {}})));
        for field in [
            json!({"type": "string", "pattern": "^v[0-9]+$"}),
            json!({"type": "string", "format": "cidr"}),
            json!({"type": "string", "x-kubernetes-validations": [{"rule": "self.startsWith('x')"}]}),
            json!({"type": "object", "oneOf": [{"required": ["a"]}]}),
            json!({"type": "array", "minItems": 3, "items": {"type": "string"}}),
        ] {
            assert_eq!(with_spec(json!({"type": "object", "required": ["f"], "properties": {"f": field}})), None);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_schema_gives_a_small_sample(schema in mutated(schema())) {
            prop_assert!(sample(&schema).unwrap_or_default().to_string().len() < 1000);
        }
    }
}
