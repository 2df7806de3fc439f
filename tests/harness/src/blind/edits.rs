//! Finds every field of a manifest in which a kind of mutation can be made. Fields are chosen by their shape, and not from a list.

use serde_json::{Value, json};

use super::manifests::identity;
use super::{Change, Kind, Manifests, Part, Phase, Site};
use crate::text;

/// A field that an object has, or that its schema allows. The latter has the empty value of its type.
struct Field {
    path: Vec<String>,
    value: Value,
}

impl Field {
    /// The field's own key at depth 0, its parent's at depth 1, and so on.
    fn key(&self, depth: usize) -> &str {
        self.path.iter().rev().nth(depth).map_or("", String::as_str)
    }

    fn is_under(&self, key: &str) -> bool {
        self.path.iter().any(|step| step == key)
    }

    fn is_container(&self) -> bool {
        self.key(1) == "containers"
    }

    fn is_reference(&self) -> bool {
        let names_an_object = self.key(0) == "name" && (self.key(1).ends_with("Ref") || self.key(2) == "resources");
        !text(&self.value).is_empty() && (names_an_object || matches!(self.key(0), "serviceAccountName" | "secretName"))
    }

    fn is_image(&self) -> bool {
        self.value.is_string() && matches!(self.key(0), "image" | "customImage" | "imageTag")
    }

    /// A string that is neither an identity, nor a template's variable, nor something that has a kind of mutation of its own.
    fn is_plain_setting(&self) -> bool {
        let is_identity = matches!(self.key(0), "apiVersion" | "kind" | "name") || self.key(1).ends_with("Ref");
        let selects = ["metadata", "selector", "clusterSelector"].iter().any(|key| self.is_under(key));
        self.path[0] == "spec"
            && self.value.as_str().is_some_and(|value| !value.contains("${"))
            && !(is_identity || selects || self.is_reference() || self.is_image())
    }

    fn with(&self, key: &str, value: Value) -> Value {
        let mut changed = self.value.clone();
        changed[key] = value;
        changed
    }
}

fn collect_fields(path: &[String], value: Option<&Value>, schema: &Value, fields: &mut Vec<Field>) {
    let empty = match text(&schema["type"]) {
        "string" => json!(""),
        "array" => json!([]),
        "object" if schema["required"].is_null() => json!({}),
        _ => Value::Null,
    };
    let value = value.unwrap_or(&empty);
    if value.is_null() {
        return;
    }
    if !path.is_empty() {
        fields.push(Field { path: path.into(), value: value.clone() });
    }
    let mut descend = |key: &str, child, schema| collect_fields(&[path, &[key.into()]].concat(), child, schema, fields);
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        descend(&index.to_string(), Some(item), &schema["items"]);
    }
    if let Some(set) = value.as_object() {
        let unset = schema["properties"].as_object().into_iter().flatten().filter(|(key, _)| !set.contains_key(*key));
        for (key, _) in set.iter().chain(unset).filter(|(key, _)| *key != "status") {
            descend(key, set.get(key), &schema["properties"][key]);
        }
    }
}

fn appended(list: &Value, item: Value) -> Value {
    list.as_array().into_iter().flatten().cloned().chain([item]).collect()
}

/// Each way to take one verb on one resource out of a role's rules, with the words in which the API server then refuses.
fn without_one_verb(rules: &Value, verbs: &[&str]) -> Vec<(Value, Option<String>)> {
    let mut variants = Vec::new();
    let without = |list: &Value, item: &Value| -> Vec<Value> {
        list.as_array().unwrap().iter().filter(|other| *other != item).cloned().collect()
    };
    for rule in rules.as_array().into_iter().flatten() {
        for resource in rule["resources"].as_array().into_iter().flatten().filter(|resource| *resource != "*") {
            for verb in rule["verbs"].as_array().unwrap().iter().filter(|verb| verbs.contains(&text(verb))) {
                let (mut others, mut narrowed) = (rule.clone(), rule.clone());
                others["resources"] = without(&rule["resources"], resource).into();
                narrowed["resources"] = json!([resource]);
                narrowed["verbs"] = without(&rule["verbs"], verb).into();
                let parts = [others, narrowed]
                    .into_iter()
                    .filter(|part| part["resources"] != json!([]) && part["verbs"] != json!([]));
                let refusal = format!("cannot {} resource {resource}", text(verb));
                variants.push((without(rules, rule).into_iter().chain(parts).collect(), Some(refusal)));
            }
        }
    }
    variants
}

