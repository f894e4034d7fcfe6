// @ts-check
// Builds and updates elements. A string only ever becomes a text node or an attribute, so no user's text is markup.

/** @typedef {Node | string | number | null | undefined | false | Child[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

const SVG_TAGS = ["svg", "path", "line", "text"];
const HANDLERS = /** @type {const} */ (["onclick", "onchange", "oninput", "onsubmit"]);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => Element} */
export function h(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @type {(children: Child[]) => Node[]} */
function nodes(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return nodes(child);
    if (child === false || child == null) return [];
    return child instanceof Node ? child : document.createTextNode(String(child));
  });
}

/**
 * Makes `parent` hold `children`, keeping the elements that it can, and so the focus and any selection.
 * @type {(parent: Element, ...children: Child[]) => void}
 */
export function render(parent, ...children) {
  const kind = (/** @type {Node} */ node) => `${node.nodeName} ${node instanceof Element && node.id}`;
  const spare = Map.groupBy([...parent.childNodes], kind);
  const wanted = nodes(children).map((fresh) => {
    const old = spare.get(kind(fresh))?.shift();
    return old ? update(old, fresh) : fresh;
  });
  for (const unwanted of [...spare.values()].flat()) unwanted.remove();
  wanted.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** @type {(old: any, fresh: any) => Node} */
function update(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  const { value } = fresh;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  Object.assign(old, Object.fromEntries(HANDLERS.map((name) => [name, fresh[name]])));
  render(old, [...fresh.childNodes]);
  if (old.matches("input, select, textarea") && old !== document.activeElement) Object.assign(old, { value });
  return old;
}

/**
 * A heading that begins with `#` is of a column of numbers.
 * @type {(headings: string[], rows: Child[][]) => Element}
 */
export function table(headings, rows) {
  const style = (/** @type {number} */ column) => ({ class: headings[column].startsWith("#") && "number" });
  const head = headings.map((text, column) => h("th", { scope: "col", ...style(column) }, text.replace(/^#/, "")));
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell, column) => h("td", style(column), cell)),
    ),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/** @type {(id: string, title: string, ...children: Child[]) => Element} */
export function card(id, title, ...children) {
  return h("section", { id, "aria-label": title }, h("h2", {}, title), children);
}
