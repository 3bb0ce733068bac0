//! A queue-proxy's stats and an activator's reports: each load is in range, and survives being written again.

use std::time::Duration;

use burstscale::internals::{
    Load, Metric, PodLoad, Report, Second, Stat, TextEncoder, queue_proxy_text, reports, stats,
};
use prost::Message;

use super::Target;

const LOAD: Load = Load { concurrency: 12.5, rps: 40.0 };
const POD_LOAD: PodLoad = PodLoad::new(LOAD, Load { concurrency: 2.0, rps: 0.25 });

pub const PROTOBUF: Target = Target {
    name: "stats",
    seeds: || vec![as_protobuf(POD_LOAD)],
    check: |body| {
        let load = stats::decode(body).ok()?;
        [load.total, load.proxied].into_iter().for_each(assert_load);
        assert_eq!(stats::decode(&as_protobuf(load)), Ok(load));
        Some(())
    },
};

pub const TEXT: Target = Target {
    name: "text-stats",
    seeds: || {
        let histogram = b"# TYPE h histogram\nh_bucket{le=\"1\"} 2 1700000000000\nh_sum 1\nh_count 2\n";
        let summary = b"# TYPE s summary\ns{quantile=\"0.5\"} 3\n";
        let short = b"queue_average_concurrent_requests 1\n";
        vec![as_text(POD_LOAD), [&short[..], histogram].concat(), [&short[..], summary].concat()]
    },
    check: |body| {
        let load = queue_proxy_text::decode(body, Metric::Concurrency).ok()?;
        [load.total, load.proxied].into_iter().for_each(assert_load);
        assert_eq!(queue_proxy_text::decode(&as_text(load), Metric::Rps), Ok(load));
        Some(())
    },
};

pub const REPORTS: Target = Target {
    name: "reports",
    seeds: || {
        let report = |id: &str, stamp| Report {
            id: id.parse().unwrap(),
            activator: "a".into(),
            load: LOAD,
            waits: None,
            stamp,
        };
        vec![reports::encode(&[report("shop/cart", None), report("bank/api", Some(Second(1_790_000_000)))])]
    },
    check: |frame| {
        let decode = |frame: Vec<u8>| Some(Vec::from_iter(reports::decode(frame.into())?.flatten()));
        let read = decode(frame.to_vec())?;
        read.iter().for_each(|report| assert_load(report.load));
        assert_eq!(decode(reports::encode(&read)).as_ref(), Some(&read));
        read.first().map(drop)
    },
};

#[track_caller]
pub fn assert_load(Load { concurrency, rps }: Load) {
    for value in [concurrency, rps] {
        assert!(value.is_finite() && value.is_sign_positive(), "a load of {value}");
    }
}

fn as_protobuf(load: PodLoad) -> Vec<u8> {
    Stat::new("pod", load, Duration::from_secs(1)).encode_to_vec()
}

fn as_text(load: PodLoad) -> Vec<u8> {
    let mut encoder = TextEncoder::default();
    queue_proxy_text::encode(&Stat::new("pod", load, Duration::from_secs(1)), &mut encoder);
    encoder.0.into_bytes()
}
