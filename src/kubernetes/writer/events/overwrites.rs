//! Noticing that somebody else keeps changing a workload's replicas.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::autoscaler::time::Second;
use crate::revision::RevisionId;

/// This many changes within [`WINDOW`] are taken for a program's, and not for a person's.
pub const MIN_OVERWRITES: usize = 3;
/// Long enough for a GitOps controller that reconciles every few minutes.
const WINDOW: Duration = Duration::from_secs(3600);

/// A change of the replicas that the API server has accepted from us.
pub struct Scaling {
    pub uid: Arc<str>,
    /// Since when we have led. Between two terms, a change may be another replica's.
    pub leader_since: Option<Second>,
    pub from: u32,
    pub to: u32,
    pub at: Instant,
}

#[derive(Debug, PartialEq)]
pub enum Overwrite {
    None,
    Once,
    /// The count of changes starts anew after this one.
    Repeated,
}

#[derive(Default)]
pub struct Overwrites {
    /// Each workload's last scaling, and when its replicas were found changed.
    workloads: HashMap<RevisionId, (Scaling, Vec<Instant>)>,
    /// When the workloads with no recent scaling were last dropped.
    swept_at: Option<Instant>,
}

impl Overwrites {
    /// Tells whether the scaling began at other replicas than our last one left.
    pub fn note(&mut self, id: &RevisionId, scaling: Scaling) -> Overwrite {
        let is_recent = |at: &Instant| scaling.at - *at < WINDOW;
        if !self.swept_at.as_ref().is_some_and(is_recent) {
            self.workloads.retain(|_, (last, _)| is_recent(&last.at));
            self.swept_at = Some(scaling.at);
        }
        let is_comparable = |last: &Scaling| {
            is_recent(&last.at) && last.uid == scaling.uid && last.leader_since == scaling.leader_since
        };
        let (last, times) = self.workloads.remove(id).filter(|(last, _)| is_comparable(last)).unzip();
        let mut times = times.unwrap_or_default();
        times.retain(is_recent);
        let overwrite = if last.is_none_or(|last| last.to == scaling.from) {
            Overwrite::None
        } else if times.len() + 1 < MIN_OVERWRITES {
            times.push(scaling.at);
            Overwrite::Once
        } else {
            times.clear();
            Overwrite::Repeated
        };
        self.workloads.insert(id.clone(), (scaling, times));
        overwrite
    }

    /// Call this after a write that may or may not have been carried out.
    pub fn forget(&mut self, id: &RevisionId) {
        self.workloads.remove(id);
    }
}

#[cfg(test)]
mod tests {
    use super::Overwrite::{None, Once, Repeated};
    use super::*;

    /// Each scaling is its minute, the start of its term, and the replicas before and after.
    fn overwrites<const N: usize>(scalings: [(u64, i64, u32, u32); N]) -> [Overwrite; N] {
        let (mut overwrites, start, id) =
            (Overwrites::default(), Instant::now(), "shop/web".parse().unwrap());
        scalings.map(|(minute, term, from, to)| {
            let at = start + Duration::from_secs(minute * 60);
            overwrites
                .note(&id, Scaling { uid: "uid".into(), leader_since: Some(Second(term)), from, to, at })
        })
    }

    #[test]
    fn three_resets_within_an_hour_are_repeated_and_rarer_ones_are_not() {
        let every = |minutes: u64| overwrites([0, 1, 2, 3, 4].map(|turn| (turn * minutes, 0, 1, 3)));
        assert_eq!(every(10), [None, Once, Once, Repeated, Once]);
        assert_eq!(every(45), [None, Once, Once, Once, Once]);
        assert_eq!(every(60), [None, None, None, None, None]);
    }

    #[test]
    fn our_own_scalings_and_another_leaders_are_no_overwrites() {
        assert_eq!(
            overwrites([(0, 0, 1, 3), (1, 0, 3, 1), (2, 0, 1, 3), (3, 9, 5, 2)]),
            [None, None, None, None]
        );
    }
}
