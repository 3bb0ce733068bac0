use super::figures::{Figures, Gain, Goal, MARGIN};
use super::history::{Column, ExportedSettings, Grid, RevisionHistory};
use super::present::Basis::{self, Assumed, Given, Inferred, Read};
use super::present::Present;
use super::queues::Queues;
use super::service::ServiceHistory;
use super::stretches::{BUDGET, Plan};
use super::thinning::Thinning;
use super::*;
use crate::analysis::arrivals::{Arrivals, ByArrivals};
use crate::analysis::trace::Step;
use crate::config::Config;

/// In points of 15 s.
const HOUR: usize = 240;

fn options() -> Options {
    let cluster = Config::of(serde_json::json!({})).unwrap().cluster;
    Options {
        defaults: Definition { cluster, annotations: Default::default(), container_concurrency: 0 },
        goal: Changes::new(),
        startup: None,
        duration: None,
        balance: Balance::Random,
        seed: 1,
        min_history: Duration::from_mins(30),
        effort: 1,
        wants_plots: true,
    }
}

/// With a hard limit of 10.
fn defined(keys: &[(&str, &str)]) -> Definition {
    let limited = Definition { container_concurrency: 10, ..options().defaults };
    keys.iter().fold(limited, |it, (key, value)| it.with(key, value).unwrap())
}

/// NaN is a missing point.
fn column(points: usize, value: impl Fn(usize) -> f64) -> Option<Column> {
    Some(Column {
        series: "s",
        values: (0..points).map(|it| Some(value(it)).filter(|it| !it.is_nan())).collect(),
    })
}

fn history(exporter: Exporter, points: usize, concurrency: impl Fn(usize) -> f64) -> RevisionHistory {
    let empty = RevisionHistory::empty(exporter, Grid { first: 1_772_409_615, step: 15, points });
    RevisionHistory { concurrency: column(points, concurrency), ..empty }
}

fn advised(history: RevisionHistory, keys: &[(&str, &str)]) -> Advice {
    let name = RevisionName { namespace: "shop".to_owned(), revision: "<b>\x1b[2J".to_owned() };
    Advice::of(alone(name, history, Some(&defined(keys))), &options())
}

fn alone(name: RevisionName, history: RevisionHistory, given: Option<&Definition>) -> Joined {
    let grid = history.grid;
    ServiceHistory::new(Revision::of(name, history, given, &options()).unwrap(), grid).join()
}

/// The revisions are on one grid, the newest first, and are named by their place.
fn joined(revisions: impl IntoIterator<Item = (RevisionHistory, Option<Definition>)>) -> Joined {
    let mut revisions = revisions.into_iter().enumerate().map(|(place, (history, given))| {
        let name = RevisionName { namespace: "shop".to_owned(), revision: place.to_string() };
        Revision::of(name, history, given.as_ref(), &options()).unwrap()
    });
    let latest = revisions.next().unwrap();
    let grid = latest.history.grid;
    let mut service = ServiceHistory::new(latest, grid);
    revisions.for_each(|it| service.add(it));
    service.join()
}

fn with_pods(history: RevisionHistory, pods: impl Fn(usize) -> f64) -> RevisionHistory {
    RevisionHistory { ready_pods: column(history.grid.points, pods), ..history }
}

fn annotation<'a>(advice: &'a Advice, key: &str) -> Option<&'a str> {
    advice.annotations.get(&format!("autoscaling.knative.dev/{key}")).map(String::as_str)
}

fn facts(history: &RevisionHistory, names: &[&str]) -> Vec<(String, Basis)> {
    let all = Present::of(history, None, &options()).unwrap().facts;
    names
        .iter()
        .map(|name| all.iter().find(|it| it.name == *name).unwrap())
        .map(|it| (it.value.clone(), it.basis))
        .collect()
}

fn day(pod_hours: f64, delayed_percent: f64) -> Figures {
    Figures {
        requests: 10_000.0,
        pod_hours,
        delayed: delayed_percent * 100.0,
        activator_hours: 24.0,
        ..Figures::default()
    }
}

