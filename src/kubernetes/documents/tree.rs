//! Reading and changing an object as plain JSON, which keeps the fields that no type knows.

use anyhow::{Context, Result};
use serde_json::{Map, Value};

/// Sets the value at `path`, and makes the mappings that lead to it.
pub fn put(mut tree: &mut Value, path: &[&str], value: impl Into<Value>) -> Result<()> {
    for key in path {
        if tree.is_null() {
            *tree = Map::new().into();
        }
        let map = tree.as_object_mut().with_context(|| format!("{} is not in a mapping", path.join(".")))?;
        tree = map.entry(*key).or_insert(Value::Null);
    }
    *tree = value.into();
    Ok(())
}

/// Removes the value at `path`, and the mappings that this leaves empty.
pub fn take(tree: &mut Value, path: &[&str]) -> Option<Value> {
    let (map, (key, rest)) = (tree.as_object_mut()?, path.split_first()?);
    if rest.is_empty() {
        return map.shift_remove(*key);
    }
    let inner = map.get_mut(*key)?;
    let taken = take(inner, rest)?;
    if inner.as_object().is_some_and(Map::is_empty) {
        map.shift_remove(*key);
    }
    Some(taken)
}

pub fn at<'a>(tree: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(tree, |tree, key| &tree[key])
}

pub fn items_mut<'a>(tree: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    tree.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn namespace(object: &Value) -> Option<&str> {
    object["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty())
}

pub fn describe(object: &Value) -> String {
    let path = namespace(object)
        .map_or_else(|| name(object).to_owned(), |namespace| format!("{namespace}/{}", name(object)));
    format!("the {} {path:?}", object["kind"].as_str().unwrap_or_default().escape_debug())
}