/// The values that this kind of mutation can give the field, each with its marker.
fn mutated_values(kind: Kind, part: Part, field: &Field, marker: &str) -> Vec<(Value, Option<String>)> {
    let with_marker = |value: Value| vec![(value, Some(marker.to_owned()))];
    let without_marker = |value: Value| vec![(value, None)];
    let (key, value) = (field.key(0), &field.value);
    let missing_program = format!("/opt/{marker}");
    match kind {
        Kind::DanglingReference if field.is_reference() => with_marker(marker.into()),
        // clusterctl fills in and rewrites a provider's values, so the running Deployment has others than its manifest.
        Kind::BadValue if field.is_plain_setting() && part != Part::Provider => with_marker(marker.into()),
        Kind::UnknownFlag if key.ends_with("xtraArgs") && value.is_object() => {
            with_marker(field.with(marker, "true".into()))
        }
        Kind::UnknownFlag if field.is_container() => {
            with_marker(field.with("args", appended(&value["args"], format!("--{marker}").into())))
        }
        Kind::MissingImage if key == "imageTag" => with_marker(marker.into()),
        Kind::MissingImage if field.is_image() => {
            let repository = text(value).rsplit_once(':').map_or("kindest/node", |(repository, _)| repository);
            with_marker(format!("{repository}:{marker}").into())
        }
        Kind::FailingCommand if key.ends_with("Commands") => with_marker(appended(value, missing_program.into())),
        Kind::FailingCommand if field.is_container() => with_marker(field.with("command", json!([missing_program]))),
        // A provider is already running, and reads from watches that stay open.
        Kind::RemovedVerb if field.path == ["rules"] && part == Part::Provider => {
            without_one_verb(value, &["create", "patch", "delete"])
        }
        Kind::RemovedVerb if field.path == ["rules"] => without_one_verb(value, &["create", "get", "list", "update"]),
        Kind::EmptySelector if field.key(1) == "clusterSelector" && key == "matchLabels" => {
            without_marker(field.with(marker, "true".into()))
        }
        Kind::EmptySelector if field.path == ["spec"] && value["ports"].is_array() => {
            without_marker(field.with("selector", json!({"app": marker})))
        }
        Kind::EmptySelector if value["containers"].is_array() => {
            without_marker(field.with("nodeSelector", json!({marker: "true"})))
        }
        Kind::OversizedRequest if field.is_container() => {
            without_marker(field.with("resources", json!({"requests": {"cpu": "512"}})))
        }
        Kind::FailingProbe if field.is_container() => {
            with_marker(field.with("readinessProbe", json!({"exec": {"command": [missing_program]}})))
        }
        Kind::TinyMemoryLimit if field.is_container() => {
            without_marker(field.with("resources", json!({"limits": {"memory": "1Mi"}})))
        }
        _ => Vec::new(),
    }
}

/// The phases in which a spec can meet an edit of this field. There are none if nothing reads the field.
fn phases(part: Part, object: &Value, field: &Field, marker: Option<&str>) -> &'static [Phase] {
    let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
    let is_for_the_first_node = field.is_under("clusterConfiguration") || field.is_under("initConfiguration");
    match part {
        Part::Template if name.ends_with("-md-0") && is_for_the_first_node => &[],
        Part::Template if name.ends_with("-md-0") => &[Phase::Scaling],
        Part::Template if field.is_under("joinConfiguration") => &[Phase::Upgrade],
        Part::Template if kind == "ClusterResourceSet" => &[Phase::AddOns],
        Part::AddOn => &[Phase::AddOns],
        // A provider's other objects cannot be changed once it is installed, or not without installing it again.
        Part::Provider if !matches!(kind, "Deployment" | "Service" | "ClusterRole") => &[],
        Part::Provider if marker.is_some_and(|marker| marker.starts_with("cannot delete")) => &[Phase::Deletion],
        Part::Sample if kind == "Deployment" => &[Phase::Provisioning, Phase::Upgrade],
        _ => &[Phase::Provisioning],
    }
}

fn with_value(object: &Value, path: &[String], value: Value) -> Value {
    let mut changed = object.clone();
    let place = path.iter().fold(&mut changed, |parent, step| match step.parse::<usize>() {
        Ok(index) if parent.is_array() => &mut parent[index],
        _ => &mut parent[step],
    });
    *place = value;
    changed
}

pub(super) fn sites(kind: Kind, manifests: &Manifests, marker: &str) -> Vec<Site> {
    let mut sites = Vec::new();
    for (&part, objects) in &manifests.0 {
        let is_mutable = |object: &&Value| {
            object["kind"] != "CustomResourceDefinition" && (object["rules"].is_null() || manifests.is_in_use(object))
        };
        for object in objects.iter().filter(is_mutable) {
            let mut fields = Vec::new();
            collect_fields(&[], Some(object), manifests.schema_of(object), &mut fields);
            for field in &fields {
                for (value, marker) in mutated_values(kind, part, field, marker) {
                    let change = Change::Edit(json_patch::diff(object, &with_value(object, &field.path, value)));
                    for &phase in phases(part, object, field, marker.as_deref()) {
                        let (marker, change) = (marker.clone(), change.clone());
                        sites.push(Site { phase, part, object: identity(object), marker, change });
                    }
                }
            }
        }
    }
    sites
}
