//! From facts to decisions: windows, then the policies, then the constraints.

mod idle;
mod memory;

use super::Fact;
use super::demand::{ArrivingWork, Demand};
use super::memory::Watched;
use super::observed::LoadTracker;
use super::policy::{self, Policy, PolicyInput};
use super::sample::{Harm, Load};
use super::scaling::{
    Claim, Constraints, Count, Damping, Decision, Demanded, LoadKind, LoadState, Observation, Recommendation,
    SampleQuality, SignalCount, Start,
};
use super::settings::{PolicyName, Settings};
use super::signal::{Signals, Surroundings};
use super::time::Second;
use super::window::Windows;

pub struct Engine {
    pub settings: Settings,
    compares_policies: bool,
    windows: Windows,
    pub signals: Signals,
    start: Start,
    /// `None` until the first sample.
    running: Option<Running>,
}

struct Running {
    seen: Observation,
    /// The second of the latest fact.
    second: Second,
    /// That second's load so far, until the policies have been shown it.
    unobserved: Option<Load>,
    loaded_at: Second,
    watched: Watched,
    demand: Demand,
    arriving: ArrivingWork,
    tracker: LoadTracker,
    /// These two are for the next decision.
    harm: Harm,
    is_harm_whole: Option<bool>,
    policies: Vec<PolicyState>,
    constraints: Constraints,
    desired_pods: Option<u32>,
    /// A decision that waits for its budget's grant.
    claiming: Option<Box<(Claim, Proposal)>>,
}

/// What the acting policy has made of what is known, before the constraints.
struct Proposal {
    now: Second,
    seen: Observation,
    load_state: LoadState,
    acting: (Recommendation, Count),
    signals: Vec<SignalCount>,
}

/// What has called for a decision.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Clock,
    /// A request has come at zero.
    Wake,
    /// This many requests wait. The other policies must go on as if this decision had not been made.
    Waiting(u32),
}

struct PolicyState {
    name: PolicyName,
    policy: Box<dyn Policy>,
    damping: Damping,
    /// The policy's count at the last decision, within the bounds.
    pods: u32,
}

impl Engine {
    pub fn new(settings: Settings, compares_policies: bool) -> Self {
        let (windows, signals) = (Windows::new(settings.stable_window), Signals::new(&settings));
        Self { settings, compares_policies, windows, signals, start: Start::default(), running: None }
    }

    pub fn change_settings(&mut self, settings: &Settings) {
        self.windows.resize(settings.stable_window);
        self.signals.follow(settings);
        if let Some(running) = self.running.as_mut().filter(|_| settings.schedules != self.settings.schedules)
        {
            running.constraints.forget_schedules();
        }
        self.settings = settings.clone();
    }

    pub fn seen(&self) -> Option<Observation> {
        self.running.as_ref().map(|it| it.seen)
    }

    /// Whether no decision wants a pod.
    pub fn is_at_zero(&self) -> bool {
        self.running.as_ref().and_then(|it| it.desired_pods).unwrap_or(0) == 0
    }

    pub fn excess_burst_capacity(&self) -> Option<i64> {
        self.running.as_ref().map(|running| running.constraints.excess_burst_capacity())
    }

    pub fn claim(&self) -> Option<Claim> {
        Some(self.running.as_ref()?.claiming.as_ref()?.0)
    }

    /// Returns the new observation if the grant has changed.
    pub fn change_grant(&mut self, pods: u32) -> Option<Observation> {
        let seen = &mut self.running.as_mut()?.seen;
        (seen.grant.replace(pods) != Some(pods)).then_some(*seen)
    }

    /// Makes the decision that has waited for a grant.
    pub fn conclude(&mut self) -> Option<Decision> {
        let (_, proposal) = *self.running.as_mut()?.claiming.take()?;
        self.constrain(proposal)
    }