#[test]
fn a_missing_load_is_idle_only_where_knative_shows_no_pod() {
    for (exporter, expected) in [(Exporter::KnativeOld, (30, 10, 20)), (Exporter::Burstscale, (20, 0, 30))] {
        // Not yet there, loaded, at zero, with a pod, not scraped, and loaded again.
        let nan = f64::NAN;
        let mut history = history(exporter, 60, |it| [nan, 2.0, nan, nan, nan, 2.0][it / 10]);
        history.ready_pods = column(60, |it| [nan, 1.0, 0.0, 1.0, nan, 1.0][it / 10]);
        let it = load::settle(&mut history);
        assert_eq!((it.known_seconds / 15, it.idle_seconds / 15, it.gap_seconds / 15), expected);
        let load = Load::of(&history, Some(Duration::from_secs(1))).unwrap();
        let idle = load.steps.iter().filter(|it| it.rps == 0.0).count();
        assert_eq!(
            (load.steps.len() as i64, idle as i64, load.points.len()),
            (expected.0, expected.1, load.steps.len())
        );
    }
}

#[test]
fn waiting_is_not_taken_for_work() {
    let mut history = history(Exporter::Burstscale, 40, |it| if it < 20 { 2.0 } else { 200.0 });
    (history.rps, history.ready_pods) =
        (column(40, |it| if it < 20 { 2.0 } else { 20.0 }), column(40, |_| 1.0));
    let settings = defined(&[]).resolve().unwrap();
    let work = |mut history: RevisionHistory, seconds: Option<u64>| {
        let queues = Queues::remove(&mut history, &settings, seconds.map(Duration::from_secs));
        (
            load::at(&history.concurrency, 39).unwrap().round(),
            queues.assumed_seconds,
            queues.share_left_in() > 0.9,
        )
    };
    assert_eq!(work(history.clone(), None), (20.0, 0, false));
    // With no calm minute, only a given duration shows by how much the pod is overloaded.
    let always =
        RevisionHistory { concurrency: column(40, |_| 200.0), rps: column(40, |_| 20.0), ..history.clone() };
    assert_eq!([None, Some(1)].map(|it| work(always.clone(), it)), [(11.0, 600, false), (20.0, 0, false)]);
    history.rps = None;
    assert_eq!(work(history.clone(), Some(1)), (11.0, 300, false));
    history.concurrency = column(40, |it| if it < 37 { 1.0 } else { 200.0 });
    assert_eq!(work(history, Some(1)), (200.0, 0, true), "a short burst may be just that");
}

#[test]
fn knatives_settings_follow_from_its_series() {
    let load = |point: usize| [0.3, 17.6, 90.2][point / HOUR];
    let ready = |point: usize| [2.0, 3.0, 5.0][point / HOUR];
    let mut history = history(Exporter::Knative, 3 * HOUR, load);
    (history.ready_pods, history.shown.target_per_pod) = (column(3 * HOUR, ready), Some(8.0));
    history.excess_burst_capacity = column(3 * HOUR, |it| (ready(it) * 16.0 - 35.0 - load(it)).floor());
    let names =
        ["target", "target-utilization-percentage", "target-burst-capacity", "min-scale", "max-scale"];
    assert_eq!(facts(&history, &names), ["16", "50", "35", "2", "5"].map(|it| (it.to_owned(), Inferred)));
    let names = ["container-concurrency", "window", "duration"];
    assert_eq!(facts(&history, &names), ["16", "60s", "1s"].map(|it| (it.to_owned(), Assumed)));

    // These two fix EBC, which then says nothing of the capacity. Nor is a count that the load asks for a bound.
    for tbc in [0.0, -1.0] {
        history.excess_burst_capacity = column(3 * HOUR, |_| tbc);
        (history.ready_pods, history.shown.target_per_pod) =
            (column(3 * HOUR, |it| (load(it) / 7.0).ceil()), Some(7.0));
        let expected = [
            (tbc.to_string(), Inferred),
            ("10".into(), Assumed),
            ("0".into(), Assumed),
            ("0".into(), Assumed),
        ];
        assert_eq!(facts(&history, &["target-burst-capacity", "target", "min-scale", "max-scale"]), expected);
    }
}

