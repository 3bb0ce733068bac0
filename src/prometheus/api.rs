//! Prometheus's answer to an instant query, and to a range query.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeOwned, IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::autoscaler::sample::{Reason, checked};

/// Prometheus 2 and Thanos put their `infos` among the warnings, under this prefix.
const INFO_PREFIX: &str = "PromQL info:";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer<T> {
    pub data: T,
    /// Why some data may be missing from the answer, in the server's words.
    pub partial: Option<String>,
}

/// Why a body is no answer. `detail` may quote the body at any length, so whoever shows it first takes the
/// credentials out, and then shortens it.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Unreadable {
    pub reason: Reason,
    pub detail: String,
}

impl Unreadable {
    fn new(reason: Reason, detail: impl ToString) -> Self {
        Self { reason, detail: detail.to_string() }
    }

    fn malformed(why: impl fmt::Display) -> Self {
        Self::new(Reason::Malformed, format!("not an answer of Prometheus: {why}"))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<T> {
    error: Option<String>,
    data: Option<Data<T>>,
    /// Thanos says here that a store is down, and still answers 200.
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics' way to say the same.
    is_partial: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data<T> {
    result_type: String,
    result: T,
}

fn open<T: DeserializeOwned>(body: &[u8]) -> Result<Answer<Data<T>>, Unreadable> {
    let Envelope { error, data, warnings, is_partial } =
        serde_json::from_slice(body).map_err(Unreadable::malformed)?;
    if let Some(error) = error.filter(|it| !it.is_empty()) {
        return Err(Unreadable::new(Reason::Status, error));
    }
    let warning = warnings.into_iter().flatten().find(|it| !it.starts_with(INFO_PREFIX));
    let partial = warning.or_else(|| (is_partial == Some(true)).then(|| "isPartial is true".to_owned()));
    Ok(Answer { data: data.ok_or_else(|| Unreadable::malformed("it has no data"))?, partial })
}

/// The server's own words for why it refused, if `body` has them in Prometheus's format.
pub fn error_message(body: &[u8]) -> Option<String> {
    open::<IgnoredAny>(body).err().filter(|error| error.reason == Reason::Status).map(|error| error.detail)
}

/// The one value of an instant query; `None` if the answer is empty. It may be NaN.
pub fn value(body: &[u8]) -> Result<Answer<Option<f64>>, Unreadable> {
    let Answer { data: Data::<Value> { result_type, result }, partial } = open(body)?;
    let wrong_type =
        |kind| Unreadable::new(Reason::WrongType, format!("the answer is a {kind}; expected one number"));
    let point = match (&*result_type, result.as_array().map(Vec::as_slice)) {
        ("scalar", _) => &result,
        ("vector", Some([])) => return Ok(Answer { data: None, partial }),
        ("vector", Some([one])) if one.get("histogram").is_some() => return Err(wrong_type("histogram")),
        ("vector", Some([one])) => &one["value"],
        ("vector", Some(several)) => {
            let detail = format!("the answer has {} values; make one of them, as with sum()", several.len());
            return Err(Unreadable::new(Reason::InvalidValue, detail));
        }
        ("vector", None) => return Err(Unreadable::malformed("it has no result")),
        (kind, _) => return Err(wrong_type(kind)),
    };
    let number = point.get(1).ok_or_else(|| Unreadable::malformed("it has no number"))?;
    let Number(number) = Number::deserialize(number).map_err(Unreadable::malformed)?;
    let number = if number.is_nan() { Ok(number) } else { checked(number) };
    let number = number.map_err(|failure| Unreadable::new(failure.reason, failure.detail))?;
    Ok(Answer { data: Some(number), partial })
}

/// A sample's value. Prometheus writes a string. A program that has passed the answer on may write a number, or
/// null, which is read as NaN.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NumberVisitor;
        impl Visitor<'_> for NumberVisitor {
            type Value = f64;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a number")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<f64, E> {
                text.trim().parse().map_err(|_| E::custom("expected a number"))
            }

            fn visit_f64<E>(self, number: f64) -> Result<f64, E> {
                Ok(number)
            }

            fn visit_u64<E>(self, number: u64) -> Result<f64, E> {
                Ok(number as f64)
            }

            fn visit_i64<E>(self, number: i64) -> Result<f64, E> {
                Ok(number as f64)
            }

            fn visit_unit<E>(self) -> Result<f64, E> {
                Ok(f64::NAN)
            }
        }
        deserializer.deserialize_any(NumberVisitor).map(Self)
    }
}

