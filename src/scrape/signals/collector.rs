//! The signals and the load at one metrics endpoint of one pod.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::latest::{Latest, SignalResult};
use crate::autoscaler::sample::{Failure, Load, PodLoad, Reason, checked};
use crate::autoscaler::settings::{LoadMetrics, PodMetric};
use crate::autoscaler::signal::{Counters, combine, value_of};
use crate::prometheus::parser::{FilteringParser, ParsedSeries};

/// All that is wanted of a metrics endpoint.
#[derive(PartialEq)]
pub struct Plan {
    pub signals: Vec<(Arc<str>, PodMetric)>,
    pub load: Option<Arc<LoadMetrics>>,
    pub timeout: Duration,
}

/// Keeps each signal's latest value, from the responses that the endpoint's scraper hands over.
pub struct SignalCollector {
    pub plan: Plan,
    /// The names of the plan's metrics, each once.
    names: Vec<String>,
    began: Instant,
    state: Mutex<State>,
}

struct State {
    /// Whether the current scrape's response has been read.
    was_read: bool,
    /// Each signal's state, in the order of the plan.
    signals: Vec<(Latest, Counters)>,
    load: Latest,
}

impl SignalCollector {
    pub fn new(plan: Plan) -> Self {
        let mut names = plan.load.as_ref().map(|load| load.names.clone()).unwrap_or_default();
        names.extend(plan.signals.iter().map(|(_, it)| it.selector.name.clone()));
        names.sort();
        names.dedup();
        let latest = || Latest::new(plan.timeout + Duration::from_secs(1));
        let signals = plan.signals.iter().map(|_| (latest(), Counters::default())).collect();
        let state = State { was_read: false, signals, load: latest() };
        Self { plan, names, began: Instant::now(), state: Mutex::new(state) }
    }

    pub fn parser(&self) -> FilteringParser<'_> {
        FilteringParser::tolerant(&self.names)
    }

    /// Takes the signals' values, and gives the load. A fault in one metric costs none of the others.
    pub fn read(&self, parsed: &ParsedSeries) -> Result<PodLoad, Failure> {
        let mut state = self.state.lock();
        state.was_read = true;
        for ((_, metric), (latest, counters)) in self.plan.signals.iter().zip(&mut state.signals) {
            latest.put(value(metric, parsed, counters, self.began.elapsed()));
        }
        let load = self.plan.load.as_ref().map_or(Ok(PodLoad::default()), |load| parsed.load(load));
        state.load.put(load.clone().map(|it| Some(it.total.concurrency)));
        load
    }

    /// Called after each scrape, with its failure if it had one.
    pub fn conclude(&self, failure: Option<&Failure>) {
        let mut state = self.state.lock();
        if let (false, Some(failure)) = (std::mem::take(&mut state.was_read), failure) {
            state.signals.iter_mut().for_each(|(latest, _)| latest.put(Err(failure.clone())));
            state.load.put(Err(failure.clone()));
        }
    }

    pub(super) fn latest_load(&self) -> SignalResult {
        self.state.lock().load.get()
    }

    /// The pod's load, from its sidecar's answer and this endpoint's gauges. Either stands in for the other.
    ///
    /// The gauges can only raise the sidecar's count, as when one request is a batch of several. They count for the
    /// share of the second in which a request may have been open, so one that is stuck keeps no idle pod.
    pub fn join(&self, sidecar: Result<PodLoad, Failure>) -> Result<PodLoad, Failure> {
        match (sidecar, self.latest_load()) {
            (Ok(mut load), Ok(Some(gauge))) => {
                let open = load.total.concurrency;
                load.total.concurrency = open.max(gauge * open.min(1.0));
                // The app has a queue of its own, which the sidecar does not see.
                Ok(load.with_waits(None))
            }
            // An activator may have sent each request, and none may count twice.
            (Err(_), Ok(Some(gauge))) => Load::checked(gauge, gauge).map(|total| PodLoad::new(total, total)),
            (sidecar, _) => sidecar,
        }
    }

    /// The signal's latest result, or `None` if it is not read from this endpoint.
    pub(super) fn latest(&self, signal: &str) -> Option<SignalResult> {
        let index = self.plan.signals.iter().position(|(name, _)| &**name == signal)?;
        Some(self.state.lock().signals[index].0.get())
    }
}

