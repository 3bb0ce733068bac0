//! `burstscale import`, on files and on what a real API server gives.

use std::fmt::Display;

use serde_json::{Value, json};

use crate::support::{Cluster, Outcome, Scratch, assert_fields, burstscale, path_of};

const SERVER: &str = "http://127.0.0.1:9090";

fn deployment(name: &str) -> Value {
    let app = json!({"name": "app", "image": "app", "ports": [{"containerPort": 3000}]});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [app]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

fn scaler(version: &str, kind: &str, mut spec: Value) -> Value {
    spec["scaleTargetRef"] = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop"});
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "shop"}, "spec": spec})
}

fn hpa(version: &str, spec: Value) -> Value {
    scaler(&format!("autoscaling/{version}"), "HorizontalPodAutoscaler", spec)
}

fn scaled_object(spec: Value) -> Value {
    scaler("keda.sh/v1alpha1", "ScaledObject", spec)
}

fn query(more: Value) -> Value {
    let mut metadata = json!({"serverAddress": SERVER, "query": "sum(lag)", "threshold": "100"});
    metadata.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"type": "prometheus", "metadata": metadata})
}

fn full_hpa() -> Value {
    let behavior = json!({
        "scaleUp": {"stabilizationWindowSeconds": 30, "tolerance": "50m"},
        "scaleDown": {
            "stabilizationWindowSeconds": 120,
            "tolerance": 0.2,
            "selectPolicy": "Max",
            "policies": [{"type": "Percent", "value": 100, "periodSeconds": 15}],
        },
    });
    let memory = json!({"name": "memory", "container": "app", "target": {"type": "AverageValue", "averageValue": "512Mi"}});
    let metrics = json!([
        {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 60}}},
        {"type": "ContainerResource", "containerResource": memory},
    ]);
    hpa("v2", json!({"minReplicas": 2, "maxReplicas": 9, "metrics": metrics, "behavior": behavior}))
}

fn full_scaled_object() -> Value {
    let mut latency = query(
        json!({"query": "max(a{b=\"it's\"})\n/ 2", "activationThreshold": "0.5", "ignoreNullValues": "false"}),
    );
    (latency["name"], latency["metricType"]) = (json!("latency"), json!("Value"));
    let cron = json!({"timezone": "Europe/Paris", "start": "0 8 * * *", "end": "0 18 * * *", "desiredReplicas": "50"});
    let mut object = scaled_object(json!({
        "idleReplicaCount": 0,
        "minReplicaCount": 3,
        "maxReplicaCount": 20,
        "pollingInterval": 10,
        "cooldownPeriod": 600,
        "fallback": {"failureThreshold": 3, "replicas": 4, "behavior": "currentReplicasIfHigher"},
        "advanced": {"horizontalPodAutoscalerConfig": {"behavior": {"scaleDown": {"stabilizationWindowSeconds": 60}}}},
        "triggers": [
            query(json!({})),
            latency,
            {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "70", "containerName": "app"}},
            {"type": "cron", "metadata": cron},
        ],
    }));
    object["metadata"]["annotations"] = json!({"autoscaling.keda.sh/paused-replicas": "2"});
    object
}

fn list(objects: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)})
}

fn run(args: &[&str], inputs: &[&dyn Display]) -> Outcome {
    let files = Scratch::new();
    let paths = inputs.iter().enumerate().map(|(index, input)| files.write(format!("{index}.yaml"), input));
    Outcome::of(burstscale(args).args(paths))
}

fn import(scaler: &Value) -> Outcome {
    run(&["import"], &[scaler, &deployment("shop")])
}

fn objects(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text).unwrap()
}

/// An annotation of the first workload, read as YAML.
fn annotation(outcome: &Outcome, key: &str) -> Value {
    let workload = objects(&outcome.stdout).remove(0);
    let text = workload["metadata"]["annotations"][key].as_str();
    text.map_or(Value::Null, |text| serde_saphyr::from_str(text).unwrap())
}

/// The settings that `check` finds in the output, without a warning.
fn settings(outcome: &Outcome) -> Value {
    let checked = run(&["check", "-o", "json"], &[&outcome.text()]);
    assert_eq!(checked.stderr, "");
    checked.json().remove(0)
}

