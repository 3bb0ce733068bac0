//! The config file, its `BURSTSCALE_*` overrides, and Kubernetes manifests.

mod activators;
mod budgets;
mod deployment;
mod environment;
mod kubernetes;
mod listeners;
mod local;
pub mod manifest;
mod outline;
mod prometheus;
#[cfg(test)]
mod properties;
mod record;
mod revision_keys;
mod revisions;
mod root;
mod rules;
mod schema;
mod syntax;
mod table;
mod tls;

pub use activators::{ActivatorsConfig, Token};
pub use deployment::{
    ACTION_LABEL, DeploymentConfig, MEASURE_LOAD, PORT, Port, SERVICE_ANNOTATION, STATS_PORT,
};
pub use kubernetes::{KNATIVE_NAMESPACE, KubernetesConfig, ResourceName, StandIn};
pub use local::{LocalConfig, OnDisconnect, Program, ServerConfig};
pub use outline::Outline;
pub use prometheus::{PrometheusAccess, PrometheusServers};
pub use record::{Packing, RecordConfig};
pub use revisions::{Discovery, RevisionConfig};
pub use root::Config;
pub use rules::{ACTION, ADDRESS, DEFAULT_LISTEN, FILE, HOST_AND_PORT, NAME, PASSIVE_PATH, PATH, words};
pub use schema::schema;
pub use syntax::{Dialect, open, read_text, unlist, yaml_documents_in};
pub use tls::{Clients, HopTls, KeyPair, ListenerTls, POD_NAME, SERVER_NAME};
