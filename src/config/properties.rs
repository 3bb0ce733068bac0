//! A config or manifest is refused, or gives finite settings.

use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use super::{Config, manifest, syntax};
use crate::testing::{assert_finite, mutate, survives};

const YAML: &str = include_str!("../../tests/data/configs/v1.yaml");
const TOML: &str = include_str!("../../tests/data/configs/v1.toml");
const MANIFESTS: &str = r#"
kind: List
items:
  - {kind: ConfigMap, metadata: {name: config-autoscaler}, data: {stable-window: 30s, max-scale-up-rate: "10"}}
  - apiVersion: serving.knative.dev/v1
    kind: Service
    metadata: {name: a, namespace: shop}
    spec:
      template:
        metadata: {annotations: {autoscaling.knative.dev/target: "8", autoscaling.knative.dev/window: 90s}}
        spec: {containerConcurrency: 10}
  - kind: Deployment
    metadata:
      name: b
      labels: {burstscale/action: scale}
      annotations: {burstscale/port: "9090", burstscale/path: /stats, burstscale/service: b, burstscale/hosts: b.test}
"#;

fn assert_settings(config: Config) {
    config.revisions.iter().for_each(|it| assert_finite(&it.spec.settings));
}

fn file(directory: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = directory.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

fn trees(yaml: &str) -> Vec<Value> {
    syntax::yaml_documents(yaml).unwrap()
}

#[test]
fn any_config_file_is_refused_or_gives_finite_settings() {
    for (name, valid) in [("config.yaml", YAML), ("config.toml", TOML)] {
        survives(300, mutate::bytes(&[valid]), |bytes| {
            Config::parse(str::from_utf8(&bytes).ok()?, name.as_ref(), []).ok().map(assert_settings)
        });
    }
}

#[test]
fn any_config_tree_is_refused_or_gives_finite_settings() {
    survives(600, mutate::tree(trees(YAML)), |tree| Config::of(tree).ok().map(assert_settings));
}

#[test]
fn any_manifest_is_refused_or_gives_finite_settings() {
    let directory = TempDir::new().unwrap();
    let check = |bytes: Vec<u8>| {
        let revisions = manifest::read(&[file(&directory, "manifest.yaml", bytes)], None).ok()?;
        revisions.into_iter().for_each(|it| assert_finite(&it.spec.settings));
        Some(())
    };
    survives(300, mutate::bytes(&[MANIFESTS]), check);
    survives(300, mutate::tree(trees(MANIFESTS)), |tree| check(tree.to_string().into_bytes()));
}

#[test]
fn no_typo_of_one_character_shows_a_credential() {
    let yaml = "activators:\n  listen: 127.0.0.1:1\n  token: s3cret\nworkers: 1\n";
    let flow = "activators: {listen: 127.0.0.1:1, token: s3cret}\n";
    let toml = "[activators]\nlisten = \"127.0.0.1:1\"\ntoken = \"s3cret\"\n";
    for (name, valid) in [("a.yaml", yaml), ("a.yaml", flow), ("a.toml", toml)] {
        for (at, skipped) in (0..valid.len()).flat_map(|at| [(at, 0), (at, 1)]) {
            for typo in ["", " ", "\t", ":", "=", "\"", "'", "{", "[", "-", "#", "*", "&", "!", "|", "\n"] {
                let text = [&valid[..at], typo, &valid[at + skipped..]].concat();
                if let Err(error) = Config::parse(&text, name.as_ref(), []) {
                    assert!(!format!("{error:#}").contains("s3cret"), "{text}\n{error:#}");
                }
            }
        }
    }
}

#[test]
fn a_credential_in_a_value_that_is_refused_is_not_shown() {
    for text in [
        "revisions: [{name: a, endpoints: ['http://me:s3cret@localhost:1']}]",
        "revisions: [{name: a, dns: 'localhost/metrics?auth=s3cret'}]",
        "revisions: [{name: a, endpoints: ['localhost:1/?t=s3cret', 'localhost:1/?t=s3cret']}]",
        "revisions: [{name: a, signals: [{name: q, query: up, target: 1, prometheus: 'me:s3cret@localhost:1'}]}]",
        "tls: {cert: c, key: '-----BEGIN PRIVATE KEY----- s3cret'}",
    ] {
        let error = Config::parse(text, "a.yaml".as_ref(), []).unwrap_err();
        assert!(!format!("{error:#}").contains("s3cret"), "{error:#}");
    }
}