#[test]
fn an_hpa_of_each_version_has_its_defaults() {
    for version in ["v1", "v2beta2", "v2"] {
        let imported = import(&hpa(version, json!({"maxReplicas": 5})));
        let expected = json!({
            "min_scale": 1, "max_scale": 5, "scale_down_delay_seconds": 300, "max_scale_down_rate": 1000.0, "measure_load": false,
        });
        assert_fields(&settings(&imported), &expected);
        assert_fields(
            &annotation(&imported, "burstscale/signals")[0],
            &json!({"resource": "cpu", "target": "80%"}),
        );
        let [workload] = &objects(imported.text())[..] else { panic!("{imported}") };
        assert_eq!(workload["metadata"]["labels"], json!({"burstscale/action": "observe"}));
        assert_eq!(workload["spec"], deployment("shop")["spec"]);
    }
}

#[test]
fn an_hpas_metrics_and_behavior_become_signals() {
    let imported = import(&full_hpa());
    assert_fields(
        &settings(&imported),
        &json!({"min_scale": 2, "max_scale": 9, "scale_down_delay_seconds": 120}),
    );
    let expected = json!([
        {"name": "cpu", "resource": "cpu", "target": "60%", "window": "30s", "tolerance": 0.05, "scale-down-tolerance": 0.2},
        {"name": "memory", "resource": "memory", "container": "app", "target": "512Mi", "window": "30s", "tolerance": 0.05,
         "scale-down-tolerance": 0.2},
    ]);
    assert_eq!(annotation(&imported, "burstscale/signals"), expected);
}

#[test]
fn a_scaled_object_becomes_bounds_signals_and_schedules() {
    let bare = import(&scaled_object(json!({"triggers": [query(json!({}))]})));
    let expected =
        json!({"min_scale": 0, "max_scale": 100, "scale_down_delay_seconds": 300, "measure_load": false});
    assert_fields(&settings(&bare), &expected);
    // The app has a port, so only this lets it go to zero.
    assert_eq!(annotation(&bare, "burstscale/measure-load"), false);

    let imported = import(&full_scaled_object());
    let expected = json!({
        "min_scale": 0, "activation_scale": 3, "max_scale": 20, "paused_pods": 2, "scale_down_delay_seconds": 60,
        "scale_to_zero_pod_retention_period_seconds": 540,
    });
    assert_fields(&settings(&imported), &expected);
    let expected = json!([
        {"name": "prometheus", "query": "sum(lag)", "prometheus": SERVER, "target": 100, "if-absent": 0, "if-nan": 0,
         "fallback-pods": 4, "interval": "10s", "window": "6s", "tolerance": 0.1},
        {"name": "latency", "query": "max(a{b=\"it's\"})\n/ 2", "prometheus": SERVER, "target": 100, "per-pod": true,
         "activation-threshold": 0.5, "fallback-pods": 4, "interval": "10s", "window": "6s", "tolerance": 0.1},
        {"name": "cpu", "resource": "cpu", "container": "app", "target": "70%", "window": "6s", "tolerance": 0.1},
    ]);
    assert_eq!(annotation(&imported, "burstscale/signals"), expected);
    let expected =
        json!([{"start": "0 8 * * *", "end": "0 18 * * *", "timezone": "Europe/Paris", "min-scale": 20}]);
    assert_eq!(annotation(&imported, "burstscale/schedules"), expected);
    assert_eq!(run(&["import"], &[&imported.text(), &full_scaled_object()]).text(), imported.text());
}

/// The pointer of `value` and of all that is in it.
fn pointers(value: &Value, pointer: String) -> Vec<String> {
    let inner = match value {
        Value::Object(fields) => Vec::from_iter(fields.iter().map(|(key, it)| (key.replace('/', "~1"), it))),
        Value::Array(items) => items.iter().enumerate().map(|(index, it)| (index.to_string(), it)).collect(),
        _ => Vec::new(),
    };
    let inner =
        Vec::from_iter(inner.into_iter().flat_map(|(key, it)| pointers(it, format!("{pointer}/{key}"))));
    [vec![pointer], inner].concat()
}

#[test]
fn no_field_is_dropped_in_silence() {
    for original in [full_hpa(), full_scaled_object()] {
        let before = import(&original);
        for pointer in pointers(&original, String::new()) {
            let mut edited = original.clone();
            match edited.pointer_mut(&pointer).unwrap() {
                Value::Object(fields) => {
                    fields.insert("autoscaling.example/novel".to_owned(), "s3cret".into());
                    let outcome = import(&edited);
                    outcome.assert_bad_input(&["not carried over", "autoscaling.example/novel"]);
                    assert!(!outcome.to_string().contains("s3cret"), "{outcome}");
                    continue;
                }
                // The values that are set decide a target's type, and one policy that allows all is no limit.
                _ if !pointer.starts_with("/spec") || pointer.ends_with("/target/type") => continue,
                _ if pointer.ends_with("/periodSeconds") || pointer.ends_with("/failureThreshold") => {
                    continue;
                }
                Value::Number(number) => *number = (number.as_u64().unwrap_or(0) ^ 7).into(),
                Value::String(text) if pointer.ends_with("/apiVersion") => text.insert(0, 'x'),
                Value::String(text) => text.push('1'),
                other => *other = "text".into(),
            }
            let after = import(&edited);
            // The schedule's count is cut to max-scale either way.
            let is_cut = pointer.ends_with("/desiredReplicas");
            assert!(
                is_cut || after.code == Some(2) || after.stdout != before.stdout,
                "{pointer} changes nothing: {after}"
            );
        }
    }
}

