// Asking the daemon's API.

/**
 * @typedef {RevisionId & {metric: string, t: ?number, ready_pods: ?number, desired_pods: ?number,
 *   stable_load: ?number, panic_load: ?number, capacity_per_pod: ?number, target_burst_capacity: ?number,
 *   excess_burst_capacity: ?number, negative_ebc_cause: ?string, proxy_mode: ?boolean, stale: boolean,
 *   panic_mode: ?boolean, panic_after_start: ?boolean, activating: ?boolean, refused: ?string,
 *   held_requests_unseen: ?boolean, paused: boolean, signals: {name: string, stale: boolean}[], leading_signal: ?string,
 *   unmet_pods: ?number, shortage_cause: ?string,
 *   schedule_min_scale: ?number, schedule_max_scale: ?number, budget_denied_pods: ?number}} Summary
 * @typedef {{name: string, ready: boolean, concurrency?: number, rps?: number, answered_at: ?number,
 *   failed_at: ?number, last_error: ?{reason: string, detail: string}}} Pod
 * @typedef {{t: number, seconds: ?number, ready_pods: number, desired_pods: number, capacity: ?number, stable_load: ?number,
 *   panic_load: ?number, excess_burst_capacity: ?number, proxy_mode: ?boolean, stale: boolean}} Point
 * @typedef {{t: number, seconds: ?number, load: ?number, target: number, pods: number, ready_pods: number,
 *   stale: boolean}} SignalPoint
 * @typedef {{name: string, points: SignalPoint[]}} SignalHistory
 * @typedef {{kind: string, start: number, end: number, ongoing: boolean, seconds: number, spells: number,
 *   description: string}} Incident
 * @typedef {Summary & {now: number, history: Point[], signal_history: SignalHistory[], incidents: Incident[], pods: Pod[],
 *   changes: {t: number, change: string}[], settings: {name: string, value: unknown, source: string}[],
 *   explanation: {warnings: string[], sum: ?string, cause: ?string, remedies: string[], count: string[], comparison: string[]}}} Detail
 * @typedef {{now: number, reload_error: ?string, discovery_error: ?string, refused_count: number,
 *   refused_workloads: (RevisionId & {message: string})[]}} Overview
 *
 * @typedef {object} Snapshot One round of answers.
 * @property {number} askedAt By `Date.now()`, which goes on while the computer sleeps.
 * @property {number} askedAtMonotonic By `performance.now()`, which is never set back.
 * @property {Overview} overview
 * @property {Summary[]} revisions
 * @property {number} offset
 * @property {number} total
 * @property {?{path: string, detail?: Detail, error?: string}} chosen
 */

const ROWS = 20;

/** @type {(summary: Summary) => boolean} */
const isWorker = (summary) => summary.metric === "signals";

/** @type {(summary: Summary) => ?string} */
const causeOf = (summary) => summary.negative_ebc_cause ?? summary.shortage_cause;

class Unauthorized extends Error {}

// The token is kept nowhere else, so it goes with the page.
let token = "";

/**
 * Throws unless the status is 200 or among `expected`.
 * @type {(path: string, signal: AbortSignal, expected?: number[]) => Promise<Response>}
 */
const ask = async (path, signal, expected = []) => {
  /** @type {Record<string, string>} */
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const refusal = token ? "The daemon does not accept this token." : "The daemon wants a token from its token-file.";
  const response = await fetch(path, { headers, signal, cache: "no-store" });
  if (response.status === 401 && response.headers.get("www-authenticate")?.startsWith("Bearer")) throw new Unauthorized(refusal);
  if (!response.ok && !expected.includes(response.status)) throw new Error(`HTTP ${response.status}`);
  return response;
};

/** @type {(id: RevisionId, signal: AbortSignal) => Promise<Snapshot["chosen"]>} */
const askForDetail = async (id, signal) => {
  const path = pathOf(id);
  // The daemon answers 503 until it has listed its cluster.
  const response = await ask(`api/v1/revisions/${path}`, signal, [404, 503]);
  const answer = await response.json();
  return response.ok ? { path, detail: answer } : { path, error: answer.error };
};

/** @type {(view: View, id: ?RevisionId, signal: AbortSignal) => Promise<Snapshot>} */
const askForSnapshot = async (view, id, signal) => {
  const [askedAt, askedAtMonotonic] = [Date.now(), performance.now()];
  const [filter, offset] = [view.filter.trim(), (view.page - 1) * ROWS];
  const query = new URLSearchParams({ filter, order: view.order, offset: `${offset}`, limit: `${ROWS}` });
  if (view.state) query.set("state", view.state);
  const [overview, list, chosen] = await Promise.all([
    ask(`api/v1/daemon?${new URLSearchParams({ filter })}`, signal).then((response) => response.json()),
    ask(`api/v1/revisions?${query}`, signal),
    id && askForDetail(id, signal),
  ]);
  const total = Number(list.headers.get("x-total-count"));
  return { askedAt, askedAtMonotonic, overview, revisions: await list.json(), offset, total, chosen };
};

/**
 * In seconds. It counts from the question, since an answer may have waited while the tab slept.
 * @type {(snapshot: Snapshot) => number}
 */
const ageOf = (snapshot) => Math.max(Date.now() - snapshot.askedAt, performance.now() - snapshot.askedAtMonotonic) / 1000;