#[test]
fn given_settings_win_over_those_that_are_read_and_a_difference_is_told() {
    let mut history = history(Exporter::Burstscale, HOUR, |_| 1.0);
    history.shown = ExportedSettings {
        target_burst_capacity: Some(50.0),
        startup_seconds: Some(42.0),
        ..ExportedSettings::default()
    };
    assert_eq!(
        facts(&history, &["target-burst-capacity", "burstscale/startup"]),
        [("50".into(), Read), ("42s".into(), Read)]
    );
    let present =
        Present::of(&history, Some(&defined(&[("target-burst-capacity", "0")])), &options()).unwrap();
    assert!(present.facts.contains(&Fact { name: "target-burst-capacity", value: "0".into(), basis: Given }));
    assert_eq!(present.warnings[0], "The series show a TBC of 50, but the settings have 0.");
    assert!(present.warnings.len() == 2 && present.warnings[1].contains("--duration"));
}

#[test]
fn a_gain_must_be_clear_under_both_arrivals() {
    let both = |[smooth, bursty]: [(f64, f64); 2]| ByArrivals {
        smooth: day(smooth.0, smooth.1),
        bursty: day(bursty.0, bursty.1),
    };
    let gains = |before, after| Goal(0.01).gains(&both(before), &both(after), MARGIN);
    let (calm, late) = ([(100.0, 0.0); 2], [(100.0, 8.0); 2]);
    assert_eq!(gains(calm, [(80.0, 0.0), (89.0, 0.4)]), Some([Gain::FewerPods; 2]));
    assert_eq!(gains(calm, [(80.0, 0.0), (95.0, 0.0)]), None);
    assert_eq!(gains(calm, [(50.0, 0.0), (50.0, 0.9)]), None, "it spends nearly all of the goal");
    assert_eq!(gains(late, [(150.0, 0.0), (150.0, 3.0)]), Some([Gain::FewerDelays; 2]));
    assert_eq!(gains(late, [(150.0, 0.0), (150.0, 5.0)]), None);
    assert_eq!(gains([calm[0], late[0]], [(150.0, 0.0); 2]), None, "under the smooth arrivals it only costs");

    let changed = |figures: Figures| {
        Goal(0.01).gains(&both(calm), &ByArrivals { smooth: figures, bursty: figures }, MARGIN)
    };
    assert_eq!(changed(Figures { activator_hours: 2.0, ..day(101.0, 0.0) }), Some([Gain::LessActivator; 2]));
    assert_eq!(changed(Figures { activator_hours: 2.0, ..day(108.0, 0.0) }), None);
    assert_eq!(changed(Figures { dropped: 1.0, ..day(50.0, 0.01) }), None);
    assert_eq!(
        [85.0, 70.0].map(|cost| Goal(0.01).prefers(&both([(cost, 0.0); 2]), &both(calm))),
        [false, true]
    );
}

#[test]
fn a_sample_stands_for_the_whole_and_has_its_one_burst() {
    let rps =
        |point: usize| if point == 20_000 { 90.0 } else { (6.0 * (point as f64 / 900.0).sin()).max(0.0) };
    let steps = Vec::from_iter((0..168 * HOUR).map(|point| Step {
        rps: rps(point),
        duration_seconds: 1.0,
        peak: None,
    }));
    let (plan, part) = (Plan { step_seconds: 15.0, budget: BUDGET, memory: 1800.0 }, 1000..steps.len());
    let sample = plan.choose(&steps, part.clone());
    let total = |of: &dyn Fn(usize) -> f64| {
        sample.iter().map(|it| it.weight * it.counted.clone().map(of).sum::<f64>()).sum::<f64>()
    };
    assert!((total(&|_| 1.0) - part.len() as f64).abs() < 1e-6);
    assert!((total(&rps) / part.clone().map(rps).sum::<f64>() - 1.0).abs() < 0.05);
    assert!(sample[0].counted.contains(&20_000) && sample[0].weight == 1.0 && sample.len() <= 6);
    assert!(
        sample.iter().all(|stretch| stretch.counted.start - stretch.first >= HOUR / 2
            && stretch.counted.start >= part.start)
    );
    assert_eq!(plan.choose(&steps, 0..HOUR).pop().unwrap().counted, 0..HOUR);
}

