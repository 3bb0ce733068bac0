//! `inject`, `import` and `check`, against only reading their input.

use std::{fs, path::Path, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::timing::{Runner, against};

/// Each app has a Deployment, a Service, and a ConfigMap or a scaler.
const OBJECTS_PER_APP: usize = 3;

#[derive(Clone, Copy)]
enum Form {
    /// As Helm and Kustomize print them.
    Documents,
    /// As `kubectl get` prints them, with what the API server adds.
    YamlList,
    JsonList,
}

pub fn measure(runner: &Runner, sizes: &[usize], with_kubectl: bool) -> Result<()> {
    println!(
        "| objects | form | MB | reading alone | kubectl | `inject` | `import` | `check` | `inject --remove` |\n\
         |---|---|---|---|---|---|---|---|---|"
    );
    for &objects in sizes {
        let apps = objects.div_ceil(OBJECTS_PER_APP);
        for (name, form) in
            [("documents", Form::Documents), ("List", Form::YamlList), ("List in JSON", Form::JsonList)]
        {
            let plain = manifests(apps, form, &[config_map()])?;
            fs::write(runner.path("plain.yaml"), &plain)?;
            fs::write(runner.path("scaled.yaml"), manifests(apps, form, &[hpa(), scaled_object()])?)?;
            let time = |args: &str, mark: &str| {
                let time = runner.time(args)?;
                ensure!(runner.output()?.matches(mark).count() >= apps, "{args} left some apps out");
                Ok(time)
            };
            let reading = reading(runner, "plain.yaml")?;
            let label =
                || runner.time_of(Path::new("kubectl"), "label --local -f plain.yaml a=b -o yaml", None);
            let kubectl =
                with_kubectl.then(label).transpose()?.map_or("-".to_owned(), |it| against(it, reading));
            let import = time("import --config daemon.yaml scaled.yaml", "burstscale/signals")?;
            let check = time("check plain.yaml", "A pod carries")?;
            let inject = time("inject --image burstscale plain.yaml", "image: burstscale")?;
            fs::rename(runner.path("stdout"), runner.path("injected.yaml"))?;
            let remove = time("inject --remove injected.yaml", "kind: Deployment")?;
            let remove = against(remove, self::reading(runner, "injected.yaml")?);
            let [inject, import, check] = [inject, import, check].map(|time| against(time, reading));
            let size = plain.len() as f64 / 1e6;
            println!(
                "| {objects} | {name} | {size:.1} | {reading:.1?} | {kubectl} | {inject} | {import} | {check} | {remove} |"
            );
        }
    }
    Ok(())
}

/// `inject` reads everything before it misses a Deployment.
fn reading(runner: &Runner, file: &str) -> Result<Duration> {
    fs::write(runner.path("daemon.yaml"), "prometheus: [{url: 'http://127.0.0.1:9090'}]")?;
    let args = format!("inject --remove --deployment absent {file}");
    runner.time_of(&runner.program, &args, Some("the input has no Deployment"))
}

pub fn measure_config(runner: &Runner, sizes: &[usize]) -> Result<()> {
    println!("| revisions in a config | reading alone | `check` | `check -o json` |\n|---|---|---|---|");
    for &revisions in sizes {
        let revision = |n: usize| {
            let endpoints = [1, 2, 3].map(|pod| format!("127.{pod}.{}.{}:9090", n / 256 % 256, n % 256));
            format!(
                "  - namespace: team-{}\n    name: app-{n}\n    endpoints: [{}]\n    request-port: 8012\n    \
                 hosts: [app-{n}.localhost]\n    container-concurrency: 10\n    \
                 annotations: {{min-scale: 1, max-scale: 20, target-burst-capacity: 50}}\n",
                n % 40,
                endpoints.join(", ")
            )
        };
        fs::write(
            runner.path("config.yaml"),
            format!("revisions:\n{}", String::from_iter((0..revisions).map(revision))),
        )?;
        // As a manifest, it is read whole and then found to hold no object.
        let reading =
            runner.time_of(&runner.program, "check config.yaml", Some("found no Knative Service"))?;
        let text = against(runner.time("check --config config.yaml")?, reading);
        let json = against(runner.time("check --config config.yaml -o json")?, reading);
        ensure!(runner.output()?.lines().count() == revisions, "check left some revisions out");
        println!("| {revisions} | {reading:.1?} | {text} | {json} |");
    }
    Ok(())
}

/// The apps take their third object from `others`, by turns.
fn manifests(apps: usize, form: Form, others: &[Value]) -> Result<String> {
    let print = |object: Value| {
        Ok(match form {
            Form::Documents => format!("---\n{}", serde_saphyr::to_string(&object)?),
            Form::YamlList => serde_saphyr::to_string(&[live(object)])?,
            Form::JsonList => format!("{},\n", live(object)),
        })
    };
    let app = |other: &Value| [deployment(), service(), other.clone()].into_iter().map(print).collect();
    let templates: Vec<String> = others.iter().map(app).collect::<Result<_>>()?;
    let named = |(n, template): (usize, &String)| {
        template.replace("APP", &format!("app-{n}")).replace("TEAM", &format!("team-{}", n % 40))
    };
    let items = String::from_iter((0..apps).zip(templates.iter().cycle()).map(named));
    Ok(match form {
        Form::Documents => items,
        Form::YamlList => format!("apiVersion: v1\nkind: List\nitems:\n{items}"),
        Form::JsonList => format!(
            r#"{{"apiVersion":"v1","kind":"List","items":[{}]}}"#,
            items.trim_end_matches([',', '\n'])
        ),
    })
}

fn live(mut object: Value) -> Value {
    let applied = object.to_string();
    let metadata = &mut object["metadata"];
    metadata["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = applied.into();
    metadata["uid"] = "3f0c1b0e-5d0a-4c55-9a43-6f1f6c0d7a11".into();
    metadata["resourceVersion"] = "48213377".into();
    metadata["creationTimestamp"] = "2026-03-02T03:00:00Z".into();
    if object["kind"] == "Deployment" {
        object["status"] =
            json!({"replicas": 3, "readyReplicas": 3, "updatedReplicas": 3, "availableReplicas": 3});
    }
    object
}

fn object(api_version: &str, kind: &str, key: &str, content: Value) -> Value {
    let labels = json!({"app": "APP", "app.kubernetes.io/part-of": "shop"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "APP", "namespace": "TEAM", "labels": labels}, key: content})
}

fn deployment() -> Value {
    let container = json!({
        "name": "app",
        "image": "shop/APP:1.42.0",
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "WORKERS", "value": "4"}],
        "envFrom": [{"configMapRef": {"name": "APP"}}],
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}, "periodSeconds": 5},
    });
    let labels = json!({"app": "APP", "app.kubernetes.io/part-of": "shop"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    object(
        "apps/v1",
        "Deployment",
        "spec",
        json!({"selector": {"matchLabels": labels}, "template": template}),
    )
}

fn service() -> Value {
    let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}]);
    object(
        "v1",
        "Service",
        "spec",
        json!({"selector": {"app.kubernetes.io/part-of": "shop", "app": "APP"}, "ports": ports}),
    )
}

fn config_map() -> Value {
    object(
        "v1",
        "ConfigMap",
        "data",
        json!({"CACHE_SECONDS": "30", "DATABASE": "APP", "FEATURES": "search,basket"}),
    )
}

fn hpa() -> Value {
    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}});
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "APP"},
        "minReplicas": 2, "maxReplicas": 20, "metrics": [{"type": "Resource", "resource": cpu}],
    });
    object("autoscaling/v2", "HorizontalPodAutoscaler", "spec", spec)
}

fn scaled_object() -> Value {
    let query = json!({"serverAddress": "http://127.0.0.1:9090", "query": "sum(jobs{app=\"APP\"})", "threshold": "5"});
    let spec = json!({
        "scaleTargetRef": {"name": "APP"}, "maxReplicaCount": 20,
        "triggers": [{"type": "prometheus", "metadata": query}],
    });
    object("keda.sh/v1alpha1", "ScaledObject", "spec", spec)
}
