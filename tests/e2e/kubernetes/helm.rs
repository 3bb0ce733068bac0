//! The chart of conf/helm, in the real helm and a real API server.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::knative::{autoscaler, offered_lease};
use super::node::enter_the_pod_network;
use super::workload::{Workload, deployment, of_kind};
use super::{becomes_ready, events};
use crate::install::{
    assert_the_feed_is_encrypted_and_closed_to_strangers, install_monitoring_crds, with_feed_tls,
};
use crate::request_path::proxy::{Proxy, logged_address};
use crate::support::pki::Ca;
use crate::support::{Answer, Cluster, Daemon, Outcome, Scratch, burstscale, project_file, with};

const ACCOUNT: &str = "main-burstscale";

/// With no cluster, and none of the developer's own settings.
fn helm(args: &[&str], values: &Value) -> Outcome {
    let (files, mut command) = (Scratch::new(), Command::new("helm"));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", files.path(""));
    Outcome::of(command.args(args).arg("--values").arg(files.write("values.yaml", values)))
}

fn chart() -> String {
    project_file("conf/helm").display().to_string()
}

pub fn render(values: &Value) -> Vec<Value> {
    serde_saphyr::from_multiple(helm(&["template", "main", &chart(), "--namespace=ops"], values).text())
        .unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn named<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} {name}"))
}

pub fn config_text(objects: &[Value]) -> &str {
    named(objects, "ConfigMap", ACCOUNT)["data"]["burstscale.yaml"].as_str().unwrap()
}

/// Each as `NAMESPACE VERB RESOURCE`, with `*` for the whole cluster.
fn rights(values: Value) -> Vec<String> {
    let mut rights = Vec::new();
    for role in render(&values) {
        let namespace = role["metadata"]["namespace"].as_str().unwrap_or("*");
        for rule in items(&role["rules"]) {
            let is_of_metrics = rule["apiGroups"][0] == "metrics.k8s.io";
            let resource = if is_of_metrics { "podmetrics" } else { rule["resources"][0].as_str().unwrap() };
            rights.extend(
                items(&rule["verbs"])
                    .map(|verb| format!("{namespace} {} {resource}", verb.as_str().unwrap())),
            );
        }
    }
    rights.retain(|it| !it.contains(" watch "));
    rights.sort();
    rights
}

pub fn everything() -> Value {
    json!({
        "action": "scale", "workloads": ["deployments.apps", "statefulsets.apps"],
        "knative": {"enabled": true, "action": "scale", "namespace": "serving"},
        "activators": {"enabled": true, "tokenSecret": "shared"},
        "monitoring": {"monitors": true, "rules": true, "dashboards": true, "labels": {"release": "ours"}},
        "daemon": {"resources": {"limits": {"memory": "2Gi"}}, "pod": {"nodeSelector": {"pool": "system"}}},
        "config": {"autoscaler": {"stable-window": "6s"}, "kubernetes": {"lease-duration": "6s"}},
    })
}

#[test]
#[ignore = "needs helm"]
fn it_passes_lint_and_its_package_has_the_rules_and_dashboards_themselves() {
    for values in [json!({}), everything()] {
        helm(&["lint", "--strict", &chart()], &values).text();
    }
    // With a Secret of the user's, every rendering is the same.
    let values = with(everything(), json!({"activators": {"enabled": true, "tlsSecret": "ours"}}));
    let (files, objects) = (Scratch::new(), render(&values));
    Outcome::of(Command::new("helm").args(["package", &chart(), "--destination"]).arg(files.path(""))).text();
    let package = files.path(format!("burstscale-{}.tgz", env!("CARGO_PKG_VERSION")));
    let packaged = helm(&["template", "main", package.to_str().unwrap(), "--namespace=ops"], &values);
    assert_eq!(serde_saphyr::from_multiple::<Value>(packaged.text()).unwrap(), objects);

    let read = |path: &str| fs::read_to_string(project_file(path)).unwrap();
    let rules: Value = serde_saphyr::from_str(&read("conf/prometheus/alerts.yaml")).unwrap();
    assert_eq!(named(&objects, "PrometheusRule", ACCOUNT)["spec"], rules);
    for name in ["daemon", "fleet", "revision"] {
        let data = &named(&objects, "ConfigMap", &format!("{ACCOUNT}-dashboard-{name}"))["data"];
        let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        let rendered = parse(data[format!("burstscale-{name}.json")].as_str().unwrap());
        assert_eq!(rendered, parse(&read(&format!("dashboards/{name}.json"))));
    }
}