fn value(metric: &PodMetric, parsed: &ParsedSeries, counters: &mut Counters, now: Duration) -> SignalResult {
    let PodMetric { selector, .. } = metric;
    let series = parsed.select_with(selector, |number| {
        if metric.rate { checked(number) } else { value_of(number, metric.if_nan) }
    })?;
    if let Some(kind) = parsed.cumulative_type(&selector.name).filter(|_| !metric.rate) {
        let detail = format!("the page says that {} is of a {kind}; set rate: true", selector.name);
        return Err(Failure::new(Reason::WrongType, detail));
    }
    let values = match metric.rate {
        true => counters.rates(now, series.iter().copied()),
        false => Some(series.iter().map(|&(_, value)| value).collect()),
    };
    if series.is_empty() {
        return metric
            .if_absent
            .map(Some)
            .ok_or_else(|| parsed.lacks(selector, "; if-absent can give it a value"));
    }
    values.and_then(|values| combine(metric.combine, &values)).map(checked).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::autoscaler::settings::SignalSource;
    use crate::autoscaler::settings::tests::definition;

    /// What a signal with these keys shows of the last response, one a second, and what the load `busy` comes to.
    async fn shown(keys: &str, endpoints: &[&str]) -> (Result<Option<f64>, Reason>, Result<f64, Reason>) {
        let definition = definition("", "", 0).with("signals", &format!("{{name: s, target: 1, {keys}}}"));
        let SignalSource::Metric(metric) = definition.unwrap().resolve().unwrap().signals.remove(0).source
        else {
            panic!("{keys}")
        };
        let load = LoadMetrics::parse("", ["busy"]).unwrap().map(Arc::new);
        let collector = SignalCollector::new(Plan {
            signals: vec![("s".into(), metric)],
            load,
            timeout: Duration::from_secs(1),
        });
        let mut load = Ok(PodLoad::default());
        for text in endpoints {
            tokio::time::advance(Duration::from_secs(1)).await;
            let mut parser = collector.parser();
            load = parser.push(text.as_bytes()).and_then(|()| collector.read(&parser.finish()?));
            collector.conclude(load.as_ref().err());
        }
        let load = load.map(|it| it.total.concurrency);
        (collector.latest("s").unwrap().map_err(|it| it.reason), load.map_err(|it| it.reason))
    }

    #[tokio::test(start_paused = true)]
    async fn a_fault_in_a_signals_metric_is_not_the_loads_nor_the_other_way_round() {
        for (line, reason) in [
            ("m NaN", Reason::InvalidValue),
            ("m one", Reason::Malformed),
            ("# TYPE m counter\nm 5", Reason::WrongType),
            ("other 5", Reason::MissingMetric),
            (&String::from_iter((0..20_001).map(|n| format!("m{{n=\"{n}\"}} 1\n"))), Reason::TooLarge),
        ] {
            assert_eq!(shown("metric: m", &[&format!("# \n{line}\nbusy 3")]).await, (Err(reason), Ok(3.0)));
        }
        assert_eq!(shown("metric: m", &["m 5\nbusy one"]).await, (Ok(Some(5.0)), Err(Reason::Malformed)));
    }

    #[test]
    fn a_gauge_only_adds_to_a_sidecars_load_while_requests_are_open() {
        let load = LoadMetrics::parse("", ["busy"]).unwrap().map(Arc::new);
        let collector =
            SignalCollector::new(Plan { signals: Vec::new(), load, timeout: Duration::from_hours(1) });
        let joined = |text: &str, open: Option<f64>| {
            let mut parser = collector.parser();
            collector.conclude(
                parser.push(text.as_bytes()).and_then(|()| collector.read(&parser.finish()?)).err().as_ref(),
            );
            let sidecar =
                open.map(|it| PodLoad { total: Load { concurrency: it, rps: 0.0 }, ..PodLoad::default() });
            collector
                .join(sidecar.ok_or(Failure::new(Reason::Refused, "")))
                .ok()
                .map(|it| it.total.concurrency)
        };
        assert_eq!(
            [0.0, 0.25, 2.0, 40.0].map(|it| joined("busy 32", Some(it))),
            [0.0, 8.0, 32.0, 40.0].map(Some)
        );
        assert_eq!(
            [joined("<html>", Some(3.0)), joined("busy 5", None), joined("<html>", None)],
            [Some(3.0), Some(5.0), None]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn if_absent_stands_only_for_a_series_that_a_real_response_lacks() {
        let keys = "metric: 'm{a=\"1\"}', if-absent: 2";
        for (text, expected) in [
            ("", Ok(Some(2.0))),
            ("m{a=\"2\"} NaN", Ok(Some(2.0))),
            ("m{a=\"1\"} 7", Ok(Some(7.0))),
            ("m{a=\"1\"} NaN", Err(Reason::InvalidValue)),
            ("<html>", Err(Reason::Malformed)),
        ] {
            assert_eq!(shown(keys, &[text]).await.0, expected, "{text}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn if_nan_stands_for_each_series_that_is_nan_and_for_nothing_else() {
        let keys = "metric: m, if-nan: 2";
        assert_eq!(shown(keys, &["m{a=\"1\"} NaN\nm{a=\"2\"} 5"]).await.0, Ok(Some(7.0)));
        assert_eq!(shown(keys, &["m +Inf"]).await.0, Err(Reason::InvalidValue));
    }

    #[tokio::test(start_paused = true)]
    async fn a_rate_joins_its_series_rates_and_bridges_a_scrape_that_failed() {
        let endpoints = ["m{a=\"1\"} 900\nm{a=\"2\"} 0", "<html>", "m{a=\"1\"} 920\nm{a=\"2\"} 60"];
        assert_eq!(shown("metric: m, rate: true", &endpoints[..1]).await.0, Ok(None));
        assert_eq!(shown("metric: m, rate: true", &endpoints).await.0, Ok(Some(40.0)));
        assert_eq!(shown("metric: m, rate: true, combine: max", &endpoints).await.0, Ok(Some(30.0)));
    }
}
