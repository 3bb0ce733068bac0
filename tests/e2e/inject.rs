//! `burstscale inject`, on files and on what a real API server gives. tests/node has it under load.

use std::fmt::Display;
use std::fs;

use serde_json::{Value, json};

use crate::support::{Cluster, Outcome, Scratch, assert_fields, burstscale, path_of, project_file};

const ADD: [&str; 2] = ["--image=burstscale", "--container-concurrency=10"];
const POD: &str = "/spec/template/spec";
const APP: &str = "/spec/template/spec/containers/0";

fn deployment(name: &str) -> Value {
    let app = json!({
        "name": "app",
        "image": "app",
        "ports": [{"name": "web", "containerPort": 3000}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "web"}, "timeoutSeconds": 4},
        "lifecycle": {"preStop": {"exec": {"command": ["/bin/sh", "-c", "sleep 40"]}}},
    });
    let pod = json!({"containers": [app], "terminationGracePeriodSeconds": 600});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

fn service(name: &str) -> Value {
    let ports = json!([{"name": "metrics", "port": 9090}, {"name": "http", "port": 80, "targetPort": 3000}]);
    let spec = json!({"selector": {"app": name}, "ports": ports});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

fn changed(mut object: Value, pointer: &str, key: &str, value: Value) -> Value {
    object.pointer_mut(pointer).unwrap()[key] = value;
    object
}

fn list(objects: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)})
}

fn inject(flags: &[&str], input: impl Display) -> Outcome {
    let files = Scratch::new();
    Outcome::of(burstscale(&["inject"]).args(flags).arg(files.write("input.yaml", input)))
}

fn objects(outcome: &Outcome) -> Vec<Value> {
    serde_saphyr::from_multiple(outcome.text()).unwrap()
}

fn sidecar(deployment: &Value) -> &Value {
    let containers = deployment.pointer(POD).unwrap()["containers"].as_array().unwrap();
    containers.iter().find(|container| container["name"] == "burstscale").unwrap_or(&Value::Null)
}

fn has_arg(deployment: &Value, arg: &str) -> bool {
    sidecar(deployment)["args"].as_array().unwrap().contains(&arg.into())
}

#[test]
fn the_service_reaches_pods_with_and_without_a_sidecar_by_one_name() {
    let adopted = objects(&inject(&ADD, list([deployment("shop"), service("shop")])));
    let ports = json!([{"name": "metrics", "port": 9090}, {"name": "http", "port": 80, "targetPort": "web"}]);
    assert_eq!(adopted[1], changed(service("shop"), "/spec", "ports", ports));
    // The Service's other port has taken 9090.
    assert_eq!(
        sidecar(&adopted[0])["ports"],
        json!([{"name": "web", "containerPort": 8012}, {"name": "http-autometric", "containerPort": 9091}])
    );
    let app = adopted[0].pointer(APP).unwrap();
    assert_eq!(app["ports"], json!([{"name": "burstscale-app", "containerPort": 3000}]));
    assert_eq!(app["readinessProbe"]["httpGet"]["port"], "burstscale-app");
    assert_eq!(app["lifecycle"]["preStop"], json!({"httpGet": {"path": "/drained", "port": 9091}}));
    assert_eq!(adopted[0].pointer(POD).unwrap()["terminationGracePeriodSeconds"], 640);
    assert_fields(
        &sidecar(&adopted[0])["readinessProbe"],
        &json!({"timeoutSeconds": 5, "failureThreshold": 30}),
    );
    for arg in [
        "--upstream=127.0.0.1:3000",
        "--container-concurrency=10",
        "--readiness-path=/ready",
        "--readiness-timeout=4s",
        "--drain-delay=40s",
        "--timeout=600s",
    ] {
        assert!(has_arg(&adopted[0], arg), "no {arg} in {}", adopted[0]);
    }
    let files = Scratch::new();
    let checked =
        Outcome::of(burstscale(&["check", "-o", "json"]).arg(files.write("shop.json", &adopted[0])));
    assert_eq!((&checked.json()[0]["container_concurrency"], checked.stderr.as_str()), (&json!(10), ""));
}

