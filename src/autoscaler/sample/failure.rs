//! Why a pod gave no load.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use crate::autoscaler::settings::redact_urls;

/// A fixed set, because it is a label value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Refused,
    Timeout,
    Reset,
    Unreachable,
    Dns,
    Tls,
    TooManyOpenFiles,
    TooManyHandshakes,
    Redirect,
    Status,
    TooLarge,
    Malformed,
    MissingMetric,
    InvalidValue,
    WrongType,
}

impl Reason {
    /// In the order of declaration, so that `reason as usize` indexes it.
    pub const NAMES: [&str; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().unwrap();

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the daemon lacked something, and so did not ask.
    pub fn is_own_shortage(self) -> bool {
        matches!(self, Self::TooManyOpenFiles | Self::TooManyHandshakes)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    /// May quote what a pod sent, so it is short, and has no control characters or URL's credentials.
    pub detail: Arc<str>,
}

impl Failure {
    pub fn new(reason: Reason, detail: impl AsRef<str>) -> Self {
        let detail = redact_urls(detail.as_ref());
        let printable = detail.chars().map(|c| if c.is_control() { ' ' } else { c });
        Self { reason, detail: printable.take(300).collect::<String>().into() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason.name(), self.detail)
    }
}
