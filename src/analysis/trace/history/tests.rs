use serde_json::json;

use super::*;
use crate::analysis::trace::Layout;
use crate::recording::Reader;

/// 2026-01-31 12:00:00 UTC.
const NOON: i64 = 1_769_860_800;
const TWO_SECONDS: Option<Duration> = Some(Duration::from_secs(2));

fn read(files: &[(&str, &[u8])], choice: &Choice, duration: Option<Duration>) -> Result<History, String> {
    let mut export = Export::default();
    let mut read = || {
        for &(name, text) in files {
            export.add(text, &Layout::default(), (files.len() > 1).then(|| name.to_owned()))?;
        }
        History::of(export.choose(choice)?, duration)
    };
    read().map_err(|error| format!("{error:#}"))
}

fn one(text: &str) -> Result<History, String> {
    read(&[("a", text.as_bytes())], &Choice::default(), TWO_SECONDS)
}

fn rates(history: &History) -> Vec<f64> {
    history.steps.iter().map(|it| it.rps).collect()
}

fn matrix(metric: serde_json::Value, first: i64, values: &[&str]) -> String {
    let values = Vec::from_iter((0..).zip(values).map(|(at, it)| json!([NOON + first + 15 * at, it])));
    let result = json!([{"metric": metric, "values": values}]);
    json!({"status": "success", "data": {"resultType": "matrix", "result": result}}).to_string()
}

#[test]
fn an_export_reads_the_same_however_it_was_saved() {
    let for_excel = "\u{feff}\"Time\"\t\"rps\"\r\n2026-01-31 12:00:00\t0.5\r\n2026-01-31 12:00:15\t1500\r\n2026-01-31 12:00:30\t0";
    let utf16 = Vec::from_iter(for_excel.encode_utf16().flat_map(u16::to_le_bytes));
    let answer = matrix(json!({"__name__": "job:rps", "job": "a"}), 0, &["0.5", "1.5e3", "0"]);
    let texts = [
        "\u{feff}sep=,\r\n\"Time\",\"shop\"\r\n2026-01-31 12:00:00,0.500 req/s\r\n2026-01-31 12:00:15,1.50K req/s\r\n2026-01-31 12:00:30,0 req/s",
        "\"Time\",\"sum(rate(http_requests_total{path=\"\"/a\"\"}[1m]))\"\n1769860830000,0\n1769860815000,1.50 K\n1769860800000,0.5\n",
        "Series;Time;Value\nrps;2026-01-31T12:00:00.000Z;0,5\nrps;2026-01-31T12:00:15.000Z;1500\nrps;2026-01-31T12:00:30.000Z;0\n",
        "Time,Concurrency,\n1769860800,1,\n1769860815,3000,\n\n1769860830,0,\n1769860845,undefined,\n",
        "Time,shop,Remarks\n1769860800,30 req/m,a deploy\n1769860815,90K req/m,\n1769860830,0 req/m\n",
        &answer,
    ];
    for text in texts.map(str::as_bytes).into_iter().chain([&utf16[..]]) {
        let shown = String::from_utf8_lossy(text);
        let history = read(&[("a", text)], &Choice::default(), TWO_SECONDS).expect(&shown);
        assert_eq!(rates(&history), [0.5, 1500.0, 0.0], "{shown}");
        assert_eq!((history.step, history.start), (15 * SECOND, (NOON - 15) * SECOND as i64), "{shown}");
    }
}

#[test]
fn a_gap_is_cut_out_and_a_zero_stays() {
    for text in [
        "time,rps\n0,4\n15,0\n30,\n45,null\n60,6\n75,7\n",
        "time,rps\n0,4\n15,0\n60,6\n75,7\n",
        &matrix(json!({"__name__": "rps"}), 0, &["4", "0", "NaN", "NaN", "6", "7"]),
    ] {
        let history = one(text).unwrap();
        assert_eq!(rates(&history), [4.0, 0.0, 6.0, 7.0]);
        assert_eq!((history.description.gaps, history.description.gap_seconds), (1, 30.0));
        assert!(history.warnings()[0].contains("unknown for 30 s in 1 gap."));
    }
}

#[test]
fn both_series_give_each_stretch_its_duration() {
    let text = "time,rps,concurrency,peak\n0,10,5,8\n60,10,20,\n120,0,15,16\n180,,9,9\n";
    let history = read(&[("a", text.as_bytes())], &Choice::default(), None).unwrap();
    let steps = Vec::from_iter(history.steps.iter().map(|it| (it.rps * it.duration_seconds, it.peak)));
    assert_eq!(steps, [(5.0, Some(8.0)), (20.0, None), (15.0, Some(16.0))]);
    assert_eq!([0, 1].map(|at| history.steps[at].duration_seconds), [0.5, 2.0]);
    let alone = read(&[("a", b"time,rps\n0,1\n15,1\n")], &Choice::default(), None);
    assert!(alone.unwrap_err().contains("--duration 300ms"));
}

