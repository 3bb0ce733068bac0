//! What Knative's config-network says of scraping through a mesh.
//!
//! Two of its keys choose what the daemon scrapes:
//!
//! | `mesh-compatibility-mode` | `enable-mesh-pod-addressability` | what is scraped |
//! |---|---|---|
//! | `auto`, the default | `false`, the default | pod IPs, or the private Service once every pod answers 502 or 503 |
//! | `disabled` | `false` | pod IPs |
//! | `auto` or `disabled` | `true` | pod IPs, with the private Service's `Host` and `Knative-Direct-Lb: true` |
//! | `enabled` | either | the private Service |

use std::collections::BTreeMap;

use crate::autoscaler::settings::BOOLEAN;
use crate::config::NAME;
use crate::kubernetes::store::Key;
use crate::revision::Mesh;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum MeshMode {
    Auto,
    Enabled,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    mode: MeshMode,
    pods_are_addressable: bool,
}

impl Network {
    /// A value that means nothing counts as the default, as an unknown mode does in Knative.
    pub fn parse(keys: Option<&BTreeMap<String, String>>) -> Self {
        let value = |key| keys?.get(key).map(|it| it.to_ascii_lowercase());
        let mode = match value("mesh-compatibility-mode").as_deref() {
            Some("enabled") => MeshMode::Enabled,
            Some("disabled") => MeshMode::Disabled,
            _ => MeshMode::Auto,
        };
        let addressability = value("enable-mesh-pod-addressability").and_then(|it| (BOOLEAN.parse)(&it));
        Self { mode, pods_are_addressable: addressability == Some(true) }
    }

    /// `None` also while the private Service has no name, so that pods are asked plainly.
    pub fn mesh(self, revision: &Key, private_service: &str) -> Option<Mesh> {
        let host = format!("{}.{}", (NAME.parse)(private_service)?, revision.namespace).into();
        match self.mode {
            MeshMode::Enabled => Some(Mesh::Service(host)),
            _ if self.pods_are_addressable => Some(Mesh::PodAddressability(host)),
            MeshMode::Auto => Some(Mesh::ServiceIfRefused(host)),
            MeshMode::Disabled => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mesh(mode: &str, addressability: &str, service: &str) -> Option<Mesh> {
        let keys = [("mesh-compatibility-mode", mode), ("enable-mesh-pod-addressability", addressability)];
        let keys = keys.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        Network::parse(Some(&keys)).mesh(&"shop/cart".parse().unwrap(), service)
    }

    #[test]
    fn the_mode_outranks_addressability_only_when_it_is_enabled() {
        let host = || "cart-private.shop".into();
        for (mode, addressability, expected) in [
            ("auto", "false", Some(Mesh::ServiceIfRefused(host()))),
            ("sometimes", "maybe", Some(Mesh::ServiceIfRefused(host()))),
            ("auto", "true", Some(Mesh::PodAddressability(host()))),
            ("disabled", "True", Some(Mesh::PodAddressability(host()))),
            ("Enabled", "true", Some(Mesh::Service(host()))),
            ("disabled", "false", None),
        ] {
            assert_eq!(mesh(mode, addressability, "cart-private"), expected, "{mode} {addressability}");
        }
    }

    #[test]
    fn only_a_services_name_gets_into_a_request() {
        for name in ["", "a\r\nCookie: b", "elsewhere.test"] {
            assert_eq!(mesh("enabled", "false", name), None);
        }
    }
}
