//! `burstscale/schedules`: bounds that hold only at certain times.

use std::sync::Arc;

use serde::Serialize;

use super::fields::Fields;
use super::rules::{COUNT, Invalid, Rule};
use super::{Key, Shape};
use crate::autoscaler::calendar::{self, Cron, Recurrence};

const KEYS: &[Key] = &[
    Key::new("start", CRON_LINE, "When the schedule begins to hold.").required(),
    Key::new("end", CRON_LINE, "When the schedule stops holding.").required(),
    Key::new("timezone", ZONE, "The time zone of start and end.").default("UTC"),
    Key::new("min-scale", COUNT, "The fewest pods while the schedule holds."),
    Key::new("max-scale", MAX_SCALE, "The most pods while the schedule holds."),
];
const MAX_SCHEDULES: usize = 32;

const CRON_LINE: Rule<String> = Rule {
    allowed: "a cron line of five fields: minute, hour, day of month, month and day of week, with each range from low to high",
    parse: |text| (text.len() <= 512).then(|| text.trim().to_owned()),
};

const ZONE: Rule<String> = Rule {
    allowed: "an IANA time zone, such as Europe/Paris or UTC",
    parse: |text| Some(text.trim().to_owned()),
};

/// A revision's own `max-scale: 0` means no bound, so here it could be read either way.
const MAX_SCALE: Rule<u32> = Rule {
    allowed: "a whole number of at least 1; leave it out for no bound",
    parse: |text| (COUNT.parse)(text).filter(|&pods| pods > 0),
};

#[derive(Clone, Debug, Serialize)]
pub struct Schedule {
    start: String,
    end: String,
    timezone: String,
    pub min_scale: Option<u32>,
    pub max_scale: Option<u32>,
    #[serde(skip)]
    pub recurrence: Arc<Recurrence>,
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        (&self.start, &self.end, &self.timezone) == (&other.start, &other.end, &other.timezone)
            && (self.min_scale, self.max_scale) == (other.min_scale, other.max_scale)
    }
}

impl Schedule {
    pub const SHAPE: Shape = Shape::Section(&[KEYS]);

    pub(super) fn read_all(
        key: &str,
        text: &str,
        revision_max_scale: Option<u32>,
    ) -> Result<Vec<Self>, Invalid> {
        Fields::list(key, text, &Key::names(KEYS), MAX_SCHEDULES)?
            .iter()
            .map(|fields| Self::read(fields, revision_max_scale))
            .collect()
    }

    fn read(fields: &Fields, revision_max_scale: Option<u32>) -> Result<Self, Invalid> {
        let cron = |name| {
            let line = fields.require(name, CRON_LINE)?;
            let with_cause = |cause| fields.invalid(name, format!("{} ({cause})", CRON_LINE.allowed));
            Ok::<_, Invalid>((Cron::parse(&line).map_err(with_cause)?, line))
        };
        let ((opens, start), (closes, end)) = (cron("start")?, cron("end")?);
        let timezone = fields.get("timezone", ZONE)?.unwrap_or_else(|| "UTC".to_owned());
        let zone = calendar::zone(&timezone).ok_or_else(|| fields.invalid("timezone", ZONE.allowed))?;
        let recurrence = Recurrence::new(opens, closes, zone)
            .ok_or_else(|| fields.invalid("end", "other times than those of start"))?;

        let (min_scale, max_scale) = (fields.get("min-scale", COUNT)?, fields.get("max-scale", MAX_SCALE)?);
        match (min_scale, max_scale.into_iter().chain(revision_max_scale).min()) {
            (None, _) if max_scale.is_none() => {
                Err(fields.invalid("min-scale", "a min-scale, a max-scale, or both"))
            }
            (Some(min), Some(max)) if min > max => {
                Err(fields.invalid("min-scale", format!("at most max-scale ({max})")))
            }
            _ => Ok(Self { start, end, timezone, min_scale, max_scale, recurrence: recurrence.into() }),
        }
    }
}
