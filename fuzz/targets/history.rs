//! Exports of series, and recordings: every step of the load is a number of 0 or more.

use std::time::Duration;

use burstscale::internals::{Choice, Export, History, Layout, Recording, RecordingReader};

use super::{Target, accepted, assert_printable, texts};

const DURATIONS: [Option<Duration>; 2] = [None, Some(Duration::from_secs(2))];

pub const EXPORTS: Target = Target {
    name: "series",
    seeds: || {
        texts(&[
            "time,rps,concurrency,peak\n0,10,5,8\n60,10,20,\n120,0,15,16\n180,,9,9\n",
            "\u{feff}sep=,\r\n\"Time\",\"shop\"\r\n2026-01-31 12:00:00,0.500 req/s\r\n2026-01-31 12:00:15,1.50K req/s\r\n",
            "Series;Time;Value\nrps;2026-01-31T12:00:00.000Z;0,5\nrps;2026-01-31T12:00:15.000Z;1500\n",
            r#"{"status":"success","data":{"resultType":"matrix","result":[{"metric":{"__name__":"rps","job":"a"},"values":[[1769860800,"0.5"],[1769860815.5,"NaN"],[1769860830,"1e3"]]}]}}"#,
        ])
    },
    check: |text| {
        let mut export = Export::default();
        accepted(export.add(text, &Layout::default(), None))?;
        let history = |duration| History::without_waits(export.choose(&Choice::default())?, duration, None);
        DURATIONS.map(|duration| accepted(history(duration)).map(check)).into_iter().flatten().next()
    },
};

pub const RECORDINGS: Target = Target {
    name: "recordings",
    seeds: || {
        let by_hand = r#"{"t":1790000000,"revision":"app","ready_pods":3,"concurrency":12.5,"rps":40}
{"t":1790000001,"revision":"app","ready_pods":0,"expected_pods":2,"stale":true}
{"t":1790000002,"revision":"app","ready_pods":1,"concurrency":0,"rps":0}
"#;
        let by_the_daemon =
            include_str!("../../tests/data/recordings/v1.jsonl").split_inclusive('\n').take(12);
        texts(&[by_hand, &String::from_iter(by_the_daemon.filter(|it| !it.contains("checkout")))])
    },
    check: |text| {
        let history = |duration| {
            let (mut reader, mut recording) = (RecordingReader::new(text), Recording::of(None));
            while let Some(line) = reader.next_line()? {
                recording.feed(line)?;
            }
            recording.finish(duration, false).map(|it| it.history)
        };
        DURATIONS.map(|duration| accepted(history(duration)).map(check)).into_iter().flatten().next()
    },
};

fn check(history: History) {
    assert!(history.step > 0 && !history.steps.is_empty());
    for step in &history.steps {
        let values = [step.rps, step.duration_seconds, step.peak.unwrap_or(0.0)];
        assert!(values.iter().all(|it| it.is_finite() && *it >= 0.0), "{step:?}");
    }
    history.warnings().iter().chain([&history.description.to_string()]).for_each(|it| assert_printable(it));
}