#[test]
fn what_has_no_counterpart_is_named_and_the_rest_is_printed() {
    let kafka = json!({"type": "kafka", "metadata": {"password": "s3cret"}});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"a": "s3cret"}});
    let mixed = scaled_object(json!({"triggers": [kafka, query(json!({}))]}));
    let outcome = run(&["import"], &[&list([secret, mixed.clone(), deployment("shop")])]);
    outcome.assert_bad_input(&["spec.triggers[0]", "\"kafka\""]);
    assert_eq!(annotation(&outcome, "burstscale/signals")[0]["query"], "sum(lag)");
    assert!(!outcome.to_string().contains("s3cret"), "{outcome}");

    let mut scaled = deployment("shop");
    scaled["metadata"]["labels"] = json!({"burstscale/action": "scale"});
    let formula = json!({"scalingModifiers": {"formula": "a * 2", "target": "1"}});
    let external = json!([{"type": "External", "external": {"metric": {"name": "lag"}}}]);
    for (input, cause) in [
        (vec![mixed, scaled], "labelled `scale`"),
        (vec![scaled_object(json!({"triggers": [kafka]})), deployment("shop")], "nothing would scale it"),
        (
            vec![
                scaled_object(json!({"triggers": [query(json!({}))], "advanced": formula})),
                deployment("shop"),
            ],
            "formula",
        ),
        (vec![hpa("v2", json!({"maxReplicas": 2, "metrics": external})), deployment("shop")], "\"External\""),
        (vec![full_hpa(), deployment("other")], "lacks the Deployment \"shop\""),
        (vec![full_hpa(), full_scaled_object(), deployment("shop")], "give only one"),
        (vec![scaler("keda.sh/v1alpha1", "ScaledJob", json!({}))], "ScaledJob"),
        (vec![deployment("shop")], "no HorizontalPodAutoscaler"),
    ] {
        let outcome = run(&["import"], &[&list(input)]);
        outcome.assert_bad_input(&[cause]);
        assert_eq!(outcome.stdout, "");
    }
    for rules in [
        json!({"selectPolicy": "Disabled"}),
        json!({"policies": [{"type": "Pods", "value": 1, "periodSeconds": 60}]}),
    ] {
        import(&hpa("v2", json!({"maxReplicas": 2, "behavior": {"scaleDown": rules}})))
            .assert_bad_input(&["spec.behavior.scaleDown."]);
    }
}

#[test]
fn kedas_own_hpa_counts_once_and_each_namespace_has_its_own_workload() {
    let mut made = full_hpa();
    made["metadata"]["ownerReferences"] = json!([{"kind": "ScaledObject", "name": "shop"}]);
    let both = run(&["import"], &[&list([made.clone(), full_scaled_object(), deployment("shop")])]);
    assert_eq!(both.text(), import(&full_scaled_object()).text());
    import(&made).assert_bad_input(&["give the ScaledObject too"]);

    let fleet = (1..=50).flat_map(|team| {
        [deployment("shop"), hpa("v1", json!({"maxReplicas": team}))].map(|mut object| {
            object["metadata"]["namespace"] = format!("team-{team}").into();
            object
        })
    });
    let imported = run(&["import"], &[&list(fleet)]);
    let checked = run(&["check", "-o", "json"], &[&imported.text()]).json();
    assert_eq!(checked.len(), 50);
    assert!(checked.iter().all(|it| it["namespace"] == format!("team-{}", it["max_scale"])));
}

