// Asking again and again, drawing the latest answers, and saying how old they are.

const REFRESH_MS = 2000;
const TIMEOUT_MS = 15000;
const GAUGES_TIMEOUT_MS = 60000;
/** The page is out of date once its answers are this old, whatever the reason: a daemon that hangs, or a tab that slept. */
const MAX_AGE_SECONDS = 6;

/** @type {?Snapshot} */
let snapshot = null;
/**
 * Why the latest round of questions failed, if it did.
 * @type {?Error}
 */
let failure = null;
let asking = new AbortController();
let timer = 0;

/**
 * Why the page is not live, or nothing if it is.
 * @type {() => string}
 */
const trouble = () => {
  if (failure instanceof Unauthorized) return failure.message;
  if (failure?.name === "TimeoutError") return "The daemon does not answer in time.";
  if (failure) return failure instanceof TypeError ? "The daemon cannot be reached." : `The daemon's answer is unusable (${failure.message}).`;
  return (snapshot ? ageOf(snapshot) : performance.now() / 1000) > MAX_AGE_SECONDS ? "Waiting for the daemon to answer." : "";
};

/** @type {(why: string, now: number) => void} */
const drawFreshness = (why, now) => {
  const [id, asOf] = [revisionInUrl(), snapshot?.overview.now];
  const { filter, state } = viewInUrl();
  const subject = id ? nameOf(id) : [state, filter.trim()].filter(Boolean).join(" ");
  const prefix = why && (snapshot ? "Out of date" : failure instanceof Unauthorized ? "Sign in" : "No answer");
  document.title = [prefix, subject, `burstscale at ${location.host}`].filter(Boolean).join(" · ");
  document.body.classList.toggle("outdated", why !== "");
  byId("trouble").hidden = !why;
  byId("sign-in").hidden = !(failure instanceof Unauthorized);
  // The age is outside the alert, which a screen reader would otherwise repeat every second.
  patch(byId("why"), [why && snapshot ? `${why} What you see is out of date.` : why]);
  patch(byId("age"), [why && asOf ? `It is from ${moment(asOf, now)}, ${duration(now - asOf)} ago.` : ""]);
  patch(byId("live"), [!why && asOf ? `Live at ${timeOfDay(asOf)} ${zoneAt(asOf)}` : ""]);
};

/** @type {(overview: Overview) => void} */
const drawWarnings = (overview) => {
  const problems = daemonProblems(overview);
  patch(byId("problems"), problems.map(({ title, text }) => html("p", { class: "warning" }, html("strong", {}, `${title}: `), text)));
  byId("refused").hidden = overview.refused_count === 0;
  patch(byId("refused-title"), [refusedTitle(overview)]);
  patch(byId("refused-list"), refusedItems(overview));
  const titles = [...problems.map(({ title }) => title), ...(overview.refused_count ? [refusedTitle(overview)] : [])];
  byId("notice").hidden = titles.length === 0;
  patch(byId("notice"), [titles.join(" · ")]);
};

/** @type {(snapshot: Snapshot) => void} */
const drawList = (snapshot) => {
  const { offset, total, revisions } = snapshot;
  patch(byId("revisions"), listRows(snapshot, revisionInUrl()));
  patch(byId("range"), [total === 0 ? "No revisions" : `${offset + 1}–${offset + revisions.length} of ${total}`]);
  // A button that became `disabled` would drop the keyboard's focus.
  byId("previous").ariaDisabled = `${offset === 0}`;
  byId("next").ariaDisabled = `${offset + ROWS >= total}`;
};

/** @type {(now: number, isLive: boolean) => void} */
const drawDetail = (now, isLive) => {
  const id = revisionInUrl();
  const chosen = id && snapshot?.chosen?.path === pathOf(id) ? snapshot.chosen : null;
  /** @type {(style: string, text: string) => Element[]} */
  const say = (style, text) => [html("p", { class: style }, text)];
  const content = () => {
    if (chosen?.detail) return explained(chosen.detail, viewInUrl().span, now, isLive);
    if (chosen) return say("warning", `The daemon says: ${chosen.error}.`);
    if (id) return say("faint", "It has not been loaded yet.");
    if (location.hash) return say("warning", "This link names no revision. A link to one ends in #NAMESPACE/NAME.");
    return say("faint", "Choose a revision to see it explained.");
  };
  byId("heading").hidden = !location.hash;
  byId("span").hidden = !chosen?.detail;
  patch(byId("title"), [id ? nameOf(id) : "Bad link"]);
  patch(byId("explained"), content());
};

