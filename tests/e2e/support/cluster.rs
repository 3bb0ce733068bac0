//! A real Kubernetes control plane on loopback. It has no kubelet: tests set pod status themselves.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Daemon, Scratch, burstscale, json_lines, poll, project_file};

/// A control plane takes a core while it starts, and more of them would starve the other tests.
static ROOM: Semaphore = Semaphore::const_new(2);

/// Stops when dropped. Objects are named by their path in the API, which [`path_of`] gives.
pub struct Cluster {
    files: Scratch,
    client: reqwest::Client,
    _room: SemaphorePermit<'static>,
}

/// A request to change something that a service account made, from the API server's audit log.
#[derive(Debug)]
pub struct Write {
    /// With the subresource, as in `deployments/scale`.
    pub resource: String,
    pub name: String,
    pub succeeded: bool,
    pub body: Value,
    /// The id of the token, which tells two processes of one account apart.
    pub credential: String,
    pub received_at: jiff::Timestamp,
}

impl Cluster {
    /// Only etcd and the API server.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// With the Deployment, ReplicaSet and StatefulSet controllers too.
    pub async fn with_controllers() -> Self {
        Self::start_with(&["--controllers"]).await
    }

    /// With the HPA's controller as well.
    pub async fn with_hpa_controller(sync_seconds: u64) -> Self {
        Self::start_with(&[&format!("--hpa={sync_seconds}s")]).await
    }

    async fn start_with(options: &[&str]) -> Self {
        let _room = ROOM.acquire().await.unwrap();
        let files = Scratch::new();
        run(kube_up(&files, options)).await;
        // An error only means that another test installed it first.
        let _ = super::tls_provider().install_default();
        let ca = reqwest::Certificate::from_pem(&fs::read(files.path("ca.crt")).unwrap()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).timeout(super::DEADLINE);
        Self { files, client: client.build().unwrap(), _room }
    }

    pub async fn stop_api_server(&self) {
        run(kube_up(&self.files, &["--stop-apiserver"])).await;
    }

    pub async fn start_api_server(&self) {
        run(kube_up(&self.files, &["--start-apiserver"])).await;
    }

    /// Runs kubectl as the cluster's admin, and gives its output.
    pub async fn kubectl(&self, args: &[&str]) -> String {
        let mut command = Command::new("kubectl");
        command
            .env("KUBECONFIG", self.files.path("kubeconfig"))
            .env("KUBECACHEDIR", self.files.path("cache"));
        command.args(args);
        run(command).await
    }

    /// Applies a YAML file of the repository.
    pub async fn apply_file(&self, path: &str) {
        self.kubectl(&["apply", "--validate=false", "-f", project_file(path).to_str().unwrap()]).await;
    }

    /// Creates or updates an object, and gives its path.
    pub async fn apply(&self, object: &Value) -> String {
        let field = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let path = path_of(
            field("/apiVersion"),
            field("/kind"),
            field("/metadata/namespace"),
            field("/metadata/name"),
        );
        let query = format!("{path}?fieldManager=test&force=true");
        self.send(Method::PATCH, &query, "apply-patch+yaml", object).await;
        path
    }

    pub async fn create_namespace(&self, name: &str) {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
    }

    pub async fn get(&self, path: &str) -> Value {
        self.send(Method::GET, path, "json", &Value::Null).await
    }

    /// A merge patch, in which `null` removes a key.
    pub async fn patch(&self, path: &str, patch: Value) {
        self.send(Method::PATCH, path, "merge-patch+json", &patch).await;
    }

    pub async fn delete(&self, path: &str) {
        self.send(Method::DELETE, path, "json", &Value::Null).await;
    }

    /// Does a kubelet's part: the pod runs at `ip`, and is ready or not. It may have just been deleted.
    pub async fn set_pod_status(&self, path: &str, ip: &str, ready: bool) {
        let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
        let status = json!({
            "phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}],
            "startTime": "2020-01-01T00:00:00Z", "conditions": [condition],
        });
        self.set_status(path, status).await;
    }

    /// Merges into the status subresource, unless the object is gone.
    pub async fn set_status(&self, path: &str, status: Value) {
        let (path, patch) = (format!("{path}/status"), json!({"status": status}));
        self.send_unless_gone(Method::PATCH, &path, "merge-patch+json", &patch).await;
    }

    async fn send(&self, method: Method, path: &str, media_type: &str, body: &Value) -> Value {
        let answer = self.send_unless_gone(method, path, media_type, body).await;
        answer.unwrap_or_else(|| panic!("{path} does not exist"))
    }

