//! A stand-in for metrics-server, which the API server proxies to on loopback.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ListParams};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, poll};

const GROUP: &str = "/apis/metrics.k8s.io/v1beta1";

/// Stops answering when dropped. Like metrics-server, it lists only pods that exist and match the selector.
pub struct MetricsApi {
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    /// By the pod's name.
    samples: HashMap<String, Value>,
    lists: usize,
}

impl MetricsApi {
    /// Registers the APIService, and waits until it is available.
    pub async fn start(cluster: &Cluster) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::default());
        let port = listener.local_addr().unwrap().port();
        let server = tokio::spawn(serve(listener, cluster.kube_client().await, Arc::clone(&state)));
        // Endpoints may not be on loopback, but an external name may.
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "default", "name": "metrics-api"},
            "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
        });
        cluster.apply(&service).await;
        let registration = json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
            "metadata": {"name": "v1beta1.metrics.k8s.io"},
            "spec": {
                "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
                "service": {"namespace": "default", "name": "metrics-api", "port": port},
                "insecureSkipTLSVerify": true,
            },
        });
        let path = cluster.apply(&registration).await;
        let is_available = async || cluster.get(&path).await["status"]["conditions"][0]["status"] == "True";
        poll(async || is_available().await.then_some(())).await.expect("the metrics API is not available");
        Self { state, _server: AbortOnDropHandle::new(server) }
    }

    /// Gives the pod a sample that ends now. `usage` is by container, as in `{"app": {"cpu": "700m"}}`.
    pub fn set(&self, pod: &str, window_seconds: u32, usage: Value) {
        let containers =
            usage.as_object().unwrap().iter().map(|(name, usage)| json!({"name": name, "usage": usage}));
        let sample = json!({
            "timestamp": format!("{:.0}", jiff::Timestamp::now()),
            "window": format!("{window_seconds}s"),
            "containers": Vec::from_iter(containers),
        });
        self.state.lock().unwrap().samples.insert(pod.to_owned(), sample);
    }

    /// How many lists of pods have been asked for.
    pub fn lists(&self) -> usize {
        self.state.lock().unwrap().lists
    }
}

async fn serve(listener: TcpListener, client: kube::Client, state: Arc<Mutex<State>>) {
    let (tls, mut connections) = (super::pod::self_signed().0, JoinSet::new());
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        let (tls, client, state) = (tls.clone(), client.clone(), state.clone());
        connections.spawn(async move {
            let Ok(stream) = tls.accept(stream).await else { return };
            let service = service_fn(move |request| respond(request, client.clone(), state.clone()));
            let _ = auto::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
        });
    }
}

async fn respond(
    request: Request<Incoming>,
    client: kube::Client,
    state: Arc<Mutex<State>>,
) -> Result<Response<String>, Infallible> {
    let path = request.uri().path().strip_prefix(GROUP);
    let namespace = path.and_then(|path| path.strip_prefix("/namespaces/")?.strip_suffix("/pods"));
    let (status, body) = if let Some(namespace) = namespace {
        let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let label_selector =
            query.find(|(key, _)| key == "labelSelector").map(|(_, value)| value.into_owned());
        let params = ListParams { label_selector, ..ListParams::default() };
        let pods = Api::<Pod>::namespaced(client, namespace).list_metadata(&params).await;
        let mut state = state.lock().unwrap();
        state.lists += 1;
        let items = pods.into_iter().flatten().filter_map(|pod| {
            let mut sample = state.samples.get(pod.metadata.name.as_ref()?)?.clone();
            sample["metadata"] =
                json!({"namespace": namespace, "name": pod.metadata.name, "labels": pod.metadata.labels});
            Some(sample)
        });
        let items = Vec::from_iter(items);
        (
            200,
            json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetricsList", "metadata": {}, "items": items}),
        )
    } else if path == Some("") {
        let pods = json!({"name": "pods", "singularName": "", "namespaced": true, "kind": "PodMetrics", "verbs": ["list"]});
        (
            200,
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": "metrics.k8s.io/v1beta1", "resources": [pods]}),
        )
    } else {
        (404, json!({}))
    };
    Ok(Response::builder()
        .status(status)
        .header("Content-Type", "application/json")
        .body(body.to_string())
        .unwrap())
}
