//! A memory on its way from one autoscaler to the next, through the stored format.

use std::collections::VecDeque;
use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::*;
use crate::analysis::replay::{Replay, Replayed};
use crate::autoscaler::memory::{MAX_AGE, Unusable};
use crate::autoscaler::sample::Load;
use crate::autoscaler::scaling::{Decision, Observation, Start};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::settings::tests::definition;
use crate::autoscaler::{Autoscaler, Fact, Input, Options};
use crate::recording::{self, Event, Line, Reader};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/state/v1.json");
/// A Unix time on the hour.
const EPOCH: i64 = 1_800_000_000;
const PERIOD: i64 = 300;
const STARTUP: usize = 15;
/// A moment between two bursts, two hours on.
const STOPPED_AT: i64 = EPOCH + 24 * PERIOD + 120;

fn id() -> RevisionId {
    "shop/app".parse().unwrap()
}

fn settings(annotations: &str) -> Settings {
    definition("", &format!("burstscale/policy=goal {annotations}"), 8).resolve().unwrap()
}

/// One process, whose pods follow its decisions. Its load has a burst of 20 s in each period.
struct Process {
    autoscaler: Autoscaler,
    now: Second,
    /// The counts that were asked for within a start-up time, oldest first.
    asked: VecDeque<u32>,
    last: Option<Decision>,
    /// The samples as a recording has them, and each decision's count.
    recording: Vec<u8>,
    counts: Vec<u32>,
}

impl Process {
    fn start(at: i64, annotations: &str) -> Self {
        let mut autoscaler = Autoscaler::new(&settings(annotations), Options::default());
        autoscaler.handle(Second(at), Input::Recorded(Fact::Added(Start::default())));
        let (recording, counts) = Default::default();
        let mut process =
            Self { autoscaler, now: Second(at), asked: [1; STARTUP].into(), last: None, recording, counts };
        process.run_until(at + 2);
        process
    }

    /// Returns the share of the load that found no room.
    fn run_until(&mut self, end: i64) -> f64 {
        let (mut late, mut all) = (0.0, 0.0);
        while self.now < Second(end) {
            let (ready_pods, asked) = (*self.asked.iter().min().unwrap(), self.asked[STARTUP - 1]);
            let seen = Observation { ready_pods, expected_pods: Some(asked), ..Observation::default() };
            let load = if self.now.0 % PERIOD < 20 { 60.0 } else { 2.0 };
            (late, all) = (late + (load - 8.0 * f64::from(ready_pods)).max(0.0), all + load);
            let sample = Fact::Sample(seen, Some(Load { concurrency: load, rps: load }));
            self.autoscaler.handle(self.now, Input::Recorded(sample));
            self.autoscaler.handle(self.now, Input::SecondEnded);
            recording::write(&Line::of(self.now, id(), sample), &mut self.recording);
            if let Some(decision) = self.autoscaler.poll_decision() {
                self.counts.push(decision.desired_pods);
                self.last = Some(decision);
            }
            self.asked.pop_front();
            self.asked.push_back(self.last.as_ref().map_or(asked, |decision| decision.desired_pods));
            self.now = self.now + 1;
        }
        late / all
    }

    fn memory(&self) -> Memory {
        self.autoscaler.memory(self.now).unwrap()
    }

    fn restore(mut self, memory: &Memory) -> Self {
        self.autoscaler.handle(self.now, Input::Restore(memory));
        self
    }
}

fn document_of_two_hours() -> String {
    let mut process = Process::start(EPOCH + 60, "");
    process.run_until(STOPPED_AT);
    StoredState::pack(&id(), &process.memory()).unwrap().to_document().unwrap()
}

fn open(document: &str) -> Result<Memory> {
    StoredState::parse(document.as_bytes())?.unpack()
}

fn late_in_the_next_burst(mut process: Process) -> f64 {
    process.run_until(EPOCH + 25 * PERIOD + 60)
}

#[test]
fn a_repeating_burst_is_met_across_a_restart_with_another_min_scale() {
    let (document, restart) = (document_of_two_hours(), || Process::start(STOPPED_AT + 30, "min-scale=1"));
    let forgetting = late_in_the_next_burst(restart());
    let remembering = late_in_the_next_burst(restart().restore(&open(&document).unwrap()));
    println!("late: {forgetting} without state, {remembering} with {} bytes of it", document.len());
    assert!(forgetting > 0.4 && remembering == 0.0 && document.len() < 16 << 10);
}

#[test]
fn the_start_up_time_and_the_delayed_share_outlast_a_restart() {
    let mut before = Process::start(EPOCH + 60, "");
    before.run_until(STOPPED_AT);
    let mut after = Process::start(STOPPED_AT, "").restore(&before.memory());
    after.run_until(STOPPED_AT + 4);
    let [before, after] = [before, after].map(|process| process.last.unwrap());
    assert!(before.startup.as_secs() >= 14 && after.startup.as_millis() == before.startup.as_millis());
    let kept = after.delayed_ratio.unwrap() / before.delayed_ratio.unwrap();
    assert!((0.99..=1.0).contains(&kept), "{kept}");
}

