//! The manifests of conf/kubernetes, in kustomize and in a real API server.

use std::fs;
use std::process::Command;

use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::request_path::proxy::{Proxy, logged_address};
use crate::support::pki::Ca;
use crate::support::{
    ClosedPort, Cluster, Daemon, Outcome, Page, Scratch, burstscale, poll, project_file, with,
};

fn read(path: &str) -> String {
    fs::read_to_string(project_file(path)).unwrap()
}

fn directory(name: &str) -> String {
    project_file("conf/kubernetes").join(name).display().to_string()
}

fn build(name: &str) -> Vec<Value> {
    let built = Outcome::of(Command::new("kubectl").args(["kustomize", &directory(name)]));
    serde_saphyr::from_multiple(built.text()).unwrap()
}

fn the<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}

fn named<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} {name}"))
}

fn template<'a>(objects: &'a [Value], deployment: &str) -> &'a Value {
    &named(objects, "Deployment", deployment)["spec"]["template"]
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn flag<'a>(container: &'a Value, name: &str) -> &'a str {
    items(&container["args"]).find_map(|it| it.as_str()?.strip_prefix(name)?.strip_prefix('=')).unwrap()
}

fn variable<'a>(container: &'a Value, name: &str) -> &'a Value {
    items(&container["env"]).find(|variable| variable["name"] == name).unwrap()
}

fn port(container: &Value, name: &Value) -> u64 {
    items(&container["ports"]).find(|port| port["name"] == *name).unwrap()["containerPort"].as_u64().unwrap()
}

