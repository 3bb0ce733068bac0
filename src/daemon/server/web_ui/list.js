// The table of revisions, and the daemon's warnings above it.

/** @type {Record<string, string>} */
const CAUSE_TONES = {
  overloaded: "grave", at_max_scale: "pressing", over_budget: "pressing", paused: "pressing", pods_not_ready: "pressing", burst: "pressing",
};

/** A revision at rest is looked at every 20 s, so a longer silence means that its task is stuck. */
const MAX_DECISION_AGE_SECONDS = 45;

/** @type {(summary: Summary, now: number) => boolean} */
const isUndecided = (summary, now) => summary.t !== null && now - summary.t > MAX_DECISION_AGE_SECONDS;

/** @type {(summary: Summary, now: number) => string} */
const statesOf = (summary, now) => {
  const states = {
    "not deciding": isUndecided(summary, now),
    worker: isWorker(summary),
    [`${summary.unmet_pods} pod${summary.unmet_pods === 1 ? "" : "s"} unmet`]: isWorker(summary) && summary.unmet_pods,
    refused: summary.refused,
    paused: summary.paused,
    stale: summary.stale,
    [summary.panic_after_start ? "panic after start" : "panic"]: summary.panic_mode,
    activating: summary.activating,
    "held requests unseen": summary.held_requests_unseen,
    scheduled: (summary.schedule_min_scale ?? summary.schedule_max_scale) !== null,
    "over budget": summary.budget_denied_pods,
    [`by signal ${summary.leading_signal}`]: summary.leading_signal,
    ...Object.fromEntries(summary.signals.map(({ name, stale }) => [`signal ${name} stale`, stale])),
  };
  return Object.entries(states).flatMap(([name, holds]) => (holds ? [name] : [])).join(", ");
};

/** @type {(summary: Summary) => string} */
const causeTone = (summary) => CAUSE_TONES[causeOf(summary) ?? ""] ?? "";

/** @type {(summary: Summary, now: number) => string} */
const stateTone = (summary, now) => {
  if (summary.stale || summary.signals.some(({ stale }) => stale) || isUndecided(summary, now)) return "grave";
  return summary.refused ? "pressing" : "";
};

/** @type {(id: RevisionId) => Element} */
const linkTo = (id) => html("a", { href: `#${pathOf(id)}` }, nameOf(id));

/**
 * A cell that is empty for a worker, where a dash would say that its value is unknown.
 * @type {(cell: (summary: Summary) => string) => (summary: Summary) => string}
 */
const ofRequests = (cell) => (summary) => (isWorker(summary) ? "" : cell(summary));

/**
 * In `style`, "number" aligns a column to the right, and "minor" leaves it out on a narrow screen.
 * @type {{title: string, style: string, cell: (summary: Summary, now: number) => Child,
 *   tone?: (summary: Summary, now: number) => string}[]}
 */
const COLUMNS = [
  { title: "Revision", style: "name", cell: linkTo },
  { title: "Ready", style: "number", cell: (it) => number(it.ready_pods) },
  { title: "Desired", style: "number", cell: (it) => number(it.desired_pods) },
  { title: "Stable load", style: "number minor", cell: ofRequests((it) => number(it.stable_load, 1)) },
  { title: "Panic load", style: "number minor", cell: ofRequests((it) => number(it.panic_load, 1)) },
  { title: "Capacity", style: "number minor", cell: ofRequests((it) => number(it.ready_pods === null ? null : it.ready_pods * (it.capacity_per_pod ?? 0))) },
  { title: "TBC", style: "number minor", cell: ofRequests((it) => String(it.target_burst_capacity).replace("-", "−")) },
  { title: "EBC", style: "number", cell: ofRequests((it) => number(it.excess_burst_capacity)), tone: causeTone },
  { title: "Mode", style: "minor", cell: ofRequests((it) => (it.proxy_mode === null ? "–" : it.proxy_mode ? "proxy" : "serve")) },
  { title: "Cause", style: "", cell: (it) => causeOf(it) ?? "", tone: causeTone },
  { title: "State", style: "", cell: statesOf, tone: stateTone },
];

/** @type {() => Element[]} */
const listHeader = () => COLUMNS.map(({ title, style }) => html("th", { class: style }, title));

/** @type {(snapshot: Snapshot, chosen: ?RevisionId) => Element[]} */
const listRows = ({ revisions, overview: { now } }, chosen) =>
  revisions.map((summary) => {
    const cells = COLUMNS.map(({ title, style, cell, tone }) =>
      html("td", { class: `${style} ${tone?.(summary, now) ?? ""}`, "data-label": title }, cell(summary, now)));
    const isChosen = chosen && nameOf(chosen) === nameOf(summary);
    return html("tr", { "data-key": nameOf(summary), class: isChosen ? "chosen" : "" }, ...cells);
  });

/** @type {(overview: Overview) => {title: string, text: string}[]} */
const daemonProblems = (overview) =>
  [
    { title: "Reload refused", text: overview.reload_error ?? "" },
    { title: "Discovery is stale", text: overview.discovery_error ?? "" },
  ].filter(({ text }) => text);

/** @type {(overview: Overview) => string} */
const refusedTitle = ({ refused_count: count }) => `${count} refused workload${count === 1 ? "" : "s"}`;

/** @type {(overview: Overview) => Element[]} */
const refusedItems = ({ refused_workloads: listed, refused_count: count }) => [
  ...listed.map((workload) => html("li", { "data-key": nameOf(workload) }, linkTo(workload), `: ${workload.message}`)),
  ...(listed.length < count ? [html("li", {}, `${count - listed.length} more, which the filter by name finds`)] : []),
];
