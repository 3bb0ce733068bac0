//! A stand-in for kube-proxy: where each Service leads, a little behind the API server.

use std::{cell::RefCell, collections::HashMap, convert::Infallible, net::Ipv4Addr, time::Duration};

use tokio::time::sleep;

use crate::{
    e2e::{Cluster, path_of},
    journal::Journal,
    workloads::{NAMESPACE, WORKLOADS},
};

const POLL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Services(RefCell<HashMap<&'static str, Vec<Ipv4Addr>>>);

impl Services {
    pub fn endpoints(&self, workload: &str) -> Vec<Ipv4Addr> {
        self.0.borrow().get(workload).cloned().unwrap_or_default()
    }

    pub async fn follow(&self, cluster: &Cluster, journal: &Journal) -> Infallible {
        loop {
            let list = cluster.get(&path_of("discovery.k8s.io/v1", "EndpointSlice", NAMESPACE, "")).await;
            for workload in WORKLOADS {
                let slices = list["items"].as_array().unwrap().iter();
                let endpoints: Vec<Ipv4Addr> = slices
                    .filter(|slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == workload)
                    .flat_map(|slice| slice["endpoints"].as_array().into_iter().flatten())
                    .filter(|endpoint| endpoint["conditions"]["ready"] == true)
                    .map(|endpoint| endpoint["addresses"][0].as_str().unwrap().parse().unwrap())
                    .collect();
                if endpoints != self.endpoints(workload) {
                    journal.note("changes of a Service", format!("{workload} leads to {endpoints:?}"));
                    self.0.borrow_mut().insert(workload, endpoints);
                }
            }
            sleep(POLL).await;
        }
    }
}
