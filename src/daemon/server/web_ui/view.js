// What the user has chosen to see. All of it is in the URL, so that a reload or a shared link shows the same.

/**
 * @typedef {{namespace: string, revision: string}} RevisionId
 * @typedef {{filter: string, state: string, order: string, page: number, span: string}} View
 */

/** @type {View} */
const DEFAULT_VIEW = { filter: "", state: "", order: "urgency", page: 1, span: "auto" };
const MAX_PAGE = 1e6;
/** A namespace, a slash and a name. */
const MAX_FILTER_LENGTH = 507;

/**
 * A value that the page does not offer counts as the default.
 * @type {() => View}
 */
const viewInUrl = () => {
  const query = new URLSearchParams(location.search);
  /** @type {(name: "state" | "order" | "span") => string} */
  const choice = (name) =>
    [...byId(name).querySelectorAll("option")].find(({ value }) => value === query.get(name))?.value ?? DEFAULT_VIEW[name];
  const page = Number(query.get("page"));
  return {
    filter: (query.get("filter") ?? "").slice(0, MAX_FILTER_LENGTH),
    state: choice("state"),
    order: choice("order"),
    page: Number.isInteger(page) && page > 0 ? Math.min(page, MAX_PAGE) : 1,
    span: choice("span"),
  };
};

/** @type {(change: Partial<View>) => void} */
const changeView = (change) => {
  const entries = Object.entries({ ...viewInUrl(), ...change });
  const chosen = entries.filter(([name, value]) => value !== DEFAULT_VIEW[/** @type {keyof View} */ (name)]);
  const url = new URL(location.href);
  url.search = `${new URLSearchParams(chosen.map(([name, value]) => [name, `${value}`]))}`;
  history.replaceState(null, "", url);
};

/** @type {(id: RevisionId) => string} */
const nameOf = (id) => `${id.namespace}/${id.revision}`;

/** @type {(id: RevisionId) => string} */
const pathOf = (id) => `${encodeURIComponent(id.namespace)}/${encodeURIComponent(id.revision)}`;

/**
 * The revision that the URL's fragment names, or null if the fragment is empty or no name.
 * @type {() => ?RevisionId}
 */
const revisionInUrl = () => {
  try {
    const parts = decodeURIComponent(location.hash.slice(1)).split("/");
    // Dots alone would lead a request to another route.
    const isName = parts.length === 2 && parts.every((part) => !/^\.{0,2}$/.test(part) && part.length <= 253);
    return isName ? { namespace: parts[0], revision: parts[1] } : null;
  } catch {
    return null;
  }
};
