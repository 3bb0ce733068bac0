//! The summary that ends a replay, as text.

use std::io::{self, Write};

use super::period::Period;
use crate::analysis::replay::Summary;
use crate::cli::incidents;
use crate::cli::output::or_dash;

pub fn write(out: &mut impl Write, summary: &Summary, period: &Period) -> io::Result<()> {
    let Summary { id, decisions, min_ready_pods, max_ready_pods, max_desired_pods, .. } = summary;
    writeln!(out, "Summary of {id}, from {} to {}", period.show(summary.start), period.show(summary.end))?;
    let differing =
        summary.differing_decisions.map(|count| format!(", of which {count} differ from the daemon's"));
    writeln!(out, "  Decisions: {decisions}{}", differing.unwrap_or_default())?;
    writeln!(out, "  Peak load: {}", or_dash(summary.peak_load.map(|load| format!("{load:.1}"))))?;
    writeln!(
        out,
        "  Pods: at least {min_ready_pods} and at most {max_ready_pods} ready, and at most {max_desired_pods} desired"
    )?;
    let incidents = Vec::from_iter(summary.incidents.iter());
    if incidents.is_empty() {
        return writeln!(out, "  Incidents: none");
    }
    writeln!(out, "  Incidents: {}\n{}", incidents.len(), incidents::table(incidents, |t| period.show(t)))
}
