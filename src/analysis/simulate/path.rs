//! The simulated request path: the activator's queue, and each pod's limit and queue.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::pods::{PodId, Pods};
use super::route::Route;
use super::sharing::Sharing;
use super::{Balance, Model};
use crate::analysis::trace::{Micros, Request};
use crate::autoscaler::sample::{Harm, Waits};
use crate::autoscaler::scaling::{MAX_HELD, MAX_OVERFLOWED, QUEUE_FACTOR};
use crate::autoscaler::settings::Settings;

pub struct Path {
    pub pods: Pods,
    pub route: Route,
    /// How many requests the activator lets a pod have.
    pub permits_per_pod: usize,
    hard_limit: usize,
    /// The most requests at one pod, running and queued.
    max_open: usize,
    overflow: bool,
    timeout: Micros,
    /// Present when requests go to pods at random in serve mode.
    rng: Option<fastrand::Rng>,
    held: VecDeque<Request>,
    /// When each running request ends, and where.
    running: BinaryHeap<Reverse<(Micros, PodId)>>,
    /// Takes the place of `running` for pods that slow down.
    sharing: Option<Sharing>,
    /// The requests that are held, queued or running.
    pub open: usize,
    /// Requests that start earlier are in neither `dropped` nor `waits`.
    pub counted_from: Micros,
    pub dropped: u64,
    /// The waits above 0 of the requests that were served.
    pub waits: Vec<Micros>,
    max_wait: Micros,
    /// Waits that crossed `max_wait` before this time have been reported.
    measured_until: Micros,
    /// The requests since then that left a queue late, or were refused.
    delayed: u32,
    /// The requests since then that a proxy refused, or gave up on.
    lost: u32,
}

impl Path {
    pub fn new(settings: &Settings, model: &Model) -> Self {
        let container_concurrency = settings.container_concurrency;
        let hard_limit = if container_concurrency == 0 { usize::MAX } else { container_concurrency as usize };
        Self {
            pods: Pods::default(),
            route: Route::new(super::micros(model.route_delay)),
            permits_per_pod: usize::MAX,
            hard_limit,
            max_open: hard_limit.saturating_mul(QUEUE_FACTOR + 1),
            overflow: model.overflow,
            timeout: super::micros(model.timeout),
            rng: (model.balance == Balance::Random).then(|| fastrand::Rng::with_seed(!model.seed)),
            held: VecDeque::new(),
            running: BinaryHeap::new(),
            sharing: model.soft_limit.under(container_concurrency).map(Sharing::new),
            open: 0,
            counted_from: super::micros(model.warm_up),
            dropped: 0,
            waits: Vec::new(),
            max_wait: super::micros(settings.max_wait),
            measured_until: 0,
            delayed: 0,
            lost: 0,
        }
    }

    pub fn shorten_queues(&mut self, factor: f64) {
        let queued = (self.max_open - self.hard_limit) as f64 / factor;
        self.max_open = self.hard_limit + queued.ceil() as usize;
    }

    pub fn next_end(&self) -> Option<Micros> {
        self.running.peek().map(|&Reverse((at, _))| at).or_else(|| self.sharing.as_ref()?.next_end())
    }

    /// Takes in a request, and returns whether it reaches a pod or the activator.
    pub fn arrive(&mut self, request: Request) -> bool {
        self.open += 1;
        if self.route.bypasses_activator() && self.pods.ready.is_empty() {
            self.lose(request);
            return false;
        }
        let direct = match &mut self.rng {
            _ if self.route.proxy_mode => None,
            Some(rng) => rng.choice(&self.pods.ready).copied(),
            None => self.pods.least_loaded(),
        };
        match direct.filter(|&pod| !self.overflows_at(pod)).or_else(|| self.pod_with_permit()) {
            Some(pod) => self.send(request, pod, request.start),
            None if self.held.len() < MAX_HELD => self.held.push_back(request),
            None => self.drop_request(request),
        }
        true
    }

    /// The sidecars' limits on overflowed requests are taken as one sum.
    fn overflows_at(&self, pod: PodId) -> bool {
        self.overflow
            && self.pods.all[pod].open >= self.hard_limit
            && self.held.len() < MAX_HELD.min(MAX_OVERFLOWED * self.pods.ready.len())
    }

