//! Manifests in which Deployments get the sidecar and their Services are led to it, or the reverse.

mod pod;
mod readiness;
mod services;

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use tracing::{info, warn};

use crate::config::{ACTION_LABEL, Port, SERVICE_ANNOTATION};
use crate::kubernetes::documents::tree::{describe, items_mut, name, namespace, put};
use crate::kubernetes::documents::{self, Document, live};
use crate::kubernetes::objects::is_tcp;
use pod::AppPort;
use services::Links;

pub struct Options {
    pub image: String,
    /// Without it, a Deployment keeps the limit in its annotation.
    pub container_concurrency: Option<u32>,
    pub overflow: Option<String>,
    /// The Service's port that is to pass the sidecar.
    pub port: Option<Port>,
    /// Whether the sidecar logs requests to its standard output. Without it, a sidecar stays as it is.
    pub access_log: Option<bool>,
}

impl Options {
    pub const DEFAULT_OVERFLOW: &str = "burstscale-activator.burstscale.svc:8012";
}

pub enum Change {
    Add(Options),
    Remove,
}

/// The objects as they are to be, by their index in the input.
type Edits = Vec<(usize, Value)>;

/// Gives all the objects of `files`, each a name and a text, as YAML. If `only` has names, no other Deployment changes.
pub fn rewrite(files: &[(String, String)], only: &[String], change: &Change) -> Result<String> {
    let documents = Document::read(files)?;
    let input = Input::new(documents.iter().map(|document| &document.object).collect());
    let mut edits = input.edits(only, change)?;
    let mut out = String::new();
    for (index, document) in documents.iter().enumerate() {
        match edits.remove(&index) {
            Some(edited) => document.print_edited(edited, &mut out)?,
            None => document.print(&document.object, &mut out)?,
        }
    }
    Ok(out)
}

struct Input<'a> {
    objects: Vec<&'a Value>,
    deployments: Vec<usize>,
    links: Links,
    /// The HPAs and ScaledObjects, by the namespace and name of their Deployment.
    scalers: HashMap<(Option<&'a str>, &'a str), &'a Value>,
    /// The namespaces and names of the Services without a selector.
    selectorless: HashSet<(Option<&'a str>, &'a str)>,
}

impl<'a> Input<'a> {
    fn new(objects: Vec<&'a Value>) -> Self {
        let current = documents::current(&objects);
        let (mut deployments, mut scalers, mut selectorless) = (Vec::new(), HashMap::new(), HashSet::new());
        for &(index, object) in &current {
            let target = &object["spec"]["scaleTargetRef"];
            match object["kind"].as_str() {
                Some("Deployment") if object["apiVersion"] == "apps/v1" => deployments.push(index),
                Some("HorizontalPodAutoscaler" | "ScaledObject")
                    if target["kind"].is_null() || target["kind"] == "Deployment" =>
                {
                    scalers.insert((namespace(object), target["name"].as_str().unwrap_or_default()), object);
                }
                Some("Service") if object["spec"]["selector"].is_null() => {
                    selectorless.insert((namespace(object), name(object)));
                }
                _ => {}
            }
        }
        Self { links: Links::among(&current), objects, deployments, scalers, selectorless }
    }

    /// Gives every refusal at once, and then no edit.
    fn edits(&self, only: &[String], change: &Change) -> Result<HashMap<usize, Value>> {
        ensure!(!self.deployments.is_empty(), "the input has no Deployment of apps/v1");
        for wanted in only {
            let is_there = self.deployments.iter().any(|&index| name(self.objects[index]) == wanted);
            ensure!(is_there, "the input has no Deployment {wanted:?}");
        }
        let (mut edits, mut refusals) = (HashMap::new(), Vec::new());
        for &index in &self.deployments {
            let deployment = self.objects[index];
            if !only.is_empty() && !only.iter().any(|wanted| wanted == name(deployment)) {
                continue;
            }
            let edited = match change {
                Change::Add(options) => self.adopt(index, options, !only.is_empty()),
                Change::Remove => self.release(index),
            };
            match edited {
                Ok(edited) => edits.extend(edited),
                Err(error) => refusals.push(format!("{}: {error:#}", describe(deployment))),
            }
        }
        if !refusals.is_empty() && !edits.is_empty() {
            refusals.push("choose the other Deployments with --deployment".to_owned());
        }
        ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
        ensure!(
            !edits.is_empty() || matches!(change, Change::Remove),
            "no Service in the input selects a Deployment's pods; give both, as with `kubectl get deploy/NAME svc/NAME -o yaml`"
        );
        Ok(edits)
    }

