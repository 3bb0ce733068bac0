//! Why the goal policy wants its count, in a sentence.

use std::fmt::{self, Display};
use std::time::Duration;

use super::learned::Learned;
use crate::autoscaler::policy::PolicyInput;
use crate::autoscaler::scaling::Reason;
use crate::autoscaler::settings::{Settings, percent};
use crate::autoscaler::time::format_duration;

/// Fewer delayed requests than this say little about a share.
const MIN_DELAYED_REQUESTS: f64 = 10.0;

/// A goal has to be this many times the share that a standby spares before the policy does without it, since the
/// policy aims at half of its goal.
const LOOSER: f64 = 2.5;

/// What asked for the most pods.
#[derive(Clone, Copy, Debug)]
pub enum Driver {
    Idle,
    Request,
    Start {
        left: Duration,
    },
    Demand {
        seats: f64,
    },
    /// `spared` is the share of the requests that would otherwise be delayed.
    Standby {
        for_demand: u32,
        spared: f64,
    },
    /// `period` is in seconds.
    Timer {
        seats: f64,
        period: f64,
    },
    /// A backlog of work, in seat-seconds.
    Backlog {
        seconds: f64,
    },
}

#[derive(Debug)]
pub struct GoalReason {
    pods: u32,
    driver: Driver,
    startup: Duration,
    max_wait: Duration,
    max_delayed: f64,
    /// The share of delayed requests, if that is above the goal.
    missed: Option<f64>,
    /// The max-scale, if the count is above it.
    cut_to: Option<u32>,
    /// Most of the recent delays came while the revision had fewer pods than the policy asked for.
    were_pods_withheld: bool,
    is_spread_unevenly: bool,
}

impl GoalReason {
    pub fn new(pods: u32, driver: Driver, input: &PolicyInput, learned: Option<&Learned>) -> Self {
        let &PolicyInput { now, settings, demand, .. } = input;
        let (&Settings { max_wait, max_delayed, .. }, delayed) = (settings, demand.delayed(now));
        let missed =
            demand.delayed_ratio().filter(|&ratio| ratio > max_delayed && delayed >= MIN_DELAYED_REQUESTS);
        Self {
            pods,
            driver,
            startup: demand.startup(settings),
            max_wait,
            max_delayed,
            missed,
            cut_to: Some(settings.cut_to_max_scale(pods)).filter(|&max_pods| max_pods < pods),
            were_pods_withheld: learned.is_some_and(|it| it.delayed_by_others > delayed / 2.0),
            is_spread_unevenly: learned.is_some_and(|it| it.reaction.is_spread_unevenly()),
        }
    }
}

impl Display for GoalReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let startup = format_duration(self.startup.as_secs());
        let goal = percent(self.max_delayed);
        write!(f, "The goal policy wants {} pod{}", self.pods, if self.pods == 1 { "" } else { "s" })?;
        match self.driver {
            Driver::Idle => write!(f, ": no request has come, and none is expected soon."),
            Driver::Request => write!(f, " for the requests that have just come and found no room."),
            Driver::Start { left } => {
                write!(
                    f,
                    " for another {}: it found as many at its start, and has yet to see the demand for a whole window.",
                    format_duration(left.as_secs())
                )
            }
            Driver::Demand { seats } => write!(
                f,
                " for the load of {seats:.1} that it expects in a start-up time ({startup}), with the headroom that keeps waits over {:?} within {goal} of requests.",
                self.max_wait
            ),
            Driver::Standby { for_demand, spared } => {
                write!(
                    f,
                    ", where the present load needs {for_demand}, because load has come with less warning than a pod takes to start ({startup}). Standing by costs {} pod-hours a day, and spares about {} of requests a wait over {:?}. ",
                    u64::from(self.pods.saturating_sub(for_demand)) * 24,
                    percent((spared * 1000.0).ceil() / 1000.0),
                    self.max_wait
                )?;
                match (spared.max(self.max_delayed) * LOOSER * 100.0).ceil() {
                    looser if looser < 100.0 => {
                        write!(f, "A max-delayed of {looser}% would save most of that cost.")
                    }
                    _ => write!(f, "Only the kpa policy, which has no goal, would save that cost."),
                }
            }
            Driver::Timer { seats, period } => write!(
                f,
                " for a load of about {seats:.1} that comes every {}, and is due.",
                format_duration(period.round() as u64)
            ),
            Driver::Backlog { seconds } => {
                write!(
                    f,
                    " to work off a backlog of {seconds:.0} request-seconds, and what joins it before a pod starts ({startup})."
                )
            }
        }
    }
}

impl Reason for GoalReason {
    fn warning(&self) -> Option<String> {
        let cause = match self.cut_to {
            Some(max_pods) => format!("It wants more pods, and max-scale is {max_pods}."),
            None if self.were_pods_withheld => {
                "Most of them waited while a max-scale, a schedule, a pause, a budget or another policy withheld pods."
                    .to_owned()
            }
            None if self.is_spread_unevenly => {
                "Requests waited at full pods while others had room. A target-burst-capacity of -1 would spread them evenly."
                    .to_owned()
            }
            None => format!(
                "Load came with less warning than the {} that a pod takes to start. A min-scale would cover that, at its cost.",
                format_duration(self.startup.as_secs())
            ),
        };
        let (missed, goal) = (percent(self.missed?), percent(self.max_delayed));
        Some(format!(
            "The goal of {goal} is not met: about {missed} of recent requests waited over {:?}. {cause}",
            self.max_wait
        ))
    }
}
