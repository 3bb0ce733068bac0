//! What `burstscale knative` reads and changes in a cluster. It never writes a Lease's holder: whoever holds
//! one lets go of it, or it runs out, so there are never two writers.

mod leases;
pub mod plan;
mod rights;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Map, Value, json};

pub use crate::kubernetes::backoff::describe;
pub use leases::{BucketLease, Party};
pub use rights::Review;

use super::buckets::bucket::{HANDED_BACK, TAKEN_OVER};
use crate::kubernetes::objects::{condition, items, strings, untyped_api};
use plan::{HandoverState, KnativePod, Rollout, Step};

/// The name of Knative's Deployment and Service, and its pods' label `app`.
const AUTOSCALER: &str = "autoscaler";
const DAEMON_SELECTOR: &str = "app.kubernetes.io/name=burstscale";
const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Handover {
    client: kube::Client,
    knative_namespace: String,
}

impl Handover {
    /// Finds credentials as kubectl does, or in the pod.
    pub async fn connect(knative_namespace: &str) -> Result<Self> {
        let mut access = kube::Config::infer().await.context("found no credentials for a cluster")?;
        (access.connect_timeout, access.read_timeout) = (Some(TIMEOUT), Some(TIMEOUT));
        access.headers.push(crate::kubernetes::objects::user_agent());
        let client = kube::Client::try_from(access).context("cannot use the credentials")?;
        Ok(Self { client, knative_namespace: knative_namespace.to_owned() })
    }