#[test]
fn thinning_keeps_the_pods_that_a_load_calls_for() {
    for metric in ["concurrency", "rps"] {
        let full = defined(&[("metric", metric), ("container-concurrency", "64"), ("min-scale", "40")])
            .resolve()
            .unwrap();
        let step = Step { rps: 50_000.0, duration_seconds: 0.05, peak: None };
        let thinning = Thinning::towards(1e4, &[step], &full, 64);
        let (thin, pods) = (thinning.settings(&full), f64::from(thinning.pods));
        assert!(thinning.merged == 10.0 && pods > 1.0 && thin.container_concurrency == 16, "{thinning:?}");
        let wanted = |step, it: &crate::autoscaler::settings::Settings| {
            load::scaled_on(&step, it.metric) / it.target_per_pod
        };
        assert!((wanted(thinning.step(&step), &thin) * pods / wanted(step, &full) - 1.0).abs() < 1e-9);
        assert_eq!(Thinning::towards(0.5, &[step], &full, 64).settings(&full), full);
    }
}

#[test]
fn idle_time_costs_what_the_settings_keep() {
    let history = history(Exporter::Knative, 2 * HOUR, |it| if it == 9 { 1.0 } else { 0.0 });
    let settings = |pods| defined(&[("min-scale", pods)]).resolve().unwrap();
    let load = Load::of(&history, Some(Duration::from_secs(1))).unwrap();
    let parts = Parts::of(&load, history.grid, HOUR, &settings("0"), &options()).unwrap();
    let cost = |pods| parts.held_out.run(&settings(pods), Arrivals::Smooth).unwrap().pod_hours.round();
    assert_eq!([cost("0"), cost("3")], [0.0, 72.0]);
    assert_eq!(parts.searched.run(&settings("0"), Arrivals::Smooth).unwrap().cold_starts.round(), 24.0);
}

#[test]
fn waste_is_ranked_first_and_good_settings_are_left_alone() {
    let steady = |keys: &[(&str, &str)]| advised(history(Exporter::Knative, HOUR, |_| 1.0), keys);
    let mut all = [
        advised(history(Exporter::Knative, 10, |_| 1.0), &[]),
        steady(&[("target-burst-capacity", "0")]),
        steady(&[]),
        steady(&[("target-burst-capacity", "0"), ("min-scale", "4")]),
    ];
    rank(&mut all);
    assert_eq!(
        all.each_ref().map(|it| it.verdict),
        [Finding::Change, Finding::Change, Finding::Keep, Finding::TooThin]
    );
    assert_eq!(words::yaml(&all[0]).unwrap(), "annotations:\n  autoscaling.knative.dev/min-scale: \"1\"");
    assert_eq!(all[0].score.round(), 72.0);
    assert_eq!(Vec::from_iter(all[1].annotations.keys()), ["autoscaling.knative.dev/target-burst-capacity"]);
    assert!(all[3].reason.contains("--min-history"), "{}", all[3].reason);

    let html = report::html(&all, (0, 0)).to_string();
    assert!(html.contains(r"shop/&#60;b&#62;\u{1b}[2J") && !html.contains("/<b>") && !html.contains('\x1b'));
}

#[test]
fn a_saving_that_the_later_history_refutes_is_not_advised() {
    let load = |point: usize| if point > HOUR * 3 / 4 && point.is_multiple_of(12) { 24.0 } else { 0.5 };
    let advice = advised(
        history(Exporter::Knative, HOUR, load),
        &[("min-scale", "4"), ("target-burst-capacity", "0")],
    );
    assert!(advice.verdict != Finding::Change, "{advice:?}");
}

#[test]
fn no_pod_is_bought_for_delays_that_the_activator_cures() {
    let mut history = history(Exporter::Knative, HOUR, |_| 26.0);
    history.duration = Some((20.0, "s"));
    let advice = advised(history, &[("target-burst-capacity", "0")]);
    let judged = advice.held_out.unwrap();
    assert!(judged.settings.target_burst_capacity.value() != 0.0, "{:?}", advice.annotations);
    assert!(
        judged.advised.smooth.pod_hours < 1.3 * judged.present.smooth.pod_hours,
        "{:?}",
        advice.annotations
    );
}