#[test]
fn a_servers_credentials_and_listing_are_left_to_the_daemons_config() {
    let access =
        json!({"serverAddress": "http://me:s3cret@127.0.0.1:9090/", "customHeaders": "X-Key=s3cret"});
    let object = scaled_object(json!({"triggers": [query(access)]}));
    let imported = import(&object);
    assert_eq!(annotation(&imported, "burstscale/signals")[0]["prometheus"], SERVER);
    assert!(
        ["prometheus: [{url:", "`headers`", "`password-file`"].iter().all(|it| imported.stderr.contains(it))
    );
    assert!(imported.code == Some(0) && !imported.to_string().contains("s3cret"), "{imported}");

    let under = |url: &str| {
        let config = format!("prometheus: [{{url: '{url}'}}]\nkubernetes: {{deployments: true}}");
        run(&["import", "--config"], &[&config, &object, &deployment("shop")])
    };
    assert_eq!(under(SERVER).text(), imported.text());
    let unlisted = under("127.0.0.2:9090");
    unlisted.assert_bad_input(&["the daemon's config needs", SERVER]);
    assert_eq!(unlisted.stdout, "");

    let tenants = ["a", "b"].map(|tenant| query(json!({"namespace": tenant})));
    import(&scaled_object(json!({"triggers": tenants})))
        .assert_bad_input(&["triggers[1]", "other headers or parameters"]);
}

#[test]
fn check_points_to_import_until_the_workload_is_labelled() {
    let points = |inputs: &[&dyn Display]| run(&["check"], inputs).stderr.contains("`burstscale import`");
    assert!(points(&[&full_hpa(), &deployment("shop")]) && points(&[&full_scaled_object()]));
    assert!(!points(&[&full_hpa(), &import(&full_hpa()).text()]));
}

#[tokio::test]
#[ignore = "needs etcd and Kubernetes"]
async fn applying_the_output_keeps_the_pods_and_the_count_that_the_hpa_set() {
    let (cluster, files) = (Cluster::start().await, Scratch::new());
    let send = async |verb: &str, text: &str| {
        cluster.kubectl(&[verb, "-f", files.write("sent.yaml", text).to_str().unwrap()]).await;
    };
    let path = path_of("apps/v1", "Deployment", "default", "shop");
    let mut counted = deployment("shop");
    counted["spec"]["replicas"] = 2.into();
    let mut scaler = full_hpa();
    for direction in ["scaleUp", "scaleDown"] {
        scaler["spec"]["behavior"][direction]["tolerance"].take();
    }
    for (verb, workload) in [("apply", &counted), ("create", &counted), ("apply", &deployment("shop"))] {
        send(verb, &list([workload.clone(), scaler.clone()]).to_string()).await;
        cluster.kubectl(&["scale", "deploy/shop", "--replicas=7"]).await;
        let before = cluster.get(&path).await;
        // As v1, most of the HPA comes in annotations.
        for hpas in ["hpa.v2.autoscaling", "hpa.v1.autoscaling"] {
            let live = cluster.kubectl(&["get", &format!("deploy,{hpas}"), "-o", "yaml"]).await;
            let imported = run(&["import"], &[&live]);
            assert_eq!(settings(&imported), settings(&import(&scaler)));
            send("apply", imported.text()).await;
            let after = cluster.get(&path).await;
            assert_eq!((&after["spec"], &after["spec"]["replicas"]), (&before["spec"], &json!(7)));
            assert_eq!(after["metadata"]["labels"]["burstscale/action"], "observe");
        }
        cluster.kubectl(&["delete", "deploy/shop", "hpa/shop"]).await;
    }
}

#[test]
fn what_the_workload_has_of_its_own_is_named() {
    let mut workload = deployment("shop");
    workload["metadata"]["labels"] = json!({"burstscale/action": "scale"});
    workload["metadata"]["annotations"] =
        json!({"autoscaling.knative.dev/max-scale": "77", "burstscale/paused": "true"});
    workload["spec"]["replicas"] = 3.into();
    workload["spec"]["template"]["spec"]["containers"][0]["ports"][0]["name"] = "http-autometric".into();
    let imported = run(&["import"], &[&workload, &full_hpa()]);
    assert_fields(&settings(&imported), &json!({"max_scale": 9, "paused": true}));
    assert_eq!(objects(imported.text())[0]["metadata"]["labels"], workload["metadata"]["labels"]);
    for told in ["was \"77\"", "its own burstscale/paused", "back to 3", "its requests ask for pods too"] {
        assert!(imported.stderr.contains(told), "no {told} in {imported}");
    }
}

#[test]
fn inject_tells_that_an_imported_workers_requests_do_not_count() {
    let mut workload = objects(import(&full_scaled_object()).text()).remove(0);
    workload["spec"]["template"]["spec"]["containers"][0]["ports"][0]["name"] = "web".into();
    let spec = json!({"selector": {"app": "shop"}, "ports": [{"port": 80, "targetPort": "web"}]});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "shop"}, "spec": spec});
    let injected = run(&["inject", "--image=burstscale"], &[&workload, &service]);
    assert!(injected.stderr.contains("remove its burstscale/measure-load"), "{injected}");
}
