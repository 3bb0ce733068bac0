//! Putting the sidecar into a Deployment's pods, and taking it out.
//!
//! The name of the app's port moves to the sidecar's. Kubernetes resolves a Service's `targetPort` in each pod, so
//! pods with and without a sidecar serve side by side.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::Options;
use super::readiness::Readiness;
use crate::autoscaler::settings::BOOLEAN;
use crate::config::{ACTION_LABEL, MEASURE_LOAD, PASSIVE_PATH, SERVICE_ANNOTATION, STATS_PORT, words};
use crate::kubernetes::documents::tree::{at, items_mut, name, namespace, put, take};
use crate::kubernetes::objects::{is_tcp, items, lasting_containers};

const SIDECAR: &str = "burstscale";
/// The name of the app's port while the sidecar has the one that it had.
const APP_PORT: &str = "burstscale-app";
const DEFAULT_REQUEST_PORT: u64 = 8012;
const DEFAULT_STATS_PORT: u64 = 9090;
/// For the news of a pod's end to reach every node and ingress.
const MIN_DRAIN_SECONDS: u64 = 25;
const DEFAULT_GRACE_SECONDS: u64 = 30;
const MIN_TIMEOUT_SECONDS: u64 = 300;
const PASSIVE_PATHS: &str = "burstscale/passive-paths";
const DRAIN_PATH: &str = "/drained";

const POD: [&str; 3] = ["spec", "template", "spec"];
const CONTAINERS: &str = "/spec/template/spec/containers";
const GRACE: [&str; 4] = ["spec", "template", "spec", "terminationGracePeriodSeconds"];
const SIDECAR_LABEL: [&str; 5] = ["spec", "template", "metadata", "labels", "burstscale/sidecar"];
const EARLY_REQUESTS: [&str; 5] =
    ["spec", "template", "metadata", "annotations", "burstscale/early-requests"];
const PRE_STOP: [&str; 2] = ["lifecycle", "preStop"];
const ACTION: [&str; 3] = ["metadata", "labels", ACTION_LABEL];
const SERVICE: [&str; 3] = ["metadata", "annotations", SERVICE_ANNOTATION];
const CONCURRENCY: [&str; 3] = ["metadata", "annotations", "burstscale/container-concurrency"];
const REPLACED_PRE_STOP: [&str; 3] = ["metadata", "annotations", "burstscale/replaced-pre-stop"];

/// The port at which the app takes the Service's requests.
pub struct AppPort {
    /// The index of the app's container.
    container: usize,
    pub number: u64,
    /// The name that the Service is to use.
    pub name: String,
}

impl AppPort {
    /// The port that a Service's `target` leads to.
    pub fn behind(deployment: &Value, target: &Value) -> Result<Self> {
        let mut ports = containers(deployment).enumerate().flat_map(|(index, container)| {
            items(&container["ports"]).filter(|port| is_tcp(port)).map(move |port| (index, port))
        });
        let found = ports.find(|(_, port)| port["name"] == *target || port["containerPort"] == *target);
        ensure!(found.is_some() || target.is_number(), "none of its containers declares the port {target}");
        let number = found.map_or(target, |(_, port)| &port["containerPort"]);
        let number =
            number.as_u64().with_context(|| format!("its containerPort {number} is not a number"))?;
        let named = found.and_then(|(container, port)| {
            let name = port["name"].as_str().filter(|name| !name.is_empty())?.to_owned();
            Some((Self { container, number, name }, port))
        });
        let Some((app, port)) = named else {
            let container = containers(deployment).nth(found.map_or(0, |(index, _)| index));
            let ports = json!([{"name": "http", "containerPort": target}]);
            let container = json!({"name": container.map(|container| &container["name"]), "ports": ports});
            bail!(
                "port {target} has no name in its pods, and only by a name can a Service reach pods with and without \
                 a sidecar at once. Name it in the container's `ports`, and let that roll out first. In a cluster: \
                 kubectl patch deployment {}{} -p '{}'",
                name(deployment),
                namespace(deployment).map(|namespace| format!(" -n {namespace}")).unwrap_or_default(),
                json!({"spec": {"template": {"spec": {"containers": [container]}}}}),
            );
        };
        ensure!(
            port["hostPort"].as_u64().unwrap_or(0) == 0,
            "requests to its hostPort would bypass the sidecar"
        );
        Ok(app)
    }

