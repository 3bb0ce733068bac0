//! One second's sample, from the pods' answers and the activators' reports.
//!
//! These rules count each request only once:
//!
//! - Pods say how much of their load came through an activator, and only what the activators report beyond that is
//!   added.
//! - A report stands for 3 s, and may be 2 s older than the pods' answers. It is therefore set against the highest
//!   proxied load of the last three seconds, or requests would count twice just after a switch to serve mode.
//! - For the rate, a request counts in the second in which an activator or a pod first shows it.
//! - A pod that is read by `load-metrics` cannot say what was proxied, so the load is the larger of the pods' and the
//!   activators'.

use super::arrivals::Arrivals;
use super::{Harm, Load, PodLoad, Waits, has_quorum};

/// What a second's scrapes came to.
#[derive(Clone, Copy, Debug)]
pub struct Scraped {
    pub part: PodsPart,
    /// `None` until a pod is known to be ready, or it is known that none is.
    pub ready_pods: Option<u32>,
}

/// The pods' part of a sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodsPart {
    NoneReady,
    /// Too few answered, or the second was missed.
    Unknown,
    /// The estimate for all ready pods.
    Measured(PodLoad),
}

impl PodsPart {
    /// `sum` is over the pods that `answered`.
    pub fn estimate(sum: PodLoad, answered: usize, ready_pods: usize) -> Self {
        if !has_quorum(answered, ready_pods) {
            return Self::Unknown;
        }
        let factor = ready_pods as f64 / answered as f64;
        let for_all = |count: u32| (f64::from(count) * factor).round() as u32;
        Self::Measured(PodLoad {
            total: sum.total * factor,
            proxied: sum.proxied * factor,
            waits: Waits {
                delayed: for_all(sum.waits.delayed),
                waiting: for_all(sum.waits.waiting),
                harm: Harm { lost: for_all(sum.waits.harm.lost), ..sum.waits.harm },
            },
            measuring_pods: if sum.measuring_pods as usize == answered { ready_pods as u32 } else { 0 },
        })
    }

    /// The waits at the pods, unless one that answered does not measure them.
    pub fn waits(self) -> Option<Waits> {
        match self {
            Self::NoneReady => Some(Waits::default()),
            Self::Unknown => None,
            Self::Measured(load) => (load.measuring_pods > 0).then_some(load.waits),
        }
    }

