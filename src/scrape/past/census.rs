//! Which revisions there are, from when to when, and how often they are scraped.

use std::collections::BTreeMap;

use crate::wire::past::{Found, Grid, Matcher, Naming, scrape_interval};
use crate::wire::prometheus::Stream;

const MOST_REVISIONS: usize = 100_000;

pub struct Census {
    naming: &'static Naming,
    windows: Grid,
    /// With the most samples that it has in a window.
    found: BTreeMap<Vec<Matcher>, (Found, f64)>,
}

impl Census {
    pub fn new(naming: &'static Naming, windows: Grid) -> Self {
        Self { naming, windows, found: BTreeMap::new() }
    }

    pub fn add(&mut self, streams: &[Stream]) {
        let (naming, window) = (self.naming, self.windows.step);
        let asked = self.windows.first..=self.windows.last();
        for stream in streams {
            let Some((name, service, matchers)) = naming.identify(stream) else { continue };
            let mut points = stream.points.iter().filter(|it| asked.contains(&it.0)).peekable();
            if points.peek().is_none() || self.found.len() > MOST_REVISIONS {
                continue;
            }
            let (found, most) = self.found.entry(matchers.clone()).or_insert_with(|| {
                (
                    Found {
                        name,
                        service,
                        naming,
                        matchers,
                        from: i64::MAX,
                        until: 0,
                        covered: 0,
                        interval: 0,
                    },
                    0.0,
                )
            });
            for &(time, samples) in points {
                (found.from, found.until) = (found.from.min(time - window), found.until.max(time));
                found.covered = (found.covered + window).min(found.until - found.from);
                *most = samples.max(*most);
            }
        }
    }

    pub fn finish(self) -> Result<Vec<Found>, String> {
        if self.found.len() > MOST_REVISIONS {
            return Err(format!("there are more revisions than the limit of {MOST_REVISIONS}; add --label"));
        }
        let (window, most_of_all) =
            (self.windows.step, self.found.values().map(|it| it.1).fold(0.0, f64::max));
        let with_interval = |(found, most): (Found, f64)| {
            // Of two windows, neither need be full.
            let samples = if found.covered > 2 * window { most } else { most_of_all };
            Found { interval: scrape_interval(window, samples), ..found }
        };
        Ok(self.found.into_values().map(with_interval).collect())
    }
}

/// Of a revision's sources that go on to its end, the finest that has at least half as much as the longest.
/// `all` has the finest first.
pub fn one_of_each(mut all: Vec<Found>) -> Vec<Found> {
    all.sort_by(|a, b| a.name.cmp(&b.name));
    let best = |sources: &[Found]| {
        let until = sources.iter().map(|it| it.until).max()?;
        let current = || sources.iter().filter(|it| it.until == until);
        let longest = current().map(|it| it.covered).max()?;
        current().find(|it| 2 * it.covered >= longest).cloned()
    };
    all.chunk_by(|a, b| a.name == b.name).filter_map(best).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::past::{Exporter, NAMINGS};

    /// Each source has the revision in these of 100 windows.
    fn chosen(windows: [std::ops::Range<usize>; 3]) -> Exporter {
        let grid = Grid { first: 600, step: 600, points: 100 };
        let found = NAMINGS.iter().zip(windows).flat_map(|(naming, windows)| {
            let labels = [naming.namespace, naming.revision].map(|it| (it.to_owned(), "a".to_owned())).into();
            let mut census = Census::new(naming, grid);
            census.add(&[Stream { labels, points: windows.map(|it| (grid.time(it), 20.0)).collect() }]);
            census.finish().unwrap()
        });
        let [only] = &one_of_each(found.collect())[..] else { panic!("not one revision") };
        assert_eq!(only.interval, 30);
        only.naming.exporter
    }

    #[test]
    fn a_revision_is_read_from_one_source() {
        assert_eq!(chosen([40..100, 0..100, 0..0]), Exporter::Burstscale);
        assert_eq!(chosen([90..100, 0..100, 0..0]), Exporter::Knative);
        assert_eq!(chosen([0..0, 80..100, 0..80]), Exporter::Knative);
        assert_eq!(chosen([0..90, 0..0, 0..100]), Exporter::KnativeOld);
    }
}
