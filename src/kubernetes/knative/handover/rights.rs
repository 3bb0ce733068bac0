//! The permissions that standing in for Knative's autoscaler takes, and whether the daemon has them.

use std::fmt;

use anyhow::Result;
use futures_util::future::try_join_all;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview};
use kube::api::PostParams;
use kube::{Api, Client};
use serde::Serialize;
use serde_json::{from_value, json};

use crate::kubernetes::backoff::status_of;

const AUTOSCALING: &str = "autoscaling.internal.knative.dev";
const NETWORKING: &str = "networking.internal.knative.dev";

/// Group, resource and verbs.
type Rule = (&'static str, &'static str, &'static [&'static str]);

const EVERYWHERE: &[Rule] = &[
    ("", "pods", &["list", "watch"]),
    ("apps", "deployments", &["list", "watch"]),
    ("apps", "deployments/scale", &["patch"]),
    (AUTOSCALING, "podautoscalers", &["get", "list", "watch"]),
    (AUTOSCALING, "podautoscalers/status", &["patch"]),
    ("serving.knative.dev", "revisions", &["list", "watch"]),
    (NETWORKING, "serverlessservices", &["list", "watch", "create", "patch"]),
];
/// Rights that the daemon can do without. The first only chooses the pods that go, few clusters ask for the second, the
/// log says what Events do, and only cpu and memory signals read the last.
const OPTIONAL: &[Rule] = &[
    ("", "pods", &["patch"]),
    (AUTOSCALING, "podautoscalers/finalizers", &["update"]),
    ("", "events", &["create"]),
    ("metrics.k8s.io", "pods", &["list"]),
];
/// Without these, the goal policy learns anew after a restart.
const OPTIONAL_IN_OUR_NAMESPACE: &[Rule] =
    &[("coordination.k8s.io", "leases", &["get", "list", "create", "update", "delete"])];
const IN_KNATIVES_NAMESPACE: &[Rule] = &[
    ("coordination.k8s.io", "leases", &["get", "list", "watch", "create", "update"]),
    ("", "services", &["get", "create"]),
    ("", "endpoints", &["get", "update"]),
    ("discovery.k8s.io", "endpointslices", &["get", "create", "update"]),
];
const CONFIG_MAPS: &[&str] = &["config-autoscaler", "config-leader-election", "config-network"];

#[derive(Clone, Debug, Serialize)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// The resource, with its subresource.
    pub resource: &'static str,
    pub name: Option<&'static str>,
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    pub required: bool,
}

impl Permission {
    pub fn all(knative_namespace: &str, our_namespace: &str) -> Vec<Self> {
        let of = |&(group, resource, verbs): &Rule| {
            verbs.iter().map(move |verb| Self {
                verb,
                group,
                resource,
                name: None,
                namespace: None,
                required: true,
            })
        };
        let config_maps = CONFIG_MAPS.iter().flat_map(|&name| {
            of(&("", "configmaps", &["list", "watch"])).map(move |it| Self { name: Some(name), ..it })
        });
        let at_home = IN_KNATIVES_NAMESPACE
            .iter()
            .flat_map(of)
            .chain(config_maps)
            .map(|permission| Self { namespace: Some(knative_namespace.to_owned()), ..permission });
        let ours = OPTIONAL_IN_OUR_NAMESPACE.iter().flat_map(of);
        let ours = ours.map(|permission| Self { namespace: Some(our_namespace.to_owned()), ..permission });
        let optional = OPTIONAL.iter().flat_map(of).chain(ours).map(|it| Self { required: false, ..it });
        EVERYWHERE.iter().flat_map(of).chain(at_home).chain(optional).collect()
    }

    fn attributes(&self) -> ResourceAttributes {
        let mut parts = self.resource.split('/').map(str::to_owned);
        ResourceAttributes {
            verb: Some(self.verb.to_owned()),
            group: Some(self.group.to_owned()),
            resource: parts.next(),
            subresource: parts.next(),
            name: self.name.map(str::to_owned),
            namespace: self.namespace.clone(),
            ..ResourceAttributes::default()
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        self.name.iter().try_for_each(|name| write!(f, " {name}"))?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))?;
        f.write_str(if self.required { "" } else { " (optional)" })
    }
}

#[derive(Debug, Serialize)]
pub struct Review {
    /// Whose permissions these are: the daemon's, or the caller's if it may not ask about others.
    pub user: String,
    pub is_the_daemons: bool,
    pub missing: Vec<Permission>,
}

pub async fn review(
    client: &Client,
    needed: Vec<Permission>,
    namespace: &str,
    account: &str,
) -> Result<Review> {
    let (daemon, params) = (format!("system:serviceaccount:{namespace}:{account}"), PostParams::default());
    let groups =
        ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
    let of_the_daemon = try_join_all(needed.iter().map(async |permission| -> Result<_> {
        let spec = json!({"user": daemon, "groups": groups, "resourceAttributes": permission.attributes()});
        let question: SubjectAccessReview = from_value(json!({"metadata": {}, "spec": spec}))?;
        Ok(Api::all(client.clone()).create(&params, &question).await?.status)
    }));
    let (user, answers) = match of_the_daemon.await {
        Err(error) if status_of(&error).is_some_and(|it| it.code == 403) => {
            let own = try_join_all(needed.iter().map(async |permission| -> Result<_> {
                let spec = json!({"resourceAttributes": permission.attributes()});
                let question: SelfSubjectAccessReview = from_value(json!({"metadata": {}, "spec": spec}))?;
                Ok(Api::all(client.clone()).create(&params, &question).await?.status)
            }));
            let caller = Api::all(client.clone()).create(&params, &SelfSubjectReview::default()).await?;
            (caller.status.and_then(|it| it.user_info?.username).unwrap_or_default(), own.await?)
        }
        answers => (daemon.clone(), answers?),
    };
    let missing =
        needed.into_iter().zip(answers).filter(|(_, answer)| !answer.as_ref().is_some_and(|it| it.allowed));
    Ok(Review { is_the_daemons: user == daemon, user, missing: missing.map(|(it, _)| it).collect() })
}
