// Building elements, and updating the page in place. Text only ever becomes a text node.

/** @typedef {Node | string} Child */

/** @type {(id: string) => HTMLInputElement} */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {(element: Element, attributes: Record<string, string | number>, children: Child[]) => Element} */
const fill = (element, attributes, children) => {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
};

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: Child[]) => Element} */
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {typeof html} */
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * On a phone, a row becomes a paragraph, in which each cell carries its column's title.
 * @type {(name: string, header: string[], rows: {key: string, cells: Child[], style?: string}[]) => Element}
 */
const table = (name, header, rows) =>
  html("div", { class: "scrolls", "data-key": name }, html("table", { class: name },
    html("thead", {}, html("tr", {}, ...header.map((title) => html("th", {}, title)))),
    html("tbody", {}, ...rows.map(({ key, cells, style = "" }) =>
      html("tr", { class: style, "data-key": key }, ...cells.map((cell, n) => html("td", { "data-label": header[n] }, cell)))))));

/** @type {(node: Node) => string} */
const keyOf = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Replaces only the characters that differ, so that a selection of the others stays.
 * @type {(node: Text, text: string) => void}
 */
const patchText = (node, text) => {
  const old = node.data;
  if (old === text) return;
  const shorter = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === text[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
};

/** @type {(node: Node, wanted: Node) => void} */
const patchNode = (node, wanted) => {
  if (node instanceof Text) return patchText(node, wanted.textContent ?? "");
  if (!(node instanceof Element && wanted instanceof Element) || node.isEqualNode(wanted)) return;
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patch(node, [...wanted.childNodes]);
};

/**
 * Makes the children of `parent` equal to `children`. A node with the same tag and `data-key` is kept, and with it the
 * selection, the focus, a click in progress and how far it is scrolled. So the page never has to stop updating for them.
 * @type {(parent: Element, children: Child[]) => void}
 */
const patch = (parent, children) => {
  const spare = Map.groupBy(parent.childNodes, keyOf);
  const nodes = children.map((child) => {
    const wanted = typeof child === "string" ? new Text(child) : child;
    const kept = spare.get(keyOf(wanted))?.shift();
    if (kept) patchNode(kept, wanted);
    return kept ?? wanted;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  const focused = document.activeElement;
  nodes.forEach((node, n) => {
    if (parent.childNodes[n] !== node) parent.insertBefore(node, parent.childNodes[n] ?? null);
  });
  // An element that is moved loses the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
};