#[test]
fn cold_starts_are_bought_off() {
    let advice = advised(history(Exporter::Knative, 2 * HOUR, |it| if it % 30 < 2 { 1.0 } else { 0.0 }), &[]);
    let judged = advice.held_out.unwrap();
    assert_eq!(judged.gains, Some([Gain::FewerDelays; 2]), "{}", advice.reason);
    assert!(judged.gain.bursty.cold_starts > 100.0 && judged.gain.bursty.pod_hours < 0.0);
    assert!(!advice.annotations.contains_key("burstscale/policy"), "Knative has no goal policy");
}

#[test]
fn thin_data_says_why() {
    let idle =
        RevisionHistory { ready_pods: column(HOUR, |_| 2.0), ..history(Exporter::Knative, HOUR, |_| 0.0) };
    for (history, why) in [
        (
            RevisionHistory {
                ready_pods: column(HOUR, |_| 9.0),
                ..history(Exporter::Knative, HOUR, |_| 1.0)
            },
            "It had 216 pod-hours",
        ),
        (idle, "No request was seen in 60 min, yet it took 48 pod-hours a day."),
        (
            history(Exporter::Burstscale, 4 * HOUR, |it| if it % 4 == 0 { 1.0 } else { f64::NAN }),
            "unknown for",
        ),
        (
            history(Exporter::Knative, HOUR, |it| if it < 100 { 1.0 } else { 0.0 }),
            "last 30% of its history has about 0",
        ),
        (
            RevisionHistory { concurrency: None, ..history(Exporter::Burstscale, HOUR, |_| 0.0) },
            "stale throughout",
        ),
        (history(Exporter::Knative, HOUR, |_| 1e300), "too heavy"),
        (
            RevisionHistory {
                shown: ExportedSettings { is_paused: true, ..ExportedSettings::default() },
                ..history(Exporter::Burstscale, HOUR, |_| 1.0)
            },
            "paused",
        ),
        (
            RevisionHistory {
                ready_pods: column(2 * HOUR, |_| 1.0),
                ..history(Exporter::Knative, 2 * HOUR, |it| if it % 12 < 2 { 1.0 } else { 0.0 })
            },
            "It always had a pod",
        ),
    ] {
        let advice = advised(history, &[]);
        assert!(
            advice.verdict == Finding::TooThin && advice.reason.contains(why),
            "{why}: {}",
            advice.reason
        );
    }
}

#[test]
fn the_pods_of_a_replaced_revision_rank_above_what_is_fine() {
    let service = |replaced_pods: f64| {
        let load = |is_new: bool| move |point: usize| f64::from((point >= HOUR) == is_new);
        let new = with_pods(history(Exporter::Knative, 3 * HOUR, load(true)), load(true));
        let old = history(Exporter::Knative, 3 * HOUR, load(false));
        let old = with_pods(old, |point| if point < HOUR { 1.0 } else { replaced_pods });
        let given = defined(&[("target-burst-capacity", "0")]);
        Advice::of(joined([(new, Some(given)), (old, None)]), &options())
    };
    let mut all = [service(0.0), service(2.0)];
    rank(&mut all);
    assert_eq!(all.each_ref().map(Advice::standing), [Standing::IdlePods, Standing::Fine]);
    let is_told = |note: &String| note.contains("shop/1 has had no request") && note.contains("48 pod-hours");
    assert!(all[0].warnings.iter().any(is_told), "{:?}", all[0].warnings);
    assert!(words::summary(&all, (0, 0)).ends_with("1 with idle pods, 1 to keep."));
}

#[test]
fn revisions_add_up_and_one_that_is_unknown_leaves_a_gap() {
    let nan = f64::NAN;
    let of = |loads: [f64; 5], pods: [f64; 5]| {
        (with_pods(history(Exporter::Knative, 5, |it| loads[it]), |it| pods[it]), None)
    };
    let service = joined([
        // It never became ready, so it shows no settings.
        of([nan; 5], [nan, nan, nan, nan, 0.0]),
        of([nan, 1.0, 1.0, 4.0, 4.0], [nan, 1.0, 1.0, 1.0, 1.0]),
        of([4.0, 3.0, nan, nan, nan], [1.0, 1.0, 1.0, 0.0, nan]),
    ]);
    let Revision { name, history, coverage, .. } = service.whole;
    assert_eq!(history.concurrency.unwrap().values, [Some(4.0), Some(4.0), None, Some(4.0), Some(4.0)]);
    assert_eq!((&*name.revision, coverage.gap_seconds, service.others.len()), ("1", 15, 2));

    // The last sample of a deleted revision lingers into the first step of the next, and is no peak.
    let [new, old] = [[nan, nan, 4.0, 4.0, 4.0], [4.0, 4.0, 4.0, nan, nan]].map(|it| of(it, it));
    let sums = joined([new, old]).whole.history.concurrency.unwrap().values;
    assert_eq!(sums, [Some(4.0), Some(4.0), None, Some(4.0), Some(4.0)]);
}

