//! Which revisions there are, from when to when, and how often they are scraped.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analysis::advise::history::{DiscoveredRevision, Grid, Matcher, Naming, scrape_interval};
use crate::prometheus::api::Stream;

const MAX_REVISIONS: usize = 100_000;

pub struct SeriesDiscovery {
    naming: &'static Naming,
    windows: Grid,
    found: BTreeMap<Vec<Matcher>, (DiscoveredRevision, Samples)>,
}

/// How many samples a revision has in one window.
#[derive(Clone, Copy, Default)]
struct Samples {
    most: f64,
    /// The lowest count that three windows in a row agree on, which an outage does not give. If the scrape interval
    /// was changed, a step that is finer than the longer interval would make gaps of that time.
    steady: Option<f64>,
}

impl SeriesDiscovery {
    pub fn new(naming: &'static Naming, windows: Grid) -> Self {
        Self { naming, windows, found: BTreeMap::new() }
    }

    pub fn add(&mut self, streams: &[Stream]) {
        let (naming, window) = (self.naming, self.windows.step);
        // The last window ends with the period, less than a step after the grid.
        let asked = self.windows.first..self.windows.last() + window;
        for stream in streams {
            let Some((name, service, matchers)) = naming.identify(stream) else { continue };
            let points = Vec::from_iter(stream.points.iter().filter(|it| asked.contains(&it.0)));
            if points.is_empty() || self.found.len() > MAX_REVISIONS {
                continue;
            }
            let (found, samples) = self.found.entry(matchers.clone()).or_insert_with(|| {
                let (from, until, covered, interval) = (i64::MAX, 0, 0, 0);
                let is_a_version =
                    service.as_ref().is_some_and(|it| naming.is_a_version(stream, &name.revision, it));
                let found = DiscoveredRevision {
                    name,
                    service,
                    is_a_version,
                    naming,
                    matchers,
                    from,
                    until,
                    covered,
                    interval,
                };
                (found, Samples::default())
            });
            for &&(time, count) in &points {
                (found.from, found.until) = (found.from.min(time - window), found.until.max(time));
                found.covered = (found.covered + window).min(found.until - found.from);
                samples.most = count.max(samples.most);
            }
            let steady = points.array_windows().filter_map(|&[a, b, c]| {
                let (least, most) = (a.1.min(b.1).min(c.1), a.1.max(b.1).max(c.1));
                (c.0 - a.0 == 2 * window && most - least <= 1.0).then_some(most)
            });
            samples.steady = steady.chain(samples.steady).reduce(f64::min);
        }
    }

    pub fn finish(self) -> Result<Vec<DiscoveredRevision>, String> {
        if self.found.len() > MAX_REVISIONS {
            return Err(format!("there are more revisions than the limit of {MAX_REVISIONS}; add --label"));
        }
        let (window, most_of_all) =
            (self.windows.step, self.found.values().map(|it| it.1.most).fold(0.0, f64::max));
        let with_interval = |(found, Samples { most, steady }): (DiscoveredRevision, Samples)| {
            // A revision that covers only two windows may fill neither.
            let samples = if found.covered > 2 * window { steady.unwrap_or(most) } else { most_of_all };
            DiscoveredRevision { interval: scrape_interval(window, samples), ..found }
        };
        Ok(self.found.into_values().map(with_interval).collect())
    }
}

/// Keeps one exporter for each revision: the finest that goes on to the revision's end and covers at least half as
/// much time as the longest. `all` has the finest first.
pub fn one_of_each(mut all: Vec<DiscoveredRevision>) -> Vec<DiscoveredRevision> {
    all.sort_by(|a, b| a.name.cmp(&b.name));
    let best = |sources: &[DiscoveredRevision]| {
        let until = sources.iter().map(|it| it.until).max()?;
        let current = || sources.iter().filter(|it| it.until == until);
        let longest = current().map(|it| it.covered).max()?;
        current().find(|it| 2 * it.covered >= longest).cloned()
    };
    all.chunk_by(|a, b| a.name == b.name).filter_map(best).collect()
}