#[test]
#[ignore = "needs helm"]
fn the_parts_of_a_release_find_each_other() {
    let objects = render(&everything());
    let [daemon, activator] = [ACCOUNT, "main-burstscale-activator"]
        .map(|it| &named(&objects, "Deployment", it)["spec"]["template"]);
    let (service, feed) =
        (named(&objects, "Service", ACCOUNT), named(&objects, "Service", "main-burstscale-feed"));
    assert_eq!(daemon["metadata"]["labels"]["app.kubernetes.io/instance"], "main");
    for selector in [&service["spec"]["selector"], &feed["spec"]["selector"]] {
        assert_eq!(*selector, daemon["metadata"]["labels"]);
    }
    let overflow = named(&objects, "Service", "main-burstscale-activator");
    assert_eq!(overflow["spec"]["selector"], activator["metadata"]["labels"]);
    let monitor = named(&objects, "ServiceMonitor", ACCOUNT);
    assert_eq!(monitor["spec"]["selector"]["matchLabels"], service["metadata"]["labels"]);
    assert_eq!(monitor["metadata"]["labels"]["release"], "ours");
    assert!(
        items(&activator["spec"]["containers"][0]["args"])
            .any(|it| it == "--daemon=main-burstscale-feed:9643")
    );
    for pod in [daemon, activator] {
        let container = &pod["spec"]["containers"][0];
        assert_eq!(container["image"], format!("registry.example/burstscale:{}", env!("CARGO_PKG_VERSION")));
        assert!(items(&container["env"]).any(|it| it["valueFrom"]["secretKeyRef"]["name"] == "shared"));
    }
    let pod = &daemon["spec"];
    assert_eq!([&pod["serviceAccountName"], &pod["volumes"][0]["configMap"]["name"]], [ACCOUNT; 2]);
    assert_eq!(
        [&pod["containers"][0]["resources"]["limits"]["memory"], &pod["nodeSelector"]["pool"]],
        ["2Gi", "system"]
    );
    let ingress = &named(&objects, "NetworkPolicy", ACCOUNT)["spec"]["ingress"];
    assert_eq!(
        ingress[0]["from"][0]["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"],
        "serving"
    );

    let pods = |values| named(&render(&values), "Deployment", ACCOUNT)["spec"]["template"].clone();
    assert_eq!(
        pods(json!({})),
        pods(json!({"config": {"autoscaler": {"min-scale": 1}}})),
        "a reload is enough"
    );
    assert_ne!(pods(json!({})), pods(json!({"namespaces": ["shop"]})), "that takes a restart");
}

#[test]
#[ignore = "needs helm"]
fn what_is_added_to_a_pod_erases_nothing_of_the_charts() {
    let (volume, mount) =
        (json!({"name": "data", "emptyDir": {}}), json!({"name": "data", "mountPath": "/data"}));
    let (zone, other) = (json!({"name": "TZ", "value": "UTC"}), json!({"name": "other", "emptyDir": {}}));
    let shipper = json!({"name": "shipper", "image": "shipper"});
    let added = json!({
        "extraVolumes": [volume], "extraVolumeMounts": [mount], "env": [zone],
        "pod": {"volumes": [other], "containers": [shipper]},
    });
    let values =
        json!({"daemon": added, "activators": with(added.clone(), everything()["activators"].clone())});
    let [before, after] = [everything(), with(everything(), values)].map(|values| render(&values));
    for name in [ACCOUNT, "main-burstscale-activator"] {
        let [before, after] =
            [&before, &after].map(|objects| &named(objects, "Deployment", name)["spec"]["template"]["spec"]);
        for (list, more) in [
            ("/volumes", vec![&volume, &other]),
            ("/containers/0/volumeMounts", vec![&mount]),
            ("/containers/0/env", vec![&zone]),
        ] {
            let wanted = Vec::from_iter(items(before.pointer(list).unwrap()).chain(more));
            assert_eq!(Vec::from_iter(items(after.pointer(list).unwrap())), wanted);
        }
        assert_eq!(after["containers"][1], shipper);
    }
}