    pub fn apply(&mut self, now: Second, fact: Fact) -> Option<Decision> {
        match fact {
            Fact::Added(start) => {
                (self.windows, self.start, self.running) =
                    (Windows::new(self.settings.stable_window), start, None);
                self.signals.forget_before(now);
                None
            }
            Fact::Sample(seen, load) => {
                let running =
                    self.running.get_or_insert_with(|| Running::start(now, &self.settings, self.start, seen));
                let stale = seen.sample.stale || (running.second == now && running.seen.sample.stale);
                running.record(now, load, &self.settings, &self.windows);
                // A sample without load may repeat the one before, to tell of a grant or a new leader.
                if load.is_some() {
                    running.harm = running.harm + seen.harm;
                    running.is_harm_whole =
                        Some(seen.delayed_requests.is_some() && running.is_harm_whole != Some(false));
                }
                running.seen = Observation { sample: SampleQuality { stale, ..seen.sample }, ..seen };
                running.start_policies(&self.settings, self.start, self.compares_policies);
                None
            }
            Fact::Decision(load) => {
                self.running.as_mut()?.record(now, load, &self.settings, &self.windows);
                self.decide(now, Occasion::Wake)
            }
            Fact::Waiting(_) if !policy::acts_on_waiting(self.settings.policy) => None,
            Fact::Waiting(requests) => {
                self.running.as_mut()?.record(now, None, &self.settings, &self.windows);
                self.decide(now, Occasion::Waiting(requests))
            }
        }
    }

    pub fn end_second(&mut self, now: Second) -> Option<Decision> {
        self.running.as_mut()?.observe(&self.settings);
        now.is_decision_time().then(|| self.decide(now, Occasion::Clock))?
    }

    fn decide(&mut self, now: Second, occasion: Occasion) -> Option<Decision> {
        let is_waking = occasion == Occasion::Wake;
        let waiting = if let Occasion::Waiting(requests) = occasion { requests.into() } else { 0.0 };
        let is_for_all = !matches!(occasion, Occasion::Waiting(_));
        let (settings, running) = (&self.settings, self.running.as_mut()?);
        running.start_policies(settings, self.start, self.compares_policies);
        let Running { seen, demand, policies, constraints, desired_pods, .. } = running;
        // Rate limits, panic and tolerances go by the pods, and must not follow another autoscaler's.
        let own = seen.as_if_scaled_to(*desired_pods);
        let load_state = constraints.load_state(now, settings, &self.windows, seen);
        constraints.follow_schedules(now, settings, seen, demand.startup(settings));
        let mut least = Count::default();
        constraints.bound(settings, seen, &mut least);
        let has_no_load = !load_state.is_stale() && load_state.load().is_some_and(|load| load.stable == 0.0);
        let is_kept = least.pods > 0 || seen.path.no_activator || !has_no_load;
        let around = Surroundings { seen: own, ready_pods: seen.ready_pods, is_kept };
        let asked = if is_for_all {
            self.signals.ask(now, settings, around)
        } else {
            self.signals.peek(now, settings, around)
        };
        let (seen, own) = (&asked.added_to(*seen), asked.added_to(own));
        let mut acting: (Recommendation, Count) = Default::default();
        for it in policies.iter_mut().filter(|_| load_state.load().is_some() || seen.signals.wants_pods) {
            let acts = it.name == settings.policy;
            if !acts && !is_for_all {
                continue;
            }
            // A policy that does not act is not held to pods that it never asked for.
            let seen =
                &Observation { ready_pods: own.ready_pods.min(if acts { u32::MAX } else { it.pods }), ..own };
            let input = PolicyInput {
                now,
                wall: seen.wall(now),
                settings,
                seen,
                load_state,
                demand,
                is_waking,
                waiting,
            };
            let wanted = load_state.load().map(|_| it.policy.recommend(&input)).unwrap_or_default();
            let (wanted, count) =
                asked.join(wanted, |wanted| it.damp(now, settings, seen, load_state, wanted));
            let mut bounded = Count::of(count.pods);
            constraints.bound(settings, seen, &mut bounded);
            it.pods = bounded.pods.max(if load_state.is_blind(seen) {
                settings.cut_to_max_scale(it.pods)
            } else {
                0
            });
            if acts {
                acting = (wanted, count);
            }
        }
        let proposal = Proposal { now, seen: *seen, load_state, acting, signals: asked.counts };
        if settings.budget.is_none() {
            return self.constrain(proposal);
        }
        let claim = constraints.claim(now, settings, seen, load_state, proposal.acting.1.pods);
        running.claiming = Some(Box::new((claim, proposal)));
        None
    }

