//! What was forecast and asked for during the last lead, which tells the pods that would be ready now.

use serde::{Deserialize, Serialize};

/// The lead is cut into this many parts.
const PARTS: usize = 4;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Asked {
    /// The forecast, in seats.
    pub seats: f64,
    /// The pods of the reaction alone, and with the standby and the timers.
    pub reacting: f64,
    pub planned: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pipeline {
    /// Oldest first: each part's first forecast, and its fewest pods.
    parts: [Asked; PARTS + 1],
    /// The age of the newest part, in seconds.
    filled: f64,
}

impl Pipeline {
    /// As after a long time with these pods and no demand.
    pub fn resting(planned: f64) -> Self {
        Self { parts: [Asked { planned, ..Asked::default() }; PARTS + 1], filled: 0.0 }
    }

    /// Takes in one second.
    pub fn push(&mut self, asked: Asked, lead: f64) {
        self.filled += 1.0;
        while self.filled >= lead / PARTS as f64 {
            self.filled = (self.filled - lead / PARTS as f64).min(1.0);
            self.parts.rotate_left(1);
            self.parts[PARTS] = asked;
        }
        self.parts[PARTS] = self.parts[PARTS].least(asked);
    }

    /// The forecast that was made for this second, and the pods that have been asked for throughout a lead.
    pub fn ready(&self) -> Asked {
        self.parts.into_iter().fold(self.parts[0], Asked::least)
    }
}

impl Asked {
    fn least(self, later: Self) -> Self {
        Self { reacting: self.reacting.min(later.reacting), planned: self.planned.min(later.planned), ..self }
    }
}
