// Numbers, times and values as text. Times are Unix seconds, and are shown in the browser's time zone.

/** @type {(value: ?number | undefined, decimals?: number) => string} */
const number = (value, decimals = 0) => value?.toFixed(decimals).replace("-", "−") ?? "–";

/** @type {(seconds: number) => string} */
const duration = (seconds) => {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 120) return `${whole} s`;
  const minutes = Math.round(whole / 60);
  if (minutes < 120) return `${minutes} min`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${Math.round(minutes / 1440)} days`;
};

const TIME_OF_DAY = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });
const ZONE = new Intl.DateTimeFormat("en-GB", { timeZoneName: "short" });

/** @type {(t: number) => string} */
const timeOfDay = (t) => TIME_OF_DAY.format(t * 1000);

/**
 * The time of day, with the date unless that is the date of `now`.
 * @type {(t: number, now: number) => string}
 */
const moment = (t, now) => (DAY.format(t * 1000) === DAY.format(now * 1000) ? "" : `${DAY.format(t * 1000)}, `) + timeOfDay(t);

/** @type {(t: number) => string} */
const zoneAt = (t) => ZONE.formatToParts(t * 1000).find(({ type }) => type === "timeZoneName")?.value ?? "";

/** @type {(value: unknown) => string} */
const inWords = (value) => {
  if (Array.isArray(value)) return value.map(inWords).join("\n");
  if (typeof value !== "object" || value === null) return String(value);
  return Object.entries(value).flatMap(([key, it]) => (it === null ? [] : [`${key}: ${inWords(it)}`])).join(", ");
};
