//! Prometheus's answer to an instant query, and to a range query.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::sample::{Failure, Reason, checked};

/// One value with its labels takes a few hundred bytes.
pub const LARGEST: u64 = 64 << 10;

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Answer {
    Success { data: Data },
    Error { error: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    result_type: String,
    #[serde(default)]
    result: Value,
}

/// The server's own words for why it refused, if `body` has them.
pub fn complaint(body: &[u8]) -> Option<String> {
    match serde_json::from_slice(body).ok()? {
        Answer::Error { error } => Some(error),
        Answer::Success { .. } => None,
    }
}

/// The answer's one value; `None` if it is empty.
pub fn value(body: &[u8]) -> Result<Option<f64>, Failure> {
    let malformed =
        |why: &str| Failure::new(Reason::Malformed, format!("not an answer of Prometheus: {why}"));
    let data = match serde_json::from_slice(body).map_err(|error| malformed(&error.to_string()))? {
        Answer::Success { data } => data,
        Answer::Error { error } => return Err(Failure::new(Reason::Status, error)),
    };
    let wrong_type =
        |kind| Failure::new(Reason::WrongType, format!("the answer is a {kind}; expected one number"));
    let point = match (&*data.result_type, data.result.as_array().map(Vec::as_slice)) {
        ("scalar", _) => &data.result,
        ("vector", Some([])) => return Ok(None),
        ("vector", Some([one])) if one.get("histogram").is_some() => return Err(wrong_type("histogram")),
        ("vector", Some([one])) => &one["value"],
        ("vector", Some(several)) => {
            let detail = format!("the answer has {} values; make one of them, as with sum()", several.len());
            return Err(Failure::new(Reason::InvalidValue, detail));
        }
        ("vector", None) => return Err(malformed("it has no result")),
        (kind, _) => return Err(wrong_type(kind)),
    };
    let number =
        point[1].as_str().and_then(|it| it.parse().ok()).ok_or_else(|| malformed("it has no number"))?;
    checked(number).map(Some)
}

/// One series of a range query.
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

/// An answer has megabytes, so it is read in one pass, without a tree of values.
pub fn matrix(body: &[u8]) -> Result<Vec<Stream>, Failure> {
    #[derive(Deserialize)]
    struct Whole<T> {
        data: Rows<T>,
    }
    #[derive(Deserialize)]
    struct Rows<T> {
        result: Vec<T>,
    }
    #[derive(Deserialize)]
    struct Row<'a> {
        metric: BTreeMap<String, String>,
        #[serde(borrow)]
        values: Vec<(f64, &'a str)>,
    }
    let whole: Whole<Row> = serde_json::from_slice(body)
        .map_err(|error| Failure::new(Reason::Malformed, format!("no answer to a range query: {error}")))?;
    let point =
        |(time, text): (f64, &str)| Some((time as i64, text.parse().ok().filter(|it: &f64| it.is_finite())?));
    let stream =
        |row: Row| Stream { labels: row.metric, points: row.values.into_iter().filter_map(point).collect() };
    Ok(whole.data.result.into_iter().map(stream).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_point_that_is_no_number_is_missing() {
        let values = json!([[15, "1.5"], [30, "NaN"], [45, "+Inf"], [60, "-1"]]);
        let body = json!({"data": {"result": [{"metric": {}, "values": values}]}}).to_string();
        assert_eq!(matrix(body.as_bytes()).unwrap()[0].points, [(15, 1.5), (60, -1.0)]);
        for body in ["", "<html>", "{}", &"[".repeat(60_000)] {
            assert_eq!(matrix(body.as_bytes()).unwrap_err().reason, Reason::Malformed);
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
            ("vector", json!([series("NaN")]), Err(Reason::InvalidValue)),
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
            assert_eq!(value(body.as_bytes()).map_err(|it| it.reason), expected, "{body}");
        }
        for body in ["", "<html>", "{}", &"[".repeat(60_000)] {
            assert_eq!(value(body.as_bytes()).unwrap_err().reason, Reason::Malformed);
        }
    }
}