#[test]
#[ignore = "needs helm"]
fn the_image_the_log_format_and_the_runbooks_follow_their_values() {
    let digest = format!("sha256:{}", "0a".repeat(32));
    let values = json!({
        "image": {"digest": digest, "pullPolicy": "Never"}, "logFormat": "json",
        "monitoring": {"rules": true, "runbookBaseUrl": "https://git.example/ours/"},
    });
    let objects = render(&with(everything(), values));
    for name in [ACCOUNT, "main-burstscale-activator"] {
        let container = &named(&objects, "Deployment", name)["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["image"], format!("registry.example/burstscale@{digest}"));
        assert_eq!(container["imagePullPolicy"], "Never");
        assert!(
            items(&container["env"])
                .any(|it| *it == json!({"name": "BURSTSCALE_LOG_FORMAT", "value": "json"}))
        );
    }
    let groups = &named(&objects, "PrometheusRule", ACCOUNT)["spec"]["groups"];
    let rules = items(groups).flat_map(|group| items(&group["rules"]));
    let urls = Vec::from_iter(rules.filter_map(|rule| rule["annotations"]["runbook_url"].as_str()));
    let is_absolute = |url: &&str| url.starts_with("https://git.example/ours/docs/guides/runbooks.md#");
    assert!(!urls.is_empty() && urls.iter().all(is_absolute), "{urls:?}");
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_feed_is_encrypted_and_closed_to_strangers_with_no_value_for_it() {
    let objects = render(&everything());
    let secret = named(&objects, "Secret", "main-burstscale-feed-tls");
    assert_the_feed_is_encrypted_and_closed_to_strangers(&objects, ACCOUNT, secret).await;
}

#[tokio::test]
#[ignore = "needs helm, etcd and Kubernetes"]
async fn an_upgrade_keeps_the_feeds_certificate() {
    let cluster = Cluster::start().await;
    cluster.create_namespace("ops").await;
    cluster.kubectl(&["create", "serviceaccount", "helm", "--namespace=ops"]).await;
    cluster
        .kubectl(&[
            "create",
            "clusterrolebinding",
            "helm",
            "--clusterrole=cluster-admin",
            "--serviceaccount=ops:helm",
        ])
        .await;
    let kubeconfig = format!("--kubeconfig={}", cluster.kubeconfig_for("ops", "helm").await.display());
    let mut secrets = Vec::new();
    for allow_plain in [true, false] {
        let values =
            json!({"action": "scale", "activators": {"enabled": true}, "tls": {"allowPlain": allow_plain}});
        helm(&["upgrade", "--install", "main", &chart(), "--namespace=ops", &kubeconfig], &values).text();
        secrets.push(
            cluster.get("/api/v1/namespaces/ops/secrets/main-burstscale-feed-tls").await["data"].take(),
        );
    }
    assert!(secrets[0]["tls.key"].is_string() && secrets[0] == secrets[1]);
}

#[test]
#[ignore = "needs helm"]
fn the_rights_follow_the_values() {
    assert_eq!(
        rights(json!({})),
        ["* list deployments", "* list horizontalpodautoscalers", "* list podmetrics", "* list pods"]
    );
    assert_eq!(
        rights(json!({"workloads": ["rollouts.argoproj.io"], "namespaces": ["shop"]})),
        [
            "shop get rollouts/scale",
            "shop list horizontalpodautoscalers",
            "shop list podmetrics",
            "shop list pods",
            "shop list rollouts"
        ]
    );
    assert_eq!(
        rights(
            json!({"workloads": [], "knative": {"enabled": true, "namespace": "serving"}, "namespaces": ["shop"]})
        ),
        [
            "serving list configmaps",
            "serving list pods",
            "shop list podautoscalers",
            "shop list podmetrics",
            "shop list pods",
            "shop list revisions",
            "shop list serverlessservices"
        ]
    );
    assert_eq!(
        rights(json!({"workloads": ["statefulsets.apps"], "action": "scale"})).join(", "),
        "* create events, * get leases, * get statefulsets/scale, * list horizontalpodautoscalers, * list podmetrics, \
         * list pods, * list statefulsets, * update statefulsets/scale, ops create leases, ops delete leases, \
         ops get leases, ops list leases, ops update leases"
    );
    let has = |values, right: &str| rights(values).iter().any(|it| it == right);
    assert!(
        has(json!({"action": "scale"}), "* patch pods")
            && !has(json!({"action": "scale"}), "* patch endpointslices")
    );
    assert!(has(
        json!({"action": "scale", "config": {"shard": {"index": 0, "count": 2}}}),
        "ops list leases"
    ));
    assert!(has(everything(), "* patch endpointslices") && has(everything(), "serving update leases"));
}

#[test]
#[ignore = "needs helm"]
fn budgets_and_prometheus_servers_reach_the_config_and_their_secrets_are_mounted_where_it_says() {
    let from = |secret: &str, key: &str| json!({"secret": secret, "key": key});
    let servers = json!([
        {"url": "https://127.0.0.1:9090", "token": from("reader", "token"), "ca": from("trust", "ca.crt")},
        {"url": "http://127.0.0.2:9090", "token": from("reader", "token")},
    ]);
    let budgets = json!([{"name": "gpus", "size": 1_000_000}]);
    let (files, objects) = (Scratch::new(), render(&json!({"prometheus": servers, "budgets": budgets})));
    let pod = &named(&objects, "Deployment", ACCOUNT)["spec"]["template"]["spec"];
    let (mount, volume) = (&pod["containers"][0]["volumeMounts"][1], &pod["volumes"][1]);
    assert_eq!((&mount["name"], items(&volume["projected"]["sources"]).count()), (&volume["name"], 2));
    // A kubelet's part.
    for secret in items(&volume["projected"]["sources"]).map(|source| &source["secret"]) {
        let item = &secret["items"][0];
        files.write(
            item["path"].as_str().unwrap(),
            from(secret["name"].as_str().unwrap(), item["key"].as_str().unwrap()),
        );
    }
    let text =
        config_text(&objects).replace(mount["mountPath"].as_str().unwrap(), files.path("").to_str().unwrap());
    let config: Value = serde_saphyr::from_str(&text).unwrap();
    assert_eq!(config["budgets"], budgets);
    for name in ["token", "ca"] {
        let path = config["prometheus"][0][format!("{name}-file")].as_str().unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), servers[0][name].to_string());
    }
    let checked = Outcome::of(burstscale(&["check", "--config"]).arg(files.write("config.yaml", text)));
    assert_eq!((checked.code, checked.stderr.as_str()), (Some(0), ""), "{checked}");
}

