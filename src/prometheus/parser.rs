//! Chosen metrics from any Prometheus or OpenMetrics text.
//!
//! The wanted names are searched for as the response streams past, and only their lines are parsed. That is far
//! cheaper than parsing the response, and a large response takes no memory.

use std::collections::BTreeMap;

use memchr::memmem::Finder;
use prometheus_scraper::borrowed::MetricValue;
use prometheus_scraper::{TextFormat, text_parse_family};

use crate::autoscaler::sample::{Failure, Load, PodLoad, Reason, checked};
use crate::autoscaler::settings::{Labels, LoadMetrics, Preset, Selector};

/// A wanted line may be this long; others may be any length.
const MAX_LINE: usize = 64 << 10;
const MAX_SERIES: usize = 20_000;

pub struct FilteringParser<'a> {
    parsed: ParsedSeries<'a>,
    /// For each name, the part that its family's name has too.
    stems: Vec<Finder<'a>>,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    /// A fault in one metric is kept for whoever asks for that metric, and the rest of the response is read.
    is_tolerant: bool,
}

/// What a response has of the wanted names.
pub struct ParsedSeries<'a> {
    names: &'a [String],
    /// The response's first line that is not blank, to tell a wrong format from a wrong name.
    opening: String,
    /// The values, by index in `names` and by labels. OpenMetrics may repeat a series, oldest point first.
    pub series: BTreeMap<(usize, Labels), f64>,
    /// Each metric's type, by index in `names`, if the response has said it.
    types: Vec<Option<Type>>,
    /// Each faulty metric's failure, by index in `names`.
    faults: BTreeMap<usize, Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Type {
    /// A gauge, or of no known type.
    Level,
    /// A metric that only ever grows, with the response's word for its type.
    Cumulative(&'static str),
}

/// Each cumulative type, and what its series' names may add to its own.
const CUMULATIVE: [(&str, &[&str]); 3] = [
    ("counter", &["_total", "_created"]),
    ("histogram", &["_sum", "_count", "_bucket", "_created"]),
    ("summary", &["_sum", "_count", "_created"]),
];

impl<'a> FilteringParser<'a> {
    pub fn new(names: &'a [String]) -> Self {
        let (opening, series, faults) = Default::default();
        let parsed = ParsedSeries { names, opening, series, types: vec![None; names.len()], faults };
        let stem = |name: &'a String| {
            let mut suffixes = CUMULATIVE.iter().flat_map(|(_, all)| *all);
            Finder::new(suffixes.find_map(|suffix| name.strip_suffix(*suffix)).unwrap_or(name.as_str()))
        };
        Self { parsed, stems: names.iter().map(stem).collect(), partial: Vec::new(), is_tolerant: false }
    }

    pub fn tolerant(names: &'a [String]) -> Self {
        Self { is_tolerant: true, ..Self::new(names) }
    }

    pub fn push(&mut self, mut chunk: &[u8]) -> Result<(), Failure> {
        while !self.partial.is_empty() || self.parsed.opening.is_empty() {
            let Some(end) = memchr::memchr(b'\n', chunk) else { break };
            self.keep(&chunk[..end]);
            self.flush()?;
            chunk = &chunk[end + 1..];
        }
        let (lines, rest) = chunk.split_at(start_of_last_line(chunk));
        let mut hits = Vec::from_iter(self.stems.iter().flat_map(|stem| stem.find_iter(lines)));
        hits.sort_unstable();
        let mut unread = 0;
        for hit in hits {
            if hit >= unread {
                let end = memchr::memchr(b'\n', &lines[hit..]).map_or(lines.len(), |length| hit + length);
                self.line(&lines[start_of_last_line(&lines[..hit])..end])?;
                unread = end + 1;
            }
        }
        self.keep(rest);
        Ok(())
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = MAX_LINE + 1 - self.partial.len();
        self.partial.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn flush(&mut self) -> Result<(), Failure> {
        let line = std::mem::take(&mut self.partial);
        self.line(&line)
    }

    fn line(&mut self, line: &[u8]) -> Result<(), Failure> {
        let (parsed, too_long) = (&mut self.parsed, line.len() > MAX_LINE);
        let line = line.trim_ascii();
        if parsed.opening.is_empty() {
            parsed.opening = String::from_utf8_lossy(line).into_owned();
        }
        if let Some(comment) = line.strip_prefix(b"#") {
            parsed.note_type(comment);
            return Ok(());
        }
        let after = |name: &String| {
            line.strip_prefix(name.as_bytes())
                .filter(|rest| matches!(rest.first(), None | Some(b'{' | b' ' | b'\t')))
        };
        let found = parsed.names.iter().enumerate().find_map(|(index, name)| Some((index, after(name)?)));
        let Some((index, rest)) = found.filter(|(index, _)| !parsed.faults.contains_key(index)) else {
            return Ok(());
        };
        match parsed.add(index, rest, too_long) {
            Err(fault) if self.is_tolerant => {
                parsed.series.retain(|(of, _), _| *of != index);
                parsed.faults.insert(index, fault);
                Ok(())
            }
            result => result,
        }
    }

    /// A response in the right format may have none of the wanted series.
    pub fn finish(mut self) -> Result<ParsedSeries<'a>, Failure> {
        self.flush()?;
        let wrong_format = self.parsed.series.is_empty().then(|| wrong_format_failure(&self.parsed.opening));
        wrong_format.flatten().map_or(Ok(self.parsed), Err)
    }
}

