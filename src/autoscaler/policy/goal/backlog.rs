//! The pods that work off a queue which has formed in spite of everything.

use super::terms::Terms;

/// A backlog is to be worked off within this many leads, but in no less than so many seconds. Clearing it faster
/// costs the start-up of more pods.
const DRAIN_LEADS: f64 = 1.2;
const MIN_DRAIN_SECONDS: f64 = 3.0;
/// A backlog fades and never reaches 0, so one that takes this many seconds is tolerated under any max-wait.
const MIN_TOLERATED_SECONDS: f64 = 0.1;

/// The pods for the backlog that will be there when they are ready, if requests would wait too long in it.
/// `backlog` is in seat-seconds, and `seats` is the forecast.
pub fn pods(backlog: f64, seats: f64, ready_pods: f64, terms: &Terms) -> f64 {
    let capacity = ready_pods * terms.seats_per_pod;
    let tolerated = terms.queue.max_wait.max(MIN_TOLERATED_SECONDS) * capacity;
    if backlog <= tolerated / 4.0 {
        return 0.0;
    }
    let then = backlog + (seats - capacity) * terms.lead;
    if then <= tolerated {
        return if backlog > tolerated / 2.0 { ready_pods } else { 0.0 };
    }
    // No seat is of use to less than a request.
    let within = (terms.lead * DRAIN_LEADS).max(terms.queue.duration).max(MIN_DRAIN_SECONDS);
    terms.pods_for(seats + then / within)
}