#[test]
fn a_series_is_chosen_by_name_part_or_number() {
    let text = b"Time,cart,cart-v2,Checkout,latency\n0,1,2,3,5 ms\n15,1,2,3,6 ms\n";
    let with = |asked: &str| {
        let choice = Choice { rps: Some(asked.to_owned()), ..Choice::default() };
        read(&[("a", text)], &choice, TWO_SECONDS).map(|it| it.steps[0].rps)
    };
    assert_eq!(["cart", "v2", "checkout", "3"].map(with), [Ok(1.0), Ok(2.0), Ok(3.0), Ok(3.0)]);
    for (asked, fragment) in [("car", "\n  2  cart-v2"), ("shop", "\n  3  Checkout"), ("latency", "line 2")] {
        assert!(with(asked).unwrap_err().contains(fragment), "{:?}", with(asked));
    }
}

#[test]
fn a_query_tells_what_its_series_is() {
    for (query, rps) in [
        ("sum(rate(http_request_duration_seconds_count[1m]))", Some(8.0)),
        ("sum(rate(http_request_duration_seconds_sum[1m]))", Some(4.0)),
        ("http_requests_in_flight", Some(4.0)),
        ("req/s", Some(8.0)),
        ("rate(http_request_size_bytes_total[1m])", None),
        ("increase(http_requests_total[1m])", None),
        ("up{job=peak-rps}", None),
    ] {
        assert_eq!(one(&format!("Time,{query}\n0,8\n15,8\n")).ok().map(|it| it.steps[0].rps), rps, "{query}");
    }
}

#[test]
fn files_are_pages_of_one_series_or_are_told_apart_by_their_names() {
    let [first, second, open] = [(0, ["1", "2"]), (15, ["2", "3"]), (15, ["4", "6"])]
        .map(|(at, values)| matrix(json!({}), at, &values));
    let files = [("rps-2.json", &second), ("rps-1.json", &first), ("concurrency.json", &open)];
    let files = files.map(|(name, text)| (name, text.as_bytes()));
    assert_eq!(rates(&read(&files[..2], &Choice::default(), TWO_SECONDS).unwrap()), [1.0, 2.0, 3.0]);
    let both = read(&files, &Choice::default(), None).unwrap();
    assert_eq!((rates(&both), both.steps[0].duration_seconds), (vec![2.0, 3.0], 2.0));
}

