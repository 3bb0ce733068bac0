//! The rules by which the soak passes or fails a run.

#[path = "../../benches/soak/ledger.rs"]
#[allow(dead_code, reason = "some fields are only for a request's story")]
mod ledger;
#[path = "../../benches/soak/trend.rs"]
mod trend;

use std::net::Ipv4Addr;
use std::time::Duration;

use ledger::{Ending, FIRST_ACTIVATOR as ACTIVATOR, FIRST_POD as POD, Fate, Kill, Request, Sent};
use trend::Reading;

const OTHER_POD: Ipv4Addr = Ipv4Addr::new(10, 244, 1, 2);

/// Under way from second 10 to second 20.
fn request(to: Ipv4Addr, ending: Ending) -> Request {
    let (began, ended) = (Duration::from_secs(10), Duration::from_secs(20));
    let (kind, sent) = (String::new(), Some(Sent { to, is_tls: false, at: began }));
    Request {
        id: 1,
        workload: "web",
        kind,
        began,
        refusals: vec![],
        sent,
        overflows_to: vec![],
        ending,
        ended,
    }
}

fn kill(ip: Ipv4Addr, second: u64) -> [Kill; 1] {
    let (workload, at) = ((ip != ACTIVATOR).then_some("web"), Duration::from_secs(second));
    [Kill { ip, workload, began: at, ended: at }]
}

fn fate(request: &Request, arrivals: &[Ipv4Addr], kills: &[Kill]) -> Option<Fate> {
    ledger::fate(request, arrivals, kills).ok()
}

#[test]
fn an_answer_counts_only_with_exactly_one_arrival_and_no_kill_excuses_a_second() {
    let whole = request(ACTIVATOR, Ending::Whole);
    assert_eq!(fate(&whole, &[POD], &[]), Some(Fate::Answered));
    assert_eq!(fate(&whole, &[], &[]), None);
    for ending in [Ending::Whole, Ending::Abandoned, Ending::Cut(String::new())] {
        assert_eq!(fate(&request(ACTIVATOR, ending), &[POD, OTHER_POD], &kill(POD, 19)), None);
    }
}

#[test]
fn a_failure_is_excused_only_by_a_kill_on_its_own_path_that_it_soon_follows() {
    let cut = request(ACTIVATOR, Ending::Cut(String::new()));
    assert_eq!(fate(&cut, &[POD], &kill(POD, 19)), Some(Fate::AtKilledPod));
    assert_eq!(fate(&cut, &[POD], &kill(ACTIVATOR, 19)), Some(Fate::AtKilledActivator));
    assert_eq!(fate(&cut, &[POD], &[]), None);
    assert_eq!(fate(&cut, &[POD], &kill(OTHER_POD, 19)), None);
    assert_eq!(fate(&cut, &[POD], &kill(POD, 21)), None, "it had failed before");
    assert_eq!(fate(&cut, &[POD], &kill(POD, 11)), None, "it hung");
    let late = Request { sent: Some(Sent { to: ACTIVATOR, is_tls: false, at: cut.ended }), ..cut };
    assert_eq!(fate(&late, &[POD], &kill(POD, 19)), None, "it was sent afterwards");
    assert_eq!(fate(&request(POD, Ending::Wrong(String::new())), &[POD], &kill(POD, 19)), None);
}

#[test]
fn a_request_that_no_app_saw_is_excused_only_if_an_activator_lost_it_at_a_pod_of_its_workload() {
    let lost = |to| request(to, Ending::UpstreamError(String::new()));
    assert_eq!(fate(&lost(ACTIVATOR), &[], &kill(POD, 19)), Some(Fate::OnItsWayToKilledPod));
    assert_eq!(fate(&lost(OTHER_POD), &[], &kill(POD, 19)), None);
    assert_eq!(fate(&lost(ACTIVATOR), &[OTHER_POD], &kill(POD, 19)), None);
    assert_eq!(fate(&Request { workload: "api", ..lost(ACTIVATOR) }, &[], &kill(POD, 19)), None);
    assert_eq!(fate(&request(ACTIVATOR, Ending::Cut(String::new())), &[], &kill(POD, 19)), None);
}

#[test]
fn a_kill_beyond_a_pod_excuses_its_request_only_if_the_pod_was_overflowing() {
    let direct = request(POD, Ending::UpstreamError(String::new()));
    assert_eq!(fate(&direct, &[], &kill(ACTIVATOR, 19)), None);
    let overflowing = Request { overflows_to: vec![ACTIVATOR], ..direct };
    assert_eq!(fate(&overflowing, &[], &kill(ACTIVATOR, 19)), Some(Fate::AtKilledActivator));
    assert_eq!(fate(&overflowing, &[], &kill(OTHER_POD, 19)), Some(Fate::OnItsWayToKilledPod));
    assert_eq!(fate(&overflowing, &[POD], &kill(OTHER_POD, 19)), None);
    assert_eq!(fate(&overflowing, &[], &[]), None);
}

#[test]
fn only_an_endpoint_that_was_just_killed_may_refuse_a_connection() {
    let refused = |second| Request {
        refusals: vec![(OTHER_POD, Duration::from_secs(second))],
        ..request(POD, Ending::Whole)
    };
    assert_eq!(fate(&refused(10), &[POD], &kill(OTHER_POD, 5)), Some(Fate::Answered));
    assert_eq!(fate(&refused(10), &[POD], &[]), None);
    assert_eq!(fate(&refused(30), &[POD], &kill(OTHER_POD, 5)), None);
}

#[test]
fn steady_growth_is_a_leak_but_a_warm_up_or_a_peak_is_not() {
    let growth = |level: fn(usize) -> usize| {
        let reading = |level: usize| Reading {
            memory_kib: 4000 + 300 * level as u64,
            descriptors: 10 + level,
            series: (0..level).map(|index| format!("up{index}")).collect(),
        };
        trend::growth(&Vec::from_iter((0..16).map(level).map(reading)))
    };
    let leaks = [
        "KiB of memory grew from 6100 to 7600",
        "descriptors grew from 17 to 22",
        "series grew from 7 to 12, such as up10 up11 up12",
    ];
    assert_eq!(growth(|rest| rest), leaks);
    assert!(growth(|rest| 10 * rest.min(4)).is_empty());
    assert!(growth(|rest| if rest == 15 { 50 } else { 0 }).is_empty());
}