    /// Ends the request that is due at `next_end`.
    pub fn end(&mut self) {
        if let Some(Reverse((now, pod))) = self.running.pop() {
            self.open -= 1;
            self.release_permit(pod, now);
        } else if let Some((now, pod, request)) = self.sharing.as_mut().and_then(Sharing::end) {
            match now.saturating_sub(request.start + request.duration) {
                wait if wait > self.timeout => self.lose(request),
                wait => {
                    self.open -= 1;
                    self.count_wait(request, wait);
                }
            }
            self.release_permit(pod, now);
        }
    }

    fn release_permit(&mut self, pod: PodId, now: Micros) {
        self.pods.close_request(pod);
        self.expire_at(pod, now);
        if let Some(next) = self.pods.all[pod].queue.pop_front() {
            self.run(next, pod, now);
        }
        self.release(now);
    }

    /// Sends held requests to the pods that have room.
    pub fn release(&mut self, now: Micros) {
        while let Some(late) = self.held.pop_front_if(|request| now - request.start > self.timeout) {
            self.drop_request(late);
        }
        while !self.held.is_empty()
            && let Some(pod) = self.pod_with_permit()
            && let Some(request) = self.held.pop_front()
        {
            self.send(request, pod, now);
        }
    }

    /// Drops the requests at pods whose time is up.
    pub fn expire(&mut self, now: Micros) {
        for (pod, late) in self.sharing.as_mut().map(|it| it.expire(now, self.timeout)).unwrap_or_default() {
            self.lose(late);
            self.release_permit(pod, now);
        }
        if self.open > self.running.len() + self.held.len() {
            (0..self.pods.all.len()).for_each(|pod| self.expire_at(pod, now));
        }
    }

    fn expire_at(&mut self, pod: PodId, now: Micros) {
        while let Some(late) = self.pods.all[pod].queue.pop_front_if(|it| now - it.start > self.timeout) {
            self.pods.close_request(pod);
            self.drop_request(late);
        }
    }

    /// The requests that the activator holds.
    pub fn held(&self) -> u32 {
        self.held.len() as u32
    }

    /// What our proxies would tell of the time since the last call: all delays, and what waits at the pods.
    pub fn measure(&mut self, now: Micros) -> Waits {
        let (since, max_wait) = (std::mem::replace(&mut self.measured_until, now), self.max_wait);
        let late_by = |time| self.held.partition_point(|request| request.start + max_wait < time) as u32;
        let mut waits = Waits {
            delayed: std::mem::take(&mut self.delayed) + late_by(now) - late_by(since),
            harm: Harm { lost: std::mem::take(&mut self.lost), ..Harm::default() },
            ..Waits::NONE
        };
        if self.open > self.running.len() + self.held.len() {
            for request in self.pods.all.iter().flat_map(|pod| &pod.queue) {
                waits.waiting += 1;
                waits.delayed += u32::from((since..now).contains(&(request.start + max_wait)));
            }
        }
        waits
    }

    fn pod_with_permit(&mut self) -> Option<PodId> {
        self.pods.least_loaded().filter(|&pod| self.pods.all[pod].open < self.permits_per_pod)
    }

    fn send(&mut self, request: Request, pod: PodId, now: Micros) {
        let open = self.pods.all[pod].open;
        if open >= self.max_open {
            return self.drop_request(request);
        }
        self.pods.open_request(pod);
        if open < self.hard_limit {
            self.run(request, pod, now)
        } else {
            self.pods.all[pod].queue.push_back(request)
        }
    }

    fn run(&mut self, request: Request, pod: PodId, now: Micros) {
        self.delayed += u32::from((self.measured_until..now).contains(&(request.start + self.max_wait)));
        if let Some(sharing) = &mut self.sharing {
            return sharing.run(request, pod, now);
        }
        self.count_wait(request, now - request.start);
        self.running.push(Reverse((now + request.duration, pod)));
    }

    fn count_wait(&mut self, request: Request, wait: Micros) {
        if wait > 0 && request.start >= self.counted_from {
            self.waits.push(wait);
        }
    }

    /// A proxy refuses the request, or gives up on it.
    fn drop_request(&mut self, request: Request) {
        self.lost += 1;
        self.delayed += u32::from(request.start + self.max_wait >= self.measured_until);
        self.lose(request);
    }

    fn lose(&mut self, request: Request) {
        self.open -= 1;
        self.dropped += u64::from(request.start >= self.counted_from);
    }
}
