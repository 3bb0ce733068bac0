//! What target burst capacity is for. With `TBC_PLOT=FILE` the experiment is also drawn, as SVG.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::plot;
use crate::burst::{Burst, BurstRecord};
use crate::support::alone;

const BURST: Burst = Burst {
    target_burst_capacity: 0,
    overflow: false,
    container_concurrency: 10,
    // Long enough for panic to keep the pods past the burst, as it does with the usual 60 s.
    window: "20s",
    startup: "2s..6s",
    clients: 200,
    work: Duration::from_secs(1),
    lasts: Duration::from_secs(12),
};

fn counted(record: &BurstRecord, role: &str, result: &str) -> usize {
    let name = format!("burstscale_{role}_requests_total");
    record.last_page.value(&name, &[("result", result)]).unwrap() as usize
}

#[tokio::test]
async fn a_burst_is_dropped_at_the_first_pod_unless_overflow_or_tbc_brings_in_the_activator() {
    let turn = Arc::new(alone().await);
    let bursts = [(0, false), (0, true), (200, false), (-1, false)]
        .map(|(target_burst_capacity, overflow)| Burst { target_burst_capacity, overflow, ..BURST });
    // Runs that share the processor slow each other down, which does not change the outcome but spoils the figures.
    let picture = std::env::var_os("TBC_PLOT");
    let at_once = if picture.is_some() { 1 } else { bursts.len() };
    let runs = bursts.map(move |burst| burst.run(turn.clone()));
    let records: Vec<_> = stream::iter(runs).buffered(at_once).collect().await;
    println!("{:19}  served  dropped  overflowed  longest wait  peak pods", "");
    for it in &records {
        let (name, served, dropped) = (it.burst.name(), it.served().count(), it.dropped().count());
        let (overflowed, wait, pods) = (it.overflowed, it.longest_wait(), it.peak_pods());
        println!("{name:19}  {served:>6}  {dropped:>7}  {overflowed:>10}  {wait:>12.1?}  {pods:>9}");
        assert_eq!(it.moments[0].ready_pods, 1);
        assert!(it.peak_pods() > 1, "{:?}", it.moments);
    }
    if let Some(path) = picture {
        plot::draw(&records, path.as_ref()).unwrap();
    }
    let [off, overflow, spare, always] = &records[..] else { unreachable!() };

    // The first pod admits 10 and queues 100, which leaves 90 with nowhere to go.
    assert!(off.moments.iter().all(|it| !it.proxy_mode));
    assert_eq!(counted(off, "activator", "forwarded"), 0);
    let second_pod = off.moments.iter().find(|it| it.ready_pods > 1).unwrap().at;
    assert!(off.dropped().filter(|it| it.start < second_pod).count() > 0);
    assert!(off.dropped().all(|it| it.status == Some(503) && it.reason.as_deref() == Some("queue_full")));
    assert_eq!(counted(off, "sidecar", "queue_full"), off.dropped().count());

    // The 190 that find the first pod full overflow, and requests go straight to the pods again once those have room.
    assert!(overflow.moments.iter().all(|it| !it.proxy_mode));
    assert!(overflow.dropped().next().is_none(), "{:?}", overflow.dropped().next());
    assert!((190..overflow.requests.len()).contains(&overflow.overflowed), "{}", overflow.overflowed);
    assert_eq!(counted(overflow, "sidecar", "forwarded"), overflow.requests.len());

    for it in [spare, always] {
        assert!(it.dropped().next().is_none(), "{:?}", it.dropped().next());
        assert_eq!(counted(it, "activator", "forwarded"), it.requests.len());
    }
    assert!(always.moments.iter().all(|it| it.proxy_mode));

    let left = spare.moments.iter().position(|it| !it.proxy_mode).expect("the activator never left");
    assert!(spare.moments[left].at > BURST.lasts, "it left during the burst: {:?}", spare.moments);
    let kept_its_pods = spare.moments[..=left].is_sorted_by_key(|it| it.ready_pods);
    assert!(kept_its_pods, "pods went before it left: {:?}", spare.moments);
    assert!(spare.moments.last().unwrap().proxy_mode, "one pod has no room for the next burst");
}
