//! The JSON layouts that are known by their keys. In each list the keys stand between spaces, best first.

use crate::analysis::trace::{TimeMark, Unit};

pub struct JsonLayout {
    pub name: &'static str,
    /// A line in this layout has a key from each list. The one from the first tells a request from the
    /// program's other messages.
    pub marks: [&'static str; 2],
    pub times: &'static str,
    pub time_marks: TimeMark,
    /// The unit of the time, where its size does not tell it.
    pub time_unit: Option<Unit>,
    pub durations: &'static str,
    pub duration_unit: Unit,
    /// The part of the first of `durations` that was a wait for a pod, in the same unit.
    pub waits: &'static str,
    /// Keys that are `true` on a line that is no load, or that another line stands for.
    pub flags_of_no_load: &'static str,
    pub flags_of_repeats: &'static str,
    /// The key that says why the app did not serve a request to its end, unless it is null.
    pub reasons: &'static str,
    pub add_durations: &'static str,
    pub hosts: &'static str,
    pub services: &'static str,
    pub namespaces: &'static str,
    pub targets: &'static str,
}

/// What holds for JSON Lines in no known layout.
pub const ANY: JsonLayout = JsonLayout {
    name: "",
    marks: ["", ""],
    times: "",
    time_marks: TimeMark::Start,
    time_unit: None,
    durations: "",
    duration_unit: Unit::SECOND,
    waits: "",
    flags_of_no_load: "",
    flags_of_repeats: "",
    reasons: "",
    add_durations: "name their key with --duration-column",
    hosts: "host vhost http_host authority request.host",
    services: "service service_name proxy_upstream_name",
    namespaces: "",
    targets: "path uri url request_uri request request.path request.uri request.url",
};

pub const KNATIVE: &str = "Knative's request log";

/// The keys by which burstscale's own access log is known.
pub const OWN_MARKS: [&str; 2] = ["proxy", "wait_seconds"];

pub static ALL: [JsonLayout; 8] = [
    JsonLayout {
        name: "burstscale's access log",
        marks: OWN_MARKS,
        times: "time",
        durations: "duration_seconds",
        waits: "wait_seconds",
        flags_of_no_load: "passive",
        flags_of_repeats: "repeat",
        reasons: "reason",
        add_durations: "keep the key duration_seconds",
        hosts: "host",
        services: "revision",
        namespaces: "namespace",
        targets: "path",
        ..ANY
    },
    JsonLayout {
        name: "Caddy",
        // Caddy's error log repeats the request and the duration, but not the size.
        marks: ["size", "request.remote_ip request.remote_addr request.proto"],
        times: "ts",
        time_marks: TimeMark::End,
        durations: "duration",
        add_durations: "take the filter that deletes duration out of Caddy's log directive",
        hosts: "request.host",
        services: "",
        targets: "request.uri",
        ..ANY
    },
    JsonLayout {
        name: "Traefik",
        marks: ["StartUTC StartLocal", "StartUTC StartLocal"],
        times: "StartUTC StartLocal",
        durations: "Duration OriginDuration",
        duration_unit: Unit::NANOSECOND,
        add_durations: "set Traefik's accessLog.fields.names.Duration to keep",
        hosts: "RequestHost",
        services: "ServiceName",
        targets: "RequestPath",
        ..ANY
    },
    JsonLayout {
        name: "Envoy's JSON",
        // For TCP the method and the protocol are null.
        marks: ["method protocol start_time @timestamp", "response_flags upstream_cluster"],
        times: "start_time @timestamp",
        durations: "duration upstream_service_time",
        duration_unit: Unit::MILLISECOND,
        add_durations: "add duration: \"%DURATION%\" to Envoy's json_format",
        hosts: "authority :authority",
        services: "upstream_cluster",
        targets: "path x-envoy-origin-path",
        ..ANY
    },
    JsonLayout {
        name: "Cloud Run",
        marks: ["httpRequest.requestMethod httpRequest.status", "resource.labels.service_name"],
        times: "timestamp",
        durations: "httpRequest.latency",
        add_durations: "export the log run.googleapis.com/requests with all of its fields",
        hosts: "",
        services: "resource.labels.service_name",
        targets: "httpRequest.requestUrl",
        ..ANY
    },
    JsonLayout {
        name: KNATIVE,
        marks: ["httpRequest.requestMethod", "traceId"],
        // The default template has no time, so this is the time at which the line was written.
        times: "time timestamp",
        time_marks: TimeMark::End,
        durations: "httpRequest.latency",
        add_durations: "add \"latency\": \"{{.Response.Latency}}s\" to httpRequest in \
                        logging.request-log-template",
        hosts: "httpRequest.host",
        services: "",
        targets: "httpRequest.requestUrl",
        ..ANY
    },
    JsonLayout {
        name: "Mooncake",
        marks: ["timestamp", "hash_ids"],
        times: "timestamp",
        time_unit: Some(Unit::MILLISECOND),
        add_durations: "Mooncake's traces have only arrivals, so add a key and name it with --duration-column",
        ..ANY
    },
    JsonLayout {
        name: "nginx's JSON",
        marks: [NGINX_TIMES, "request_time body_bytes_sent time_iso8601 time_local"],
        times: NGINX_TIMES,
        time_marks: TimeMark::End,
        durations: "request_time upstream_response_time",
        waits: "upstream_queue_time",
        add_durations: "add \"request_time\": $request_time to nginx's log_format",
        ..ANY
    },
];

const NGINX_TIMES: &str = "msec time_iso8601 time_local time timestamp @timestamp";