    async fn send_unless_gone(
        &self,
        method: Method,
        path: &str,
        media_type: &str,
        body: &Value,
    ) -> Option<Value> {
        let mut request = self
            .client
            .request(method, format!("{}{path}", self.read("url")))
            .bearer_auth(self.read("token"));
        if !body.is_null() {
            request =
                request.header("Content-Type", format!("application/{media_type}")).body(body.to_string());
        }
        let response = request.send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success() || status == 404, "{path}: {status}: {text}");
        status.is_success().then(|| serde_json::from_str(&text).unwrap())
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.files.path("kubeconfig")
    }

    /// A client with the admin's rights.
    pub async fn kube_client(&self) -> kube::Client {
        let kubeconfig = kube::config::Kubeconfig::read_from(self.admin_kubeconfig()).unwrap();
        let mut access = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        access.proxy_url = None;
        access.try_into().unwrap()
    }

    /// A kubeconfig with a new token of the service account.
    pub async fn kubeconfig_for(&self, namespace: &str, account: &str) -> PathBuf {
        let path = format!("{}/token", path_of("v1", "ServiceAccount", namespace, account));
        let granted = self.send(Method::POST, &path, "json", &json!({"spec": {}})).await;
        let token = granted["status"]["token"].as_str().unwrap();
        let name = format!("kubeconfig-{:x}", fastrand::u64(..));
        self.files.write(name, self.read("kubeconfig").replace(&self.read("token"), token))
    }

    /// The shipped RBAC of an observer, with the namespaces that it refers to.
    pub async fn install_observer(&self) {
        self.create_namespace("burstscale").await;
        self.create_namespace("knative-serving").await;
        self.apply_file("conf/kubernetes/base/rbac.yaml").await;
    }

    /// The shipped RBAC for scaling, on top of an observer's.
    pub async fn install_scaler(&self) {
        self.install_observer().await;
        self.apply_file("conf/kubernetes/scaling/rbac.yaml").await;
    }

    /// The CRDs of the Knative kinds that are watched, without their schemas.
    pub async fn install_knative_crds(&self) {
        self.install_knative_crds_with(json!({})).await;
    }

    /// Knative's own have the subresource `status`, which an object cannot then be created with.
    pub async fn install_knative_crds_with(&self, subresources: Value) {
        for (group, version, kind) in [
            ("autoscaling.internal.knative.dev", "v1alpha1", "PodAutoscaler"),
            ("networking.internal.knative.dev", "v1alpha1", "ServerlessService"),
            ("serving.knative.dev", "v1", "Revision"),
        ] {
            let plural = plural_of(kind);
            let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            let served = json!({"name": version, "served": true, "storage": true, "subresources": subresources, "schema": {"openAPIV3Schema": schema}});
            self.apply(&json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.{group}")},
                "spec": {
                    "group": group, "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural}, "versions": [served],
                },
            }))
            .await;
            let url = format!("{}/apis/{group}/{version}/{plural}", self.read("url"));
            let list = async || self.client.get(&url).bearer_auth(self.read("token")).send().await.ok();
            poll(async || list().await?.error_for_status().ok()).await.expect("the CRD is not served");
        }
    }

    /// Runs the daemon as the shipped service account.
    pub async fn daemon(&self, config: &Value) -> Daemon {
        let mut command = burstscale(&[]);
        command.env("KUBECONFIG", self.kubeconfig_for("burstscale", "burstscale").await);
        Daemon::run_as(command, config).await
    }

    /// In order, and with those that were refused.
    pub fn writes(&self) -> Vec<Write> {
        let log = fs::read_to_string(self.files.path("audit.log")).unwrap();
        let whole_lines = log.rsplit_once('\n').map_or("", |(lines, _)| lines);
        let write = |entry: Value| {
            let part = |key: &str| entry["objectRef"][key].as_str();
            Write {
                resource: Vec::from_iter(part("resource").into_iter().chain(part("subresource"))).join("/"),
                name: part("name").unwrap_or_default().to_owned(),
                succeeded: entry["responseStatus"]["code"].as_u64().is_some_and(|code| code < 300),
                body: entry["requestObject"].clone(),
                credential: entry["user"]["extra"]["authentication.kubernetes.io/credential-id"][0]
                    .to_string(),
                received_at: entry["requestReceivedTimestamp"].as_str().unwrap().parse().unwrap(),
            }
        };
        json_lines(whole_lines).into_iter().map(write).collect()
    }

    fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.files.path(name)).unwrap().trim().to_owned()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = kube_up(&self.files, &["--stop"]).status();
    }
}

/// `namespace` is empty for a kind that has none, and `name` for the list of all.
pub fn path_of(api_version: &str, kind: &str, namespace: &str, name: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{api_version}{scope}/{}/{name}", plural_of(kind)).trim_end_matches('/').to_owned()
}

fn plural_of(kind: &str) -> String {
    format!("{}s", kind.to_lowercase().trim_end_matches('s'))
}

fn kube_up(files: &Scratch, options: &[&str]) -> Command {
    let mut command = Command::new(project_file("tests/e2e/support/kube-up.sh"));
    command.args(options).arg(files.path(""));
    command
}

/// Does not block, because the test's mock pods share its thread.
async fn run(command: Command) -> String {
    let mut command = tokio::process::Command::from(command);
    let output = command.output().await.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
