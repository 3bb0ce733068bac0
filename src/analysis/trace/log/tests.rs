use std::io::Write;
use std::path::Path;
use std::time::Duration;

use flate2::write::GzEncoder;
use proptest::prelude::*;

use super::Filter;
use super::examples::*;
use crate::analysis::trace::{Format, Layout, MAX_ROW, Reader, Trace, Unit, gzip};
use crate::autoscaler::time::Second;
use Format::{Alb, Csv, Envoy, Haproxy, Jsonl, Nginx};

/// The examples' requests: start and duration in milliseconds.
const ALL: [(u64, u64); 3] = [(0, 750), (1500, 12_250), (62_350, 400)];
const CART: [(u64, u64); 2] = [ALL[0], ALL[2]];

fn read(format: Format, files: &[&[u8]], layout: &Layout) -> Result<Trace, String> {
    let mut reader = Reader::new(layout);
    let added = files.iter().enumerate().try_for_each(|(index, file)| {
        reader.add(*file, format, (files.len() > 1).then(|| format!("file {index}")))
    });
    added.and_then(|()| reader.finish()).map_err(|error| format!("{error:#}"))
}

fn milliseconds(trace: &Trace) -> Vec<(u64, u64)> {
    trace.iter().map(|it| (it.start / 1000, it.duration / 1000)).collect()
}

#[track_caller]
fn assert_reads(format: Format, text: &str, layout: &Layout, expected: &[(u64, u64)]) -> Trace {
    let trace = read(format, &[text.as_bytes()], layout).unwrap_or_else(|error| panic!("{error}: {text}"));
    assert_eq!(milliseconds(&trace), expected, "{text}");
    trace
}

#[track_caller]
fn assert_refused(format: Format, text: &str, layout: &Layout, fragments: &[&str]) {
    let error = read(format, &[text.as_bytes()], layout).err().unwrap_or_default();
    assert!(fragments.iter().all(|it| error.contains(it)), "{fragments:?} in {error:?}: {text:.300}");
}

fn filtered(host: &str, service: &str, path: &str) -> Layout {
    let [hosts, services, paths] =
        [host, service, path].map(|list| list.split_whitespace().map(str::to_owned).collect());
    Layout { filter: Filter { hosts, services, paths }, ..Layout::default() }
}

#[test]
fn every_layout_gives_the_same_requests_with_no_flag_and_no_warning() {
    for (format, text, _) in layouts() {
        let saved = [format!("\u{feff}{}", text.replace('\n', "\r\n\r\n")), text.replace('\n', "\r")];
        for text in [text.as_str(), text.trim_end(), &saved[0], &saved[1]] {
            let reading = assert_reads(format, text, &Layout::default(), &ALL).reading;
            assert_eq!((reading.starts_at, reading.warnings), (Some(Second(TEN as i64)), vec![]), "{text}");
            assert!(!reading.duration_unit_assumed, "{text}");
        }
    }
}

#[test]
fn a_filter_keeps_its_requests_or_says_that_the_layout_lacks_the_field() {
    for (format, text, fields) in layouts() {
        for path in ["/cart", "/cart/", "cart"] {
            let trace = assert_reads(format, &text, &filtered("", "", path), &CART);
            assert_eq!(trace.reading.filtered_out, Some(1));
        }
        assert_reads(format, &text, &filtered("", "", "/cart /carts"), &ALL);
        for (name, layout) in
            [("host", filtered("Cart.test", "", "")), ("service", filtered("", "cart", "/"))]
        {
            if fields.contains(name) {
                assert_reads(format, &text, &layout, &CART);
            } else {
                assert_refused(format, &text, &layout, &[&format!("leave out --{name}")]);
            }
        }
    }
    assert_refused(Csv, "start,duration,path\n0,1,/\n", &filtered("", "", "/"), &["not CSV"]);
}

#[test]
fn a_filter_that_matches_nothing_or_several_services_names_what_there_is() {
    let text = log(ISTIO);
    assert_refused(Envoy, &text, &filtered("cart", "", ""), &["--host cart", "3 requests", "carts.test"]);
    assert_refused(Envoy, &text, &filtered("cart.test", "carts", ""), &["none matches them all"]);
    let warnings = assert_reads(Envoy, &text, &filtered("", "shop", ""), &ALL).reading.warnings;
    assert!(warnings[0].contains("several") && warnings[0].contains("carts.shop"), "{warnings:?}");
}

