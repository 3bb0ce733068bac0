//! Writing Prometheus's text format, for series that come and go with their revision.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::revision::RevisionId;

/// Prometheus 3 refuses a metrics response that does not name its format.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// These two are counted by the writers of the logs, for [`TextEncoder::process`].
pub static DROPPED_LOG_LINES: AtomicU64 = AtomicU64::new(0);
pub static DROPPED_ACCESS_LOG_LINES: AtomicU64 = AtomicU64::new(0);

/// A series' labels, written out once for the many series that share them.
#[derive(Clone, Debug, Default)]
pub struct Labels(String);

impl Labels {
    pub fn of(id: &RevisionId) -> Self {
        Self(["namespace=\"", &escape(&id.namespace), "\",revision=\"", &escape(&id.name), "\""].concat())
    }

    pub fn and(&self, label: &str, value: &str) -> Self {
        let comma = if self.0.is_empty() { "" } else { "," };
        Self([&self.0, comma, label, "=\"", &escape(value), "\""].concat())
    }
}

#[derive(Default)]
pub struct TextEncoder(pub String);

impl TextEncoder {
    /// Begins a family: a counter if it is named as one, and otherwise a gauge.
    pub fn family(&mut self, name: &str, help: &str) {
        self.family_of_type(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
    }

    pub fn family_of_type(&mut self, name: &str, help: &str, kind: &str) {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    pub fn sample(&mut self, name: &str, labels: &Labels, value: f64) {
        self.sample_with(name, labels, &[], value);
    }

    /// Writes a sample with `more` labels, which only this series has.
    pub fn sample_with(&mut self, name: &str, labels: &Labels, more: &[(&str, &str)], value: f64) {
        self.0.push_str(name);
        if !labels.0.is_empty() || !more.is_empty() {
            self.0.push('{');
            self.0.push_str(&labels.0);
            for (label, value) in more {
                let comma = if self.0.ends_with('{') { "" } else { "," };
                self.0.extend([comma, label, "=\"", &escape(value), "\""]);
            }
            self.0.push('}');
        }
        self.0.push(' ');
        self.number(value);
        self.0.push('\n');
    }

    /// Writes a number as `Display` does. Most values have few decimals, and formatting those as floats would be
    /// most of a response's cost.
    fn number(&mut self, value: f64) {
        let (mut digits, millionths) = (itoa::Buffer::new(), (value * 1e6 + 0.5) as i64);
        if let Some(digit) = char::from_digit(value as u32, 10).filter(|_| f64::from(value as u32) == value) {
            self.0.push(digit);
        } else if f64::from(value as i32) == value {
            self.0.push_str(digits.format(value as i32));
        } else if (0.0..1e9).contains(&value) && millionths as f64 / 1e6 == value {
            self.0.push_str(digits.format(millionths / 1_000_000));
            self.0.push('.');
            self.0.push_str(digits.format(millionths % 1_000_000 + 1_000_000)[1..].trim_end_matches('0'));
        } else {
            let _ = write!(self.0, "{value}");
        }
    }

    /// The series that every one of our programs has.
    pub fn process(&mut self) {
        self.family("burstscale_build_info", "Always 1, with the version as a label.");
        self.sample(
            "burstscale_build_info",
            &Labels::default().and("version", env!("CARGO_PKG_VERSION")),
            1.0,
        );
        let process = metrics_process::collector::collect();
        let whole = |value: Option<u64>| value.map(|value| value as f64);
        for (name, help, value) in [
            (
                "burstscale_dropped_log_lines_total",
                "Log lines that were dropped because stderr did not take them.",
                Some(DROPPED_LOG_LINES.load(Relaxed) as f64),
            ),
            (
                "burstscale_dropped_access_log_lines_total",
                "Requests' lines that were dropped because the access log did not take them.",
                Some(DROPPED_ACCESS_LOG_LINES.load(Relaxed) as f64),
            ),
            ("process_cpu_seconds_total", "User and system CPU time.", process.cpu_seconds_total),
            ("process_resident_memory_bytes", "Resident memory.", whole(process.resident_memory_bytes)),
            ("process_open_fds", "Open file descriptors.", whole(process.open_fds)),
            ("process_max_fds", "The open-file limit.", whole(process.max_fds)),
            (
                "process_start_time_seconds",
                "When the process started, in unix seconds.",
                whole(process.start_time_seconds),
            ),
        ] {
            if let Some(value) = value {
                self.family(name, help);
                self.sample(name, &Labels::default(), value);
            }
        }
    }
}

fn escape(value: &str) -> Cow<'_, str> {
    if value.bytes().any(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
        value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").into()
    } else {
        value.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_written_as_display_writes_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let digits = rng.u32(1..18);
            let value = rng.i64(1..10_i64.pow(digits)) as f64 / 10_f64.powi(rng.i32(0..9));
            for value in [value, -value, value.next_up()] {
                let mut encoder = TextEncoder::default();
                encoder.number(value);
                assert_eq!(encoder.0, value.to_string());
            }
        }
    }
}
