//! The present settings that the user has in a config or in manifests.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracing::warn;

use super::history::DiscoveredRevision;
use crate::autoscaler::settings::{AutoscalerConfig, Definition};
use crate::config::manifest::ResolvedRevision;

pub struct Given {
    /// The definition of a revision with no annotation.
    pub defaults: Definition,
    /// Each revision's own definition, by namespace and name.
    own: BTreeMap<(String, String), Definition>,
}

impl Given {
    pub fn new(cluster: Arc<AutoscalerConfig>, revisions: Vec<ResolvedRevision>) -> Self {
        let named = revisions.into_iter().filter(|it| &*it.id.name != "*");
        let entry = |ResolvedRevision { id, spec, .. }| {
            ((id.namespace.to_string(), id.name.to_string()), spec.definition)
        };
        Self {
            defaults: Definition { cluster, annotations: Default::default(), container_concurrency: 0 },
            own: named.map(entry).collect(),
        }
    }

    fn named(&self, found: &DiscoveredRevision, name: &str) -> Option<&Definition> {
        self.own.get(&(found.name.namespace.clone(), name.to_owned()))
    }

    pub fn of(&self, found: &DiscoveredRevision) -> Option<&Definition> {
        self.named(found, &found.name.revision)
    }

    /// A Knative Service's manifest has the service's name, and stands for its latest revision.
    pub fn of_latest(&self, found: &DiscoveredRevision) -> Option<&Definition> {
        self.of(found).or_else(|| self.named(found, found.service.as_ref()?))
    }

    pub fn warn_if_unused(&self, services: &[Vec<DiscoveredRevision>]) {
        if let Some((namespace, name)) = self.own.keys().next()
            && services.iter().flatten().all(|it| self.of_latest(it).is_none())
        {
            warn!(
                "none of the given settings, such as those of {namespace}/{name}, is of a revision that was found; check their namespaces"
            );
        }
    }
}