#[test]
fn our_own_log_is_filtered_by_the_revision_with_its_namespace() {
    let line = |(namespace, name)| {
        format!(
            r#"{{"time":"2026-03-02T03:00:00Z","proxy":"activator","namespace":"{namespace}","revision":"{name}","wait_seconds":0,"duration_seconds":1}}"#
        )
    };
    let text = [("shop", "cart"), ("shop", "cart-v2"), ("test-shop", "cart")].map(line).join("\n") + "\n";
    assert_reads(Jsonl, &text, &filtered("", "shop/cart", ""), &[(0, 1000)]);
    let warnings = assert_reads(Jsonl, &text, &filtered("", "cart", ""), &[(0, 1000); 2]).reading.warnings;
    assert!(
        warnings.iter().any(|it| it.contains("several") && it.contains("test-shop/cart")),
        "{warnings:?}"
    );
}

#[test]
fn a_file_in_the_wrong_format_gets_the_flag_that_works() {
    let csv = (Csv, "start,duration\n0,1\n".to_owned(), "");
    for (format, text, _) in layouts().into_iter().chain([csv]) {
        for wrong in [Csv, Jsonl, Nginx, Envoy, Haproxy, Alb].into_iter().filter(|&it| it != format) {
            // Our own log is known in a file that has the default format.
            if wrong == Csv && text == log(OWN) {
                assert_reads(wrong, &text, &Layout::default(), &ALL);
                continue;
            }
            let flag = format!("set --trace-format {format}");
            assert_refused(wrong, &text, &Layout::default(), &[&flag]);
        }
    }
    assert_refused(Jsonl, "[\n  {\n    \"ts\": 1\n  }\n]\n", &Layout::default(), &["jq -c '.[]'"]);
    let names = ["a.JSONL", "a.ndjson.gz", "a.log", "a.gz", "-"].map(|it| Format::of_file(Path::new(it)));
    assert_eq!(names, [Jsonl, Jsonl, Csv, Csv, Csv]);
}

/// The examples' requests, from a log that has their starts in whole seconds.
const ROUNDED: [(u64, u64); 3] = [(0, 750), (1000, 12_250), (62_000, 400)];

#[test]
fn traefiks_default_log_has_starts_milliseconds_and_routers() {
    let text = log(TRAEFIK_COMMON);
    let reading = assert_reads(Nginx, &text, &Layout::default(), &ROUNDED).reading;
    assert_eq!((reading.log, reading.starts_at), (Some("Traefik"), Some(Second(TEN as i64))));
    assert_reads(Nginx, &text, &filtered("", "cart", "/cart"), &[ROUNDED[0], ROUNDED[2]]);
    assert_refused(Csv, &text, &Layout::default(), &["Traefik", "--trace-format nginx"]);
}

#[test]
fn a_combined_line_that_ends_in_a_time_with_its_unit_is_read() {
    let at_end = Layout { logged_at_end: true, ..Layout::default() };
    let endings = "<ms>ms|<ms> ms|<ms>.000 ms|<s>s|<ms>000us|<ms>000µs|0m<s>s|\"<ms>ms\"|(<ms>ms)|took=<ms>ms|\
                   <ms>ms 1ms|<ms>ms max_age=99s 77";
    for ending in endings.split('|') {
        let line = format!("{COMBINED} {ending}");
        assert_reads(Nginx, &log(&line), &at_end, &ALL);
        assert_reads(Nginx, &log(&line.replace("<local>", "<local start>")), &Layout::default(), &ROUNDED);
    }
    let long = log(&format!("{COMBINED} <ms>0ms"));
    let warnings = read(Nginx, &[long.as_bytes()], &Layout::default()).unwrap().reading.warnings;
    assert!(warnings.concat().contains("--logged-at-end"), "{warnings:?}");
    let from_a_client = log(&COMBINED.replace("9.999", "9ms"));
    assert_refused(Nginx, &from_a_client, &Layout::default(), &["no durations"]);
}

#[test]
fn a_combined_line_that_ends_in_a_bare_number_needs_its_unit() {
    let in_unit =
        |unit| Layout { duration_unit: Unit::named(unit), logged_at_end: true, ..Layout::default() };
    for (ending, unit, first) in [
        ("<ms>000", "us", "750000"),
        ("**0/<ms>000**", "us", "750000"),
        ("<s>000", "s", "0.750000"),
        ("duration=<ms> 77", "ms", "750"),
    ] {
        let text = log(&format!("{COMBINED} {ending}"));
        assert_refused(Nginx, &text, &Layout::default(), &["no unit", first, "--duration-unit"]);
        assert_reads(Nginx, &text, &in_unit(unit), &ALL);
        let for_all = Layout { duration: Some(Duration::from_secs(2)), ..Layout::default() };
        assert_reads(Nginx, &text, &for_all, &[0, 13_000, 62_000].map(|start| (start, 2000)));
    }
    assert_reads(Nginx, &log(&format!("{COMBINED} <ms>.000")), &in_unit("ms"), &ALL);
    assert_refused(
        Nginx,
        &log(&format!("{COMBINED} <s> 77")),
        &in_unit("ms"),
        &["leave out --duration-unit"],
    );
}

