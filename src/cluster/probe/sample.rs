//! The smallest object that a schema is sure to accept, with its `spec`. A provider's webhook may panic on anything less.

use serde_json::{Map, Value, json};

use crate::facts::Json;

const MAX_DEPTH: usize = 12;
const MAX_LENGTH: usize = 64;
/// A value cannot be checked against these without a full validator.
const UNCHECKED: [&str; 8] =
    ["allOf", "anyOf", "oneOf", "not", "multipleOf", "exclusiveMinimum", "exclusiveMaximum", "$ref"];

pub(super) fn sample(schema: &Value) -> Option<Value> {
    let mut object = build(schema, 0).filter(Value::is_object)?;
    // The API server applies the defaults under `spec` only if there is one.
    if let Some(spec) = schema["properties"].get("spec") {
        object["spec"] = build(spec, 1)?;
    }
    Some(object)
}

fn build(schema: &Value, depth: usize) -> Option<Value> {
    if let Some(default) = schema.get("default") {
        return Some(default.clone());
    }
    // A CEL rule that compares with the old object is not run on a creation.
    let has_rules = schema
        .items("x-kubernetes-validations")
        .iter()
        .any(|rule| !rule.text("rule").contains("oldSelf") || rule.flag("optionalOldSelf"));
    let is_number_or_text = schema.flag("x-kubernetes-int-or-string");
    if depth > MAX_DEPTH
        || has_rules
        || (!is_number_or_text && UNCHECKED.iter().any(|keyword| schema.get(keyword).is_some()))
    {
        return None;
    }
    if let Some(first) = schema.items("enum").first() {
        return Some(first.clone());
    }
    match schema.text("type") {
        "string" => string(schema),
        "boolean" => Some(json!(false)),
        "array" => match at_least(schema, "minItems")? {
            0 => Some(json!([])),
            1 => Some(json!([build(&schema["items"], depth + 1)?])),
            // They may have to differ.
            _ => None,
        },
        "object" => object(schema, depth),
        _ => {
            let bound = |keyword: &str| schema.get(keyword).map(Value::as_i64);
            let (least, most) = (bound("minimum").unwrap_or(Some(1))?, bound("maximum").unwrap_or(Some(i64::MAX))?);
            Some(json!(least.max(1).min(most)))
        }
    }
}

/// `None` for a minimum that is too large to be worth meeting.
fn at_least(schema: &Value, keyword: &str) -> Option<usize> {
    usize::try_from(schema[keyword].as_u64().unwrap_or_default()).ok().filter(|least| *least <= MAX_LENGTH)
}

fn string(schema: &Value) -> Option<Value> {
    let text = match schema.text("format") {
        "date-time" => "2000-01-01T00:00:00Z".into(),
        "" => "a".repeat(at_least(schema, "minLength")?.max(1)),
        _ => return None,
    };
    let fits = schema["maxLength"].as_u64().is_none_or(|most| text.len() as u64 <= most);
    let matches = regex::Regex::new(schema.text("pattern")).is_ok_and(|pattern| pattern.is_match(&text));
    (fits && matches).then(|| text.into())
}

fn object(schema: &Value, depth: usize) -> Option<Value> {
    let mut fields = Map::new();
    for name in schema.texts("required") {
        fields.insert(name.into(), build(&schema["properties"][name], depth + 1)?);
    }
    let wanted = at_least(schema, "minProperties")?;
    // Where any field will do, a flag is the least likely to have rules of its own.
    let mut optional: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    optional.sort_by_key(|(_, field)| field["type"] != "boolean");
    for (name, field) in optional {
        if fields.len() < wanted && !fields.contains_key(name) {
            fields.extend(build(field, depth + 1).map(|value| (name.clone(), value)));
        }
    }
    (fields.len() >= wanted).then(|| fields.into())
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
    fn an_optional_spec_is_there_and_a_rule_that_cannot_be_checked_gives_no_object() {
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