/** @type {() => void} */
const draw = () => {
  const why = trouble();
  const now = snapshot ? snapshot.overview.now + (why ? ageOf(snapshot) : 0) : 0;
  drawFreshness(why, now);
  byId("content").hidden = !snapshot;
  if (!snapshot) return;
  drawWarnings(snapshot.overview);
  drawList(snapshot);
  drawDetail(now, !why);
};

/** Whether the URL names something that has yet to be brought into sight. */
let isDetailUnseen = location.hash !== "";

/** @type {() => void} */
const showDetail = () => {
  isDetailUnseen = false;
  byId("title").focus({ preventScroll: true });
  const { top } = byId("title").getBoundingClientRect();
  if (top > innerHeight / 2 || top < byId("bar").offsetHeight) byId("detail").scrollIntoView();
};

/**
 * Gives up the questions that are still open, so that no answer to an older view is drawn.
 * @type {() => Promise<void>}
 */
const refresh = async () => {
  clearTimeout(timer);
  asking.abort();
  const { signal } = (asking = new AbortController());
  try {
    const answers = await askForSnapshot(viewInUrl(), revisionInUrl(), AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]));
    if (signal.aborted) return;
    if (answers.offset > 0 && answers.offset >= answers.total) return choose({ page: Math.max(1, Math.ceil(answers.total / ROWS)) });
    [snapshot, failure] = [answers, null];
  } catch (error) {
    if (signal.aborted) return;
    failure = /** @type {Error} */ (error);
  }
  // A hidden tab goes on asking, since its title says whether the daemon answers.
  timer = setTimeout(refresh, REFRESH_MS);
  draw();
  if (isDetailUnseen && snapshot) showDetail();
};

/** @type {(change: Partial<View>) => Promise<void>} */
const choose = (change) => {
  changeView(change);
  return refresh();
};

/** @type {() => Promise<void>} */
const followUrl = () => {
  const view = viewInUrl();
  for (const name of /** @type {const} */ (["filter", "state", "order", "span"])) byId(name).value = view[name];
  isDetailUnseen = location.hash !== "";
  draw();
  return refresh();
};

/**
 * A link cannot carry the token, so the page fetches the gauges for a new tab.
 * @type {(click: MouseEvent) => Promise<void>}
 */
const openGauges = async (click) => {
  if (!token || click.button > 1) return;
  click.preventDefault();
  // Only the click itself may open a tab, so that comes first.
  const tab = open() ?? window;
  const answer = ask("metrics", AbortSignal.timeout(GAUGES_TIMEOUT_MS)).then((response) => response.blob());
  const text = await answer.catch((error) => `Cannot get the gauges. ${trouble() || error}`);
  const url = URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" }));
  tab.location.href = url;
  setTimeout(() => URL.revokeObjectURL(url), GAUGES_TIMEOUT_MS);
};

patch(byId("columns"), listHeader());
byId("filter").oninput = () => choose({ filter: byId("filter").value, page: 1 });
for (const name of ["state", "order"]) byId(name).onchange = () => choose({ [name]: byId(name).value, page: 1 });
byId("span").onchange = () => {
  changeView({ span: byId("span").value });
  draw();
};
for (const [name, step] of Object.entries({ previous: -1, next: 1 })) {
  byId(name).onclick = () => byId(name).ariaDisabled === "true" || choose({ page: viewInUrl().page + step });
}
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  // No token has other characters, and fetch would throw on some.
  token = byId("token").value.trim().replace(/[^!-~]/g, "?");
  byId("token").value = "";
  return refresh();
};
byId("gauges").onclick = byId("gauges").onauxclick = openGauges;
byId("notice").onclick = () => {
  byId("refused").setAttribute("open", "");
  byId("warnings").focus({ preventScroll: true });
  scrollTo(0, 0);
};
byId("back").onclick = () => {
  /** @type {HTMLElement} */ (document.querySelector(".chosen a") ?? byId("filter")).focus();
};
// The bar covers the top of the page, and grows with a warning.
new ResizeObserver(() => {
  document.documentElement.style.scrollPaddingTop = `${byId("bar").offsetHeight + 8}px`;
}).observe(byId("bar"));

onhashchange = followUrl;
// A link to the revision that is open already changes no URL.
byId("content").onclick = ({ target }) => {
  if (target instanceof HTMLAnchorElement && target.hash === location.hash) showDetail();
};
// A tab that wakes must show the age of its answers before new ones come.
document.onvisibilitychange = ononline = () => {
  draw();
  if (!document.hidden) refresh();
};
setInterval(() => trouble() && draw(), 500);
followUrl();
