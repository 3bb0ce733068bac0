//! The Service that is named after a bucket. Where a mesh keeps Knative's autoscaler from dialling the address in a
//! Lease, it forwards reports to this Service, whose one endpoint the Lease's holder keeps.

use std::net::IpAddr;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Endpoints, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, PostParams};
use serde_json::{Value, json};

use super::report_path::STAT_PORT;
use crate::kubernetes::fence::Fence;
use crate::kubernetes::objects::untyped_api;
use crate::kubernetes::store::Key;

/// Changes only what differs. An update carries the version that was read, so it cannot undo a successor's.
pub async fn point_at(ip: IpAddr, bucket: &Key, client: &kube::Client, fence: &Fence) -> Result<()> {
    let (namespace, name, params) = (&*bucket.namespace, &*bucket.name, PostParams::default());
    let services = untyped_api::<Service>(client, namespace);
    let slices = untyped_api::<EndpointSlice>(client, namespace);
    let endpoints = untyped_api::<Endpoints>(client, namespace);
    let ports = json!([{"name": "http", "port": STAT_PORT, "protocol": "TCP"}]);

    if fence.fenced(bucket, services.get_opt(name)).await?.is_none() {
        let service = object::<Service>(name, json!({"spec": {"ports": ports}}));
        fence.fenced(bucket, services.create(&params, &service)).await?;
    }

    // Before 1.22, Knative keeps an Endpoints object, and would not take a slice of ours back.
    let listed = fence.fenced(bucket, endpoints.get_opt(name)).await?;
    let subsets = json!([{"addresses": [{"ip": ip}], "ports": ports}]);
    if let Some(mut new) = listed.clone().filter(|old| old.data["subsets"] != subsets) {
        new.data["subsets"] = subsets;
        fence.fenced(bucket, endpoints.replace(name, &params, &new)).await?;
    }

    let mut wanted = object::<EndpointSlice>(
        name,
        json!({
            "addressType": if ip.is_ipv4() { "IPv4" } else { "IPv6" },
            "endpoints": [{"addresses": [ip], "conditions": {"ready": true, "serving": true, "terminating": false}}],
            "ports": ports,
        }),
    );
    wanted.metadata.labels = Some([("kubernetes.io/service-name".to_owned(), name.to_owned())].into());
    match fence.fenced(bucket, slices.get_opt(name)).await? {
        Some(mut slice) if slice.data["endpoints"] != wanted.data["endpoints"] => {
            slice.data["endpoints"] = wanted.data["endpoints"].take();
            fence.fenced(bucket, slices.replace(name, &params, &slice)).await?;
        }
        None if listed.is_none() => _ = fence.fenced(bucket, slices.create(&params, &wanted)).await?,
        _ => {}
    }
    Ok(())
}

fn object<T: Resource<DynamicType = ()>>(name: &str, fields: Value) -> DynamicObject {
    DynamicObject::new(name, &ApiResource::erase::<T>(&())).data(fields)
}