    fn constrain(
        &mut self,
        Proposal { now, seen, load_state, acting, signals }: Proposal,
    ) -> Option<Decision> {
        let (settings, running) = (&self.settings, self.running.as_mut()?);
        let seen = &Observation { grant: running.seen.grant, ..seen };
        let Running { demand, arriving, tracker, policies, constraints, .. } = running;
        let demanded = Demanded {
            arriving: arriving.at(now, settings, load_state.load().unwrap_or_default()),
            signal_pods: signals.iter().map(|signal| signal.pods).max().unwrap_or(0),
        };
        let decision = constraints.decide(now, settings, seen, load_state, acting, demanded);
        running.desired_pods = Some(decision.desired_pods);
        policies
            .iter_mut()
            .filter(|it| it.name == settings.policy)
            .for_each(|it| it.pods = decision.desired_pods);
        Some(Decision {
            by_policy: policies
                .iter()
                .filter(|_| self.compares_policies && !decision.is_for_a_worker())
                .map(|it| (it.name.name(), it.pods))
                .collect(),
            startup: demand.startup(settings),
            delayed_ratio: decision.routing.and(demand.delayed_ratio()),
            harm: std::mem::take(&mut running.harm),
            is_harm_whole: running.is_harm_whole.take(),
            is_delay_measured: demand.is_delay_measured(),
            observed: (decision.assessment.is_some() && !decision.stale)
                .then(|| tracker.at(now, seen.load_kind == LoadKind::Requests)),
            signals,
            ..decision
        })
    }
}

impl PolicyState {
    fn damp(
        &mut self,
        now: Second,
        settings: &Settings,
        seen: &Observation,
        load_state: LoadState,
        wanted: &Recommendation,
    ) -> Count {
        // As in Knative, an idle revision's past stays as it is.
        if load_state == LoadState::Idle && wanted.pods == 0 {
            return Count::default();
        }
        match load_state.load() {
            Some(_) => self.damping.apply(now, settings, seen, wanted),
            None => self.damping.apply_without_load(now, settings, seen, wanted),
        }
    }
}

impl Running {
    fn start(now: Second, settings: &Settings, start: Start, seen: Observation) -> Self {
        Self {
            seen,
            second: now,
            unobserved: None,
            loaded_at: now,
            watched: Watched { inherited_seconds: 0.0, since: now },
            demand: Demand::new(&seen),
            arriving: ArrivingWork::default(),
            tracker: LoadTracker::default(),
            harm: Harm::default(),
            is_harm_whole: None,
            policies: Vec::new(),
            constraints: Constraints::start(now, settings, start, &seen),
            desired_pods: None,
            claiming: None,
        }
    }

    /// A policy that is chosen later starts as after a restart.
    fn start_policies(&mut self, settings: &Settings, start: Start, all: bool) {
        for name in PolicyName::all().filter(|&name| all || name == settings.policy) {
            if !self.policies.iter().any(|it| it.name == name) {
                let (now, seen) = (self.second, &self.seen);
                let (policy, damping) =
                    (policy::start(name, now, start, seen), Damping::start(now, start, seen));
                self.policies.reserve_exact(1);
                self.policies.push(PolicyState { name, policy, damping, pods: start.pods(seen) });
            }
        }
    }

    fn record(&mut self, now: Second, load: Option<Load>, settings: &Settings, windows: &Windows) {
        if now > self.second {
            self.observe(settings);
        }
        if let Some(load) = load {
            windows.record(now, load);
        }
        if load.is_some_and(|load| !load.is_zero()) {
            self.loaded_at = now;
        }
        self.second = now;
        self.unobserved = Some(self.unobserved.unwrap_or_default() + load.unwrap_or_default());
    }

    /// Shows the policies the second that has ended. A stale second teaches them nothing.
    fn observe(&mut self, settings: &Settings) {
        // A stale second repeats the last load, and counts: a rate across it must not fall towards zero.
        if let Some(load) = self.unobserved {
            self.tracker.add(self.second, load);
        }
        if let Some(load) = self.unobserved.take().filter(|_| !self.seen.sample.stale) {
            self.arriving.observe(self.second, settings, &self.seen, load);
            let tick = self.demand.observe(self.second, settings, &self.seen, load);
            self.policies
                .iter_mut()
                .for_each(|computed| computed.policy.observe(&tick, settings, &self.demand));
        }
    }
}
