//! An activator's reports, as Knative frames them: protobuf in a WebSocket's binary frames.

use std::ops::RangeInclusive;

use prost::Message;

use super::stats::Stat;
use crate::autoscaler::sample::{Load, Waits};
use crate::autoscaler::time::Second;
use crate::revision::RevisionId;

/// Stands in the place of an activator's name, in the reports by which a daemon tests the path to itself.
pub const PROBE_SENDER: &str = "burstscale-probe";
/// Knative's activator puts all of a second's reports in one frame, at about 100 bytes each.
pub const MAX_FRAME: usize = 4 << 20;
/// More reports than fit a frame at their usual size. An empty report is 2 bytes on the wire, and many times that
/// once decoded.
const MAX_REPORTS_PER_FRAME: usize = 65_536;
/// An activator's name may be as long as a pod's.
const MAX_NAME: usize = 253;
/// Knative's activator subtracts a first request that it has reported, and so can end as low as -1.
/// No one activator holds a million requests, or takes as many in a second.
const PLAUSIBLE: RangeInclusive<f64> = -1.0..=1e6;

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub id: RevisionId,
    pub activator: String,
    pub load: Load,
    /// Only our own activator measures these.
    pub waits: Option<Waits>,
    /// When the autoscaler that forwards it took it, by that machine's clock.
    pub stamp: Option<Second>,
}

#[derive(Message)]
struct Frame {
    /// The entries are decoded one by one, so that a bad one costs no other.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    entries: Vec<bytes::Bytes>,
}

/// A [`Frame`] that takes no memory.
#[derive(Message)]
struct Count {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<()>,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    namespace: String,
    #[prost(string, tag = "2")]
    revision: String,
    #[prost(message, optional, tag = "3")]
    stat: Option<Stat>,
}

pub fn encode(reports: &[Report]) -> Vec<u8> {
    let entry = |Report { id, activator, load, waits, stamp }: &Report| {
        let stat = Stat {
            pod_name: activator.clone(),
            concurrency: load.concurrency,
            rps: load.rps,
            timestamp: stamp.map_or(0, |it| it.0),
            waits: waits.map(Into::into),
            ..Stat::default()
        };
        Entry { namespace: id.namespace.to_string(), revision: id.name.to_string(), stat: Some(stat) }
    };
    Frame { entries: reports.iter().map(|report| entry(report).encode_to_vec().into()).collect() }
        .encode_to_vec()
}

/// Each report, or `None` in the place of one that makes no sense.
pub fn decode(frame: bytes::Bytes) -> Option<impl Iterator<Item = Option<Report>>> {
    Count::decode(&*frame).ok().filter(|it| it.entries.len() <= MAX_REPORTS_PER_FRAME)?;
    Some(Frame::decode(frame).ok()?.entries.into_iter().map(|entry| {
        let Entry { namespace, revision, stat } = Entry::decode(entry).ok()?;
        let stat = stat.filter(|stat| stat.pod_name.len() <= MAX_NAME)?;
        let value = |number: f64| PLAUSIBLE.contains(&number).then_some(number.max(0.0));
        Some(Report {
            id: RevisionId::new(&namespace, &revision).ok()?,
            activator: stat.pod_name,
            load: Load::checked(value(stat.concurrency)?, value(stat.rps)?).ok()?,
            waits: stat.waits.map(Waits::from),
            stamp: (stat.timestamp != 0).then_some(Second(stat.timestamp)),
        })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_that_makes_no_sense_costs_no_other() {
        let report = |concurrency| Report {
            id: "shop/app".parse().unwrap(),
            activator: "a".to_owned(),
            load: Load { concurrency, rps: 2.0 },
            waits: Some(Waits { waiting: 3, ..Waits::NONE }),
            stamp: Some(Second(1_798_352_328)),
        };
        let frame = encode(&[report(f64::NAN), report(7.5), report(-0.4)]);
        assert_eq!(
            Vec::from_iter(decode(frame.into()).unwrap()),
            [None, Some(report(7.5)), Some(report(0.0))]
        );
        let junk = encode(&[f64::INFINITY, f64::NEG_INFINITY, -1.5, 2e6].map(report));
        assert_eq!(Vec::from_iter(decode(junk.into()).unwrap()), [None, None, None, None]);
    }

    #[test]
    fn a_frame_of_too_many_entries_is_refused_whole() {
        let entries = |count| decode([0x0a, 0].repeat(count).into()).map(Iterator::count);
        assert_eq!([65_536, 65_537].map(entries), [Some(65_536), None]);
    }
}
