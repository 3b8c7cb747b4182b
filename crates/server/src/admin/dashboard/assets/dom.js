// @ts-check
// Describes elements, and brings the page in line with a description. Data only ever becomes text or an attribute's value.

/**
 * @typedef {string | number | boolean | null | undefined | ((event: never) => unknown)} Property
 * @typedef {Record<string, Property>} Properties
 * Attributes, and handlers such as `onclick`. `key` identifies an element among its siblings. One marked `data-lingers`
 * outlives its description while it holds the focus or the selection.
 * @typedef {{tag: string, properties: Properties, children: Child[]}} Shape
 * @typedef {Shape | string | false | null | undefined} Child
 */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, {identity: string, properties: Properties}>} */
const drawn = new WeakMap();

/**
 * @param {string} name A tag and its classes, such as `button.primary`.
 * @param {Properties} [properties]
 * @param {...(Child | Child[])} children
 * @returns {Shape}
 */
export function h(name, properties = {}, ...children) {
  const [tag = "div", ...classes] = name.split(".");
  const all = [...classes, properties.class].filter(Boolean).join(" ");
  return { tag, properties: { ...properties, class: all || null }, children: children.flat() };
}

/**
 * Changes as little as it can, and leaves alone what the user has focused, selected or typed.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, children) {
  const unclaimed = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.identity, node]));
  const nodes = children.flatMap((child, position) => {
    if (!child) return [];
    const isText = typeof child === "string";
    const identity = isText ? `text ${position}` : `${child.tag} ${child.properties.key ?? `#${position}`}`;
    const node = unclaimed.get(identity) ?? create(parent, child);
    unclaimed.delete(identity);
    if (!isText && node instanceof Element) update(node, child);
    else if (isText && node.nodeValue !== child && !isSelected(node)) node.nodeValue = child;
    drawn.set(node, { identity, properties: isText ? {} : child.properties });
    return [node];
  });
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes].filter((node) => !wanted.has(node))) {
    if (node instanceof Element && node.hasAttribute("data-lingers") && isInUse(node)) nodes.push(node);
    else node.remove();
  }
  /** @type {Node | null} */
  let previous = null;
  // From the first, since a `select` chooses the option that it is given first.
  for (const node of nodes) {
    // Moving a node would drop its focus, so the others move around it.
    const stays = node.parentNode === parent && (node.previousSibling === previous || isInUse(node));
    if (!stays) parent.insertBefore(node, previous ? previous.nextSibling : parent.firstChild);
    previous = node;
  }
}

/**
 * @param {Element} parent
 * @param {Shape | string} child
 * @returns {ChildNode}
 */
function create(parent, child) {
  if (typeof child === "string") return document.createTextNode(child);
  const isDrawing = child.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

/**
 * @param {Element} element
 * @param {Shape} shape
 */
function update(element, { properties, children }) {
  const before = drawn.get(element)?.properties ?? {};
  for (const name of Object.keys({ ...before, ...properties })) {
    const value = properties[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) Reflect.set(element, name, typeof value === "function" ? value : null);
    else if (name.startsWith("--") && element instanceof HTMLElement) element.style.setProperty(name, String(value));
    else if (value === null || value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  patch(element, children);
}

/** @param {Node} node */
function isSelected(node) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(node, true);
}

/** @param {Node} node */
function isInUse(node) {
  return node.contains(document.activeElement) || isSelected(node);
}

/**
 * A form's `onsubmit`.
 * @param {(values: Record<string, string>) => unknown} receive
 */
export function submitted(receive) {
  return (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const entries = [...new FormData(/** @type {HTMLFormElement} */ (event.target))];
    receive(Object.fromEntries(entries.map(([name, value]) => [name, String(value)])));
  };
}

/**
 * A field's `oninput`.
 * @param {(text: string) => unknown} receive
 */
export function typed(receive) {
  return (/** @type {Event} */ event) => receive(/** @type {HTMLInputElement} */ (event.target).value);
}

const REDRAW = "tidegate-redraw";

/** Says that something which the page shows has changed. */
export function redraw() {
  dispatchEvent(new Event(REDRAW));
}

/** @param {() => void} draw */
export function onRedraw(draw) {
  addEventListener(REDRAW, draw);
}
