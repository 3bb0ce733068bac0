//! Whatever settings and loads are accepted, every number that is shown is finite.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tokio_util::task::AbortOnDropHandle;

use super::{Summary, gauges};
use crate::autoscaler::sample::Load;
use crate::autoscaler::scaling::{NegativeEbc, Observation, Origin, RequestPath, SampleQuality, Start};
use crate::autoscaler::settings::arbitrary;
use crate::autoscaler::time::Second;
use crate::autoscaler::{Autoscaler, Fact, Input, Options};
use crate::revision::{Explanation, PodSet, Registry, Source, Spec, Status};
use crate::testing::{assert_finite, mutate, survives};

fn observation() -> impl Strategy<Value = Observation> {
    let pods = || select(vec![0, 1, 3, i32::MAX as u32]);
    let flags = proptest::array::uniform4(proptest::bool::weighted(0.2));
    (pods(), proptest::option::of(pods()), flags).prop_map(|(ready_pods, expected_pods, flags)| {
        let [stale, held_requests_unseen, unreachable, no_activator] = flags;
        Observation {
            ready_pods,
            expected_pods,
            sample: SampleQuality { stale, held_requests_unseen },
            path: RequestPath { unreachable, no_activator, ..RequestPath::default() },
            ..Observation::default()
        }
    })
}

#[tokio::test]
async fn extreme_settings_and_loads_give_finite_gauges_json_and_explanations() {
    let origins = select(vec![Origin::Existing, Origin::Waking, Origin::New, Origin::Scaled]);
    let pauses = select(vec![0, 2, 2, 2, 62, 4000, 10_000_000_000]);
    let steps = vec((pauses, mutate::extreme_float(), observation()), 1..10);
    survives(500, (arbitrary::definition(), origins, steps), |(definition, origin, steps)| {
        let registry = Registry::new(|_| AbortOnDropHandle::new(tokio::spawn(async {})));
        let spec = Spec::new(Source::Endpoints, definition).unwrap();
        let revision = registry.upsert(&"shop/app".parse().unwrap(), spec, PodSet::default);
        let (spec, mut now) = (revision.spec(), Second(1_790_000_000));
        let settings = &spec.settings;
        assert_finite(&(settings, NegativeEbc::under(settings)));
        assert!(spec.definition.explain(settings).iter().all(|it| !it.value.is_null()));

        let mut autoscaler = Autoscaler::new(settings, Options { compares_policies: true, records: false });
        autoscaler.handle(now, Input::Recorded(Fact::Added(Start { origin, waking_since: None })));
        let mut status = Status::default();
        for (pause, load, seen) in steps {
            now = now + pause;
            autoscaler.handle(now, Input::Recorded(Fact::Sample(seen, Load::checked(load, load).ok())));
            autoscaler.handle(now, Input::SecondEnded);
            let decision = autoscaler.poll_decision().unwrap();
            assert_finite(&(&decision, Explanation::of(Some(&decision), &spec, None, None)));
            assert!(i32::try_from(decision.desired_pods).is_ok(), "no replica count: {decision:?}");
            let is_load_known = decision.assessment.is_some();
            status.note(decision, &spec);
            revision.publish(status.clone());

            let (summary, page) =
                (Summary::of(&revision), String::from_iter(gauges::parts(&registry).map(|it| it.0)));
            assert_finite(&(summary.capacity(), summary, page));
            if is_load_known {
                assert_finite(
                    &revision.status().history.points_until(Default::default()).last().filter(|_| pause > 0),
                );
            }
        }
        Some(())
    });
}
