//! An HPA's `behavior`, which a ScaledObject has too.

use super::fields::Section;
use super::plan::{Item, MAX_SCALE_DOWN_RATE, Plan, SCALE_DOWN_DELAY};
use crate::autoscaler::settings::{COUNT, Rule, TEXT, quantity};

const DEFAULT_STABILIZATION_SECONDS: u32 = 300;
/// After its stabilization an HPA falls all the way. At our default rate, each halving would wait for the delay anew.
const UNLIMITED_RATE: u32 = 1000;
const DEFAULT_TOLERANCE: f64 = 0.1;
/// How often the HPA's controller reads its metrics by default.
pub const SYNC_SECONDS: u32 = 15;
/// The HPA goes by the latest value and not by an average, so a signal gets the shortest window.
const MIN_WINDOW_SECONDS: u32 = 6;

/// The API server writes 0.05 as `50m`.
const TOLERANCE: Rule<f64> = Rule { allowed: "a fraction, such as 0.05", parse: quantity };

pub struct Behavior {
    pub scale_down_delay_seconds: u32,
    pub window_seconds: u32,
    up_tolerance: f64,
    down_tolerance: f64,
}

impl Behavior {
    pub fn read(mut behavior: Section, plan: &mut Plan) -> Self {
        const WINDOW: &str = "stabilizationWindowSeconds";
        let (mut up, mut down) = (behavior.section("scaleUp"), behavior.section("scaleDown"));
        let delay = down.get(WINDOW, COUNT).unwrap_or(DEFAULT_STABILIZATION_SECONDS);
        plan.set(&down.place(WINDOW), SCALE_DOWN_DELAY, format!("{delay}s"));
        plan.set(&down.path, MAX_SCALE_DOWN_RATE, UNLIMITED_RATE);
        let window = up.get(WINDOW, COUNT).unwrap_or(0);
        if window > 0 {
            up.differs(
                WINDOW,
                "signals are averaged over this window, and a rise to twice the pods does not wait for it",
            );
        }
        read_policies(&mut up, SYNC_SECONDS);
        read_policies(&mut down, u32::MAX);
        plan.report.in_general(
            "burstscale decides every 2 s and adds all the pods that it needs at once, where an HPA decides every \
             15 s and by default at most doubles them or adds 4",
        );
        let [up_tolerance, down_tolerance] =
            [up, down].map(|mut rules| rules.get("tolerance", TOLERANCE).unwrap_or(DEFAULT_TOLERANCE));
        let window_seconds = window.max(MIN_WINDOW_SECONDS);
        Self { scale_down_delay_seconds: delay, window_seconds, up_tolerance, down_tolerance }
    }

    /// The keys that each of the scaler's signals gets.
    pub fn signal_keys(&self) -> Item {
        let mut keys = vec![
            ("window", format!("{}s", self.window_seconds)),
            ("tolerance", self.up_tolerance.to_string()),
        ];
        if self.down_tolerance != self.up_tolerance {
            keys.push(("scale-down-tolerance", self.down_tolerance.min(1.0).to_string()));
        }
        keys
    }
}

/// Reports policies that are stricter than the default, which allows 100% within `max_period_seconds`.
fn read_policies(rules: &mut Section, max_period_seconds: u32) {
    let is_lax = |mut policy: Section| {
        let (kind, value) = (policy.require("type", TEXT), policy.require("value", COUNT));
        let period = policy.require("periodSeconds", COUNT);
        kind.as_deref() == Some("Percent") && value >= Some(100) && period <= Some(max_period_seconds)
    };
    let lax = Vec::from_iter(rules.list("policies").into_iter().map(is_lax));
    let is_limited = match rules.get("selectPolicy", TEXT).as_deref() {
        None | Some("Max") => !lax.is_empty() && !lax.contains(&true),
        Some("Min") => lax.contains(&false),
        Some("Disabled") => {
            return rules.loses("selectPolicy", "scaling cannot be turned off in one direction");
        }
        Some(_) => return rules.loses("selectPolicy", "expected Max, Min or Disabled"),
    };
    if is_limited {
        rules.loses("policies", "burstscale has no limit on the pods that come or go in a period");
    }
}