impl ParsedSeries<'_> {
    fn add(&mut self, index: usize, rest: &[u8], too_long: bool) -> Result<(), Failure> {
        let name = &self.names[index];
        if too_long || self.series.len() == MAX_SERIES {
            let limits = format!("{name} has a line over {MAX_LINE} bytes, or there are {MAX_SERIES} series");
            return Err(Failure::new(Reason::TooLarge, limits));
        }
        let rest = String::from_utf8_lossy(rest);
        let (labels, value) = sample(name, &rest)
            .ok_or_else(|| Failure::new(Reason::Malformed, format!("cannot read the line {name}{rest}")))?;
        self.series.insert((index, labels), value);
        Ok(())
    }

    fn note_type(&mut self, comment: &[u8]) {
        let Some(rest) = comment.trim_ascii_start().strip_prefix(b"TYPE") else { return };
        let mut words = rest.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let (Some(family), Some(word)) = (words.next(), words.next()) else { return };
        let cumulative = CUMULATIVE.iter().find(|(kind, _)| word.eq_ignore_ascii_case(kind.as_bytes()));
        for (name, known) in self.names.iter().zip(&mut self.types) {
            match (name.as_bytes().strip_prefix(family), cumulative) {
                (Some(b""), None) => *known = Some(Type::Level),
                (Some(b""), Some((word, _))) => *known = Some(Type::Cumulative(word)),
                // A family of its own name has the last word.
                (Some(suffix), Some((word, all))) if all.iter().any(|it| it.as_bytes() == suffix) => {
                    known.get_or_insert(Type::Cumulative(word));
                }
                _ => {}
            }
        }
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|it| it == name)
    }

    /// The response's word for the metric's type, if that only ever grows.
    pub fn cumulative_type(&self, name: &str) -> Option<&'static str> {
        match self.types[self.index_of(name)?]? {
            Type::Cumulative(word) => Some(word),
            Type::Level => None,
        }
    }

    /// The series that `selector` matches, in the order of their labels.
    pub fn select(&self, selector: &Selector) -> Result<Vec<(&Labels, f64)>, Failure> {
        self.select_with(selector, checked)
    }

    /// As `select`, where `check` gives each number's value.
    pub fn select_with(
        &self,
        selector: &Selector,
        check: impl Fn(f64) -> Result<f64, Failure>,
    ) -> Result<Vec<(&Labels, f64)>, Failure> {
        let Some(index) = self.index_of(&selector.name) else { return Ok(Vec::new()) };
        if let Some(fault) = self.faults.get(&index) {
            return Err(fault.clone());
        }
        let named = self.series.range((index, Labels::new())..(index + 1, Labels::new()));
        let matched = named.filter(|((_, labels), _)| selector.matches(labels));
        matched.map(|((_, labels), &value)| Ok((labels, check(value)?))).collect()
    }

    pub fn lacks(&self, selector: &Selector, advice: &str) -> Failure {
        let missing = || Failure::new(Reason::MissingMetric, format!("the page has no {selector}{advice}"));
        wrong_format_failure(&self.opening).unwrap_or_else(missing)
    }

    /// Whether the server's missing gauges are 0. They are not if it has taken on a request and still shows none.
    fn may_lack_gauges(&self, preset: &Preset) -> Result<bool, Failure> {
        let Some(first_use) = &preset.absent_until_used else { return Ok(false) };
        let series = |name| self.select(&Selector::of_name(name));
        let sum = |name| Ok::<f64, Failure>(series(name)?.iter().map(|(_, value)| value).sum());
        let shows_a_gauge = preset.gauges().any(|name| series(name).is_ok_and(|it| !it.is_empty()));
        let is_from_the_server = self.opening.is_empty() || self.opening.contains(first_use.prefix);
        Ok(is_from_the_server && (shows_a_gauge || sum(first_use.requests)? <= sum(first_use.failures)?))
    }

    /// The sum of the series that any selector matches. Each must match one, or load would go missing.
    pub fn load(&self, metrics: &LoadMetrics) -> Result<PodLoad, Failure> {
        let group_label = metrics.preset.and_then(|it| it.one_series_per);
        let optional = metrics.preset.map(|it| it.optional_metrics).unwrap_or_default();
        let may_be_absent = metrics.preset.map_or(Ok(false), |preset| self.may_lack_gauges(preset))?;
        let mut counted = BTreeMap::new();
        for selector @ Selector { name, .. } in &metrics.selectors {
            let series = self.select(selector)?;
            if let Some(word) = self.cumulative_type(name) {
                let detail = format!(
                    "the page says that {name} is of a {word}; load-metrics needs gauges, such as the requests in flight"
                );
                return Err(Failure::new(Reason::WrongType, detail));
            }
            if series.is_empty() && !may_be_absent && !optional.contains(&&**name) {
                return Err(self.lacks(selector, ""));
            }
            for (labels, value) in series {
                let group = group_label.map_or((Some(labels), None), |label| (None, labels.get(label)));
                let largest = counted.entry((name, group)).or_insert(value);
                *largest = value.max(*largest);
            }
        }
        // The sum is the load in whichever metric the revision scales on.
        let sum = counted.values().sum();
        Ok(PodLoad::new(Load::checked(sum, sum)?, Load::default()))
    }
}