#[test]
fn a_second_run_changes_only_what_its_flags_say_and_remove_restores_the_deployment() {
    let bare = changed(
        deployment("shop"),
        POD,
        "containers",
        json!([{"name": "app", "image": "app", "ports": [{"name": "web", "containerPort": 3000}]}]),
    );
    for original in [deployment("shop"), bare] {
        let once = inject(&ADD, list([original.clone(), service("shop")]));
        assert_eq!(inject(&ADD, once.text()).text(), once.text());
        let edited = once.text().replace("128Mi", "1Gi");
        let upgraded = inject(&["--image=next"], &edited);
        assert_eq!(upgraded.text(), edited.replace("image: burstscale", "image: next"));

        let removed = inject(&["--remove"], once.text());
        assert_eq!(objects(&removed), [original, objects(&once).remove(1)]);
        assert_eq!(inject(&["--remove"], removed.text()).text(), removed.text());
    }
}

#[test]
fn other_documents_keep_their_text_and_a_changed_one_its_meaning_to_kubectl() {
    let other =
        "# Source: a\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a} # kept\ndata:\n  x: |\n    ---\n";
    let volumes = json!([{"name": "v", "secret": {"defaultMode": "OCTAL", "optional": "BOOLEAN"}}]);
    let written = changed(deployment("shop"), POD, "volumes", volumes).to_string();
    let written = written.replace("\"OCTAL\"", "0440").replace("\"BOOLEAN\"", "yes");
    let input = format!(
        "---\n{other}---\n# Source: b\n{written}\n--- # c\n{}\n---\n{}\n",
        service("shop"),
        deployment("worker")
    );
    let adopted = inject(&ADD, &input);
    assert!(adopted.text().starts_with(&format!("---\n{other}---\n# Source: b\n")), "{adopted}");
    assert!(adopted.text().ends_with(&format!("---\n{}\n", deployment("worker"))), "{adopted}");
    assert!(adopted.stderr.contains("\"worker\" stays as it is"), "{adopted}");
    let secret = &objects(&adopted)[1]["spec"]["template"]["spec"]["volumes"][0]["secret"];
    assert_eq!(*secret, json!({"defaultMode": 0o440, "optional": true}));
    assert_eq!(inject(&ADD, format!("\u{feff}{}", input.replace('\n', "\r\n"))).text(), adopted.text());
}

#[test]
fn requests_go_early_only_where_the_sidecars_check_is_the_whole_of_readiness() {
    let is_early = |pointer, key, value| {
        let input = list([changed(deployment("shop"), pointer, key, value), service("shop")]);
        objects(&inject(&ADD, input))[0]["spec"]["template"]["metadata"]["annotations"]["burstscale/early-requests"]
            == "true"
    };
    assert!(is_early(APP, "readinessProbe", json!({"tcpSocket": {"port": 3000}})));
    assert!(is_early(APP, "startupProbe", json!({"httpGet": {"path": "ready", "port": 3000}})));
    for probe in [
        json!({"exec": {"command": ["true"]}}),
        json!({"grpc": {"port": 3000}}),
        json!({"httpGet": {"port": 3001}}),
        json!({"httpGet": {"port": 3000, "scheme": "HTTPS"}}),
        json!({"httpGet": {"port": 3000, "httpHeaders": [{"name": "Host", "value": "shop"}]}}),
        json!({"tcpSocket": {"port": 3000}, "initialDelaySeconds": 5}),
        json!({"tcpSocket": {"port": 3000}, "successThreshold": 2}),
    ] {
        assert!(!is_early(APP, "readinessProbe", probe.clone()), "{probe}");
    }
    assert!(!is_early(APP, "startupProbe", json!({"httpGet": {"path": "/warm", "port": 3000}})));
    assert!(!is_early(POD, "readinessGates", json!([{"conditionType": "registered"}])));
    let proxy = json!({"name": "db", "restartPolicy": "Always", "startupProbe": {"tcpSocket": {"port": 1}}});
    assert!(!is_early(POD, "initContainers", json!([proxy])));
}

