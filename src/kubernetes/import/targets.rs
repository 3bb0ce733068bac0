//! Finding the workload that a scaler names.

use std::collections::HashMap;

use serde_json::Value;

use crate::kubernetes::documents::tree::{name, namespace};

/// Objects of one kind and name, with their indexes, by their namespace.
type Namesakes<'a> = HashMap<Option<&'a str>, (usize, &'a Value)>;

/// The input's objects by their kind and name.
pub struct Workloads<'a>(HashMap<(&'a str, &'a str), Namesakes<'a>>);

impl<'a> Workloads<'a> {
    pub fn among(objects: &[(usize, &'a Value)]) -> Self {
        let mut by_name = HashMap::<_, HashMap<_, _>>::new();
        for &(index, object) in objects {
            let kind = object["kind"].as_str().unwrap_or_default();
            by_name.entry((kind, name(object))).or_default().insert(namespace(object), (index, object));
        }
        Self(by_name)
    }

    /// The workload's index. An object without a namespace gets whichever the input is applied to.
    pub fn target_of(&self, scaler: &'a Value) -> Result<usize, String> {
        let target = &scaler["spec"]["scaleTargetRef"];
        let kind = target["kind"].as_str().unwrap_or("Deployment");
        let name = target["name"].as_str().ok_or("spec.scaleTargetRef.name is missing")?;
        let found = self.0.get(&(kind, name)).and_then(|namesakes| {
            let only =
                namesakes.values().next().filter(|_| namesakes.len() == 1 && namespace(scaler).is_none());
            namesakes.get(&namespace(scaler)).or(namesakes.get(&None)).or(only)
        });
        let in_group =
            found.filter(|(_, workload)| group(target).is_none_or(|it| Some(it) == group(workload)));
        in_group.map(|&(index, _)| index).ok_or_else(|| {
            format!("the input lacks the {} {name:?} that spec.scaleTargetRef names", kind.escape_debug())
        })
    }
}

fn group(object: &Value) -> Option<&str> {
    let (group, _) = object["apiVersion"].as_str()?.split_once('/')?;
    // Old HPAs still name Deployments by their first group.
    Some(if group == "extensions" { "apps" } else { group })
}