/// The revisions of each service, from the newest to the oldest, and those that are gone last. Among revisions that
/// began together, the later name is the newer, as Knative numbers them.
pub fn by_service(mut all: Vec<DiscoveredRevision>) -> Vec<Vec<DiscoveredRevision>> {
    let service =
        |it: &DiscoveredRevision| (it.name.namespace.clone(), it.service.clone().filter(|_| it.is_a_version));
    all.sort_by_cached_key(|it| (service(it), Reverse((it.until, it.from, it.name.clone()))));
    let services = all.chunk_by(|a, b| a.is_a_version && service(a) == service(b));
    let mut services = Vec::from_iter(services.map(<[_]>::to_vec));
    services.sort_by(|a, b| a[0].name.cmp(&b[0].name));
    services
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::advise::history::{Exporter, NAMINGS};

    /// Each source has the revision in these of 100 windows.
    fn chosen(windows: [std::ops::Range<usize>; 3]) -> Exporter {
        let grid = Grid { first: 600, step: 600, points: 100 };
        let found = NAMINGS.iter().zip(windows).flat_map(|(naming, windows)| {
            let labels = [naming.namespace, naming.revision].map(|it| (it.to_owned(), "a".to_owned())).into();
            let mut discovery = SeriesDiscovery::new(naming, grid);
            discovery.add(&[Stream { labels, points: windows.map(|it| (grid.time(it), 20.0)).collect() }]);
            discovery.finish().unwrap()
        });
        let [only] = &one_of_each(found.collect())[..] else { panic!("not one revision") };
        assert_eq!(only.interval, 30);
        only.naming.exporter
    }

    /// Each is a revision, its service, and its samples in each window of 10 minutes, where 0 is none.
    fn found(revisions: &[(&str, &str, &[u8])]) -> Vec<DiscoveredRevision> {
        let (grid, naming) = (Grid { first: 600, step: 600, points: 100 }, &NAMINGS[0]);
        let mut discovery = SeriesDiscovery::new(naming, grid);
        for &(revision, service, counts) in revisions {
            let labels = [(naming.namespace, "n"), (naming.revision, revision), ("service", service)];
            let points = (0..).map(|it| grid.time(it)).zip(counts.iter().map(|&it| f64::from(it)));
            discovery.add(&[Stream {
                labels: labels.map(|(label, value)| (label.to_owned(), value.to_owned())).into(),
                points: points.filter(|it| it.1 > 0.0).collect(),
            }]);
        }
        discovery.finish().unwrap()
    }

    #[test]
    fn the_interval_is_the_longest_that_lasted() {
        let interval = |counts| found(&[("a", "s", counts)])[0].interval;
        assert_eq!(interval(&[4, 10, 10, 10, 25, 40, 41, 40]), 60);
        assert_eq!(interval(&[7, 40, 40, 40, 9, 0, 9, 9, 40, 12]), 15, "those are outages");
    }

    #[test]
    fn a_services_revisions_come_together_with_the_newest_that_is_left_first() {
        let (old, new) = (&[40; 8][..], &[0, 0, 0, 0, 40, 40, 40, 40][..]);
        let undone = &[0, 0, 0, 0, 0, 40][..];
        let all = [
            ("s-1", "s", new),
            ("s-2", "s", old),
            ("s-3", "s", old),
            ("s-4", "s", undone),
            ("t-1", "t", old),
        ];
        // The label alone makes no two workloads one.
        let all = [&all[..], &[("s-worker", "s", old), ("web-1", "s", old)]].concat();
        let names = |service: Vec<DiscoveredRevision>| {
            Vec::from_iter(service.into_iter().map(|it| it.name.revision)).join(" ")
        };
        assert_eq!(
            Vec::from_iter(by_service(found(&all)).into_iter().map(names)),
            ["s-1 s-3 s-2 s-4", "s-worker", "t-1", "web-1"]
        );
    }

    #[test]
    fn a_revision_is_read_from_one_source() {
        assert_eq!(chosen([40..100, 0..100, 0..0]), Exporter::Burstscale);
        assert_eq!(chosen([90..100, 0..100, 0..0]), Exporter::Knative);
        assert_eq!(chosen([0..0, 80..100, 0..80]), Exporter::Knative);
        assert_eq!(chosen([0..90, 0..0, 0..100]), Exporter::KnativeOld);
    }
}