/// A light load, with twenty minutes of a heavy one on the second of seven days.
fn week_with_a_peak(load: impl Fn(usize) -> f64) -> RevisionHistory {
    let peak = 36 * HOUR..36 * HOUR + 80;
    history(Exporter::Knative, 168 * HOUR, |it| if peak.contains(&it) { load(it - peak.start) } else { 3.0 })
}

#[test]
fn pods_that_a_weekly_peak_needs_are_kept_and_their_cost_is_told() {
    let keys = [("min-scale", "14"), ("target-burst-capacity", "-1")];
    let advice = advised(week_with_a_peak(|_| 90.0), &keys);
    let judged = advice.held_out.as_ref().unwrap();
    assert!(judged.settings.min_scale >= 10, "{advice:?}");
    assert!(judged.peaks.iter().all(|it| it.advised.bursty.delayed_share <= 0.01), "{advice:?}");
    let is_told =
        |note: &String| note.contains("min-scale=1 would save") && note.contains("2026-03-03 11:59");
    assert!(advice.warnings.iter().any(is_told), "{:?}", advice.warnings);

    let slow = advised(week_with_a_peak(|point| 3.0 + point as f64 / 4.0), &keys);
    assert!(slow.held_out.unwrap().settings.min_scale <= 7, "pods keep up with a slow rise");
}

#[test]
fn a_rise_from_few_pods_is_a_peak_though_another_is_sharper() {
    let load = |point: usize| match point {
        100..110 => 60.0,
        600..1000 => (point - 600) as f64,
        1000..1010 => 480.0,
        _ => 1.0,
    };
    let load = Load::of(&history(Exporter::Knative, 8 * HOUR, load), Some(Duration::from_secs(1))).unwrap();
    let peaks = Plan { step_seconds: 15.0, budget: BUDGET, memory: 60.0 }.peaks(&load, 10.0, 20);
    assert_eq!(Vec::from_iter(peaks.into_iter().map(|it| it.counted)), [996..1016, 96..116]);
}

/// 33 requests of 1 s come each second while `is_busy`, and queue at three pods.
fn capped(exporter: Exporter, points: usize, is_busy: impl Fn(usize) -> bool) -> RevisionHistory {
    let either = |busy: f64, calm: f64| column(points, |it| if is_busy(it) { busy } else { calm });
    RevisionHistory {
        concurrency: either(330.0, 16.0),
        rps: either(33.0, 16.0).filter(|_| exporter == Exporter::Burstscale),
        ready_pods: either(3.0, 3.0),
        ..history(exporter, points, |_| 0.0)
    }
}

#[test]
fn max_scale_is_raised_to_what_the_work_calls_for_and_not_the_queue() {
    let keys = [("max-scale", "3"), ("target-burst-capacity", "-1")];
    let (often, always, early) = (|it| it % 80 > 40, |_| true, |it| (HOUR..HOUR + 60).contains(&it));
    let cases: [(_, _, &dyn Fn(usize) -> bool, _); 4] = [
        (Exporter::Burstscale, HOUR, &often, "5"),
        (Exporter::Burstscale, HOUR, &always, "5"),
        // So long a history is only sampled.
        (Exporter::Burstscale, 4 * HOUR, &early, "5"),
        // The queue fills in one step, which takes more than 33 requests a second.
        (Exporter::Knative, HOUR, &often, "6"),
    ];
    for (exporter, points, is_busy, pods) in cases {
        let advice = advised(capped(exporter, points, is_busy), &keys);
        assert_eq!(annotation(&advice, "max-scale"), Some(pods), "{advice:?}");
        assert!(advice.reason.contains("max-scale of 3 is too low"), "{}", advice.reason);
        assert!(advice.held_out.unwrap().advised.bursty.delayed_share() < 0.01);
    }
    let roomy = advised(capped(Exporter::Burstscale, HOUR, |_| false), &keys);
    assert_eq!(annotation(&roomy, "max-scale"), None);
}

