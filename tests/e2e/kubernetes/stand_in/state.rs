//! What a revision has learned, where we scale in place of Knative's autoscaler.

use serde_json::json;

use super::World;
use super::controller::Verdict;
use crate::kubernetes::state::state_leases;
use crate::state::RESTORED;
use crate::support::poll;

#[tokio::test]
#[ignore = "needs etcd, Kubernetes and network namespaces"]
async fn a_new_replica_goes_on_from_what_the_one_in_charge_has_learned() {
    World::with_a_leader(async |world, _| {
        world.create("app", json!({"burstscale/policy": "goal"})).await;
        world.turns("app", Verdict::Ready).await;
        world.revision("app").clients = 5;
        poll(async || state_leases(&world.cluster).await.pop()).await.expect("nothing was saved");
        world.daemon("10.244.0.2").await.eventually_logs(RESTORED).await;
    })
    .await;
}