    /// The app's port in a Deployment that has been adopted.
    pub fn adopted(deployment: &Value) -> Option<Self> {
        let name = sidecar(deployment)?["ports"][0]["name"].as_str()?.to_owned();
        Some(Self { name, ..Self::behind(deployment, &APP_PORT.into()).ok()? })
    }
}

fn containers(deployment: &Value) -> impl Iterator<Item = &Value> {
    items(&at(deployment, &POD)["containers"])
}

fn sidecar(deployment: &Value) -> Option<&Value> {
    containers(deployment).find(|container| container["name"] == SIDECAR)
}

fn container_mut(deployment: &mut Value, index: usize) -> Result<&mut Value> {
    items_mut(deployment, CONTAINERS).nth(index).context("it lacks a container")
}

/// Refuses pods that cannot take a sidecar.
pub fn check(deployment: &Value) -> Result<()> {
    let pod = at(deployment, &POD);
    ensure!(
        pod["hostNetwork"] != true,
        "its pods use the host's network, where the sidecar's ports may be taken"
    );
    ensure!(
        pod["os"]["name"] != "windows" && pod["nodeSelector"]["kubernetes.io/os"] != "windows",
        "the sidecar does not run on Windows"
    );
    for container in lasting_containers(pod) {
        let is_taken = |port: &Value| port["name"] == STATS_PORT || port["name"] == APP_PORT;
        ensure!(
            container["name"] != SIDECAR && !items(&container["ports"]).any(is_taken),
            "its container {} has the name or a port of a sidecar, but is not as inject leaves one; remove or rename it",
            container["name"]
        );
    }
    Ok(())
}

