// A plot of a revision's history over real time.

/**
 * @typedef {{t: number, seconds: ?number}} Dated
 * @typedef {{name: string, style: string, points: (Dated & {value: ?number})[], steps: boolean}} Series
 * @typedef {{name: string, style: string, from: number, to: number}} Period
 * @typedef {object} Timeline What all of a revision's plots share.
 * @property {number} start
 * @property {number} end
 * @property {Point[]} points Oldest first. The first may lie before `start`.
 * @property {Period[]} bands Shaded behind the lines.
 * @property {Period[]} marks Bars above the lines.
 */

const PLOT = { width: 380, height: 180, left: 40, right: 16, top: 18, bottom: 20 };
const TIME_STEPS_SECONDS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600];
const MAX_TIME_STEPS = 5;
/** In the plot's units, so that an incident of seconds shows on an axis of an hour. */
const MIN_MARK_WIDTH = 3;

/**
 * Round values that span `values` and 0.
 * @type {(values: number[]) => number[]}
 */
const valueTicks = (values) => {
  const [low, high] = [Math.min(0, ...values), Math.max(1, ...values)];
  const rough = Math.max(1, (high - low) / 4);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, n) => (first + n) * step);
};

/**
 * Round times of day from `start` to `end`.
 * @type {(start: number, end: number) => {t: number, label: string}[]}
 */
const timeTicks = (start, end) => {
  const step = TIME_STEPS_SECONDS.find((seconds) => seconds * MAX_TIME_STEPS >= end - start) ?? end - start;
  const behindUtc = new Date(end * 1000).getTimezoneOffset() * 60;
  const first = Math.ceil((start - behindUtc) / step) * step + behindUtc;
  const times = Array.from({ length: Math.floor((end - first) / step) + 1 }, (_, n) => first + n * step);
  return times.map((t) => ({ t, label: timeOfDay(t).slice(0, step < 60 ? 8 : 5) }));
};

/**
 * The points that show on an axis from `start`, of which the first may lie before it.
 * @type {<P extends Dated>(points: P[], start: number) => P[]}
 */
const pointsFrom = (points, start) => points.filter((point, n, all) => (all[n + 1] ?? point).t > start);

/** @type {<P extends Dated>(name: string, style: string, points: P[], value: (point: P) => ?number, steps?: boolean) => Series} */
const line = (name, style, points, value, steps = false) =>
  ({ name, style, steps, points: points.map((point) => ({ t: point.t, seconds: point.seconds, value: value(point) })) });

/** @type {(title: string, timeline: Timeline, series: Series[]) => Element} */
const plot = (title, { start, end, bands, marks }, series) => {
  const ticks = valueTicks(series.flatMap(({ points }) => points.map(({ value }) => value ?? 0)));
  const [low, high] = [ticks[0], ticks[ticks.length - 1]];
  const [right, bottom] = [PLOT.width - PLOT.right, PLOT.height - PLOT.bottom];
  /** @type {(t: number) => number} */
  const x = (t) => PLOT.left + Math.min(1, Math.max(0, (t - start) / (end - start))) * (right - PLOT.left);
  /** @type {(value: number) => number} */
  const y = (value) => bottom - ((value - low) / (high - low)) * (bottom - PLOT.top);
  const label = `${title}, from ${moment(start, end)} to ${timeOfDay(end)}`;
  const chart = svg("svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": label });
  const legend = series.map(({ name, style }) => html("span", { class: style }, `${style.includes("dashed") ? "╍" : "━"} ${name}`));

  /** @type {(periods: Period[], kind: string, top: number, base: number, minWidth: number) => void} */
  const drawPeriods = (periods, kind, top, base, minWidth) => {
    for (const [style, alike] of Map.groupBy(periods, ({ style }) => style)) {
      const boxes = alike.map(({ from, to }) => {
        const left = Math.min(x(from), x(to) - minWidth);
        return `M${left},${top}H${x(to)}V${base}H${left}Z`;
      });
      chart.append(svg("path", { class: `${kind} ${style}`, d: boxes.join("") }));
    }
  };
  drawPeriods(bands, "band", PLOT.top, bottom, 0);
  drawPeriods(marks, "mark", 3, PLOT.top - 7, MIN_MARK_WIDTH);

  for (const tick of ticks) {
    const text = tick.toLocaleString("en", { notation: "compact" }).replace("-", "−");
    chart.append(
      svg("line", { class: tick === 0 ? "zero" : "grid", x1: PLOT.left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: PLOT.left - 6, y: y(tick) + 4, "text-anchor": "end" }, text),
    );
  }
  for (const { t, label: text } of timeTicks(start, end)) {
    chart.append(
      svg("line", { class: "grid", x1: x(t), x2: x(t), y1: PLOT.top, y2: bottom + 4 }),
      svg("text", { class: "time", x: Math.min(x(t), PLOT.width - text.length * 3.3), y: PLOT.height - 3, "text-anchor": "middle" }, text),
    );
  }
  for (const { style, points, steps } of series) {
    // An unknown value is a gap in the line, never a 0. A point that stands for a minute is level across it.
    const moves = points.map((point, n) => {
      const current = point.value;
      if (current === null) return "";
      const level = point.seconds ? `H${x(Math.min(point.t + point.seconds, points[n + 1]?.t ?? end))}` : "";
      if (n === 0 || points[n - 1].value === null) return `M${x(point.t)},${y(current)}${level || "h1"}`;
      return (steps || point.seconds ? `H${x(point.t)}V${y(current)}` : `L${x(point.t)},${y(current)}`) + level;
    });
    chart.append(svg("path", { class: `series ${style}`, d: moves.join("") }));
  }
  return html("figure", { "data-key": title }, html("h3", {}, title), chart, html("figcaption", {}, ...legend));
};

/**
 * What the bands and marks stand for, said once for all plots.
 * @type {(timeline: Timeline) => Element[]}
 */
const timelineLegend = ({ bands, marks }) =>
  Object.entries({ "░": bands, "■": marks }).flatMap(([symbol, periods]) =>
    [...Map.groupBy(periods, ({ name }) => name)].map(([name, [{ style }]]) => html("span", { class: style }, `${symbol} ${name}`)));
