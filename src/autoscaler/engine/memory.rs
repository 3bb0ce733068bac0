//! Taking what has been learned out of the engine, and putting it back.

use super::Engine;
use crate::autoscaler::memory::{Memory, Watched};
use crate::autoscaler::settings::Metric;
use crate::autoscaler::time::Second;

impl Engine {
    pub fn memory(&self, now: Second) -> Option<Memory> {
        let running = self.running.as_ref()?;
        Some(Memory {
            policy: running.policies.iter().find_map(|computed| computed.policy.learned())?,
            saved_at: running.seen.wall(now),
            metric: self.settings.metric.name().to_owned(),
            watched_seconds: running.watched.seconds_by(now) as f32,
            demand: running.demand.learned(&running.seen),
        })
    }

    /// What was learned in one metric's unit would be misread in another's.
    pub fn forget_unless_in(&mut self, metric: Metric) {
        if let Some(running) = self.running.as_mut().filter(|_| metric != self.settings.metric) {
            running.policies.iter_mut().for_each(|computed| computed.policy.forget());
        }
    }

    pub fn restore(&mut self, now: Second, memory: &Memory) {
        let Some(running) = self.running.as_mut() else { return };
        let wall = running.seen.wall(now);
        if memory.check(&self.settings, wall).is_err() {
            return;
        }
        // A replay shows an odd second to the policies only with the next fact, and the daemon has already.
        if now > running.second {
            running.observe(&self.settings);
        }
        running.watched = Watched { inherited_seconds: memory.watched_by(wall), since: now };
        running.demand.restore(now, &running.seen, &memory.demand);
        running.policies.iter_mut().for_each(|computed| computed.policy.restore(&memory.policy));
    }
}