#[test]
#[ignore = "needs helm"]
fn values_that_cannot_work_are_refused_by_name() {
    for (values, cause) in [
        (json!({"workload": ["statefulsets.apps"]}), "workload"),
        (json!({"workloads": ["StatefulSet"]}), "workloads"),
        (json!({"action": "scael"}), "action"),
        (json!({"daemon": {"extraVolumes": [{"name": "config"}]}}), "daemon.extraVolumes"),
        (json!({"daemon": {"env": [{"name": "WORKERS", "value": 2}]}}), "env"),
        (json!({"image": {"digest": "latest"}}), "digest"),
        (json!({"workloads": []}), "nothing to watch"),
        (json!({"activators": {"enabled": true}}), "action: scale"),
        (json!({"knative": {"action": "scale"}}), "knative.enabled"),
        (with(everything(), json!({"namespaces": ["shop"]})), "cannot go with namespaces"),
        (json!({"config": {"kubernetes": {"namespaces": ["shop"]}}}), "config.kubernetes.namespaces"),
        (json!({"prometheus": [{"url": "http://127.0.0.1:9090", "token": "sesame"}]}), "token"),
        (json!({"tls": {"issuerRef": {"name": "internal"}}}), "tls.enabled"),
        (json!({"tls": {"enabled": true, "requestNames": ["*.shop.svc"]}}), "activators.enabled"),
        (json!({"tls": {"allowPlain": true}}), "tls.enabled"),
        (json!({"tls": {"enabled": true}, "activators": {"tlsSecret": "ours"}}), "activators.tlsSecret"),
    ] {
        let outcome = helm(&["template", &chart()], &values);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{values}: {outcome}");
    }
}

