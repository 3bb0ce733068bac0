//! A count that falls only once it has not been needed for a while.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct HeldCount {
    pub pods: f64,
    /// The most that were needed since all were, and for how many seconds that has been.
    needed: f64,
    spare_for: f64,
}

impl HeldCount {
    /// Takes in one second. A pod goes once it has been spare for `hold` seconds.
    pub fn follow(&mut self, needed: f64, hold: f64) {
        (self.needed, self.spare_for) = (self.needed.max(needed), self.spare_for + 1.0);
        if self.needed >= self.pods || self.spare_for > hold {
            *self = Self { pods: self.needed, ..Self::default() };
        }
    }
}