#[test]
fn what_cannot_be_adopted_is_refused_with_its_reason_and_nothing_is_printed() {
    let of_pod =
        |pointer, key, value| vec![changed(deployment("shop"), pointer, key, value), service("shop")];
    let of_service = |key, value| vec![deployment("shop"), changed(service("shop"), "/spec", key, value)];
    let beside = |other| vec![deployment("shop"), service("shop"), other];
    let hpa = json!({"kind": "HorizontalPodAutoscaler", "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "shop"}}});
    let rolling = changed(deployment("shop"), "", "status", json!({"replicas": 3, "updatedReplicas": 1}));
    for (input, reason) in [
        (of_pod(APP, "ports", json!([{"containerPort": 3000}])), "kubectl patch deployment shop"),
        (of_pod(APP, "ports", json!([{"name": "web", "containerPort": 3000, "hostPort": 80}])), "hostPort"),
        (
            of_pod(
                APP,
                "lifecycle",
                json!({"preStop": {"exec": {"command": ["sh", "-c", "sleep 5; quit"]}}}),
            ),
            "preStop",
        ),
        (of_pod(APP, "lifecycle", json!([1])), "not in a mapping"),
        (of_pod(APP, "name", json!("burstscale")), "not as inject leaves one"),
        (of_pod("/metadata", "annotations", json!({"burstscale/passive-paths": "ping"})), "passive-paths"),
        (of_pod(POD, "hostNetwork", json!(true)), "host's network"),
        (of_service("clusterIP", json!("None")), "headless"),
        (of_service("selector", json!(null)), "no Service in the input selects"),
        (of_service("ports", json!([{"port": 81}, {"port": 82}])), "--port"),
        (of_service("ports", json!([{"port": 6379}])), "redis"),
        (of_service("ports", json!([{"port": 80, "targetPort": "gone"}])), "declares the port \"gone\""),
        (beside(changed(service("shop"), "/metadata", "name", json!("second"))), "burstscale/service"),
        (beside(changed(deployment("shop"), "/metadata", "name", json!("canary"))), "also selects"),
        (beside(hpa), "HorizontalPodAutoscaler"),
        (vec![changed(rolling, "/metadata", "uid", json!("1")), service("shop")], "being rolled out"),
        (vec![service("shop")], "no Deployment"),
    ] {
        let refused = inject(&ADD, list(input));
        refused.assert_bad_input(&[reason]);
        assert_eq!(refused.stdout, "");
    }
    inject(&ADD, "kind: A\n---\nkind: [\n").assert_bad_input(&["input.yaml", "starts at line 2"]);
    let adopted = objects(&inject(&ADD, list([deployment("shop"), service("shop")]))).remove(0);
    let selectorless = changed(service("shop"), "/spec", "selector", json!(null));
    inject(&["--remove"], list([adopted.clone(), selectorless])).assert_bad_input(&["no selector"]);
    inject(&["--remove"], changed(adopted, "/metadata", "uid", json!("1")))
        .assert_bad_input(&["no ready pod"]);
}

#[test]
fn a_deployment_and_a_port_can_be_chosen_and_namespaces_are_kept_apart() {
    let within = |namespace, object| changed(object, "/metadata", "namespace", json!(namespace));
    let odd =
        changed(service("shop"), "/spec", "ports", json!([{"name": "tls", "port": 443, "targetPort": 3000}]));
    let input = [
        within("a", deployment("shop")),
        within("a", odd.clone()),
        within("b", deployment("shop")),
        within("b", odd),
        deployment("db"),
        service("db"),
    ];
    let adopted = objects(&inject(&["--image=i", "--deployment=shop", "--port=tls"], list(input.clone())));
    assert!(
        has_arg(&adopted[0], "--container-concurrency=0")
            && has_arg(&adopted[2], "--upstream=127.0.0.1:3000")
    );
    assert_eq!(adopted[4..], input[4..]);
}

#[test]
fn the_sidecar_follows_the_deployments_annotations() {
    let annotations = json!({"burstscale/passive-paths": "/a, /b", "burstscale/container-concurrency": 7});
    let input = list([changed(deployment("shop"), "/metadata", "annotations", annotations), service("shop")]);
    let adopted = objects(&inject(&["--image=i", "--overflow=other:80"], input));
    for arg in ["--passive-path=/a,/b", "--container-concurrency=7", "--overflow=other:80"] {
        assert!(has_arg(&adopted[0], arg), "no {arg} in {}", adopted[0]);
    }
}

#[test]
fn the_shipped_example_is_what_inject_prints() {
    let example = fs::read_to_string(project_file("conf/kubernetes/routing/example.yaml")).unwrap();
    let removed = inject(&["--remove"], &example);
    assert!(sidecar(&objects(&removed)[1]).is_null());
    assert_eq!(
        objects(&inject(&ADD, removed.text())),
        serde_saphyr::from_multiple::<Value>(&example).unwrap()
    );
}

#[tokio::test]
#[ignore = "needs etcd and Kubernetes"]
async fn kubectl_apply_takes_each_change_however_the_objects_were_made() {
    let (cluster, files) = (Cluster::start().await, Scratch::new());
    let send = async |verb: &str, text: &str| {
        cluster.kubectl(&[verb, "-f", files.write("sent.yaml", text).to_str().unwrap()]).await;
    };
    // Texts that YAML could take for something else.
    let texts =
        ["no", "y", "0644", "1e3", "1_000", "0x1f", "12:30", "2001-01-01", "~", " a\n\tb \n\n", "=", "<<"];
    let env = Value::from_iter(
        texts.iter().enumerate().map(|(index, text)| json!({"name": format!("V{index}"), "value": text})),
    );
    for verb in ["apply", "create"] {
        let (path, names) = (
            path_of("apps/v1", "Deployment", "default", verb),
            ["deploy", "svc"].map(|kind| format!("{kind}/{verb}")),
        );
        let pipe = async |flags: &[&str]| {
            let ready =
                json!({"replicas": 3, "updatedReplicas": 3, "readyReplicas": 3, "observedGeneration": 99});
            cluster.set_status(&path, ready).await;
            let live = cluster.kubectl(&["get", &names[0], &names[1], "-o", "yaml"]).await;
            send("apply", inject(flags, live).text()).await;
            cluster.get(&path).await
        };
        let manifests = list([changed(deployment(verb), APP, "env", env.clone()), service(verb)]).to_string();
        send(verb, &manifests).await;
        let original = cluster.get(&path).await;

        let adopted = pipe(&ADD).await;
        assert!(has_arg(&adopted, "--container-concurrency=10"));
        assert_eq!((&adopted["spec"]["replicas"], &adopted.pointer(APP).unwrap()["env"]), (&json!(3), &env));
        let ports = &cluster.get(&path_of("v1", "Service", "default", verb)).await["spec"]["ports"];
        assert_eq!(ports[1]["targetPort"], "web");
        assert_eq!(pipe(&ADD).await["spec"], adopted["spec"]);
        assert_eq!(pipe(&["--remove"]).await["spec"], original["spec"]);

        // A sidecar that kubectl has never applied.
        cluster.kubectl(&["delete", &names[0], &names[1]]).await;
        send("create", inject(&ADD, &manifests).text()).await;
        let removed = pipe(&["--remove"]).await;
        assert_eq!((&removed["spec"], &removed["metadata"]["labels"]), (&original["spec"], &Value::Null));
    }
}

#[test]
fn the_access_log_stays_on_until_it_is_turned_off() {
    let mut manifests = vec![deployment("web"), service("web")];
    for (flags, is_on) in
        [(&[][..], false), (&["--access-log", "-"], true), (&[], true), (&["--access-log=off"], false)]
    {
        manifests = objects(&inject(&[&ADD, flags].concat(), list(manifests)));
        manifests = manifests
            .iter()
            .flat_map(|it| it["items"].as_array().cloned().unwrap_or(vec![it.clone()]))
            .collect();
        assert_eq!(has_arg(&manifests[0], "--access-log=-"), is_on, "{flags:?}");
    }
}