#[test]
fn a_log_is_read_inside_dockers_or_lokis_json() {
    for (format, template) in
        [(Nginx, INGRESS), (Envoy, ISTIO), (Haproxy, HAPROXY), (Alb, ALB), (Jsonl, CADDY)]
    {
        for text in [in_docker(template), in_loki(template), in_loki(&in_docker(template))].map(|it| log(&it))
        {
            for given in [format, Jsonl] {
                assert_reads(given, &text, &filtered("", "", "/cart"), &CART);
            }
            let flag = format!("set --trace-format {format}");
            assert_refused(Csv, &text, &Layout::default(), &[&flag]);
        }
    }
    let from_a_forwarder =
        in_docker(ENVOY).replace("\"stream\"", r#""kubernetes":{"pod":"a"},"stream""#) + ",";
    assert_reads(Envoy, &log(&from_a_forwarder), &Layout::default(), &ALL);
    assert_refused(Nginx, &log(&in_docker("starting")), &Layout::default(), &["no line of 3", "Z starting"]);
    let own_keys = log(r#"{"timestamp":"<start>","line":"main.go:7","duration":"<s>s"}"#);
    assert_reads(Jsonl, &own_keys, &Layout::default(), &ALL);
}

#[test]
fn dockers_pieces_of_a_long_line_are_joined_and_lines_keep_their_numbers() {
    let first_piece = in_docker(&format!("[<start>] \"GET /{}", "a".repeat(16 << 10))).replace("\\n", "");
    let rest = in_docker(ENVOY.split_once("GET /").unwrap().1);
    let text = log(&format!("{first_piece}\n{rest}")) + "cut off";
    let warnings = assert_reads(Envoy, &text, &Layout::default(), &ALL).reading.warnings;
    assert!(
        warnings.concat().contains("1 of 4 rows, which are no request; the first is line 7"),
        "{warnings:?}"
    );
}

#[test]
fn flags_name_any_keys_and_set_the_layouts_unit_aside() {
    let named = |start: &str, duration: &str| Layout {
        start_column: Some(start.to_owned()),
        duration_column: Some(duration.to_owned()),
        ..Layout::default()
    };
    let text = log(r#"{"at":0,"a":{"b":{"at":"<end>"},"took.total":<ms>}}"#);
    let layout = named("a.b.at", "a.took.total");
    assert_reads(
        Jsonl,
        &text,
        &Layout { logged_at_end: true, duration_unit: Unit::named("ms"), ..layout },
        &ALL,
    );
    assert_refused(Jsonl, &text, &named("a.at", "at"), &["--start-column", "a.b.at"]);
    let text = log(&TRAEFIK.replace("\"OriginDuration\":1", "\"mine\":<s>"));
    assert!(assert_reads(Jsonl, &text, &named("StartUTC", "mine"), &ALL).reading.duration_unit_assumed);
    assert_refused(Envoy, &log(ENVOY), &named("1", "2"), &["leave out --start-column"]);
}

#[test]
fn a_log_without_durations_or_times_says_what_to_add() {
    let without_latency = log(&format!("<end> {}", KNATIVE.replace("latency", "other")));
    let for_all = Layout { duration: Some(Duration::from_secs(2)), ..Layout::default() };
    let (by_end, by_start) = ([0, 13_000, 62_000], ALL.map(|it| it.0));
    for (format, text, advice, starts) in [
        (Nginx, log(COMBINED), "$request_time", by_end),
        (Jsonl, without_latency, "{{.Response.Latency}}", by_end),
        (Jsonl, log(&TRAEFIK.replace("Duration", "Size")), "names.Duration", by_start),
        (Jsonl, log(MOONCAKE), "Mooncake", by_start),
    ] {
        assert_refused(format, &text, &Layout::default(), &[advice, "with --duration"]);
        assert_reads(format, &text, &for_all, &starts.map(|start| (start, 2000)));
    }
    assert_reads(Nginx, &log(INGRESS), &for_all, &by_start.map(|start| (start, 2000)));
    let text = format!("{{\"timestamp\":5,\"message\":\"up\"}}\n{}", log(KNATIVE));
    assert_refused(Jsonl, &text, &for_all, &["kubectl logs --timestamps"]);
}

#[test]
fn what_is_no_request_is_counted_and_shown() {
    let caddy_error = log(&CADDY.replace("size", "status"));
    let tcp = log(&ENVOY.replace("GET /<name> HTTP/1.1", "- - -"));
    for (format, noise, template, warning) in [
        (Jsonl, caddy_error, CADDY, "no request; the first is line 1: \"{"),
        (Jsonl, log(&CADDY[..CADDY.len() - 1]), CADDY, "no request"),
        (Jsonl, log(&ISTIO_JSON.replace("\"GET\"", "null")), ISTIO_JSON, "connections"),
        (Nginx, log("\u{1b}[2J reloading"), INGRESS, r#""\u{1b}[2J reloading""#),
        (Nginx, log(&INGRESS.replace("<local>", "noon")), INGRESS, "cannot read \"noon\""),
        (Nginx, log(COMBINED), INGRESS, "no duration"),
        (Nginx, log(&INGRESS.replace("<s>", "90000.000")), INGRESS, "a duration of 90000 s"),
        (Envoy, tcp, ENVOY, "connections"),
        (Envoy, log(&ENVOY.replace(" 0 5 ", " 5 ")), ENVOY, "no request"),
        (Haproxy, log(&HAPROXY.replace("0/0/1/3/", "0/-1/-1/-1/")), HAPROXY, "no duration"),
        (Haproxy, log(&HAPROXY.replace("0/0/1/3/", "0/1/")), HAPROXY, "connections"),
        (Haproxy, log(&HAPROXY.replace("\"GET", "\"<BADREQ>\"")), HAPROXY, "connections"),
        (Alb, log(&ALB.replace("<s>", "-1")), ALB, "no duration"),
    ] {
        let reading = assert_reads(format, &(noise + &log(template)), &Layout::default(), &ALL).reading;
        let shown = reading.warnings.concat();
        assert!(reading.skipped_rows == 3 && shown.contains("3 of 6") && shown.contains(warning), "{shown}");
    }
}

#[test]
fn a_missing_file_and_another_unit_of_caddys_are_doubted() {
    let warnings =
        |format, files: &[&[u8]]| read(format, files, &Layout::default()).unwrap().reading.warnings;
    let (today, tomorrow) = (b"start,duration\n0.5,1\n9.5,1\n", b"start,duration\n86409.5,1\n86411,1\n");
    assert!(warnings(Csv, &[tomorrow, today]).concat().contains("no file covers 24 h"));
    assert_eq!(warnings(Csv, &[today, b"start,duration\n60.5,1\n"]), [""; 0]);
    let in_milliseconds = log(&CADDY.replace("<s>", "<ms>"));
    assert!(warnings(Jsonl, &[in_milliseconds.as_bytes()]).concat().contains("--duration-unit"));
}

#[test]
fn many_lines_that_are_no_request_stop_the_run() {
    let with = |others, logs| log(ENVOY).repeat(logs) + &"draining\n".repeat(others);
    for text in [with(10, 1), with(11, 33)] {
        assert!(read(Envoy, &[text.as_bytes()], &Layout::default()).is_ok());
    }
    assert_refused(Envoy, &with(11, 32), &Layout::default(), &["11 of 107", "line 97", "draining"]);
    assert_refused(Envoy, &with(20_000, 0), &Layout::default(), &["no line of 10000"]);
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn files_and_gzip_members_join_in_any_order() {
    let (text, layout) = (log(INGRESS), Layout::default());
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    let members = [gzipped(&lines[0][..9]), gzipped(&lines[0][9..]), gzipped(lines[2])].concat();
    let trace = read(Nginx, &[b"", lines[1].as_bytes(), &members, &gzipped("")], &layout).unwrap();
    assert_eq!((milliseconds(&trace), trace.reading.starts_at), (ALL.to_vec(), Some(Second(TEN as i64))));
    assert!(read(Nginx, &[&members[..members.len() - 9]], &layout).unwrap_err().contains("cut short"));

    let trace =
        read(Csv, &[b"start,duration\n7,1\n", &gzipped("duration_ms;start\n-;1\n500;5\n")], &layout).unwrap();
    assert_eq!(milliseconds(&trace), [(0, 500), (2000, 1000)]);
    let warnings = trace.reading.warnings.concat();
    assert!(warnings.contains("line 2 of file 1") && warnings.contains("file 1 has other"), "{warnings}");
}

#[test]
fn lines_that_span_reads_are_whole() {
    let trace = read(Alb, &[log(ALB).repeat(2000).as_bytes()], &Layout::default()).unwrap();
    assert_eq!((trace.len(), trace.reading.skipped_rows), (6000, 0));
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let (layout, long) = (Layout::default(), "x".repeat(MAX_ROW + 1));
    assert_refused(Envoy, &(log(ENVOY) + &long), &layout, &["line 4", "1 MiB"]);
    assert_refused(Jsonl, &long, &layout, &["line 1", "1 MiB"]);
    for (open, close) in [("[", "]"), ("{\"a\":", "}")] {
        let nested =
            |depth| log(CADDY) + &format!("{{\"a\":{}1{}}}", open.repeat(depth), close.repeat(depth));
        assert_reads(Jsonl, &nested(63), &layout, &ALL);
        assert_refused(Jsonl, &nested(64), &layout, &["line 4", "64 levels"]);
    }
    let packed = gzipped("a");
    let error = std::io::read_to_string(gzip::unpacked(&packed[..], 0).unwrap()).unwrap_err();
    assert!(error.to_string().contains("limit of 0 GiB"), "{error}");
}

proptest! {
    #[test]
    fn a_damaged_log_is_refused_or_gives_a_trace_in_order(
        (format, text, _) in prop::sample::select(layouts()),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..6usize, "[\\]\\[\"\\\\{}:, .9e=/é\n-]{0,3}"), 1..6),
        path in prop::sample::select(vec!["", "/"]),
    ) {
        let mut text = text.into_bytes();
        for (at, length, new) in edits {
            let at = at.index(text.len());
            text.splice(at..text.len().min(at + length), new.bytes());
        }
        if let Ok(trace) = read(format, &[&text], &filtered("", "", path)) {
            prop_assert!(trace[0].start == 0 && trace.is_sorted_by_key(|it| it.start));
        }
    }
}

#[test]
fn a_wait_that_the_log_gives_comes_off_the_duration_unless_it_is_kept() {
    let json = r#"{"msec":<msec>,"request_time":<s>,"upstream_queue_time":"0.300"}"#;
    let logs = [
        (Haproxy, log(&HAPROXY.replace("0/0/1/3/", "0/300/1/3/"))),
        (Nginx, log(&format!("{COMBINED} <s> uqt=0.300"))),
        (Jsonl, log(json)),
    ];
    for (format, text) in logs {
        let served = ALL.map(|(start, duration)| (start, duration - 300));
        assert_eq!(assert_reads(format, &text, &Layout::default(), &served).reading.waits.given, 3);
        assert_reads(format, &text, &Layout { keep_waits: true, ..Layout::default() }, &ALL);
    }
}

#[test]
fn our_own_log_needs_no_flag_and_gives_each_requests_work_once() {
    let line = |second: u32, wait: f64, duration: f64, more: &str| {
        let times = format!(r#""wait_seconds":{wait},"duration_seconds":{duration}"#);
        format!("{{\"time\":\"2026-01-15T10:00:0{second}Z\",\"proxy\":\"activator\",{times}{more}}}\n")
    };
    let activator = [
        line(0, 18.0, 18.25, r#","reason":null"#),
        line(1, 0.5, 0.5, r#","reason":"queue_full""#),
        line(2, 0.0, 3.0, r#","reason":"abandoned""#),
        line(3, 0.0, 0.0, r#","reason":"unknown_revision""#),
        line(5, 0.0, 9.0, r#","reason":"abandoned""#).replace(":0,", ":null,"),
        line(4, 0.0, 0.1, r#","passive":true"#),
    ]
    .concat();
    let sidecar = line(0, 0.0, 0.25, r#","repeat":true"#);
    let trace = read(Csv, &[b"", sidecar.as_bytes(), activator.as_bytes()], &Layout::default()).unwrap();
    assert_eq!(milliseconds(&trace), [(0, 250), (1000, 250), (2000, 3000), (5000, 250)]);
    assert_eq!(trace.reading.skipped_rows, 3);
    let beside_csv = read(Csv, &[b"", b"start,duration\n0,1\n"], &Layout::default());
    assert_eq!(beside_csv.err().as_deref(), Some("file 0: the file is empty"));
    assert_refused(Csv, &sidecar, &Layout::default(), &["the proxy that passed it on"]);
}
