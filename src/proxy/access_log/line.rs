//! One request's line. It has no query, and of the headers only the host and the trace's id.

use std::net::IpAddr;
use std::time::Duration;

use http::header::HOST;
use http::{HeaderName, HeaderValue, Request};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::proxy::Role;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
/// Longer text is cut, so that no client can fill the buffer with a few requests.
const MAX_PATH_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

/// What a line needs of a request's headers, which are gone by its end.
pub struct Headers {
    host: Option<HeaderValue>,
    traceparent: Option<HeaderValue>,
}

impl Headers {
    pub fn of<B>(request: &Request<B>) -> Self {
        let (authority, headers) = (request.uri().authority(), request.headers());
        Self {
            host: authority.map_or_else(|| headers.get(HOST).cloned(), |it| it.as_str().parse().ok()),
            traceparent: headers.get(TRACEPARENT).cloned(),
        }
    }

    /// The host without any `user:password@`.
    pub fn host(&self) -> Option<&str> {
        str::from_utf8(self.host.as_ref()?.as_bytes()).ok()?.rsplit('@').next()
    }

    /// W3C Trace Context has `VERSION-TRACE-PARENT-FLAGS`, and an id of only zeros is none.
    pub fn trace_id(&self) -> Option<&str> {
        let id = self.traceparent.as_ref()?.to_str().ok()?.split('-').nth(1)?;
        let is_hex = id.len() == 32 && id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex && id.bytes().any(|digit| digit != b'0')).then_some(id)
    }
}

#[derive(Serialize)]
pub struct Line<'a> {
    /// Written as the time of the request's arrival.
    #[serde(rename = "time", serialize_with = "as_time_ago")]
    pub age: Duration,
    pub proxy: Role,
    pub namespace: Option<&'a str>,
    pub revision: Option<&'a str>,
    #[serde(serialize_with = "as_name")]
    pub pod: Option<&'a str>,
    pub client: IpAddr,
    #[serde(serialize_with = "cut_to::<MAX_NAME_BYTES, _>")]
    pub method: &'a str,
    #[serde(serialize_with = "as_name")]
    pub host: Option<&'a str>,
    #[serde(serialize_with = "cut_to::<MAX_PATH_BYTES, _>")]
    pub path: &'a str,
    pub status: u16,
    #[serde(rename = "wait_seconds", serialize_with = "as_seconds_if_known")]
    pub wait: Option<Duration>,
    /// The wait is a part of it.
    #[serde(rename = "duration_seconds", serialize_with = "as_seconds")]
    pub duration: Duration,
    pub reason: Option<&'a str>,
    pub trace_id: Option<&'a str>,
    #[serde(rename = "passive", skip_serializing_if = "std::ops::Not::not")]
    pub is_passive: bool,
    /// Another line stands for the request.
    #[serde(rename = "repeat", skip_serializing_if = "std::ops::Not::not")]
    pub is_repeat: bool,
}

impl Line<'_> {
    pub(super) fn to_json(&self) -> Vec<u8> {
        let mut text = Vec::with_capacity(512);
        // Neither a buffer nor these fields can fail.
        let _ = serde_json::to_writer(&mut text, self);
        text.push(b'\n');
        text
    }
}

fn as_time_ago<S: Serializer>(age: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{:.6}", Timestamp::now().checked_sub(*age).unwrap_or_default()))
}

fn as_seconds<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    as_seconds_if_known(&Some(*time), to)
}

fn as_seconds_if_known<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_micros() as f64 / 1e6).serialize(to)
}

fn cut_to<const BYTES: usize, S: Serializer>(text: &str, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&text[..text.floor_char_boundary(BYTES)])
}

fn as_name<S: Serializer>(name: &Option<&str>, to: S) -> Result<S::Ok, S::Error> {
    match name {
        Some(name) => cut_to::<MAX_NAME_BYTES, S>(name, to),
        None => to.serialize_none(),
    }
}
