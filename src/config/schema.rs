//! The config's JSON Schema, made from the lists of keys that its readers go by.
//!
//! The schema accepts every config that the readers do. It checks keys and types, and leaves ranges, and the rules
//! between keys, to them.

use serde_json::{Map, Value, json};

use super::root;
use crate::autoscaler::settings::{Annotations, ENTRIES, Key, Shape};

const NUMBER: &str = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?";
const DURATION: &str = r"[+-]?0|([+-]?[0-9.]+(ns|us|µs|μs|ms|s|m|h))+";
const UNKNOWN: &str = "No scaling setting has this name.";

pub fn schema() -> Value {
    // Draft 7 is the latest that every common editor knows.
    let head = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": concat!("The config of burstscale ", env!("CARGO_PKG_VERSION")),
    });
    merge(head, of_shape(Shape::Section(&[root::KEYS])))
}

/// Joins two schemas for different types. No keyword but `type` is in both.
fn merge(mut schema: Value, other: Value) -> Value {
    for (keyword, value) in other.as_object().into_iter().flatten() {
        match (&mut schema[keyword], value) {
            (Value::Array(types), Value::Array(more)) => types.extend_from_slice(more),
            (slot, _) => *slot = value.clone(),
        }
    }
    schema
}

/// Every single value is read as text, so it may be a string, which then matches `pattern`.
fn or_quoted(kinds: &[&str], pattern: &str) -> Value {
    json!({"type": ([kinds, &["string"]].concat()), "pattern": format!("^({pattern})$")})
}

fn or_empty(mut schema: Value) -> Value {
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.push(Value::Null);
    }
    merge(schema, json!({"type": ["null"]}))
}

fn of_shape(shape: Shape) -> Value {
    match shape {
        Shape::Text => json!({"type": ["string", "number", "boolean"]}),
        Shape::Quoted => json!({"type": ["string"]}),
        Shape::Boolean => merge(
            or_quoted(&["boolean", "integer"], "[tTfF01]|[tT]rue|TRUE|[fF]alse|FALSE"),
            json!({"minimum": 0, "maximum": 1}),
        ),
        Shape::Whole => or_quoted(&["integer"], "[+-]?[0-9]+"),
        Shape::Number => or_quoted(&["number"], NUMBER),
        Shape::Share => or_quoted(&["number"], &format!(r"\s*{NUMBER}\s*%?")),
        Shape::Duration => {
            let only_zero = json!({"const": 0, "errorMessage": "A duration needs its unit, as in 60s."});
            merge(or_quoted(&["integer"], DURATION), json!({"if": {"type": "number"}, "then": only_zero}))
        }
        Shape::Choice(names) => json!({"type": ["string"], "enum": names()}),
        Shape::LooseChoice(names) => {
            let loosely = |name: &str| -> String {
                let letters = name.chars().filter(char::is_ascii_alphanumeric);
                letters.map(|c| format!("[{c}{}][._-]*", c.to_ascii_uppercase())).collect()
            };
            let pattern = Vec::from_iter(names().into_iter().map(loosely)).join("|");
            merge(or_quoted(&[], &format!(r"\s*[._-]*({pattern})?\s*")), json!({"examples": names()}))
        }
        Shape::List(Shape::Text) => json!({"type": ["array"], "items": or_empty(of_shape(Shape::Text))}),
        Shape::List(&item) => json!({"type": ["array"], "items": of_shape(item)}),
        Shape::Map(&value) => json!({"type": ["object"], "additionalProperties": of_shape(value)}),
        Shape::Either(&one, &other) => merge(of_shape(one), of_shape(other)),
        Shape::Section(groups) => section(&groups.concat()),
        Shape::ClusterKeys => cluster_keys(),
        Shape::Annotations => annotations(),
    }
}

fn of_key(key: &Key) -> Value {
    let mut schema = of_shape(key.shape);
    // A key without a value counts as left out.
    if !key.is_required {
        schema = or_empty(schema);
    }
    schema["description"] = key.about.into();
    if let Some(allowed) = key.allowed {
        schema["description"] = format!("{} Expected: {allowed}.", key.about).into();
        if schema.get("pattern").is_some() {
            // Editors show this in place of the pattern.
            schema["patternErrorMessage"] = format!("Expected {allowed}.").into();
        }
    }
    if let Some(text) = key.default {
        schema["default"] = serde_json::from_str(text).unwrap_or_else(|_| text.into());
    }
    schema
}

fn section(keys: &[Key]) -> Value {
    let properties = Map::from_iter(keys.iter().map(|key| (key.name.to_owned(), of_key(key))));
    let mut schema = json!({"type": ["object"], "properties": properties, "additionalProperties": false});
    let required = Vec::from_iter(keys.iter().filter(|key| key.is_required).map(|key| key.name));
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    schema
}

/// Adds another spelling of a key, which editors accept and do not offer.
fn add_spelling(section: &mut Value, spelling: &str, key: &Key) {
    section["properties"][spelling] = merge(of_key(key), json!({"doNotSuggest": true}));
}

fn cluster_keys() -> Value {
    let keys = Vec::from_iter(ENTRIES.iter().filter_map(|entry| entry.as_cluster_key()));
    let mut schema = section(&keys);
    for key in keys.iter().filter(|key| Annotations::own().any(|name| name == key.name)) {
        add_spelling(&mut schema, &format!("burstscale/{}", key.name), key);
    }
    add_spelling(&mut schema, "_example", &Key::shaped("_example", Shape::Text, "Ignored, as by Knative."));
    schema
}

fn annotations() -> Value {
    let mut all = Vec::from_iter(
        ENTRIES.iter().filter_map(|entry| Some((entry.keys().annotation?, entry.as_annotation()?))),
    );
    // An annotation with two entries has a default for each metric, and so no single one.
    all.dedup_by(|(later, _), (name, key)| {
        key.default.take_if(|_| later == name);
        later == name
    });
    let mut schema = section(&Vec::from_iter(all.iter().map(|&(_, key)| key)));
    for (annotation, key) in &all {
        for name in [annotation.name].into_iter().chain(annotation.older_name) {
            add_spelling(&mut schema, &format!("{}/{name}", annotation.domain), key);
        }
        if let Some(name) = annotation.older_name {
            add_spelling(&mut schema, name, key);
        }
    }
    // Annotations are pasted from manifests, so the readers ignore those of others, unless a name is close to one of
    // ours. No schema can tell that, so an unknown name without a prefix is valid, and editors warn of it.
    let ours = Vec::from_iter(schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned());
    let is_prefixed = json!({"pattern": r"^(autoscaling\.knative\.dev|burstscale)/"});
    // With a list of types, editors would offer true and false for every annotation.
    let text = json!({"not": {"type": ["object", "array"]}});
    schema["propertyNames"] = json!({
        "if": is_prefixed,
        "then": {"pattern": format!("^({})$", ours.join("|").replace('.', r"\.")), "patternErrorMessage": UNKNOWN},
    });
    schema["patternProperties"] = json!({"/": text});
    schema["additionalProperties"] = merge(text, json!({"deprecationMessage": UNKNOWN}));
    schema
}
