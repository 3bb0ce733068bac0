//! Requests that were refused, cut or abandoned. Other settings might have served them, so they are load too.

use super::waits::counted;
use super::{Micros, Request};

/// Lets each of the `unfinished`, which are indexes in order, last at least as long as a served request that is drawn at
/// random. Gives a warning that says so.
pub fn fill_in(requests: &mut [Request], unfinished: &[usize]) -> Option<String> {
    if unfinished.is_empty() {
        return None;
    }
    let all = requests.iter().enumerate();
    let mut served: Vec<Micros> = all
        .filter(|(at, _)| unfinished.binary_search(at).is_err())
        .map(|(_, request)| request.duration)
        .collect();
    if served.is_empty() {
        return Some(
            "no request was served to its end, so the durations may be too short; give --duration".into(),
        );
    }
    // Neither the order of the lines nor that of the files changes what a request draws.
    served.sort_unstable();
    for &at in unfinished {
        let request = &mut requests[at];
        let drawn = served[fastrand::Rng::with_seed(request.start).usize(..served.len())];
        request.duration = request.duration.max(drawn);
    }
    let requests = counted(unfinished.len(), "request");
    Some(format!(
        "the durations of served requests stand in for {requests} that were refused, cut or abandoned"
    ))
}