/// One series of a range query, as it was written.
#[derive(Debug, Deserialize)]
pub struct RangeSeries {
    #[serde(default)]
    pub metric: BTreeMap<String, String>,
    /// Unix times and values.
    #[serde(default)]
    pub values: Vec<(f64, Number)>,
    pub histograms: Option<IgnoredAny>,
}

/// The series of a range query. An answer has megabytes, so it is read in one pass, without a tree of values.
pub fn matrix(body: &[u8]) -> Result<Answer<Vec<RangeSeries>>, Unreadable> {
    let Answer { data: Data { result_type, result }, partial } = open::<Option<_>>(body)?;
    if result_type != "matrix" {
        let detail = format!("the answer is a {result_type}, which has no history");
        return Err(Unreadable::new(Reason::WrongType, detail));
    }
    Ok(Answer { data: result.unwrap_or_default(), partial })
}

/// The points of a series at which its value is known.
#[derive(Clone, Debug)]
pub struct Stream {
    pub labels: BTreeMap<String, String>,
    /// Unix seconds and finite values, in order of time.
    pub points: Vec<(i64, f64)>,
}

impl Stream {
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str).filter(|it| !it.is_empty())
    }
}

impl From<RangeSeries> for Stream {
    fn from(series: RangeSeries) -> Self {
        let known = |(time, Number(value)): (f64, _)| value.is_finite().then_some((time as i64, value));
        Self { labels: series.metric, points: series.values.into_iter().filter_map(known).collect() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_point_that_is_no_number_is_missing() {
        let values = json!([[15, "1.5"], [30, "NaN"], [45, "+Inf"], [60, "-1"]]);
        let body = json!({"data": {"resultType": "matrix", "result": [{"values": values}]}}).to_string();
        assert_eq!(
            Stream::from(matrix(body.as_bytes()).unwrap().data.remove(0)).points,
            [(15, 1.5), (60, -1.0)]
        );
        for body in ["", "<html>", "{}", &"[".repeat(60_000)] {
            assert_eq!(matrix(body.as_bytes()).unwrap_err().reason, Reason::Malformed);
        }
    }

    #[test]
    fn a_warning_makes_an_answer_partial_and_an_info_does_not() {
        let info = "PromQL info: metric might not be a counter";
        for (key, said, expected) in [
            ("warnings", json!([info, "a store is down"]), Some("a store is down")),
            ("isPartial", json!(true), Some("isPartial is true")),
            ("isPartial", json!(false), None),
            ("warnings", json!([info]), None),
            ("warnings", json!([]), None),
            ("warnings", json!(null), None),
            ("infos", json!(["anything"]), None),
        ] {
            let body = |kind| json!({"data": {"resultType": kind, "result": []}, key: said}).to_string();
            assert_eq!(value(body("vector").as_bytes()).unwrap().partial.as_deref(), expected);
            assert_eq!(matrix(body("matrix").as_bytes()).unwrap().partial.as_deref(), expected);
        }
    }

    #[test]
    fn only_one_number_of_zero_or_more_is_a_value() {
        let series = |text| json!({"metric": {}, "value": [1.5, text]});
        for (kind, result, expected) in [
            ("vector", json!([series("2.5e1")]), Ok(Some(25.0))),
            ("scalar", json!([1.5, "0"]), Ok(Some(0.0))),
            ("vector", json!([]), Ok(None)),
            ("vector", json!([series("1"), series("2")]), Err(Reason::InvalidValue)),
            ("vector", json!([series("+Inf")]), Err(Reason::InvalidValue)),
            ("vector", json!([series("-1")]), Err(Reason::InvalidValue)),
            ("vector", json!([series("many")]), Err(Reason::Malformed)),
            ("vector", json!([7]), Err(Reason::Malformed)),
            ("vector", json!(null), Err(Reason::Malformed)),
            ("vector", json!([{"histogram": []}]), Err(Reason::WrongType)),
            ("matrix", json!([]), Err(Reason::WrongType)),
            ("string", json!([1.5, "7"]), Err(Reason::WrongType)),
        ] {
            let body =
                json!({"status": "success", "data": {"resultType": kind, "result": result}}).to_string();
            assert_eq!(value(body.as_bytes()).map(|it| it.data).map_err(|it| it.reason), expected, "{body}");
        }
        for body in ["", "<html>", "{}", &"[".repeat(60_000)] {
            assert_eq!(value(body.as_bytes()).unwrap_err().reason, Reason::Malformed);
        }
    }
}
