// One revision: its plots, incidents, explanation, pods and settings.

const MAX_PODS = 100;
/** The daemon keeps each decision for this long, and before that the worst of each minute. */
const FINE_HISTORY_SECONDS = 300;
const MAX_SPAN_SECONDS = 3600;

/**
 * The gravest comes last, so that its mark is drawn on top.
 * @type {Record<string, {name: string, style: string}>}
 */
const INCIDENT_KINDS = {
  negative_ebc: { name: "negative EBC", style: "amber" },
  shortage: { name: "shortage", style: "red" },
  stale: { name: "stale load", style: "faint" },
  overload: { name: "overload", style: "red" },
};

/** @type {{name: string, style: string, holds: (point: Point) => boolean}[]} */
const BANDS = [
  { name: "proxy mode", style: "amber", holds: (point) => point.proxy_mode === true && !point.stale },
  { name: "stale", style: "faint", holds: (point) => point.stale },
];

/** In the plot of pods, the signals take these in turn. */
const SIGNAL_STYLES = ["red", "amber", "faint", "red dashed", "amber dashed", "faint dashed"];

/** @typedef {{title: string, series: Series[]}} Plot */

/** @type {(metric: string, points: Point[]) => Plot[]} */
const requestPlots = (metric, points) => [
  { title: "Excess burst capacity", series: [line("EBC", "blue", points, (point) => point.excess_burst_capacity)] },
  {
    title: `Load and capacity (${metric})`,
    series: [
      line("capacity", "green", points, (point) => point.capacity, true),
      line("panic load", "red", points, (point) => point.panic_load),
      line("stable load", "blue dashed", points, (point) => point.stable_load),
    ],
  },
];

/** @type {(signal: SignalHistory) => Plot} */
const signalPlot = ({ name, points }) => ({
  title: `Signal ${name}`,
  series: [
    line(`ready pods × target of ${points.at(-1)?.target ?? "–"}`, "green", points, (point) => point.ready_pods * point.target, true),
    line("value", "red", points, (point) => point.load),
  ],
});

/** @type {(revision: Detail, timeline: Timeline) => Plot[]} */
const plotsOf = (revision, { start, points }) => {
  const signals = revision.signal_history.map(({ name, points }) => ({ name, points: pointsFrom(points, start) }));
  const pods = {
    title: "Pods",
    series: [
      ...signals.map(({ name, points }, n) =>
        line(`asked for by ${name}`, SIGNAL_STYLES[n % SIGNAL_STYLES.length], points, (point) => (point.load === null && point.pods === 0 ? null : point.pods), true)),
      line("ready", "green", points, (point) => point.ready_pods, true),
      line("desired", "blue dashed", points, (point) => point.desired_pods, true),
    ],
  };
  return [...(isWorker(revision) ? [] : requestPlots(revision.metric, points)), pods, ...signals.map(signalPlot)];
};

/**
 * The shortest axis, in whole minutes, that shows the last 5 minutes of the history and the last hour's incidents.
 * @type {(revision: Detail, now: number) => number}
 */
const automaticSpan = (revision, now) => {
  const recent = revision.incidents.filter(({ end }) => end > now - MAX_SPAN_SECONDS);
  const start = Math.min(Math.max(revision.history[0].t, revision.now - FINE_HISTORY_SECONDS), ...recent.map(({ start }) => start - 30));
  return Math.min(MAX_SPAN_SECONDS, Math.max(60, Math.round((now - start) / 60 + 0.4) * 60));
};

/**
 * The axis ends at the present, so the time since the daemon's last answer shows as a gap.
 * @type {(revision: Detail, span: string, now: number, isLive: boolean) => Timeline}
 */
const timelineOf = (revision, span, now, isLive) => {
  const start = now - (span === "auto" ? automaticSpan(revision, now) : Number(span) * 60);
  const points = pointsFrom(revision.history, start);
  const bands = BANDS.flatMap(({ name, style, holds }) =>
    points.flatMap((point, n) => (holds(point) ? [{ name, style, from: point.t, to: points[n + 1]?.t ?? point.t }] : [])));
  if (!isLive) bands.push({ name: "not known", style: "red", from: revision.now, to: now });
  const marks = Object.entries(INCIDENT_KINDS).flatMap(([kind, look]) =>
    revision.incidents.filter((incident) => incident.kind === kind && incident.end > start)
      // A solid bar would say that an incident which flapped held all the time.
      .map(({ start: from, end: to, spells }) =>
        (spells > 1 ? { name: `${look.name}, on and off`, style: `${look.style} flapping`, from, to } : { ...look, from, to })));
  return { start, end: now, points, bands, marks };
};