#[test]
fn the_goal_policys_max_scale_shows_in_pods_that_stay_full() {
    for (is_busy, expected) in [(true, ("3", Inferred)), (false, ("0", Assumed))] {
        let mut history = capped(Exporter::Burstscale, 4 * HOUR, |_| is_busy);
        let policy = Some("goal".to_owned());
        history.shown =
            ExportedSettings { policy, capacity_per_pod: Some(6.0), ..ExportedSettings::default() };
        assert_eq!(facts(&history, &["max-scale"]), [(expected.0.to_owned(), expected.1)]);
    }
}

#[test]
fn harm_is_ranked_above_savings_even_without_a_cure() {
    let mut limited = defined(&[("max-scale", "3")]);
    let config = serde_json::json!({"autoscaler": {"max-scale": 4, "max-scale-limit": 4}});
    limited.cluster = Config::of(config).unwrap().cluster;
    let mut all = [
        advised(history(Exporter::Knative, HOUR, |_| 1.0), &[("min-scale", "9")]),
        Advice::of(joined([(capped(Exporter::Burstscale, HOUR, |_| true), Some(limited))]), &options()),
    ];
    rank(&mut all);
    assert!(all[0].harm().is_some() && annotation(&all[1], "min-scale").is_some(), "{all:?}");
    let is_told = |note: &String| note.contains("calls for 5 pods") && note.contains("max-scale-limit");
    assert!(all[0].warnings.iter().any(is_told), "{:?}", all[0].warnings);
}

#[test]
fn a_range_runs_from_low_to_high() {
    let range = |smooth, bursty| words::range(&ByArrivals { smooth, bursty }, |&it| it, words::number);
    assert_eq!([range(2.0, 1.9), range(-73.0, -86.0), range(2.01, 2.0)], ["1.9 to 2", "-86 to -73", "2"]);
}

#[test]
fn a_goal_that_was_missed_earlier_is_not_called_met() {
    let load = |point: usize| if point < HOUR / 2 && point % 40 > 35 { 60.0 } else { 1.0 };
    let advice = advised(history(Exporter::Knative, HOUR, load), &[("target-burst-capacity", "0")]);
    assert!(advice.verdict == Finding::TooThin && advice.reason.contains("on the earlier"), "{advice:?}");
}

#[test]
fn no_utilization_is_advised_for_a_capacity_that_is_a_guess() {
    let utilization = |capacity_per_pod| {
        let mut history = history(Exporter::Knative, HOUR, |_| 80.0);
        history.duration = Some((20.0, "s"));
        history.shown =
            ExportedSettings { capacity_per_pod, target_per_pod: Some(70.0), ..ExportedSettings::default() };
        let name = RevisionName { namespace: "a".to_owned(), revision: "b".to_owned() };
        let advice = Advice::of(alone(name, history, None), &options());
        let is_told = advice.warnings.iter().any(|it| it.contains("manifest"));
        (advice.annotations.keys().any(|it| it.ends_with("utilization-percentage")), is_told)
    };
    assert_eq!([Some(200.0), None].map(utilization), [(true, false), (false, true)]);
}

#[test]
fn pods_that_a_signal_or_schedule_keeps_are_no_min_scale() {
    let mut history =
        RevisionHistory { ready_pods: column(HOUR, |_| 5.0), ..history(Exporter::Burstscale, HOUR, |_| 1.0) };
    assert_eq!(facts(&history, &["min-scale"]), [("5".into(), Inferred)]);
    history.shown.has_other_rules = true;
    assert_eq!(facts(&history, &["min-scale"]), [("0".into(), Assumed)]);
}

#[test]
fn advice_on_a_load_that_is_long_unknown_says_so() {
    let advice =
        advised(history(Exporter::Burstscale, 3 * HOUR, |it| if it < HOUR { 1.0 } else { f64::NAN }), &[]);
    assert!(advice.warnings.iter().any(|it| it.contains("unknown since")), "{advice:?}");
}