fn start_of_last_line(text: &[u8]) -> usize {
    memchr::memrchr(b'\n', text).map_or(0, |end| end + 1)
}

/// Parses one line, given as its name and the rest.
fn sample(name: &str, rest: &str) -> Option<(Labels, f64)> {
    // The format allows blanks before the labels, and the parser does not.
    let rest = Some(rest.trim_start()).filter(|rest| rest.starts_with('{')).unwrap_or(rest);
    let line = format!("{name}{rest}\n");
    let metric = text_parse_family(&line, TextFormat::Prometheus).ok()?.metric.pop()?;
    let MetricValue::Untyped(value) = metric.value else { return None };
    let labels = metric.label.into_iter().map(|label| (label.name.into_owned(), label.value.into_owned()));
    Some((labels.collect(), value.as_f64()))
}

/// The failure for text, such as HTML, that does not open as a metrics response does.
pub fn wrong_format_failure(text: &str) -> Option<Failure> {
    let opening = text.trim_start().lines().next()?;
    let (name, rest) = opening.split_at(opening.find(['{', ' ', '\t']).unwrap_or(opening.len()));
    let is_metrics = opening.starts_with('#') || sample(name, rest).is_some();
    (!is_metrics)
        .then(|| Failure::new(Reason::Malformed, format!("not a metrics page: it starts with {opening}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(selectors: &[&str], text: &str) -> Result<f64, Reason> {
        read_by(&LoadMetrics::parse("", selectors.iter().copied()).unwrap().unwrap(), text)
    }

    /// The same whatever size the chunks are.
    fn read_by(metrics: &LoadMetrics, text: &str) -> Result<f64, Reason> {
        let [whole, dripped] = [usize::MAX, 3].map(|size| {
            let mut parser = FilteringParser::new(&metrics.names);
            let pushed = text.as_bytes().chunks(size).try_for_each(|chunk| parser.push(chunk));
            pushed
                .and_then(|()| parser.finish()?.load(metrics))
                .map(|load| load.total.concurrency)
                .map_err(|failure| failure.reason)
        });
        assert_eq!(whole, dripped);
        whole
    }

    #[test]
    fn sums_every_series_of_the_wanted_names_only() {
        let text = "# HELP llm:busy x\r\nllm:busy{m=\"a,b=c} 9\"} 1.0\r\n  llm:busy {m=\"\\\"\",} 2 1700000000000\n\
                    llm:busy_total 50\nbroken{\nqueued\t4e0 1.5 # {id=\"7\"} 99";
        assert_eq!(read(&["llm:busy", "queued"], text), Ok(7.0));
    }

    #[test]
    fn a_series_counts_once_if_any_selector_matches_it() {
        let text = "a{rank=\"0\"} 10\na{rank=\"1\"} 20\na{rank=\"2\"} NaN\n";
        assert_eq!(read(&["a{rank='0'}"], text), Ok(10.0));
        assert_eq!(read(&["a{rank='0'}", "a{rank!='2'}"], text), Ok(30.0));
        assert_eq!(read(&["a{rank='0'}", "a{rank='3'}"], text), Err(Reason::MissingMetric));
    }

    fn read_as(preset: &str, text: &str) -> Result<f64, Reason> {
        read_by(&LoadMetrics::of_preset((Preset::RULE.parse)(preset).unwrap()), text)
    }

    #[test]
    fn sglangs_ranks_count_once_for_each_data_parallel_group() {
        let load = |series: &[&str]| {
            let running = String::from_iter(series.iter().map(|it| format!("sglang:num_running_reqs{it}\n")));
            read_as("SGLang", &format!("{running}sglang:num_queue_reqs 1\n").replace('\'', "\""))
        };
        assert_eq!(load(&["{tp_rank='0'} 10", "{tp_rank='1'} 10"]), Ok(11.0));
        assert_eq!(load(&["{tp_rank='0',dp_rank='0'} 10", "{tp_rank='1',dp_rank='1'} 10"]), Ok(21.0));
        assert_eq!(load(&["{priority=''} 10", "{priority='1'} 6", "{priority='2'} 4"]), Ok(11.0));
    }

    #[test]
    fn sglangs_prefill_and_decode_queues_are_load() {
        for queue in [
            "prefill_bootstrap",
            "prefill_prealloc",
            "prefill_inflight",
            "decode_prealloc",
            "decode_transfer",
            "grammar",
        ] {
            let text = format!("sglang:num_queue_reqs 1\nsglang:num_{queue}_queue_reqs 20\n");
            assert_eq!(read_as("sglang", &text), Err(Reason::MissingMetric));
            assert_eq!(read_as("sglang", &(text + "sglang:num_running_reqs 2\n")), Ok(23.0));
        }
    }

    #[test]
    fn tgi_without_gauges_is_idle_only_until_it_takes_on_a_request() {
        for (text, expected) in [
            ("", Ok(0.0)),
            ("# TYPE tgi_request_count counter\ntgi_request_count 1\ntgi_queue_size 1\n", Ok(1.0)),
            ("tgi_batch_current_size 4\ntgi_queue_size 1\n", Ok(5.0)),
            ("tgi_request_count 2\ntgi_request_failure{err=\"validation\"} 2\n", Ok(0.0)),
            ("tgi_request_count 90\ntgi_request_success 50\n", Err(Reason::MissingMetric)),
            ("vllm:num_requests_running 9\n", Err(Reason::MissingMetric)),
        ] {
            assert_eq!(read_as("tgi", text), expected, "{text}");
        }
    }

    #[test]
    fn a_repeated_series_counts_once_at_its_latest_point() {
        assert_eq!(read(&["a"], "a{x=\"1\",y=\"2\"} 1 10\na{y=\"2\",x=\"1\"} 3 11\na 5\n# EOF\n"), Ok(8.0));
    }

    #[test]
    fn a_metric_that_only_grows_is_no_load() {
        for (name, types) in [
            ("a_total", "# TYPE a_total counter"),
            ("a_total", "#\tTYPE  a counter\r"),
            ("a_count", "# TYPE a histogram"),
            ("a_sum", "# TYPE a summary"),
            ("a", "# TYPE a summary"),
        ] {
            assert_eq!(read(&[name], &format!("{types}\n{name} 70000\n")), Err(Reason::WrongType), "{types}");
        }
        for types in ["# TYPE a_count gauge\n# TYPE a histogram", "# TYPE a counter", "# TYPE a_c summary"] {
            assert_eq!(read(&["a_count"], &format!("{types}\na_count 7\n")), Ok(7.0), "{types}");
        }
    }

    #[test]
    fn each_fault_has_its_reason() {
        let long = format!("a{{x=\"{}\"}} 1\nb 1\n", "x".repeat(MAX_LINE));
        for (text, reason) in [
            ("a 1\n", Reason::MissingMetric),
            ("", Reason::MissingMetric),
            ("<html>a 1</html>", Reason::Malformed),
            ("a one\nb 1\n", Reason::Malformed),
            ("a NaN\nb 1\n", Reason::InvalidValue),
            ("a +Inf\nb 1\n", Reason::InvalidValue),
            ("a -1\nb 5\n", Reason::InvalidValue),
            (&long, Reason::TooLarge),
        ] {
            assert_eq!(read(&["a", "b"], text), Err(reason), "{text:.20}");
        }
        assert_eq!(read(&["b"], &long), Ok(1.0));
    }
}
