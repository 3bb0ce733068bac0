//! Who is in charge, and what stands in the way of a take-over.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::DaemonArgs;
use super::daemons::{self, Agreement, Daemon};
use crate::autoscaler::settings::percent;
use crate::autoscaler::time::format_duration;
use crate::cli::output::{self, or_dash};
use crate::kubernetes::knative::handover::plan::{self, HandoverState, Service};
use crate::kubernetes::knative::handover::{BucketLease, Handover, Party, Review};

/// The most revisions that the text shows. JSON has them all.
const MAX_ROWS: usize = 10;

#[derive(Serialize)]
pub struct Report {
    in_charge: Party,
    handed_back: bool,
    leases: Vec<BucketLease>,
    permissions: Review,
    daemons: Vec<Daemon>,
    /// The agreement of the replica that has compared the most, with the least agreement on pods first.
    agreement: Vec<Agreement>,
    pub obstacles: Vec<Obstacle>,
}

#[derive(Debug, Serialize)]
pub struct Obstacle {
    pub text: String,
    pub can_be_forced: bool,
}

impl Report {
    pub async fn gather(cluster: &Handover, observed: &HandoverState, args: &DaemonArgs) -> Result<Self> {
        let permissions = cluster.review(&args.namespace, &args.service_account).await?;
        let daemons = daemons::ask_all(cluster, args).await;
        let longest = daemons.iter().map(|it| &it.agreement).max_by_key(|it| sum(it, |it| it.compared));
        let mut agreement = longest.cloned().unwrap_or_default();
        agreement
            .sort_by(|a, b| share(a.agreed_pods, a.compared).total_cmp(&share(b.agreed_pods, b.compared)));
        Ok(Self {
            in_charge: observed.in_charge(),
            handed_back: observed.is_handed_back(),
            leases: observed.leases.clone(),
            obstacles: obstacles(observed, &permissions, &daemons),
            permissions,
            daemons,
            agreement,
        })
    }
}

fn obstacles(observed: &HandoverState, permissions: &Review, daemons: &[Daemon]) -> Vec<Obstacle> {
    let (mut firm, mut soft) = (Vec::new(), Vec::new());
    firm.extend(plan::take_over(observed).err().map(|it| it.to_string()));
    if observed.service == Service::KnativesPods && !observed.is_knative_ready() {
        firm.push("no pod of Knative's autoscaler is ready to forward the activators' reports".to_owned());
    }
    if permissions.is_the_daemons {
        let missing = permissions.missing.iter().filter(|it| it.required);
        firm.extend(missing.map(|it| format!("the daemon may not {it}")));
    } else {
        soft.push(
            "the daemon's permissions are unknown, since you may not create subjectaccessreviews".to_owned(),
        );
    }
    if !daemons.iter().any(|it| it.stands_in) {
        firm.push("no ready daemon with knative-action: scale answers; apply conf/kubernetes/knative, or set --namespace or --daemon".to_owned());
    }
    // Any replica may win the Leases.
    for Daemon { name, error, window_remaining_seconds, unreadable, .. } in daemons {
        soft.extend(error.as_ref().map(|error| format!("cannot ask {name}: {error}")));
        if *window_remaining_seconds > 0 {
            soft.push(format!(
                "{name} has full windows only in {}",
                format_duration(*window_remaining_seconds)
            ));
        }
        if let Some(first) = unreadable.first() {
            soft.push(format!(
                "{name} cannot read the load of {} revisions, such as {first}",
                unreadable.len()
            ));
        }
    }
    let of = |can_be_forced| move |text| Obstacle { text, can_be_forced };
    firm.into_iter().map(of(false)).chain(soft.into_iter().map(of(true))).collect()
}

fn sum(agreement: &[Agreement], count: fn(&Agreement) -> u64) -> u64 {
    agreement.iter().map(count).fold(0, u64::saturating_add)
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole as f64
}

pub fn headline(in_charge: Party) -> &'static str {
    match in_charge {
        Party::Burstscale => "burstscale is in charge.",
        Party::Knative => "Knative's autoscaler is in charge.",
        Party::Nobody => "Nobody is in charge: no revision is scaled, and none wakes.",
        Party::Split => "The Leases are split: some revisions are not scaled, and do not wake.",
    }
}

impl Report {
    fn leases_table(&self) -> String {
        let mut table = output::table(&["LEASE", "HELD BY", "HOLDER", "STATE"]);
        for it in &self.leases {
            let states = [("missing", !it.exists), ("run out", it.run_out), ("handed back", it.handed_back)];
            let states =
                Vec::from_iter(states.into_iter().filter_map(|(state, holds)| holds.then_some(state)));
            let held_by = format!("{:?}", it.held_by).to_lowercase();
            table.add_row([it.name.clone(), held_by, or_dash(it.holder.as_ref()), states.join(", ")]);
        }
        output::indented(&table)
    }

    fn agreement_table(&self) -> String {
        let all = &self.agreement;
        let mut table = output::table(&["REVISION", "POLICY", "DECISIONS", "SAME PODS", "SAME MODE"]);
        let mut add = |name: String, policy: &str, of: &[Agreement]| {
            let compared = sum(of, |it| it.compared);
            let agreed = |count| percent(share(sum(of, count), compared));
            let (pods, mode) = (agreed(|it| it.agreed_pods), agreed(|it| it.agreed_mode));
            table.add_row([name, policy.to_owned(), compared.to_string(), pods, mode]);
        };
        all.iter().take(MAX_ROWS).for_each(|agreement| {
            add(agreement.id.to_string(), &agreement.policy, std::slice::from_ref(agreement))
        });
        add(format!("all {}", all.len()), "", all);
        output::indented(&table)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", headline(self.in_charge), self.leases_table())?;
        let Review { user, is_the_daemons, missing } = &self.permissions;
        writeln!(
            f,
            "\nPermissions of {user}{}",
            if *is_the_daemons { "" } else { " (yours, not the daemon's)" }
        )?;
        missing.iter().try_for_each(|it| writeln!(f, "  missing: {it}"))?;
        if missing.is_empty() {
            writeln!(f, "  None is missing.")?;
        }
        let agreement = if self.agreement.is_empty() {
            "  No decision has been compared.".to_owned()
        } else {
            self.agreement_table()
        };
        writeln!(f, "\nAgreement with Knative, while it was in charge\n{agreement}")?;
        match (self.in_charge, self.obstacles.is_empty()) {
            (Party::Burstscale, true) => {}
            (Party::Burstscale, false) => writeln!(f, "\nTake care")?,
            (_, true) => writeln!(f, "\nNothing stands in the way of a take-over.")?,
            (_, false) => writeln!(f, "\nIn the way of a take-over")?,
        }
        self.obstacles.iter().try_for_each(|it| writeln!(f, "  {}", it.text))
    }
}