    /// For pods that cannot tell which requests an activator sent. While one reports, it may have sent
    /// them all, and none may count twice.
    pub fn all_proxied(self) -> Self {
        match self {
            Self::Measured(load) => Self::Measured(PodLoad { proxied: load.total, ..load }),
            other => other,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    /// `None` when nothing is known of this second.
    pub load: Option<Load>,
    pub stale: bool,
    pub held_requests_unseen: bool,
}

/// Remembers the pods' last good part, to repeat it: an empty bucket would count as no load.
#[derive(Debug, Default)]
pub struct Sampler {
    last_good: Option<PodLoad>,
    /// The proxied concurrency of this second and the two before it.
    proxied: [f64; 3],
    arrivals: Arrivals,
}

impl Sampler {
    /// `reported` is the sum of the activators' standing reports, if there is any.
    pub fn sample(&mut self, part: PodsPart, reported: Option<Load>) -> Sample {
        match part {
            PodsPart::NoneReady => self.last_good = None,
            PodsPart::Unknown => {}
            PodsPart::Measured(load) => self.last_good = Some(load),
        }
        let pods = self.last_good;
        // Reports cover the proxied part and the held requests. Counting only what they add to the
        // proxied part keeps the load right when an activator does not report.
        // A report may be two seconds older than the pods' answers. Against their newest proxied part
        // alone, requests that have since gone straight to the pods would count twice.
        let newest = pods.unwrap_or_default().proxied;
        let [last, before, _] = if pods.is_some() { self.proxied } else { Default::default() };
        self.proxied = [newest.concurrency, last, before];
        let highest = self.proxied.into_iter().fold(0.0, f64::max);
        let at_activators = reported.unwrap_or_default();
        let held = (at_activators.concurrency - highest).max(0.0);
        let arrived = self.arrivals.count(at_activators, newest.rps);
        let with_reports = |PodLoad { total, proxied, .. }| Load {
            concurrency: total.concurrency + held,
            rps: (total.rps + (arrived - proxied.rps)).max(0.0),
        };
        // Without pods, a report of nothing is no sample: it would dilute the next cold start.
        let alone = reported.filter(|load| !load.is_zero());
        Sample {
            load: pods.map(with_reports).or(alone),
            stale: part == PodsPart::Unknown,
            held_requests_unseen: reported.is_none() && pods.is_some_and(|pods| !pods.proxied.is_zero()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(concurrency: f64) -> Load {
        Load { concurrency, rps: 10.0 * concurrency }
    }

    fn pods(total: f64, proxied: f64) -> PodLoad {
        PodLoad::new(load(total), load(proxied))
    }

    #[test]
    fn the_pods_that_answered_stand_for_the_rest() {
        assert_eq!(PodsPart::estimate(pods(20.0, 4.0), 2, 3), PodsPart::Measured(pods(30.0, 6.0)));
        assert_eq!(PodsPart::estimate(pods(20.0, 4.0), 1, 3), PodsPart::Unknown);
    }

    #[test]
    fn reports_add_only_what_the_pods_do_not_show() {
        for (reported, expected, unseen) in
            [(None, 30.0, true), (Some(5.0), 30.0, false), (Some(50.0), 60.0, false)]
        {
            let sample = Sampler::default().sample(PodsPart::Measured(pods(30.0, 20.0)), reported.map(load));
            assert_eq!((sample.load, sample.held_requests_unseen), (Some(load(expected)), unseen));
        }
    }

    #[test]
    fn a_report_from_before_a_switch_to_serve_mode_is_not_counted_on_top() {
        let mut sampler = Sampler::default();
        let loads = [60.0, 25.0, 0.0, 0.0].map(|proxied| {
            sampler
                .sample(PodsPart::Measured(pods(60.0, proxied)), Some(load(60.0)))
                .load
                .unwrap()
                .concurrency
        });
        assert_eq!(loads, [60.0, 60.0, 60.0, 95.0]);
    }

    /// Each second has the activators' concurrency and arrivals, and what ready pods got from activators.
    fn requests_counted<const N: usize>(seconds: [(f64, f64, Option<f64>); N]) -> [f64; N] {
        let mut sampler = Sampler::default();
        seconds.map(|(concurrency, rps, at_pods)| {
            let part = at_pods.map_or(PodsPart::NoneReady, |rps| {
                let proxied = Load { concurrency: 0.0, rps };
                PodsPart::Measured(PodLoad::new(proxied, proxied))
            });
            sampler.sample(part, Some(Load { concurrency, rps })).load.unwrap_or_default().rps
        })
    }

    #[test]
    fn a_held_request_counts_when_it_arrives_and_not_again_when_a_pod_gets_it() {
        for pods in [None, Some(0.0)] {
            let (burst, held) = ((100.0, 200.0, pods), (200.0, 0.0, pods));
            let [some, none, rest] =
                [(60.0, 0.0, Some(50.0)), (0.0, 0.0, Some(0.0)), (0.0, 0.0, Some(150.0))];
            let counted = requests_counted([burst, held, held, held, held, held, some, none, rest]);
            assert_eq!(counted, [200.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
        }
    }

    #[test]
    fn a_request_that_a_pod_shows_before_its_report_comes_counts_once() {
        let seconds =
            [(0.0, 0.0, Some(30.0)), (0.0, 0.0, Some(50.0)), (1.0, 30.0, Some(0.0)), (1.0, 55.0, Some(0.0))];
        assert_eq!(requests_counted(seconds), [30.0, 50.0, 0.0, 5.0]);
    }

    #[test]
    fn neither_abandoned_requests_nor_a_silent_activator_hide_later_requests() {
        let (burst, idle, unreported) =
            ((100.0, 200.0, Some(0.0)), (0.0, 0.0, Some(0.0)), (0.0, 0.0, Some(40.0)));
        let counted =
            requests_counted([burst, idle, idle, idle, idle, unreported, unreported, idle, idle, burst]);
        assert_eq!(counted, [200.0, 0.0, 0.0, 0.0, 0.0, 40.0, 40.0, 0.0, 0.0, 200.0]);
    }

    #[test]
    fn a_failed_second_repeats_the_pods_part_but_takes_fresh_reports() {
        let mut sampler = Sampler::default();
        assert!(!sampler.sample(PodsPart::Measured(pods(30.0, 0.0)), None).stale);
        let sample = sampler.sample(PodsPart::Unknown, Some(load(5.0)));
        assert_eq!((sample.load, sample.stale), (Some(load(35.0)), true));
    }

    #[test]
    fn nothing_is_repeated_for_pods_that_are_gone_or_never_answered() {
        let mut sampler = Sampler::default();
        assert_eq!(sampler.sample(PodsPart::Unknown, None).load, None);
        sampler.sample(PodsPart::Measured(pods(30.0, 0.0)), None);
        assert_eq!(sampler.sample(PodsPart::NoneReady, None).load, None);
        assert_eq!(sampler.sample(PodsPart::NoneReady, Some(load(0.0))).load, None);
        assert_eq!(sampler.sample(PodsPart::NoneReady, Some(load(1.0))).load, Some(load(1.0)));
    }
}