#[test]
fn what_is_wrong_or_ambiguous_is_named() {
    let named = |name: &str, values| matrix(json!({"__name__": name}), 0, values);
    for (text, fragment) in [
        ("", "empty"),
        ("Time,shop\n0,1\n15,2\n", "--rps-series or --concurrency-series"),
        ("Time,rate(http_requests_total[1m])*60\n0,1\n15,2\n", "--rps-series"),
        ("Time,rps a,rps b\n0,1,1\n15,2,2\n", "\n  2  rps b"),
        ("Time,peak\n0,1\n15,2\n", "a peak alone"),
        ("Time,rps\n0,1\n", "fewer than two"),
        ("Time,rps\n0,0\n15,0\n", "0 throughout"),
        ("Time,rps\n0,\n15,\n", "no time at which"),
        ("Time,rps\n0,1\n15,-2\n", "line 3"),
        ("Time,rps\n0,1\n15,\"1,250\"\n", "--decimal-mark"),
        ("Time,rps\n0,1\n0,2\n15,2\n", "two values at 0 s"),
        ("Time,rps\n0,1\n15,1\n16,1\n31,1\n", "at one step"),
        ("Time,rps\n0,1\n7200,1\n", "limit of 1 h"),
        (&format!("// a note\n{}", named("rps", &["1", "2"])), "at line 1"),
        (&named("rps", &["1", "+Inf"]), "2026-01-31T12:00:15Z"),
        (&named("rps", &["1", "2"]).replacen('{', r#"{"warnings":["no store"],"#, 1), "is partial"),
        (&named("rps", &["1", "2"]).replacen('{', r#"{"isPartial":true,"#, 1), "is partial"),
        (&named("concurrent_requests_total", &["1", "5"]), "is a counter"),
        (r#"{"status":"error","errorType":"bad_data","error":"too many points"}"#, "too many points"),
        (r#"{"status":"success","data":{"resultType":"vector","result":[]}}"#, "query_range"),
        (r#"{"status":"success","data":{"resultType":"matrix","result":[]}}"#, "matched no series"),
        (r#"{"t":1,"revision":"a","ready_pods":1}"#, "--trace-format recording"),
        ("{\"start\":1,\"duration\":1}\n{\"start\":2,\"duration\":1}\n", "--trace-format jsonl"),
        (&format!("{{\"data\":{}", "[".repeat(100_000)), "query_range"),
    ] {
        let error = one(text).unwrap_err();
        assert!(error.contains(fragment), "{text:.80}: {error}");
    }
}

fn recorded(lines: &[serde_json::Value], id: Option<&str>) -> Result<History, String> {
    let text: String = lines.iter().map(|it| format!("{it}\n")).collect();
    let (mut reader, mut recording) =
        (Reader::new(text.as_bytes()), Recording::of(id.map(|it| it.parse().unwrap())));
    while let Some(line) = reader.next_line().unwrap() {
        recording.feed(line).unwrap();
    }
    recording.finish(None, false).map(|it| it.history).map_err(|it| it.to_string())
}

#[test]
fn a_recordings_idle_seconds_are_zero_and_its_unknown_ones_are_gaps() {
    let lines = [
        json!({"t": 1, "revision": "a", "ready_pods": 0}),
        json!({"t": 2, "namespace": "default", "revision": "a", "event": "decision", "concurrency": 1, "rps": 1}),
        json!({"t": 2, "revision": "a", "ready_pods": 0, "concurrency": 2, "rps": 5}),
        json!({"t": 2, "revision": "b", "ready_pods": 1, "concurrency": 99, "rps": 99}),
        json!({"t": 3, "revision": "a", "ready_pods": 1, "concurrency": 2, "rps": 5, "stale": true}),
        json!({"t": 4, "revision": "a", "ready_pods": 1}),
        json!({"t": 5, "revision": "a", "ready_pods": 0, "expected_pods": 1}),
        json!({"t": 9, "revision": "a", "ready_pods": 1, "concurrency": 1, "rps": 2}),
    ];
    let history = recorded(&lines, Some("a")).unwrap();
    assert_eq!((rates(&history), history.steps[0].duration_seconds), (vec![0.0, 6.0, 2.0], 0.5));
    assert_eq!(history.description.gap_seconds, 6.0);
    assert!(recorded(&lines, None).unwrap_err().contains("--revision, such as default/a or default/b"));
    assert!(recorded(&lines, Some("c")).unwrap_err().contains("no samples of default/c"));
}

/// Requests of 1 s at 30 seats, as the rate and the open requests of each second.
fn queued_load(rate: impl Fn(i64) -> f64) -> Chosen {
    let mut backlog = 0.0;
    let open = (0..900).map(|second| {
        backlog = f64::max(backlog + rate(second) - 30.0, 0.0);
        if backlog > 0.0 { 30.0 + backlog } else { rate(second) }
    });
    Chosen { concurrency: Some(each_second(open)), rps: Some(each_second((0..900).map(&rate))), peak: None }
}

fn each_second(values: impl Iterator<Item = f64>) -> Series {
    Series { name: String::new(), points: (0..).map(|it| it * 1_000_000).zip(values.map(Some)).collect() }
}

fn mean_work(history: &History) -> f64 {
    history.steps.iter().map(|it| it.rps * it.duration_seconds).sum::<f64>() / history.steps.len() as f64
}

fn rush(second: i64) -> f64 {
    if (300..480).contains(&second) { 40.0 } else { 15.0 }
}

#[test]
fn a_queue_is_taken_out_of_the_concurrency() {
    let seats = each_second([30.0; 900].into_iter());
    let without_rate = || Chosen { rps: None, ..queued_load(rush) };
    for (history, work) in [
        (History::without_waits(queued_load(rush), None, None), 20.0),
        (History::without_waits(queued_load(rush), None, Some(&seats)), 20.0),
        (History::without_waits(queued_load(|_| 33.0), None, Some(&seats)), 33.0),
        (History::without_waits(without_rate(), Some(Duration::from_secs(1)), Some(&seats)), 20.0),
    ] {
        let history = history.unwrap();
        assert!(
            (mean_work(&history) - work).abs() < 0.3 && history.waits.queues == 1,
            "{}",
            mean_work(&history)
        );
    }
    assert!(mean_work(&History::of(queued_load(rush), None).unwrap()) > 200.0);
}

#[test]
fn a_series_that_is_slower_at_busy_times_or_drifts_keeps_its_concurrency() {
    for duration in [|second| rush(second).powi(2) / 200.0, |second| 1.0 + second as f64 / 100.0] {
        let concurrency = || Some(each_second((0..900).map(|second| rush(second) * duration(second))));
        let load = || Chosen { concurrency: concurrency(), ..queued_load(rush) };
        let history = History::without_waits(load(), None, None).unwrap();
        assert_eq!(history.steps, History::of(load(), None).unwrap().steps);
    }
}

#[test]
fn a_series_in_which_the_service_is_slow_for_a_while_keeps_its_concurrency() {
    let duration = |second: i64| 1.0 + (240 - (second - 450).abs()).clamp(0, 90) as f64 / 10.0;
    let concurrency = each_second((0..900).map(|second| 20.0 * duration(second)));
    let load = Chosen { concurrency: Some(concurrency), ..queued_load(|_| 20.0) };
    assert_eq!(History::without_waits(load, None, None).unwrap().waits.queues, 0);
}