fn by_name<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).find(|item| item["name"] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

/// A kubelet's part: the text of a config or an argument, with a certificate where it expects the feed's.
pub fn with_feed_tls(text: &str, secret: &crate::support::pki::Secret) -> String {
    text.replace("/etc/burstscale-feed-tls", secret.ca.trim_end_matches("/ca.crt"))
}

/// Runs the daemon `name` and its activator with the files that their pods would get from `secret`.
pub async fn assert_the_feed_is_encrypted_and_closed_to_strangers(
    objects: &[Value],
    name: &str,
    secret: &Value,
) {
    let [daemon, activator] = [name, &format!("{name}-activator")].map(|it| template(objects, it));
    let data = serde_json::from_value::<Secret>(secret.clone()).unwrap().data.unwrap();
    let mount = |pod: &Value, text: &str| {
        let (files, volume) = (Scratch::new(), &by_name(&pod["spec"]["volumes"], "feed-tls")["secret"]);
        assert_eq!(volume["secretName"], secret["metadata"]["name"]);
        for (key, bytes) in &data {
            if volume["items"].is_null() || items(&volume["items"]).any(|item| item["key"] == *key) {
                fs::write(files.path(key), &bytes.0).unwrap();
            }
        }
        let path = &by_name(&pod["spec"]["containers"][0]["volumeMounts"], "feed-tls")["mountPath"];
        (text.replace(path.as_str().unwrap(), files.path("").to_str().unwrap()), files)
    };
    let container = &activator["spec"]["containers"][0];
    let (host, feed_port) = flag(container, "--daemon").split_once(':').unwrap();
    let (ca, activators_files) = mount(activator, flag(container, "--daemon-ca"));
    assert!(!activators_files.path("tls.key").exists());
    let (text, _files) =
        mount(daemon, named(objects, "ConfigMap", name)["data"]["burstscale.yaml"].as_str().unwrap());
    let config = serde_saphyr::from_str(&text.replace("[::]:9643", "127.0.0.1:0")).unwrap();
    let running = Daemon::run(&with(config, json!({"listen": "127.0.0.1:0", "kubernetes": null}))).await;
    let address = logged_address(&running, "taking activators").await;
    Proxy::activator(address, &["--daemon-ca", &ca, "--daemon-name", host])
        .await
        .readiness_becomes(200)
        .await;
    Proxy::activator(address, &[]).await.process.eventually_logs("see --daemon-ca").await;

    assert_eq!(
        named(objects, "NetworkPolicy", host)["spec"]["podSelector"]["matchLabels"],
        daemon["metadata"]["labels"]
    );
    let policies = objects.iter().filter(|object| object["kind"] == "NetworkPolicy");
    let feed_ports = [json!("feed"), json!(feed_port.parse::<u16>().unwrap())];
    let rules = policies.flat_map(|policy| items(&policy["spec"]["ingress"]));
    let admitted =
        rules.filter(|rule| feed_ports.contains(&rule["ports"][0]["port"])).map(|rule| &rule["from"]);
    assert_eq!(
        Vec::from_iter(admitted),
        [&json!([{"podSelector": {"matchLabels": activator["metadata"]["labels"]}}])]
    );
}

#[tokio::test]
#[ignore = "needs kubectl and openssl"]
async fn the_feed_of_the_routing_install_is_encrypted_and_closed_to_strangers() {
    let made = Outcome::of(&mut Command::new(project_file("conf/kubernetes/routing/feed-tls.sh")));
    let secret = serde_saphyr::from_str(made.text()).unwrap();
    assert_the_feed_is_encrypted_and_closed_to_strangers(&build("routing"), "burstscale", &secret).await;
}

#[test]
fn the_unit_lets_the_daemon_name_its_successor() {
    assert!(read("conf/burstscale.service").lines().any(|line| line == "NotifyAccess=main"));
}

#[test]
fn the_unit_leaves_gpus_to_local_pods() {
    let hides_them = |line: &str| line.starts_with("PrivateDevices") || line.starts_with("DevicePolicy");
    assert!(!read("conf/burstscale.service").lines().any(hides_them));
}

#[test]
fn the_prometheus_rule_equals_the_rule_file() {
    let path = "conf/kubernetes/monitoring/prometheus-rule.yaml";
    let [rule, file] = [path, "conf/prometheus/alerts.yaml"]
        .map(|path| serde_saphyr::from_str::<Value>(&read(path)).unwrap());
    assert!(
        rule["spec"] == file,
        "the PrometheusRule is out of date; run:\n\
         sed -i '/^spec:/q' {path} && sed 's/^./  &/' conf/prometheus/alerts.yaml >> {path}"
    );
}

#[test]
#[ignore = "needs kubectl"]
fn each_pod_is_given_a_valid_config_that_it_can_reload() {
    for (name, mode, replicas) in [
        ("base", "knative", 1),
        ("scaling", "deployments", 2),
        ("routing", "deployments", 2),
        ("knative", "knative", 2),
    ] {
        let objects = build(name);
        let (config_map, deployment) =
            (the(&objects, "ConfigMap"), named(&objects, "Deployment", "burstscale"));
        let pod = &deployment["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        assert_eq!(deployment["spec"]["replicas"], replicas);
        let listen = format!("[::]:{}", port(container, &json!("http")));
        assert_eq!(variable(container, "BURSTSCALE_LISTEN")["value"], listen);
        // A hash in the name would replace the pods, and a subPath would never be updated.
        assert_eq!(config_map["metadata"]["name"], "burstscale");
        assert_eq!(by_name(&pod["volumes"], "config")["configMap"]["name"], "burstscale");
        let mount = by_name(&container["volumeMounts"], "config");
        assert_eq!(mount["subPath"], Value::Null);
        let path = format!("{}/burstscale.yaml", mount["mountPath"].as_str().unwrap());
        assert_eq!(container["args"], json!(["run", "--config", path]));

        let text = config_map["data"]["burstscale.yaml"].as_str().unwrap();
        assert_eq!(serde_saphyr::from_str::<Value>(text).unwrap()["kubernetes"][mode], true);
        let (files, secret) = (Scratch::new(), Ca::new().issue());
        let text = with_feed_tls(text, &secret);
        let checked = Outcome::of(burstscale(&["check", "--config"]).arg(files.write("config.yaml", text)));
        assert_eq!((checked.code, checked.stderr.as_str()), (Some(0), ""), "{checked}");
    }
}

#[test]
#[ignore = "needs kubectl"]
fn the_base_may_only_list_and_watch() {
    let objects = build("base");
    let rules: Vec<_> = objects.iter().filter_map(|object| object["rules"].as_array()).flatten().collect();
    assert!(!rules.is_empty());
    for rule in rules {
        assert!([json!(["list", "watch"]), json!(["list"])].contains(&rule["verbs"]), "{rule}");
    }
}

#[test]
#[ignore = "needs kubectl"]
fn the_service_monitor_finds_the_service_and_gives_the_job_that_the_alerts_expect() {
    let (base, monitoring) = (build("base"), build("monitoring"));
    let (service, monitor) = (the(&base, "Service"), the(&monitoring, "ServiceMonitor"));
    let (labels, spec) = (&service["metadata"]["labels"], &monitor["spec"]);
    assert_eq!(monitor["metadata"]["namespace"], service["metadata"]["namespace"]);
    assert_eq!(spec["selector"]["matchLabels"], *labels);
    assert_eq!(labels[spec["jobLabel"].as_str().unwrap()], "burstscale");
    assert_eq!(spec["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    assert_eq!(spec["endpoints"][0]["honorLabels"], true);
}

#[test]
#[ignore = "needs kubectl"]
fn the_activators_find_every_daemon_and_the_example_is_valid() {
    let objects = build("routing");
    let [daemon, activator, app] = ["burstscale", "burstscale-activator", "example"]
        .map(|it| &template(&objects, it)["spec"]["containers"][0]);
    let sidecar = by_name(&template(&objects, "example")["spec"]["containers"], "burstscale");
    let (host, number) = flag(activator, "--daemon").split_once(':').unwrap();
    let feed = &named(&objects, "Service", host)["spec"];
    assert_eq!((&feed["clusterIP"], &feed["publishNotReadyAddresses"]), (&json!("None"), &json!(true)));
    assert_eq!(feed["selector"], template(&objects, "burstscale")["metadata"]["labels"]);
    let config = the(&objects, "ConfigMap")["data"]["burstscale.yaml"].as_str().unwrap();
    assert!(config.contains(&format!("listen: \"[::]:{number}\"")), "{config}");
    let token = |container| variable(container, "BURSTSCALE_ACTIVATORS__TOKEN");
    assert_eq!(token(activator), token(daemon));

    for name in ["burstscale", "burstscale-activator"] {
        let wait = named(&objects, "Deployment", name)["spec"]["minReadySeconds"].as_u64();
        assert!(wait > Some(30), "a rollout of {name} would outrun the cluster's DNS cache");
    }

    let example = named(&objects, "Deployment", "example");
    let annotation =
        |name| example["metadata"]["annotations"][format!("burstscale/{name}")].as_str().unwrap();
    assert_eq!(annotation("container-concurrency"), flag(sidecar, "--container-concurrency"));
    let service = &named(&objects, "Service", annotation("service"))["spec"];
    assert_eq!(service["selector"], example["spec"]["selector"]["matchLabels"]);
    assert_eq!(
        flag(sidecar, "--listen"),
        format!("[::]:{}", port(sidecar, &service["ports"][0]["targetPort"]))
    );
    let files = Scratch::new();
    let checked = Outcome::of(burstscale(&["check"]).arg(files.write("example.yaml", example)));
    assert_eq!((checked.code, checked.stderr.as_str()), (Some(0), ""), "{checked}");
    for container in [activator, sidecar, app] {
        assert_eq!(container["image"], daemon["image"]);
    }
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn each_proxy_takes_its_arguments_answers_its_probe_has_time_to_drain_and_is_monitored() {
    let (objects, monitoring, nobody) = (build("routing"), build("monitoring"), ClosedPort::new());
    for (name, job) in [("burstscale-activator", "burstscale-activator"), ("example", "burstscale-sidecar")] {
        let pod = template(&objects, name);
        let container = items(&pod["spec"]["containers"]).last().unwrap();
        let seconds = |name| flag(container, name).strip_suffix('s').unwrap().parse::<u64>().unwrap();
        let grace_period = pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap();
        // An app's requests get the grace period that it had without a sidecar.
        let for_requests = if name == "example" { 30 } else { seconds("--timeout") + 1 };
        assert!(grace_period >= seconds("--drain-delay") + for_requests, "{name}");
        assert!(
            seconds("--keep-alive-timeout") > 600,
            "{name} would close a load balancer's idle connection"
        );

        let monitor = &named(&monitoring, "PodMonitor", job)["spec"];
        let (labels, endpoint) = (&monitor["selector"]["matchLabels"], &monitor["podMetricsEndpoints"][0]);
        assert!(
            labels.as_object().unwrap().iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value)
        );
        assert_eq!(endpoint["relabelings"][0]["replacement"], job);
        let [readiness, liveness] = ["readinessProbe", "livenessProbe"].map(|it| &container[it]["httpGet"]);
        for stats in [&endpoint["port"], &readiness["port"], &liveness["port"]] {
            assert_eq!(flag(container, "--stats-listen"), format!("[::]:{}", port(container, stats)));
        }

        let secret = Ca::new().issue();
        let on_loopback = |argument: &str| match argument.split_once('=') {
            Some(("--daemon-ca", _)) => with_feed_tls(argument, &secret),
            Some((flag @ ("--listen" | "--stats-listen"), _)) => format!("{flag}=127.0.0.1:0"),
            Some((flag @ ("--daemon" | "--upstream" | "--overflow"), _)) => {
                format!("{flag}={}", nobody.endpoint())
            }
            _ => argument.replace("$(POD_IP)", "127.0.0.1").replace("$(NAMESPACE)", "shop"),
        };
        let mut command = burstscale(&[]);
        command.args(items(&container["args"]).map(|it| on_loopback(it.as_str().unwrap())));
        let proxy = Daemon::start(command, Scratch::new()).await;
        for (probe, status) in [(liveness, 200), (readiness, 503)] {
            assert_eq!(proxy.request(probe["path"].as_str().unwrap()).send().await.unwrap().status(), status);
        }
    }
}

#[test]
#[ignore = "needs kubectl"]
fn only_the_stat_socket_is_closed_to_strangers_and_knative_can_find_it() {
    let objects = build("knative");
    let (pod, policy) = (template(&objects, "burstscale"), &the(&objects, "NetworkPolicy")["spec"]);
    let container = &pod["spec"]["containers"][0];
    assert_eq!(policy["podSelector"]["matchLabels"], pod["metadata"]["labels"]);
    let rules =
        items(&policy["ingress"]).map(|it| (it["ports"][0]["port"].as_u64().unwrap(), it["from"].is_null()));
    let [stats, http] = ["stats", "http"].map(|it| port(container, &json!(it)));
    assert_eq!(Vec::from_iter(rules), [(stats, false), (http, true)]);
    let config = the(&objects, "ConfigMap")["data"]["burstscale.yaml"].as_str().unwrap();
    assert!(config.contains(&format!("stat-listen: \"[::]:{stats}\"")), "{config}");
    for (name, field) in [("POD_NAME", "metadata.name"), ("POD_IP", "status.podIP")] {
        assert_eq!(variable(container, name)["valueFrom"]["fieldRef"]["fieldPath"], field);
    }
    let roles = objects.iter().filter(|object| object["kind"] == "Role");
    let namespaces = Vec::from_iter(roles.map(|role| &role["metadata"]["namespace"]));
    assert_eq!(namespaces, ["burstscale", "knative-serving"]);
}

/// The Prometheus operator's kinds, without their schemas.
pub async fn install_monitoring_crds(cluster: &Cluster) {
    for (kind, plural) in [
        ("ServiceMonitor", "servicemonitors"),
        ("PodMonitor", "podmonitors"),
        ("PrometheusRule", "prometheusrules"),
    ] {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
            "spec": {
                "group": "monitoring.coreos.com", "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural}, "versions": [version],
            },
        });
        cluster.apply(&definition).await;
    }
    cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await;
    // Or kubectl would go by the kinds that it found before.
    cluster.kubectl(&["api-resources"]).await;
}

/// Pod Security only warns of a Deployment whose pods it would refuse.
async fn apply_without_a_warning(cluster: &Cluster, name: &str) {
    cluster.kubectl(&["apply", "--warnings-as-errors", "-k", &directory(name)]).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_cluster_takes_each_install_as_restricted_and_the_daemon_turns_ready_with_its_rights() {
    let cluster = Cluster::start().await;
    for name in ["scaling", "routing", "base", "knative"] {
        if name == "base" {
            cluster.kubectl(&["delete", "clusterrolebinding", "burstscale-scaler"]).await;
            cluster.install_knative_crds().await;
            cluster.create_namespace("knative-serving").await;
        }
        apply_without_a_warning(&cluster, name).await;
        let namespace = cluster.get("/api/v1/namespaces/burstscale").await;
        for mode in ["enforce", "warn"] {
            assert_eq!(
                namespace["metadata"]["labels"][format!("pod-security.kubernetes.io/{mode}")],
                "restricted"
            );
        }

        // A pod meets `enforce`, which a Deployment does not.
        let objects = build(name);
        for (index, deployment) in objects.iter().filter(|it| it["kind"] == "Deployment").enumerate() {
            let spec = &deployment["spec"]["template"]["spec"];
            let metadata = json!({"namespace": "burstscale", "name": format!("{name}-{index}")});
            cluster
                .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
                .await;
        }

        let text = the(&objects, "ConfigMap")["data"]["burstscale.yaml"].as_str().unwrap();
        let secret = Ca::new().issue();
        let text = with_feed_tls(text, &secret)
            .replace("[::]:9643", "127.0.0.1:0")
            .replace("[::]:8080", "127.0.0.1:0");
        let config = with(serde_saphyr::from_str(&text).unwrap(), json!({"listen": "127.0.0.1:0"}));
        let mut command = burstscale(&[]);
        command.env("KUBECONFIG", cluster.kubeconfig_for("burstscale", "burstscale").await);
        command.envs([("POD_NAME", "burstscale-0"), ("POD_IP", "127.0.0.1")]);
        let daemon = Daemon::run_as(command, &config).await;
        let ready = poll(async || daemon.request("/readyz").send().await.ok()?.error_for_status().ok()).await;
        assert!(ready.is_some(), "{name} never turned ready");
        if name == "knative" {
            let finds_a_free_lease = |page: &Page| {
                page.value("burstscale_knative_lease_holders", &[("holder", "nobody")]) == Some(1.0)
            };
            daemon.eventually("the Lease to be left alone before a take-over", finds_a_free_lease).await;
        }
        assert!(!daemon.log().contains("missing rights"), "{name}");
    }

    install_monitoring_crds(&cluster).await;
    apply_without_a_warning(&cluster, "monitoring").await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_manuals_deployment_and_hpa_are_valid() {
    let (cluster, files, manual) =
        (Cluster::start().await, Scratch::new(), read("docs/guides/kubernetes.md"));
    for kind in ["Deployment", "HorizontalPodAutoscaler"] {
        let example = manual.split("```yaml\n").find(|block| block.contains(&format!("\nkind: {kind}\n")));
        let file = files.write(format!("{kind}.yaml"), example.unwrap().split("```").next().unwrap());
        cluster.kubectl(&["apply", "--warnings-as-errors", "-f", file.to_str().unwrap()]).await;
    }
    let deployment = cluster.get("/apis/apps/v1/namespaces/default/deployments/llm").await;
    let pod = &deployment["spec"]["template"]["spec"];
    let vllm = &pod["containers"][0];
    let waits = [
        flag(vllm, "--shutdown-timeout"),
        vllm["lifecycle"]["preStop"]["exec"]["command"][1].as_str().unwrap(),
    ];
    let drain: u64 = waits.iter().map(|it| it.parse::<u64>().unwrap()).sum();
    assert!(pod["terminationGracePeriodSeconds"].as_u64().unwrap() > drain);
    assert_eq!(vllm["resources"]["limits"]["nvidia.com/gpu"], "1");
    let checked = Outcome::of(burstscale(&["check"]).arg(files.path("Deployment.yaml")));
    assert_eq!((checked.code, checked.stderr.as_str()), (Some(0), ""), "{checked}");
}