/** @type {(revision: Detail, span: string, now: number, isLive: boolean) => Element[]} */
const plots = (revision, span, now, isLive) => {
  if (revision.history.length === 0) return [];
  const timeline = timelineOf(revision, span, now, isLive);
  const hasMinutes = timeline.points.some(({ seconds }) => seconds) && now - timeline.start > FINE_HISTORY_SECONDS;
  return [
    html("p", { class: "legend", "data-key": "legend" }, ...timelineLegend(timeline),
      html("span", { class: "faint" }, hasMinutes ? "Before the last 5 minutes, the plots show the worst of each minute." : "")),
    html("div", { class: "columns", "data-key": "plots" }, ...plotsOf(revision, timeline).map(({ title, series }) => plot(title, timeline, series))),
  ];
};

/** @type {(title: string, ...children: Child[]) => Element} */
const part = (title, ...children) => html("div", { "data-key": title.split(/[:(]/)[0] }, html("h3", {}, title), ...children);

/**
 * By default a line's key leaves out its numbers, so that it stays the same element while they change or lines come before it.
 * @type {(title: string, tag: string, lines: string[], keyOfLine?: (line: string) => string) => Element[]}
 */
const listPart = (title, tag, lines, keyOfLine = (line) => line.replace(/[\d.]+/g, "")) =>
  lines.length === 0 ? [] : [part(title, html(tag, {}, ...lines.map((line) => html("li", { "data-key": keyOfLine(line) }, line))))];

/** @type {(revision: Detail, now: number, isLive: boolean) => Element} */
const incidentsPart = ({ incidents }, now, isLive) => {
  const rows = incidents.map(({ kind, start, end, ongoing, seconds, description }) => ({
    key: `${kind} ${start}`,
    cells: [
      html("span", { class: INCIDENT_KINDS[kind].style }, `■ ${INCIDENT_KINDS[kind].name}`),
      moment(start, now),
      ongoing ? (isLive ? "ongoing" : "not known") : moment(end, now),
      duration(seconds),
      description.replace(/(\d) s\b/g, "$1\u00a0s"),
    ],
  }));
  const header = ["Incident", "Began", "Ended", "Lasted", "What happened"];
  return part("Incidents", rows.length === 0 ? html("p", {}, "None since the daemon started.") : table("incidents", header, rows));
};

/** @type {(revision: Detail, now: number) => Element} */
const podsPart = ({ pods, metric }, now) => {
  /** @type {(t: ?number) => string} */
  const ago = (t) => (t === null ? "–" : `${duration(now - t)} ago`);
  const failingFirst = pods.toSorted((a, b) => (b.failed_at ?? 0) - (a.failed_at ?? 0));
  const rows = failingFirst.slice(0, MAX_PODS).map((pod) => ({
    key: pod.name,
    cells: [
      pod.name,
      pod.ready ? "yes" : "no",
      number(metric === "rps" ? pod.rps : pod.concurrency, 1),
      ago(pod.answered_at),
      pod.last_error ? `${pod.last_error.reason}: ${pod.last_error.detail} (${ago(pod.failed_at)})` : "",
    ],
  }));
  return part(
    pods.length > MAX_PODS ? `Pods (${MAX_PODS} of ${pods.length}, latest failures first)` : "Pods",
    rows.length === 0 ? html("p", {}, "None.") : table("pods", ["Pod", "Ready", "Load", "Read", "Last error"], rows),
  );
};

/** @type {(revision: Detail) => Element} */
const settingsPart = ({ settings }) => {
  const rows = settings.map(({ name, value, source }) =>
    ({ key: name, cells: [name, inWords(value), source], style: source.startsWith("default") ? "faint" : "" }));
  return part("Settings", table("settings", ["Setting", "Value", "From"], rows));
};

/**
 * `now` is the present by the daemon's clock, which is later than `revision.now` by the age of the answer.
 * @type {(revision: Detail, span: string, now: number, isLive: boolean) => Element[]}
 */
const explained = (revision, span, now, isLive) => {
  const words = revision.explanation;
  const silence = isUndecided(revision, revision.now) ? [`Its latest decision was at ${moment(revision.t ?? 0, now)}.`] : [];
  return [
    html("div", { "data-key": "warnings" }, ...[...silence, ...words.warnings].map((warning) => html("p", { class: "warning" }, warning))),
    html("p", { class: "sum" }, (isWorker(revision) ? words.cause : words.sum) ?? ""),
    ...plots(revision, span, now, isLive),
    incidentsPart(revision, now, isLive),
    html("div", { class: "columns", "data-key": "words" },
      html("div", {},
        ...(words.cause ? [part(`Cause: ${causeOf(revision)}`, html("p", {}, words.cause))] : []),
        ...listPart("What would clear it", "ul", words.remedies),
        ...listPart("Pod count", "ol", words.count),
        ...listPart("Comparison", "ul", words.comparison)),
      html("div", {}, ...listPart("Latest changes", "ul", revision.changes.map(({ t, change }) => `${moment(t, now)} ${change}`), String))),
    podsPart(revision, now),
    settingsPart(revision),
  ];
};
