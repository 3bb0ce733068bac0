//! The same three requests in every layout of log, for tests and as seeds for fuzzing.
#![allow(clippy::unwrap_used, reason = "only tests and fuzz targets call this")]

use crate::analysis::trace::Format::{self, Alb, Envoy, Haproxy, Jsonl, Nginx};

/// 2026-01-15 10:00:00 UTC
pub const TEN: u64 = 1_768_471_200;
/// Start and duration in milliseconds, and the name that host, service and path are made of. Each ends on
/// a whole second, so that logs without fractions can say the same.
const REQUESTS: [(u64, u64, &str); 3] = [(250, 750, "cart"), (1750, 12_250, "carts"), (62_600, 400, "cart")];

pub const COMBINED: &str =
    r#"127.0.0.1 - - [<local>] "GET /<name>?a=1 HTTP/1.1" 200 5 "9.999" "a \x22b\x22 rt=8.888""#;
pub const INGRESS: &str = r#"127.0.0.1 - - [<local>] "GET /<name>/1 HTTP/2.0" 200 5 "-" "curl" 90 <s> [shop-<name>-80] [] 127.0.0.2:80, 127.0.0.3:80 0, 5 0.001, 99.000 502, 200 4f"#;
pub const ENVOY: &str =
    r#"[<start>] "GET /<name> HTTP/1.1" 200 - 0 5 <ms> 3 "-" "a b" "id" "<name>.test:8080" "127.0.0.2:80""#;
pub const ISTIO: &str = r#"[<start>] "GET /<name> HTTP/1.1" 503 UF,URX upstream_reset{a_b} - "TLS error: 1 2 3" 0 5 <ms> - "-" "a b" "id" "<name>.test" "127.0.0.2:80" outbound|80||<name>.shop.svc.cluster.local - 127.0.0.2:80 127.0.0.1:9 - default"#;
pub const ALB: &str = r#"h2 <end> app/front/1f 127.0.0.1:9 127.0.0.2:80 0.001 <s> 0.000 200 200 9 5 "GET https://<name>.test:443/<name> HTTP/2.0" "a b" AES TLSv1.3 arn:aws:elasticloadbalancing:eu-west-1:1:targetgroup/<name>/2e "Root=1" "-" "-" 0 <start> "forward" "-" "-""#;
#[cfg(test)]
pub const TRAEFIK_COMMON: &str = r#"127.0.0.1 - - [<local start>] "GET /<name> HTTP/1.1" - - "-" "a" 9ms "b" 7 "shop-<name>@file" "http://127.0.0.2:80" <ms>ms"#;
pub const HAPROXY: &str = r#"127.0.0.1:9 [<accepted>] front~ <name>/pod1 0/0/1/3/<ms> 200 5 - - ---- 1/1/0/0/0 0/0 {a b|#22} "GET https://<name>.test/<name>?a=1 HTTP/2.0""#;
pub const CADDY_CONSOLE: &str = "<wall>\t\u{1b}[34mINFO\u{1b}[0m\thttp.log.access\thandled request\t{\"request\": {\"proto\": \"HTTP/1.1\", \"host\": \"<name>.test\", \"uri\": \"/<name>\"}, \"duration\": <s>, \"size\": 5, \"resp_headers\": {\"Time\": [\"9\"]}}";
pub const CADDY: &str = r#"{"level":"info","ts":<msec>,"request":{"remote_ip":"127.0.0.1","host":"<name>.test","uri":"/<name>","headers":{"duration":["}]\"",{"a":[]}],"b":{}}},"duration":<s>,"size":5}"#;
pub const TRAEFIK: &str = r#"{"Duration":<ms>000000,"OriginDuration":1,"RequestHost":"<name>.test","RequestPath":"/<name>","ServiceName":"shop-<name>-80@kubernetes","StartUTC":"<start>","time":"<end>"}"#;
pub const ISTIO_JSON: &str = r#"{"start_time":"<start>","method":"GET","path":"\/<name>","duration":<ms>,"response_flags":"-","authority":"<name>.test","upstream_cluster":"outbound|80||<name>.shop"}"#;
pub const CLOUD_RUN: &str = r#"{"httpRequest":{"requestMethod":"GET","requestUrl":"https://<name>.test/<name>","latency":"<s>s"},"resource":{"labels":{"service_name":"<name>"}},"timestamp":"<start>","receiveTimestamp":"<end>"}"#;
pub const OWN: &str = r#"{"time":"<start>","proxy":"sidecar","revision":"<name>","host":"<name>.test","path":"/<name>","status":200,"wait_seconds":0.0,"duration_seconds":<s>,"reason":null}"#;
pub const KNATIVE: &str = r#"{"httpRequest": {"requestMethod": "GET", "requestUrl": "/<name>", "userAgent": "it\'s \x3C", "latency": "<ms>e-03s"}, "traceId": "[]"}"#;
#[cfg(test)]
pub const MOONCAKE: &str =
    r#"{"timestamp": <offset>, "input_length": 9, "output_length": 4, "hash_ids": [0, 1]}"#;