#[test]
fn a_recording_made_after_a_restore_replays_to_the_same_decisions() {
    let stored = StoredState::parse(document_of_two_hours().as_bytes()).unwrap();
    for started_at in [STOPPED_AT + 30, STOPPED_AT + 31] {
        let mut process = Process::start(started_at, "").restore(&stored.unpack().unwrap());
        recording::write(&Line::Event(process.now, Event::Restored(stored.clone())), &mut process.recording);
        process.run_until(STOPPED_AT + 2 * PERIOD);
        let mut counts = Vec::new();
        let mut replay = Replay::new([(id(), settings(""))].into(), |replayed: Replayed| {
            counts.push(replayed.decision.desired_pods);
            Ok(())
        });
        let mut reader = Reader::new(&process.recording[..]);
        while let Some(line) = reader.next_line().unwrap() {
            replay.feed(line).unwrap();
        }
        replay.finish().unwrap();
        assert_eq!(counts, process.counts);
    }
}

/// `WRITE_SAMPLE=1 cargo test --lib the_sample_of_format_1` writes the sample anew. After a release, a change that
/// fails this test needs a new format number instead.
#[test]
fn the_sample_of_format_1_opens_and_meets_the_burst() {
    if std::env::var_os("WRITE_SAMPLE").is_some() {
        std::fs::write(SAMPLE, document_of_two_hours()).unwrap();
    }
    let memory = open(&std::fs::read_to_string(SAMPLE).unwrap()).unwrap();
    assert_eq!(late_in_the_next_burst(Process::start(STOPPED_AT + 30, "").restore(&memory)), 0.0);
}

#[test]
fn the_memory_that_has_seen_more_of_the_recent_past_wins() {
    let stored = open(&document_of_two_hours()).unwrap();
    let at = |mut process: Process, seconds: i64| {
        process.run_until(STOPPED_AT + seconds);
        process.memory()
    };
    assert!(stored.has_seen_more_than(&at(Process::start(STOPPED_AT, ""), 600)), "a late answer");
    assert!(!stored.has_seen_more_than(&at(Process::start(EPOCH + 60, ""), 10)), "a standby");
    let restored = Process::start(STOPPED_AT + 30, "").restore(&stored);
    assert!(!stored.has_seen_more_than(&at(restored, 33)), "the same state again");
}

#[test]
fn state_that_is_too_old_or_for_another_metric_is_unusable() {
    let memory = open(&document_of_two_hours()).unwrap();
    let check = |annotations, age| memory.check(&settings(annotations), STOPPED_AT + age);
    assert_eq!(check("min-scale=3 max-scale=9 window=30s burstscale/max-delayed=5%", 14 * 86_400), Ok(()));
    assert_eq!(check("", MAX_AGE + 1), Err(Unusable::TooOld(15)));
    assert_eq!(check("", -20 * 86_400), Err(Unusable::FromTheFuture(20)));
    assert_eq!(check("metric=rps", 0), Err(Unusable::OtherMetric));
}

#[test]
fn a_document_that_is_cut_off_changed_or_of_another_format_is_refused() {
    let document = document_of_two_hours();
    let fault = |document: &str| format!("{:#}", open(document).err().unwrap());
    assert!(fault(r#"{"format":2}"#).contains("format 2"));
    assert!(open(&document.replace('\n', "\r\n")).is_ok());
    let packed = document.find("H4sI").unwrap();
    for at in (packed + 16..document.len() - 16).step_by(37) {
        let other = if &document[at..=at] == "A" { "B" } else { "A" };
        assert!(fault(&document[..at]).contains("damaged"));
        assert!(fault(&[&document[..at], other, &document[at + 1..]].concat()).contains("damaged"));
    }
}

/// Each value that differs from `value` in one number, or in the length of one list. Of a list, only the first item varies.
fn variants(value: &Value) -> Vec<Value> {
    let with = |key: &dyn Fn(&mut Value) -> &mut Value, variant: Value| {
        let mut changed = value.clone();
        *key(&mut changed) = variant;
        changed
    };
    match value {
        Value::Number(_) => vec![json!(0), json!(-1), json!(60_000), json!(4_000_000_000_u32)],
        Value::Array(items) if !items.is_empty() => {
            let of_first = variants(&items[0]).into_iter().map(|variant| with(&|list| &mut list[0], variant));
            of_first.chain([json!([]), json!(items[1..]), json!([&items[..], &items[..]].concat())]).collect()
        }
        Value::Object(fields) => Vec::from_iter(fields.iter().flat_map(|(name, field)| {
            variants(field).into_iter().map(move |variant| with(&|object| &mut object[name], variant))
        })),
        _ => Vec::new(),
    }
}

#[test]
fn no_well_formed_state_with_wrong_contents_makes_the_core_panic() {
    let (mut document, mut json): (Value, _) =
        (serde_json::from_str(&document_of_two_hours()).unwrap(), Vec::new());
    let packed = BASE64_STANDARD.decode(document["memory"].as_str().unwrap()).unwrap();
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut json).unwrap();
    let mut opened = 0;
    for variant in variants(&serde_json::from_slice(&json).unwrap()) {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        packer.write_all(variant.to_string().as_bytes()).unwrap();
        document["memory"] = BASE64_STANDARD.encode(packer.finish().unwrap()).into();
        let Ok(memory) = open(&document.to_string()) else { continue };
        Process::start(EPOCH + 25 * PERIOD - 10, "").restore(&memory).run_until(EPOCH + 25 * PERIOD + 40);
        opened += 1;
    }
    assert!(opened > 20, "{opened}");
}
