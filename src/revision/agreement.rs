//! How our decisions compare with those of the autoscaler in charge: Knative's, or an HPA.

use std::time::Duration;

use super::RivalDecision;
use super::explanation::{number, pods};
use crate::autoscaler::settings::percent_to;
use crate::autoscaler::time::{Second, format_duration};

/// The most time that one decision stands for. A longer gap was not compared.
const MAX_DECISION_SPAN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Agreement {
    /// These four count decisions.
    pub compared: u64,
    pub on_pods: u64,
    pub on_mode: u64,
    with_more_pods: u64,
    /// What the two counts come to over the compared time.
    pub our_pod_seconds: u64,
    pub its_pod_seconds: u64,
    seconds: u64,
    last: Option<Second>,
}

impl Agreement {
    pub fn count(&mut self, t: Second, pods: u32, proxy_mode: bool, rival: RivalDecision) {
        let Some(its_pods) = rival.desired_pods else { return };
        // Otherwise the hours that a revision sleeps would hide how the two differ under load.
        if pods == 0 && its_pods == 0 {
            return;
        }
        self.compared += 1;
        self.on_pods += u64::from(pods == its_pods);
        self.with_more_pods += u64::from(pods > its_pods);
        self.on_mode += u64::from(Some(proxy_mode) == rival.proxy_mode);
        let since_last = self.last.replace(t).map_or(MAX_DECISION_SPAN, |last| t.since(last));
        let seconds = since_last.min(MAX_DECISION_SPAN).as_secs();
        self.seconds += seconds;
        self.our_pod_seconds += u64::from(pods) * seconds;
        self.its_pod_seconds += u64::from(its_pods) * seconds;
    }

    /// The comparison in sentences. `rival` is the other's name within one, and `counts` are ours and its at present.
    pub fn describe(&self, rival: &str, (ours, its): (u32, u32)) -> Vec<String> {
        let mut lines = vec![format!("burstscale wants {}, and {rival} wants {its}.", pods(ours))];
        if self.seconds == 0 {
            lines.push(
                "Nothing is compared in the first stable window, or while both want no pod.".to_owned(),
            );
            return lines;
        }
        let percent = |decisions: u64| percent_to(2, decisions as f64 / self.compared as f64);
        lines.push(format!(
            "Over {}, burstscale had the same count in {} of its decisions, more pods in {} and fewer in {}.",
            format_duration(self.seconds),
            percent(self.on_pods),
            percent(self.with_more_pods),
            percent(self.compared - self.on_pods - self.with_more_pods),
        ));
        let cost = |pod_seconds: u64| {
            let [hours, mean] = [3600, self.seconds].map(|unit| number(pod_seconds as f64 / unit as f64));
            format!("{hours} pod-hours ({mean} pods on average)")
        };
        lines.push(format!(
            "burstscale would have cost {}, and {rival} asked for {}.",
            cost(self.our_pod_seconds),
            cost(self.its_pod_seconds)
        ));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decision_counts_where_the_rival_has_one_and_either_wants_a_pod() {
        let view = |pods| RivalDecision { desired_pods: pods, proxy_mode: Some(true) };
        let mut agreement = Agreement::default();
        for (pods, proxy_mode, its) in
            [(2, true, None), (0, true, Some(0)), (2, false, Some(2)), (0, true, Some(1)), (3, true, Some(0))]
        {
            agreement.count(Second(0), pods, proxy_mode, view(its));
        }
        assert_eq!((agreement.compared, agreement.on_pods, agreement.on_mode), (3, 1, 2));
    }

    #[test]
    fn the_cost_goes_by_time_and_leaves_out_a_gap() {
        let mut agreement = Agreement::default();
        let hpa = RivalDecision { desired_pods: Some(4), proxy_mode: None };
        for (start, end, step, pods) in [(0, 1800, 2, 4), (1799, 2699, 1, 6), (9000, 9900, 2, 1)] {
            (start..end).step_by(step).for_each(|t| agreement.count(Second(t), pods, false, hpa));
        }
        assert_eq!((agreement.our_pod_seconds, agreement.its_pod_seconds), (13_500, 14_400));
        assert_eq!(
            agreement.describe("the HPA", (1, 4))[1..],
            [
                "Over 1h0m, burstscale had the same count in 40% of its decisions, more pods in 40% and fewer in 20%.",
                "burstscale would have cost 3.75 pod-hours (3.75 pods on average), and the HPA asked for 4 pod-hours (4 pods on average).",
            ]
        );
    }
}
