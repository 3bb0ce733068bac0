//! KEDA's `prometheus` trigger. Its query becomes a signal, and how to reach its server is for the daemon's config.

use std::collections::HashMap;

use serde_json::Value;
use url::Url;

use super::behavior::{Behavior, SYNC_SECONDS};
use super::fields::Section;
use super::plan::Plan;
use crate::autoscaler::settings::{BOOLEAN, PROMETHEUS_URL, TEXT};

const DEFAULT_POLLING_SECONDS: u32 = 30;
/// The fields that may choose whose data the server gives, and what the config needs for each.
const TENANT_FIELDS: [(&str, &str); 4] = [
    ("customHeaders", "`headers` for its customHeaders"),
    ("cortexOrgID", "`headers` with its cortexOrgID as X-Scope-OrgID"),
    ("queryParameters", "`params` for its queryParameters"),
    ("namespace", "`params` with its namespace"),
];
const BASIC: &str = "`username` and `password-file`";

/// What a ScaledObject says of all its queries.
pub struct Polling {
    pub interval_seconds: Option<u32>,
    pub fallback_pods: Option<u32>,
}

/// The [`TENANT_FIELDS`] of the first trigger for each URL. The config has one entry for a URL, so it cannot serve others.
#[derive(Default)]
pub struct Tenants(HashMap<String, [Option<Value>; TENANT_FIELDS.len()]>);

pub fn read(
    mut trigger: Section,
    name: Option<String>,
    polling: &Polling,
    behavior: &Behavior,
    plan: &mut Plan,
    tenants: &mut Tenants,
) {
    let is_per_pod = match trigger.get("metricType", TEXT).as_deref() {
        None | Some("AverageValue") => false,
        Some("Value") => true,
        Some(_) => return trigger.abandon("expected the metricType AverageValue or Value"),
    };
    let mut metadata = trigger.section("metadata");
    // Older releases of KEDA named the HPA's metric by it.
    metadata.pass_over(&["metricName"]);
    let server = read_server(&mut trigger, &mut metadata, plan, tenants);
    let required = [
        metadata.require("query", TEXT).map(|query| ("query", query)),
        server.map(|url| ("prometheus", url)),
        metadata.require("threshold", TEXT).map(|threshold| ("target", threshold)),
    ];
    let mut keys = Vec::from_iter(is_per_pod.then(|| ("per-pod", true.to_string())));
    keys.extend(
        metadata.get("activationThreshold", TEXT).map(|threshold| ("activation-threshold", threshold)),
    );
    if metadata.get("ignoreNullValues", BOOLEAN) != Some(false) {
        keys.extend(["if-absent", "if-nan"].map(|key| (key, 0.to_string())));
    }
    keys.extend(polling.fallback_pods.map(|pods| ("fallback-pods", pods.to_string())));
    // Unless KEDA caches the answer, the HPA asks for it too.
    let interval = match trigger.get("useCachedMetrics", BOOLEAN) {
        Some(true) => Some(polling.interval_seconds.unwrap_or(DEFAULT_POLLING_SECONDS)),
        _ => polling.interval_seconds.map(|seconds| seconds.min(SYNC_SECONDS)),
    };
    keys.extend(interval.map(|seconds| ("interval", format!("{seconds}s"))));
    keys.extend(behavior.signal_keys());
    if metadata.take("timeout").is_some() {
        metadata.differs("timeout", "a query has burstscale's own timeout");
    }
    let Some(required) = required.into_iter().collect::<Option<Vec<_>>>() else { return };
    if plan.add_signal(&trigger.path, name.as_deref().unwrap_or("prometheus"), [required, keys].concat()) {
        plan.has_query = true;
        plan.report.in_general(
            "a query without an `interval` is asked every 2 s, and an answer that is infinite or negative keeps the \
             count from falling",
        );
    }
}

/// The server's URL without credentials, unless the daemon could not ask it as KEDA does.
fn read_server(
    trigger: &mut Section,
    metadata: &mut Section,
    plan: &Plan,
    tenants: &mut Tenants,
) -> Option<String> {
    let tenant = TENANT_FIELDS.map(|(key, _)| metadata.take(key));
    let given = TENANT_FIELDS.iter().zip(&tenant).filter(|(_, value)| value.is_some());
    let mut needs = Vec::from_iter(given.map(|((_, need), _)| *need));
    needs.extend(read_authentication(trigger, metadata));
    if metadata.get("unsafeSsl", BOOLEAN) == Some(true) {
        needs.push("a `ca-file` in place of unsafeSsl, since the certificate is always verified");
    }
    let mut address = metadata.require("serverAddress", TEXT)?;
    if let Ok(mut url) = Url::parse(&address)
        && (!url.username().is_empty() || url.password().is_some())
        && url.set_username("").and(url.set_password(None)).is_ok()
    {
        address = url.into();
        needs.push(BASIC);
    }
    let Some(url) = (PROMETHEUS_URL.parse)(&address) else {
        metadata.loses("serverAddress", format!("expected {}", PROMETHEUS_URL.allowed));
        return None;
    };
    if *tenants.0.entry(url.clone()).or_insert_with(|| tenant.clone()) != tenant {
        metadata.loses(
            "serverAddress",
            format!(
                "an earlier trigger asks {url} with other headers or parameters, and the daemon's config has one set \
                 for a URL; give the server a second name"
            ),
        );
        return None;
    }
    let is_listed = plan.cluster.declared.as_ref().map(|declared| declared.prometheus.contains(&url));
    let with = if needs.is_empty() { String::new() } else { format!(", with {}", needs.join(", ")) };
    let need = format!("the daemon's config needs `prometheus: [{{url: \"{url}\"}}]`{with}");
    match is_listed {
        Some(false) => {
            metadata.loses("serverAddress", need);
            return None;
        }
        Some(true) if needs.is_empty() => {}
        _ => plan.report.in_general(format!("before you apply this, {need}")),
    }
    Some(url)
}

/// What the daemon's config needs in order to log in. The credentials themselves are never read.
fn read_authentication(trigger: &mut Section, metadata: &mut Section) -> Vec<&'static str> {
    const UNSUPPORTED: &str =
        "the daemon logs in only by a token, a password or a header; put a proxy in front of the server";
    let modes =
        metadata.get("authModes", TEXT).or_else(|| metadata.get("authMode", TEXT)).unwrap_or_default();
    let mut needs = Vec::new();
    for mode in modes.split(',').map(str::trim).filter(|mode| !mode.is_empty()) {
        match mode {
            "bearer" => needs.push("`token-file`"),
            "basic" => needs.push(BASIC),
            "custom" => needs.push("`headers` for its custom authentication"),
            _ => metadata.loses("authModes", UNSUPPORTED),
        }
    }
    for key in ["awsRegion", "identityOwner"] {
        if metadata.take(key).is_some() {
            metadata.loses(key, UNSUPPORTED);
        }
    }
    let mut reference = trigger.section("authenticationRef");
    if !reference.is_empty() && modes.is_empty() {
        // Without a mode, it gives a cloud's pod identity.
        trigger.loses("authenticationRef", UNSUPPORTED);
    } else if !reference.is_empty() {
        needs.push("any `ca-file` that its authenticationRef has");
    }
    reference.pass_over(&["name", "kind"]);
    needs
}
