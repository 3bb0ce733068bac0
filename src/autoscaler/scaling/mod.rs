//! Constraints: from a policy's recommendation to desired pods, EBC and the request path.

mod burst;
mod constraints;
mod damping;
mod decision;
mod delay;
mod lifecycle;
mod need;
mod observation;
mod outage;
mod panic;
mod permits;
mod sizing;
mod steady;
mod timetable;

pub use burst::Cause;
pub use constraints::{Activity, Claim, Constraints, Demanded};
pub use damping::{Damping, Panic, Recommendation};
pub use decision::{
    Assessment, Count, Decision, Limit, LimitKind, ObservedLoad, Reason, Routing, SignalCount, SignalRule,
    pods,
};
pub use delay::Delay;
pub use need::{Arriving, Need};
pub use observation::{
    LoadKind, LoadState, Observation, Origin, PodSource, RequestPath, SampleQuality, ScaleDownHolds,
    SignalState, Start,
};
pub use panic::PanicTimer;
pub use permits::{MAX_HELD, MAX_OVERFLOWED, QUEUE_FACTOR, Share, permits_per_pod};
pub use sizing::{Sizing, WORKER_METRIC};
pub use steady::NegativeEbc;
pub use timetable::Scheduled;
