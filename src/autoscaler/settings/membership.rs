//! `burstscale/budget`: the budget that a revision's pods come out of.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::fields::{self, Fields};
use super::rules::{COUNT, Invalid, Rule};
use super::{Declared, Key, Shape, nearest};

const KEYS: &[Key] = &[
    Key::new("name", Membership::NAME, "One of the config's budgets.").required(),
    Key::new("per-pod", Membership::UNITS, "The units that one pod takes.").default("1"),
    Key::new("priority", PRIORITY, "Which member is served first.").default("0"),
];

const PRIORITY: Rule<i32> =
    Rule { allowed: "a whole number; the higher comes first", parse: |text| text.parse().ok() };

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Membership {
    pub name: String,
    /// What one pod takes, in the budget's units; at least 1.
    pub per_pod: u32,
    pub priority: i32,
}

impl Membership {
    pub const SHAPE: Shape = Shape::Either(&Shape::Text, &Shape::Section(&[KEYS]));

    pub const NAME: Rule<String> = Rule {
        allowed: "a budget's name, of up to 63 letters, digits, dots, dashes and underscores",
        parse: |text| {
            let is_legal = text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
            (is_legal && (1..=63).contains(&text.len())).then(|| text.to_owned())
        },
    };

    pub const UNITS: Rule<u32> = Rule {
        allowed: "a whole number from 1 to 2147483647; for parts of a GPU, count in a smaller unit such as GiB",
        parse: |text| (COUNT.parse)(text).filter(|&units| units > 0),
    };

    /// Repairs an invalid annotation: corrects the spelling of its keys and its budget's name, and drops an
    /// invalid priority. `None` unless exactly one budget can be meant.
    pub fn mend(text: &str, declared: &Declared) -> Option<String> {
        let written = match fields::parse("budget", text).ok()? {
            Value::Object(entries) => entries,
            name => Map::from_iter([("name".to_owned(), name)]),
        };
        let spelt_right =
            |(key, value): (String, Value)| Some((nearest(&key, &Key::names(KEYS))?.to_owned(), value));
        let mut entries: Map<_, _> = written.into_iter().map(spelt_right).collect::<Option<_>>()?;
        entries.retain(|key, value| key != "priority" || (PRIORITY.parse)(&fields::text_of(value)).is_some());
        let name = fields::text_of(entries.get("name")?);
        if !declared.budgets.contains_key(&name) {
            let mut near = declared.budgets.keys().filter(|budget| nearest(&name, &[budget]).is_some());
            entries["name"] = json!(near.next().filter(|_| near.next().is_none())?);
        }
        Some(Value::Object(entries).to_string())
    }

    /// Reads the annotation, which may be a bare name. `min_pods` is the highest count that the settings insist on
    /// at any time.
    pub(super) fn read(
        key: &str,
        text: &str,
        declared: Option<&Declared>,
        min_pods: u32,
    ) -> Result<Self, Invalid> {
        let spelt_out =
            (Self::NAME.parse)(text.trim().trim_matches('"')).map(|name| format!("name: '{name}'"));
        let fields = Fields::one(key, spelt_out.as_deref().unwrap_or(text), &Key::names(KEYS))?;
        let (name, per_pod) =
            (fields.require("name", Self::NAME)?, fields.get("per-pod", Self::UNITS)?.unwrap_or(1));
        if let Some(Declared { budgets, .. }) = declared {
            let Some(&size) = budgets.get(&name) else {
                let names = Vec::from_iter(budgets.keys().map(String::as_str)).join(", ");
                let names = if names.is_empty() { "which has none" } else { &names };
                return Err(
                    fields.invalid("name", format!("one of the budgets in the daemon's config: {names}"))
                );
            };
            if size / per_pod < min_pods.max(1) {
                let pods = format!("{} × {per_pod}", min_pods.max(1));
                let allowed =
                    format!("a budget with room for the revision's fewest pods, {pods}; its size is {size}");
                return Err(fields.invalid(if per_pod > size { "per-pod" } else { "name" }, allowed));
            }
        }
        Ok(Self { name, per_pod, priority: fields.get("priority", PRIORITY)?.unwrap_or(0) })
    }
}
