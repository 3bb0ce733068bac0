//! The `budgets:` list.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use config::Value;

use super::revisions::RevisionConfig;
use super::table::Table;
use crate::autoscaler::settings::{Key, Membership};
use crate::revision::Shard;

pub const KEYS: &[Key] = &[
    Key::new("name", Membership::NAME, "The name by which revisions join the budget.").required(),
    Key::new("size", Membership::UNITS, "The budget's units.").required(),
];

/// Gives the size of each budget, by name.
pub fn read_all(items: Vec<Value>) -> Result<BTreeMap<String, u32>> {
    let mut sizes = BTreeMap::new();
    for (index, item) in items.into_iter().enumerate() {
        let read = || {
            let mut table = Table::new(item, KEYS)?;
            let name = table.get("name", Membership::NAME)?.context("name: missing")?;
            anyhow::Ok((name, table.get("size", Membership::UNITS)?.context("size: missing")?))
        };
        let (name, size) = read().with_context(|| format!("budgets[{index}]"))?;
        ensure!(sizes.insert(name.clone(), size).is_none(), "budgets: {name} is listed twice");
    }
    Ok(sizes)
}

/// Refuses budgets that cannot be kept.
pub fn check(sizes: &BTreeMap<String, u32>, revisions: &[RevisionConfig], shard: Shard) -> Result<()> {
    ensure!(
        sizes.is_empty() || shard == Shard::ALL,
        "budgets: cannot go with shard, since one daemon must see every member; give those a daemon of their own"
    );
    for (name, &size) in sizes {
        let min_units = |revision: &RevisionConfig| {
            let membership = revision.spec.settings.budget.as_ref().filter(|member| member.name == *name)?;
            let pods =
                revision.spec.settings.min_scale.max((!revision.spec.settings.enable_scale_to_zero).into());
            Some(u128::from(pods) * u128::from(membership.per_pod))
        };
        let needed: u128 = revisions.iter().filter_map(min_units).sum();
        ensure!(
            needed <= size.into(),
            "budgets: {name} has a size of {size}, and its members' minimums take {needed}"
        );
    }
    Ok(())
}