    fn adopt(&self, index: usize, options: &Options, is_chosen: bool) -> Result<Edits> {
        let (mut deployment, candidates) = (self.objects[index].clone(), self.links.services_of(index));
        if candidates.is_empty() {
            ensure!(!is_chosen, "no Service in the input selects its pods");
            warn!("{} stays as it is, since no Service in the input selects its pods", describe(&deployment));
            return Ok(Vec::new());
        }
        let chosen = services::choose(&deployment, candidates, &self.objects)?;
        let mut service = self.objects[chosen].clone();
        ensure!(!name(&deployment).is_empty() && !name(&service).is_empty(), "it or its Service has no name");
        self.check_for_rivals(index, chosen)?;
        let app = match AppPort::adopted(&deployment) {
            Some(app) => app,
            None => {
                pod::check(&deployment)?;
                let target = services::main_target(&service, options.port.as_ref())?;
                let app = AppPort::behind(&deployment, &target)?;
                ensure!(
                    target.is_string() || !live::is_rolling_out(&deployment),
                    "it is being rolled out, so some pods may lack the port's name; wait for `kubectl rollout status`"
                );
                if deployment["spec"]["strategy"]["type"] == "Recreate" {
                    warn!(
                        "{} has the strategy Recreate, so it has no pod during the change",
                        describe(&deployment)
                    );
                }
                let taken = services::target_numbers(candidates.iter().map(|&index| self.objects[index]));
                pod::add_sidecar(&mut deployment, &app, taken)?;
                info!("{} gets a sidecar for HTTP to its port {}", describe(&deployment), app.number);
                app
            }
        };
        pod::update(&mut deployment, &app, name(&service), options)?;
        for port in items_mut(&mut service, "/spec/ports") {
            if is_tcp(port) && services::target(port) == app.number {
                put(port, &["targetPort"], app.name.as_str())?;
            }
        }
        for other in candidates.iter().filter(|&&other| other != chosen).map(|&other| self.objects[other]) {
            warn!(
                "{} selects the same pods as {:?}, and will not wake them",
                describe(other),
                name(&service)
            );
        }
        Ok(vec![(index, deployment), (chosen, service)])
    }

    /// Refuses a Deployment that shares its Service, or that something else scales.
    fn check_for_rivals(&self, index: usize, service: usize) -> Result<()> {
        if let Some(&other) = self.links.workloads_of(service).iter().find(|&&other| other != index) {
            bail!(
                "its Service {:?} also selects the pods of {}",
                name(self.objects[service]),
                describe(self.objects[other])
            );
        }
        let deployment = self.objects[index];
        let scaler = [namespace(deployment), None]
            .into_iter()
            .find_map(|scope| self.scalers.get(&(scope, name(deployment))));
        match scaler {
            Some(scaler) if deployment["metadata"]["labels"][ACTION_LABEL] != "observe" => {
                bail!(
                    "{} scales it; remove that, or label the Deployment {ACTION_LABEL}=observe",
                    describe(scaler)
                )
            }
            _ => Ok(()),
        }
    }

    /// The Service keeps the port's name as its target, which is right for the pods of both kinds.
    fn release(&self, index: usize) -> Result<Edits> {
        let mut deployment = self.objects[index].clone();
        let Some(app) = AppPort::adopted(&deployment) else {
            warn!("{} stays as it is, since it has no sidecar from inject", describe(&deployment));
            return Ok(Vec::new());
        };
        ensure!(
            !live::lacks_a_ready_pod(&deployment),
            "it has no ready pod, and nothing would wake it any more; annotate it with \
             autoscaling.knative.dev/min-scale=1, and wait for a pod"
        );
        let service = deployment["metadata"]["annotations"][SERVICE_ANNOTATION].as_str().unwrap_or_default();
        ensure!(
            !self.selectorless.contains(&(namespace(&deployment), service)),
            "its Service has no selector, so its endpoints would not follow the pods; restore that first"
        );
        pod::remove_sidecar(&mut deployment, &app)?;
        let services =
            self.links.services_of(index).iter().map(|&service| (service, self.objects[service].clone()));
        Ok(services.chain([(index, deployment)]).collect())
    }
}
