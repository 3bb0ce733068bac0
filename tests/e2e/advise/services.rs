//! Days of services with a peak, a cap and several revisions, in a real Prometheus.

use std::f64::consts::TAU;
use std::fmt::Write;
use std::ops::Range;

use serde_json::{Value, json};

use super::{START, run};
use crate::support::{Prometheus, assert_fields, burstscale};

const STEP: i64 = 60;
const DAY: i64 = 86_400 / STEP;
const POINTS: i64 = 3 * DAY;

/// A revision of requests that take 1 s, at pods with a hard limit of 10 that are always behind the activator.
struct Revision {
    name: &'static str,
    points: Range<i64>,
    /// The fewest pods and the most.
    scale: (f64, f64),
    rps: fn(i64) -> f64,
}

impl Revision {
    fn write(&self, page: &mut String) {
        let Self { name, .. } = self;
        let service = name.rsplit_once('-').unwrap().0;
        let (mut requests, mut seconds) = (0.0, 0.0);
        for point in self.points.clone() {
            let rps = (self.rps)(point);
            let pods = (rps / 7.0).ceil().clamp(self.scale.0, self.scale.1);
            let queue = if rps > pods * 10.0 { 300.0 } else { 0.0 };
            (requests, seconds) = (requests + rps * STEP as f64, seconds + (rps + queue) * STEP as f64);
            let info = format!(r#",service="{service}",source="knative",policy="kpa""#);
            for (series, labels, value) in [
                ("revision_info", &*info, 1.0),
                ("observed_requests_total", "", requests),
                ("observed_request_seconds_total", "", seconds),
                ("ready_pods", "", pods),
                ("capacity_per_pod", "", 10.0),
                ("target_per_pod", "", 7.0),
                ("container_concurrency", "", 10.0),
                ("target_burst_capacity", "", -1.0),
            ]
            .into_iter()
            // Only the latest value of a setting is read, and backfilling is slow.
            .take(if point + 60 < self.points.end { 4 } else { 8 })
            {
                let time = START + (point + 1) * STEP - 4;
                writeln!(
                    page,
                    r#"burstscale_{series}{{namespace="shop",revision="{name}"{labels}}} {value} {time}"#
                )
                .unwrap();
            }
        }
    }
}

/// The JSON of `advise`, which also gets `flags`.
pub async fn advice(flags: &[&str]) -> Vec<Value> {
    let revision = |name, points, scale, rps| Revision { name, points, scale, rps };
    let peak = |point| if (DAY / 2..DAY / 2 + 20).contains(&point) { 90.0 } else { 3.0 };
    let mut page = String::new();
    for it in [
        revision("tickets-00001", 0..POINTS, (14.0, 99.0), peak),
        revision("search-00001", 0..POINTS, (1.0, 3.0), |it| {
            (24.0 + 9.0 * (TAU * it as f64 / DAY as f64).sin()).round()
        }),
        // The peak came before the rollout, and the two later revisions split the traffic.
        revision("cart-00001", 0..DAY, (1.0, 99.0), |it| if (600..620).contains(&it) { 12.0 } else { 4.0 }),
        revision("cart-00002", DAY - 1..POINTS, (1.0, 99.0), |_| 3.0),
        revision("cart-00003", DAY - 1..POINTS, (20.0, 99.0), |_| 1.0),
    ] {
        it.write(&mut page);
    }
    let prometheus = Prometheus::backfilled(&(page + "# EOF\n"), &[]).await;
    let mut command =
        burstscale(&["advise", "--since=3d", "--output=json", "--prometheus", &prometheus.url()]);
    command.arg(format!("--until={}", START + POINTS * STEP)).args(flags);
    run(command).await.json()
}

#[tokio::test]
#[ignore = "needs prometheus and promtool"]
async fn a_cap_comes_first_a_peak_keeps_its_pods_and_revisions_get_one_advice() {
    let all = advice(&[]).await;
    let names = Vec::from_iter(all.iter().map(|it| it["revision"].as_str().unwrap()));
    assert_eq!(names, ["search-00001", "cart-00003", "tickets-00001"], "{all:#?}");
    let [capped, joined, peaked] = &all[..] else { unreachable!() };
    let advised = |advice: &Value, key: &str| {
        advice["annotations"][format!("autoscaling.knative.dev/{key}")]
            .as_str()
            .map(|it| it.parse::<u32>().unwrap())
    };

    assert_eq!(advised(capped, "max-scale"), Some(5), "{capped}");

    assert_fields(joined, &json!({"verdict": "change", "other_revisions": ["cart-00002", "cart-00001"]}));
    assert!(advised(joined, "min-scale").is_some_and(|pods| pods <= 2), "{joined}");
    let present = &joined["held_out"]["present"]["smooth"];
    let [requests, pod_hours] = ["requests", "pod_hours"].map(|it| present[it].as_f64().unwrap().round());
    assert_eq!(
        [requests, pod_hours],
        [4.0 * 86_400.0, 20.0 * 24.0],
        "the load of both, on the latest's pods"
    );
    assert_eq!(joined["held_out"]["peaks"][0]["concurrency"], 12.0, "{joined}");

    assert!(advised(peaked, "min-scale").is_none_or(|pods| pods >= 10), "{peaked}");
    assert!(peaked["warnings"].to_string().contains("min-scale=1 would save"), "{peaked}");
}

#[tokio::test]
#[ignore = "needs prometheus and promtool"]
async fn a_worker_is_not_idle_whichever_release_exported_it() {
    let mut page = String::new();
    for (name, upgraded_at) in [("new", 0), ("old", DAY), ("upgraded", DAY / 2)] {
        for point in 0..DAY {
            let is_old = point < upgraded_at;
            let info = if is_old { r#",metric="concurrency""# } else { r#",metric="signals""# };
            let all = [
                ("revision_info", info, 1),
                ("ready_pods", "", 3),
                ("signal_pods", r#",signal="backlog""#, 900),
                ("observed_requests_total", "", 0),
                ("observed_request_seconds_total", "", 0),
            ];
            for (series, labels, value) in all.into_iter().take(if is_old { 5 } else { 3 }) {
                let time = START + (point + 1) * STEP - 4;
                writeln!(
                    page,
                    r#"burstscale_{series}{{namespace="shop",revision="{name}"{labels}}} {value} {time}"#
                )
                .unwrap();
            }
        }
    }
    let prometheus = Prometheus::backfilled(&(page + "# EOF\n"), &[]).await;
    let mut command = burstscale(&["advise", "--since=1d", "--prometheus", &prometheus.url()]);
    command.arg(format!("--until={}", START + DAY * STEP));
    let outcome = run(command).await;
    for verdict in ["shop/new: worker", "shop/upgraded: worker", "shop/old: data too thin"] {
        assert!(outcome.text().contains(verdict), "{outcome}");
    }
}
