//! What comes off the network is refused, or is a load within the limit.

use proptest::array::uniform4;
use proptest::prelude::*;
use prost::Message;

use super::feed::{self, ToActivator, ToDaemon};
use super::queue_proxy_text;
use super::reports::{self, Report};
use super::stats::{self, Stat};
use crate::autoscaler::sample::{Load, PodLoad};
use crate::autoscaler::settings::Metric;
use crate::kubernetes::knative::activator_metrics;
use crate::prometheus::encoder::TextEncoder;
use crate::prometheus::parser::FilteringParser;
use crate::testing::{mutate, survives};

fn assert_load(load: Load) {
    assert_eq!(Load::checked(load.concurrency, load.rps), Ok(load));
}

fn assert_pod_load(load: PodLoad) {
    [load.total, load.proxied].into_iter().for_each(assert_load);
}

/// Four extreme numbers in a format, as they are or damaged.
fn encoded(encode: fn([f64; 4]) -> Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    // Half of the time all four are the same, since it takes two large ones to overflow a sum.
    let numbers =
        prop_oneof![uniform4(mutate::extreme_float()), mutate::extreme_float().prop_map(|n| [n; 4])];
    numbers.prop_map(encode).prop_flat_map(|bytes| prop_oneof![mutate::bytes(&[&bytes]), Just(bytes)])
}

fn stat([concurrency, proxied_concurrency, rps, proxied_rps]: [f64; 4]) -> Stat {
    let pod_name = "a".to_owned();
    Stat {
        pod_name,
        concurrency,
        proxied_concurrency,
        rps,
        proxied_rps,
        uptime_seconds: 1.0,
        ..Stat::default()
    }
}

#[test]
fn any_protobuf_stat_is_refused_or_a_load() {
    let bodies = encoded(|numbers| stat(numbers).encode_to_vec());
    survives(2000, bodies, |body| stats::decode(&body).ok().map(assert_pod_load));
}

#[test]
fn any_text_stat_is_refused_or_a_load() {
    let bodies = encoded(|numbers| {
        let mut page = TextEncoder::default();
        queue_proxy_text::encode(&stat(numbers), &mut page);
        page.0.push_str("# TYPE h histogram\nh_bucket{le=\"1\"} 2 1700000000000\n# TYPE s summary\ns{quantile=\"1\"} 3 4\n");
        page.0.into_bytes()
    });
    survives(500, bodies, |body| {
        queue_proxy_text::decode(&body, Metric::Concurrency).ok().map(assert_pod_load)
    });
}

#[test]
fn any_exposition_page_is_refused_or_a_load_whatever_its_chunks() {
    let pages = encoded(|[a, b, c, d]| {
        let page = format!(
            "# TYPE llm:busy gauge\nllm:busy{{m=\"a,\\\"}}\"}} {a:e}\nllm:busy{{m=\"b\"}} {b:e} 1700000000000\n\
             other {c}\nqueued {d:e} 1.5 # {{id=\"7\"}} 9 1.5\n# EOF\n"
        );
        page.into_bytes()
    });
    let metrics = crate::autoscaler::settings::LoadMetrics::parse("", ["llm:busy{m!~'c.*'}", "queued"])
        .unwrap()
        .unwrap();
    survives(2000, (pages, 1..40_usize), |(page, size)| {
        let [whole, dripped] = [usize::MAX, size].map(|size| {
            let mut parser = FilteringParser::new(&metrics.names);
            page.chunks(size)
                .try_for_each(|chunk| parser.push(chunk))
                .and_then(|()| parser.finish()?.load(&metrics))
        });
        assert_eq!(whole, dripped);
        whole.ok().map(assert_pod_load)
    });
}

#[test]
fn any_activators_page_is_refused_or_gives_loads() {
    let pages = encoded(|[a, b, ..]| {
        let page = format!(
            "kn_revision_request_concurrency{{k8s_namespace_name=\"a\",kn_revision_name=\"b\"}} {a:e}\n\
             activator_request_concurrency{{namespace_name=\"a\",revision_name=\"b\"}} {b:e}\n"
        );
        page.into_bytes()
    });
    survives(2000, pages, |page| {
        let mut parser = activator_metrics::parser();
        parser.push(&page).ok()?;
        activator_metrics::reports(parser).ok()?.into_values().map(assert_load).last()
    });
}

#[test]
fn any_frame_of_reports_is_refused_or_gives_loads() {
    let frames = encoded(|[a, b, c, d]| {
        reports::encode(&[(a, b), (c, d)].map(|(concurrency, rps)| Report {
            id: "shop/app".parse().unwrap(),
            activator: "a".to_owned(),
            load: Load { concurrency, rps },
            waits: None,
            stamp: None,
        }))
    });
    survives(2000, frames, |frame| {
        reports::decode(frame.into())?.flatten().map(|report| assert_load(report.load)).last()
    });
}

#[test]
fn any_frame_to_an_activator_is_refused_or_can_be_acted_on() {
    let frames = mutate::bytes(&[
        r#"{"type":"route","namespace":"a","revision":"b","hosts":["b.test"],"pods":["127.0.0.1:1"],"seats_per_pod":10,"desired_pods":2,"proxy_mode":true,"stale":false}"#,
        r#"{"type":"complete","shard":{"index":0,"count":1},"revisions":[{"namespace":"a","revision":"b"}]}"#,
        r#"{"type":"share","index":1,"count":2}"#,
    ]);
    survives(4000, frames, |frame| {
        let message: ToActivator = serde_json::from_slice(&frame).ok()?;
        assert_eq!(serde_json::from_str::<ToActivator>(&feed::encode(&message)).unwrap(), message);
        match message {
            ToActivator::Share(share) => {
                assert!([1, u32::MAX].iter().all(|&seats| share.of(seats, 3).sum::<usize>() > 0))
            }
            ToActivator::Complete { shard, revisions } => revisions.iter().for_each(|id| _ = shard.has(id)),
            _ => {}
        }
        Some(())
    });
}

#[test]
fn any_frame_to_the_daemon_is_refused_or_read_back_the_same() {
    let frames =
        mutate::bytes(&[r#"{"type":"ready","name":"activator-12345","ip":"127.0.0.1","port":9644}"#]);
    survives(2000, frames, |frame| {
        let message: ToDaemon = serde_json::from_slice(&frame).ok()?;
        assert_eq!(serde_json::from_str::<ToDaemon>(&feed::encode(&message)).unwrap(), message);
        Some(())
    });
}
