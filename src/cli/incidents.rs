//! Incidents as text, for `status` and `replay`.

use super::output;
use crate::autoscaler::time::{Second, format_duration};
use crate::revision::Incident;

/// Empty if there is no incident.
pub fn table<'a>(
    incidents: impl IntoIterator<Item = &'a Incident>,
    show: impl Fn(Second) -> String,
) -> String {
    let mut table = output::table(&["BEGAN", "LASTED", "WHAT"]);
    for incident in incidents {
        let (seconds, span) = (incident.seconds.into(), incident.end.since(incident.start).as_secs());
        let within = if seconds < span { format!(" of {}", format_duration(span)) } else { String::new() };
        let so_far = if incident.ongoing { " so far" } else { "" };
        let lasted = format!("{}{within}{so_far}", format_duration(seconds));
        table.add_row([show(incident.start), lasted, incident.to_string()]);
    }
    if table.is_empty() { String::new() } else { output::indented(&table) }
}