#[test]
#[ignore = "needs helm"]
fn tls_can_be_turned_on_under_traffic_and_trust_a_bundle_of_cas() {
    let tls =
        json!({"enabled": true, "requestNames": ["*.shop.svc"], "allowPlain": true, "caSecret": "both"});
    let objects = render(&with(everything(), json!({"tls": tls})));
    let config: Value = serde_saphyr::from_str(config_text(&objects)).unwrap();
    assert!(config["tls"]["allow-plain"] == true && config["activators"]["tls"] == config["tls"], "{config}");
    let ca = config["pod-tls"]["ca"].as_str().unwrap();
    let [daemon, activator] = [ACCOUNT, "main-burstscale-activator"]
        .map(|name| &named(&objects, "Deployment", name)["spec"]["template"]["spec"]);
    for pod in [daemon, activator] {
        let volume = items(&pod["volumes"]).find(|it| it["secret"]["secretName"] == "both").unwrap();
        let mount = items(&pod["containers"][0]["volumeMounts"]).find(|it| it["name"] == volume["name"]);
        assert_eq!(format!("{}/ca.crt", mount.unwrap()["mountPath"].as_str().unwrap()), ca);
    }
    for flag in ["--allow-plain".to_owned(), format!("--pod-ca={ca}"), format!("--daemon-ca={ca}")] {
        assert!(items(&activator["containers"][0]["args"]).any(|it| *it == flag), "{flag}");
    }
    let sidecars =
        &named(&objects, "PodMonitor", "main-burstscale-sidecar")["spec"]["podMetricsEndpoints"][0];
    assert!(sidecars["scheme"].is_null() && sidecars["tlsConfig"]["ca"]["secret"]["name"] == "both");
}

#[tokio::test]
#[ignore = "needs helm"]
async fn with_the_certificates_that_it_asks_for_an_activator_reaches_the_daemon() {
    let tls = json!({"enabled": true, "issuerRef": {"name": "internal"}, "requestNames": ["*.shop.svc"]});
    let (objects, ca) = (render(&with(everything(), json!({"tls": tls}))), Ca::new());
    // cert-manager's part and a kubelet's: the Secret, and the container's text with its paths there.
    let mount = |name: &str, text: &str| {
        let (pod, wanted) = (
            &named(&objects, "Deployment", name)["spec"]["template"]["spec"],
            &named(&objects, "Certificate", name)["spec"],
        );
        let volume =
            items(&pod["volumes"]).find(|it| it["secret"]["secretName"] == wanted["secretName"]).unwrap();
        let mount =
            items(&pod["containers"][0]["volumeMounts"]).find(|it| it["name"] == volume["name"]).unwrap();
        let secret = ca.issue_for_all(items(&wanted["dnsNames"]).map(|it| it.as_str().unwrap()));
        (text.replace(mount["mountPath"].as_str().unwrap(), secret.ca.trim_end_matches("/ca.crt")), secret)
    };
    let (text, _secret) = mount(ACCOUNT, &config_text(&objects).replace("[::]:9643", "127.0.0.1:0"));
    let config =
        with(serde_saphyr::from_str(&text).unwrap(), json!({"listen": "127.0.0.1:0", "kubernetes": null}));
    let daemon = Daemon::run(&config).await;

    let activator = &named(&objects, "Deployment", "main-burstscale-activator")["spec"]["template"]["spec"];
    let args = Vec::from_iter(items(&activator["containers"][0]["args"]).map(|it| it.as_str().unwrap()));
    let host = args.iter().find_map(|it| it.strip_prefix("--daemon=")?.strip_suffix(":9643")).unwrap();
    let with_files = Vec::from_iter(args.iter().copied().filter(|it| it.contains("=/")));
    let (flags, _secret) = mount("main-burstscale-activator", &with_files.join(" "));
    let flags = Vec::from_iter(flags.split(' ').chain(["--daemon-name", host]));
    Proxy::activator(logged_address(&daemon, "taking activators").await, &flags)
        .await
        .readiness_becomes(200)
        .await;

    for (kind, endpoints, name) in [
        ("ServiceMonitor", "endpoints", ACCOUNT),
        ("PodMonitor", "podMetricsEndpoints", "main-burstscale-activator"),
    ] {
        let wanted = &named(&objects, kind, name)["spec"][endpoints][0]["tlsConfig"]["serverName"];
        assert!(
            items(&named(&objects, "Certificate", name)["spec"]["dnsNames"]).any(|it| it == wanted),
            "{name}"
        );
    }
}