/// Adds the sidecar, but for what [`update`] sets. `taken` has the ports that are in use and may be undeclared.
pub fn add_sidecar(deployment: &mut Value, app: &AppPort, mut taken: HashSet<u64>) -> Result<()> {
    let declared = lasting_containers(at(deployment, &POD)).flat_map(|container| items(&container["ports"]));
    taken.extend(declared.filter_map(|port| port["containerPort"].as_u64()));
    let [requests, stats] = [DEFAULT_REQUEST_PORT, DEFAULT_STATS_PORT]
        .map(|first| (first..).find(|&port| taken.insert(port)).unwrap_or(first));

    rename_port(deployment, app.container, &app.name, APP_PORT)?;
    let container = container_mut(deployment, app.container)?;
    let hook = at(container, &PRE_STOP).clone();
    let sleep = if hook.is_null() { Some(0) } else { sleep_seconds(&hook) }.context(
        "the app has a preStop hook that does more than sleep. The app must run until the sidecar has drained, which \
         takes that hook's place; have the app do that work on SIGTERM",
    )?;
    put(container, &PRE_STOP, json!({"httpGet": {"path": DRAIN_PATH, "port": stats}}))?;
    if !hook.is_null() {
        put(deployment, &REPLACED_PRE_STOP, hook.to_string())?;
    }
    let (drain, grace) = (sleep.max(MIN_DRAIN_SECONDS), grace_seconds(deployment));
    put(deployment, &GRACE, grace.saturating_add(drain))?;
    put(deployment, &SIDECAR_LABEL, "true")?;

    let mut sidecar = json!({
        "name": SIDECAR,
        "image": null,
        "args": [
            "sidecar",
            format!("--listen=[::]:{requests}"),
            format!("--stats-listen=[::]:{stats}"),
            format!("--upstream=127.0.0.1:{}", app.number),
            format!("--revision=$(NAMESPACE)/{}", name(deployment)),
            // Above the 600 s for which some load balancers keep an idle connection, so that they close it first.
            "--keep-alive-timeout=620s",
            format!("--drain-delay={drain}s"),
            format!("--timeout={}s", grace.max(MIN_TIMEOUT_SECONDS)),
            format!("--overflow={}", Options::DEFAULT_OVERFLOW),
        ],
        "env": [{"name": "NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}],
        "ports": [{"name": app.name, "containerPort": requests}, {"name": STATS_PORT, "containerPort": stats}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": STATS_PORT}},
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": STATS_PORT}, "timeoutSeconds": 3, "failureThreshold": 6},
        "resources": {"requests": {"cpu": "25m", "memory": "16Mi"}, "limits": {"memory": "128Mi"}},
        "securityContext": {
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    if at(deployment, &POD)["securityContext"]["runAsUser"] == 0 {
        // The image's own user, which the pod's would override.
        put(&mut sidecar, &["securityContext", "runAsUser"], 65532)?;
    }
    deployment
        .pointer_mut(CONTAINERS)
        .and_then(Value::as_array_mut)
        .context("it has no containers")?
        .push(sidecar);
    Ok(())
}

/// Sets what follows from the options, the annotations and the app's probes, and keeps other edits to the sidecar.
pub fn update(deployment: &mut Value, app: &AppPort, service: &str, options: &Options) -> Result<()> {
    if at(deployment, &ACTION).is_null() {
        put(deployment, &ACTION, "scale")?;
    }
    put(deployment, &SERVICE, service)?;
    let annotation = |key: &str| {
        let mut values = [&*deployment, &deployment["spec"]["template"]]
            .into_iter()
            .map(|object| &object["metadata"]["annotations"][key]);
        let value = values.find(|value| !value.is_null())?;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    if annotation(MEASURE_LOAD).is_some_and(|text| (BOOLEAN.parse)(&text) == Some(false)) {
        warn!(
            "the requests of the Deployment {:?} will not count until you remove its {MEASURE_LOAD}",
            name(deployment)
        );
    }
    let passive_paths = annotation(PASSIVE_PATHS).unwrap_or_default();
    let concurrency = match (options.container_concurrency, annotation(CONCURRENCY[2])) {
        (Some(given), _) => given,
        (None, Some(text)) => {
            text.trim().parse().with_context(|| format!("its {} is {text:?}", CONCURRENCY[2]))?
        }
        (None, None) => 0,
    };
    put(deployment, &CONCURRENCY, concurrency.to_string())?;

    let container = containers(deployment).nth(app.container).unwrap_or(&Value::Null);
    let others = lasting_containers(at(deployment, &POD))
        .filter(|other| other["name"] != SIDECAR && *other != container);
    let readiness = Readiness::of(at(deployment, &POD), container, app.number, others);
    match readiness.beyond_the_sidecar {
        _ if at(deployment, &EARLY_REQUESTS) == "false" => {}
        None => put(deployment, &EARLY_REQUESTS, "true")?,
        Some(reason) => {
            info!("the Deployment {:?} has {reason}, so a wake will wait for the kubelet", name(deployment));
            take(deployment, &EARLY_REQUESTS);
        }
    }

    let sidecar = items_mut(deployment, CONTAINERS).find(|container| container["name"] == SIDECAR);
    let sidecar = sidecar.context("it lacks the sidecar")?;
    put(sidecar, &["image"], options.image.as_str())?;
    for (key, number) in readiness.sidecars_timing() {
        put(sidecar, &["readinessProbe", key], number)?;
    }
    let args = sidecar.get_mut("args").and_then(Value::as_array_mut).context("its sidecar has no args")?;
    if options.overflow.is_some() {
        set_flag(args, "--overflow", options.overflow.clone());
    }
    if let Some(is_on) = options.access_log {
        set_flag(args, "--access-log", is_on.then(|| "-".into()));
    }
    set_flag(args, "--container-concurrency", Some(concurrency.to_string()));
    set_flag(args, "--readiness-timeout", Some(format!("{}s", readiness.timeout_seconds)));
    set_flag(args, "--readiness-path", readiness.path);
    let paths = words(&passive_paths).map(|path| PASSIVE_PATH.check(PASSIVE_PATHS, path));
    let paths = paths.collect::<Result<Vec<_>, _>>()?;
    set_flag(args, "--passive-path", (!paths.is_empty()).then(|| paths.join(",")));
    Ok(())
}

/// Undoes [`add_sidecar`] and [`update`].
pub fn remove_sidecar(deployment: &mut Value, app: &AppPort) -> Result<()> {
    let args = items(sidecar(deployment).map_or(&Value::Null, |sidecar| &sidecar["args"]));
    let drain = args
        .filter_map(Value::as_str)
        .find_map(|arg| arg.strip_prefix("--drain-delay=")?.strip_suffix('s')?.parse().ok());
    match grace_seconds(deployment).checked_sub(drain.unwrap_or(0)) {
        Some(DEFAULT_GRACE_SECONDS) => drop(take(deployment, &GRACE)),
        Some(grace) => put(deployment, &GRACE, grace)?,
        None => {}
    }
    rename_port(deployment, app.container, APP_PORT, &app.name)?;
    let replaced = take(deployment, &REPLACED_PRE_STOP);
    let container = container_mut(deployment, app.container)?;
    if let Some(text) = replaced.as_ref().and_then(Value::as_str) {
        let hook: Value =
            serde_json::from_str(text).with_context(|| format!("its {}", REPLACED_PRE_STOP[2]))?;
        put(container, &PRE_STOP, hook)?;
    } else if at(container, &PRE_STOP)["httpGet"]["path"] == DRAIN_PATH {
        take(container, &PRE_STOP);
    }
    if let Some(containers) = deployment.pointer_mut(CONTAINERS).and_then(Value::as_array_mut) {
        containers.retain(|container| container["name"] != SIDECAR);
    }
    for path in [&ACTION[..], &SERVICE, &CONCURRENCY, &SIDECAR_LABEL, &EARLY_REQUESTS] {
        take(deployment, path);
    }
    Ok(())
}

fn grace_seconds(deployment: &Value) -> u64 {
    at(deployment, &GRACE).as_u64().unwrap_or(DEFAULT_GRACE_SECONDS)
}

/// Renames a container's port, in whatever must go on reaching the app itself too.
fn rename_port(deployment: &mut Value, container: usize, old: &str, new: &str) -> Result<()> {
    let rename = |name: Option<&mut Value>| {
        if let Some(name) = name.filter(|name| **name == *old) {
            *name = new.into();
        }
    };
    for object in ["", "/spec/template"] {
        rename(deployment.pointer_mut(&format!("{object}/metadata/annotations/burstscale~1port")));
    }
    let container = container_mut(deployment, container)?;
    items_mut(container, "/ports").for_each(|port| rename(port.get_mut("name")));
    for handler in ["readinessProbe", "livenessProbe", "startupProbe", "lifecycle/postStart"] {
        for action in ["httpGet", "tcpSocket"] {
            rename(container.pointer_mut(&format!("/{handler}/{action}/port")));
        }
    }
    Ok(())
}

/// How long a hook sleeps, if it does nothing else.
fn sleep_seconds(hook: &Value) -> Option<u64> {
    let command = items(&hook["exec"]["command"]).filter_map(Value::as_str);
    let words = Vec::from_iter(command.flat_map(str::split_whitespace));
    match words[..] {
        [sleep, seconds] | [_, "-c", sleep, seconds] if sleep.rsplit('/').next() == Some("sleep") => {
            seconds.trim_end_matches('s').parse().ok()
        }
        _ => hook["sleep"]["seconds"].as_u64(),
    }
}

/// Sets or removes `--flag=value`, in its place if it has one.
fn set_flag(args: &mut Vec<Value>, flag: &str, value: Option<String>) {
    let prefix = format!("{flag}=");
    let place = args.iter().position(|arg| arg.as_str().is_some_and(|arg| arg.starts_with(&prefix)));
    // Kubernetes would expand `$(NAME)`.
    let arg = value.map(|value| Value::from(prefix + &value.replace('$', "$$")));
    args.splice(place.map_or(args.len()..args.len(), |place| place..place + 1), arg);
}