pub fn log(template: &str) -> String {
    let line = |(start, duration, name): (u64, u64, &str)| {
        let at = |offset| jiff::Timestamp::from_millisecond((TEN * 1000 + offset) as i64).unwrap();
        let (end, seconds) = (start + duration, |ms: u64| format!("{}.{:03}", ms / 1000, ms % 1000));
        let values = [
            ("<local>", at(end + 3_600_000).strftime("%d/%b/%Y:%H:%M:%S +0100").to_string()),
            ("<local start>", at(start).strftime("%d/%b/%Y:%H:%M:%S +0000").to_string()),
            ("<accepted>", at(start).strftime("%d/%b/%Y:%H:%M:%S%.3f").to_string()),
            ("<wall>", at(end).strftime("%Y/%m/%d %H:%M:%S%.3f").to_string()),
            ("<start>", at(start).to_string()),
            ("<end>", at(end).to_string()),
            ("<msec>", seconds(TEN * 1000 + end)),
            ("<offset>", start.to_string()),
            ("<s>", seconds(duration)),
            ("<ms>", duration.to_string()),
            ("<name>", name.to_owned()),
        ];
        values.iter().fold(format!("{template}\n"), |line, (key, value)| line.replace(key, value))
    };
    REQUESTS.map(line).concat()
}

/// As Docker's json-file has it, with `<end>` for the time.
pub fn in_docker(template: &str) -> String {
    format!(r#"{{"log":{},"stream":"stdout","time":"<end>"}}"#, serde_json::json!(format!("{template}\n")))
}

pub fn in_loki(template: &str) -> String {
    format!(r#"{{"labels":{{"app":"a"}},"line":{},"timestamp":"<end>"}}"#, serde_json::json!(template))
}

/// Each with the filters that it takes, beside the path.
pub fn layouts() -> Vec<(Format, String, &'static str)> {
    let nginx = |more: &str| log(&format!("{COMBINED} {more}"));
    vec![
        (Nginx, nginx("<s>"), ""),
        (Nginx, nginx(r#""-" "<s>" 2.75"#), ""),
        (Nginx, nginx("0.300 <s> 0.001"), ""),
        (Nginx, nginx("<msec> <s>").replace(":00:", ":07:"), ""),
        (Nginx, nginx(r#"urt="99.000, 0.100" rt=<s> host="<name>.test" service=<name>"#), "host service"),
        (Nginx, nginx("<msec> <s>s"), ""),
        (Nginx, log(&COMBINED.replace(" 5 ", " 5 <s> ")), ""),
        (Nginx, log(&format!("[pod/a/b] <end> {INGRESS}")), "service"),
        (Envoy, log(ENVOY), "host"),
        (Envoy, log(ISTIO), "host service"),
        (Alb, log(ALB), "host service"),
        (Haproxy, log(HAPROXY), "service"),
        (
            Haproxy,
            log(&format!("Jan 15 10:00:00 lb haproxy[7]: {}", HAPROXY.trim_end_matches(" HTTP/2.0\""))),
            "service",
        ),
        (Jsonl, log(OWN), "host service"),
        (Jsonl, log(CADDY), "host"),
        (Jsonl, log(CADDY_CONSOLE), "host"),
        (Jsonl, log(&CADDY_CONSOLE.replace("<wall>", "<msec>")), "host"),
        (Jsonl, log(&in_docker(CADDY_CONSOLE)), "host"),
        (Jsonl, log(&in_loki(KNATIVE)), ""),
        (Jsonl, log(TRAEFIK), "host service"),
        (Jsonl, log(ISTIO_JSON), "host service"),
        (Jsonl, log(CLOUD_RUN), "host service"),
        (Jsonl, log(&format!("<end> {KNATIVE}")), ""),
        (Jsonl, log(r#"{"time_local":"<local>","request":"GET /<name> HTTP/1.1","request_time":"<s>"}"#), ""),
        (Jsonl, log(r#"{"startedAt":"<start>","http":{"latency_ms":<ms>},"path":"/<name>"}"#), ""),
        (Jsonl, log(r#"{"start":"<start>","end":"<end>","url":"http://<name>.test/<name>"}"#), "host"),
    ]
}