/// Applies the release in place of the one before, and runs the daemon on its config, with its rights alone.
async fn install(cluster: &Cluster, values: &Value, before: &mut Vec<Value>) -> Daemon {
    let (files, objects) = (Scratch::new(), render(values));
    let list = |objects: &[Value]| {
        let file = files.write("objects.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}));
        file.display().to_string()
    };
    if !before.is_empty() {
        cluster.kubectl(&["delete", "--wait=false", "-f", &list(before)]).await;
    }
    cluster.kubectl(&["apply", "--warnings-as-errors", "-f", &list(&objects)]).await;
    let secret = Ca::new().issue();
    let text = with_feed_tls(config_text(&objects), &secret);
    let checked = Outcome::of(burstscale(&["check", "--config"]).arg(files.write("config.yaml", &text)));
    assert_eq!((checked.code, checked.stderr.as_str()), (Some(0), ""), "{checked}");

    let text = text.replace("[::]:9643", "127.0.0.1:0").replace("[::]:8080", "127.0.0.1:0");
    let config = with(serde_saphyr::from_str(&text).unwrap(), json!({"listen": "127.0.0.1:0"}));
    let mut command = burstscale(&[]);
    command.env("KUBECONFIG", cluster.kubeconfig_for("ops", ACCOUNT).await);
    command.envs([("POD_NAME", "burstscale-0"), ("POD_IP", "127.0.0.1")]);
    let daemon = Daemon::run_as(command, &config).await;
    becomes_ready(&daemon).await;
    *before = objects;
    daemon
}

fn has_had_every_right(daemon: Daemon, cluster: &Cluster) {
    assert!(
        !daemon.log().contains("missing rights") && !daemon.log().contains("forbidden"),
        "{:?}",
        cluster.writes()
    );
}

#[tokio::test]
#[ignore = "needs helm, etcd, Kubernetes and network namespaces"]
async fn a_cluster_takes_each_release_and_the_daemon_works_with_its_rights_alone() {
    if !enter_the_pod_network() {
        return;
    }
    let (cluster, mut installed) = (Cluster::with_controllers().await, Vec::new());
    cluster.install_knative_crds_with(json!({"status": {}})).await;
    install_monitoring_crds(&cluster).await;
    for namespace in ["ops", "shop", "serving"] {
        cluster.create_namespace(namespace).await;
    }
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}});
    cluster.patch("/api/v1/namespaces/ops", restricted).await;
    let start = async |object| Workload::start(&cluster, &object, Answer::load(15.0)).await;
    let db = start(of_kind("StatefulSet", deployment("db", 1, json!({})))).await;
    db.set_action("observe").await;

    let narrow =
        json!({"workloads": ["statefulsets.apps"], "namespaces": ["shop"], "config": everything()["config"]});
    let with_knative = with(narrow.clone(), json!({"knative": {"enabled": true, "namespace": "serving"}}));
    let daemon = install(&cluster, &with_knative, &mut installed).await;
    daemon.reaches("db", &[("desired_pods", 2.0)]).await;
    has_had_every_right(daemon, &cluster);

    db.set_action("scale").await;
    let daemon = install(&cluster, &with(narrow, json!({"action": "scale"})), &mut installed).await;
    db.is_scaled_to(&[2]).await;
    events(&cluster, "StatefulSet", "db", "ScaledUp").await;
    has_had_every_right(daemon, &cluster);

    let web = start(deployment("web", 1, json!({"burstscale/service": "front"}))).await;
    let mut mistyped = autoscaler("cart", json!({"burstscale/startup": "soon"}));
    mistyped["spec"]["scaleTargetRef"] =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "cart"});
    cluster.apply(&mistyped).await;
    cluster.apply(&offered_lease("serving")).await;
    let daemon = install(&cluster, &everything(), &mut installed).await;
    web.is_scaled_to(&[2]).await;
    daemon.eventually_logs("took over from Knative's autoscaler").await;
    assert!(events(&cluster, "PodAutoscaler", "cart", "InvalidSettings").await[0].contains("soon"));
    has_had_every_right(daemon, &cluster);
}

#[test]
#[ignore = "needs helm"]
fn the_activators_log_requests_only_if_asked() {
    for is_on in [false, true] {
        let objects =
            render(&with(everything(), json!({"activators": {"enabled": true, "accessLog": is_on}})));
        let pod = &named(&objects, "Deployment", "main-burstscale-activator")["spec"]["template"]["spec"];
        assert_eq!(
            pod["containers"][0]["args"].as_array().unwrap().contains(&"--access-log=-".into()),
            is_on
        );
    }
}