    fn api<T: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        untyped_api::<T>(&self.client, &self.knative_namespace)
    }

    /// Reads the Deployment before its pods, so that a rollout which is complete is never seen with its old pods.
    pub async fn observe(&self) -> Result<HandoverState> {
        let now = self.now().await?;
        let deployment = self.api::<Deployment>().get_opt(AUTOSCALER).await?;
        let pods =
            self.api::<Pod>().list(&ListParams::default().labels(&format!("app={AUTOSCALER}"))).await?;
        let service = self.api::<Service>().get_opt(AUTOSCALER).await?;
        let leases = Api::<Lease>::namespaced(self.client.clone(), &self.knative_namespace);
        let leases = leases.list(&ListParams::default()).await?;

        let labels =
            deployment.as_ref().map(|it| strings(&it.data["spec"]["template"]["metadata"]["labels"]));
        let selects =
            |(key, value)| labels.as_ref().is_some_and(|labels| labels.get::<String>(key) == Some(value));
        let pods = pods.iter().filter(|it| it.metadata.deletion_timestamp.is_none()).map(|it| KnativePod {
            name: it.name_any(),
            is_ready: is_ready(it),
            is_of_a_stateful_set: it.owner_references().iter().any(|it| it.kind == "StatefulSet"),
        });
        Ok(HandoverState {
            leases: leases::buckets(&leases.items, now),
            pods: pods.collect(),
            service: match service.map(selector_of).unwrap_or_default() {
                selector if selector.is_empty() => plan::Service::NoSelector,
                selector if selector.iter().all(selects) => plan::Service::KnativesPods,
                _ => plan::Service::OtherPods,
            },
            deployment: deployment.as_ref().map(rollout_of),
        })
    }

    /// The time by the API server's clock, which is nearer to that of the Leases' holders than a laptop's.
    async fn now(&self) -> Result<Timestamp> {
        let response = self.client.send(http::Request::get("/version").body(Vec::new().into())?).await?;
        let date = response.headers().get("date").context("the API server's answer has no date")?;
        Ok(DateTimeParser::new().parse_timestamp(date.as_bytes())?)
    }

    pub async fn perform(&self, step: Step, observed: &HandoverState) -> Result<()> {
        let (params, now) = (PatchParams::default(), Timestamp::now().to_string());
        match step {
            Step::ClearHandedBack => self.annotate_leases(observed, json!({HANDED_BACK: null})).await?,
            Step::MarkTakenOver => self.annotate_leases(observed, json!({TAKEN_OVER: now})).await?,
            Step::MarkHandedBack => {
                self.annotate_leases(observed, json!({HANDED_BACK: now, TAKEN_OVER: null})).await?;
            }
            // This restarts as kubectl does. Deleting the pod would leave the activators without one for its whole
            // start-up.
            Step::RestartKnative => {
                let metadata = json!({"annotations": {"kubectl.kubernetes.io/restartedAt": now}});
                let patch = Patch::Merge(json!({"spec": {"template": {"metadata": metadata}}}));
                self.api::<Deployment>().patch(AUTOSCALER, &params, &patch).await?;
            }
            Step::StartKnative => {
                let patch = Patch::Merge(json!({"spec": {"replicas": 1}}));
                self.api::<Deployment>().patch(AUTOSCALER, &params, &patch).await?;
            }
            Step::RestoreService => {
                let old = selector_of(self.api::<Service>().get(AUTOSCALER).await?);
                let mut selector = Map::from_iter(old.into_keys().map(|key| (key, Value::Null)));
                selector.insert("app".to_owned(), AUTOSCALER.into());
                let patch = Patch::Merge(json!({"spec": {"selector": selector}}));
                self.api::<Service>().patch(AUTOSCALER, &params, &patch).await?;
            }
            Step::AwaitBurstscale | Step::AwaitKnativeReady | Step::AwaitKnative => {}
        }
        Ok(())
    }

    async fn annotate_leases(&self, observed: &HandoverState, annotations: Value) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        for lease in observed.leases.iter().filter(|lease| lease.exists) {
            self.api::<Lease>().patch(&lease.name, &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }

    pub async fn review(&self, namespace: &str, account: &str) -> Result<Review> {
        rights::review(
            &self.client,
            rights::Permission::all(&self.knative_namespace, namespace),
            namespace,
            account,
        )
        .await
    }

    /// Each ready pod of the daemon: its name, and the path at which the API server proxies to it.
    pub async fn daemons(&self, namespace: &str) -> Result<Vec<(String, String)>> {
        let api = untyped_api::<Pod>(&self.client, namespace);
        let pods = api.list(&ListParams::default().labels(DAEMON_SELECTOR)).await?;
        let with_path = |pod: &DynamicObject| {
            let containers = || items(&pod.data["spec"]["containers"]);
            let port = containers().flat_map(|it| items(&it["ports"])).find(|it| it["name"] == "http")?;
            let (name, port) = (pod.name_any(), &port["containerPort"]);
            // Nothing else in a pod says that the daemon speaks TLS.
            let is_tls = containers().any(|it| it["readinessProbe"]["httpGet"]["scheme"] == "HTTPS");
            let scheme = if is_tls { "https:" } else { "" };
            let path = format!("/api/v1/namespaces/{namespace}/pods/{scheme}{name}:{port}/proxy/");
            Some((name, path))
        };
        let serving = pods.iter().filter(|pod| is_ready(pod) && pod.metadata.deletion_timestamp.is_none());
        Ok(serving.filter_map(with_path).collect())
    }

    pub async fn get(&self, path: &str, headers: &http::HeaderMap) -> Result<String> {
        let mut request = http::Request::get(path).body(Vec::new())?;
        *request.headers_mut() = headers.clone();
        Ok(self.client.request_text(request).await?)
    }
}

fn is_ready(pod: &DynamicObject) -> bool {
    condition(pod, "Ready") == Some("True")
}

/// An ExternalName ignores its selector.
fn selector_of(service: DynamicObject) -> BTreeMap<String, String> {
    let spec = &service.data["spec"];
    if spec["type"] == "ExternalName" { BTreeMap::new() } else { strings(&spec["selector"]) }
}

fn rollout_of(deployment: &DynamicObject) -> Rollout {
    let (spec, status) = (&deployment.data["spec"], &deployment.data["status"]);
    let count = |number: &Value| i32::try_from(number.as_i64()?).ok();
    let replicas = count(&spec["replicas"]).unwrap_or(1);
    let counts = ["replicas", "updatedReplicas", "availableReplicas"].map(|name| count(&status[name]));
    Rollout {
        replicas,
        is_paused: spec["paused"] == true,
        is_complete: status["observedGeneration"].as_i64() >= deployment.metadata.generation
            && counts.iter().all(|it| it.unwrap_or(0) == replicas),
    }
}
