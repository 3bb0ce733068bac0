//! The cost of a fleet that knows every request beforehand, and lets none wait.

use crate::simulator::{HARD_LIMIT, Request};

/// Pod-seconds from the second `counted_from` on. A pod is paid for from `startup` seconds before it is needed.
pub fn pod_seconds(requests: &[Request], startup: usize, counted_from: usize) -> f64 {
    let needed = pods_needed(requests);
    let paid = |second: usize| needed[second..].iter().take(startup + 1).max().copied().unwrap_or_default();
    (counted_from..needed.len()).map(paid).sum::<usize>() as f64
}

/// For each second, the pods that hold the most requests that are open at once in it.
fn pods_needed(requests: &[Request]) -> Vec<usize> {
    let mut changes =
        Vec::from_iter(requests.iter().flat_map(|&(start, duration)| [(start, 1), (start + duration, -1)]));
    changes.sort_by(|(one, _), (other, _)| one.total_cmp(other));
    let (mut needed, mut open) = (Vec::new(), 0_usize);
    for (time, change) in changes {
        let second = time as usize;
        needed.resize(second + 1, open.div_ceil(HARD_LIMIT));
        open = open.saturating_add_signed(change);
        needed[second] = needed[second].max(open.div_ceil(HARD_LIMIT));
    }
    needed
}
