// Describing elements, and changing the page to match. A string only ever becomes a text node or an attribute's value,
// so nothing from a znode is read as markup.

/**
 * A description of one element. It never changes, so an element that was drawn from the same object is still right.
 * @typedef {object} View
 * @property {string} tag
 * @property {Record<string, string | undefined>} attributes `data-key` tells it from its siblings; else its position does.
 * @property {Child[]} children
 */

/** @typedef {View | string | null | undefined | false} Child All but a view or a string stand for nothing. */

/** These characters would reverse the text that follows them. */
const DIRECTION_CONTROLS = /[\u202a-\u202e\u2066-\u2069]/g;

/** @type {WeakMap<Node, {key: string, view: View | string}>} */
const drawnFrom = new WeakMap();

/**
 * @param {string} tag
 * @param {string | View["attributes"]} attributes A string is the class.
 * @param {Child[]} children
 * @returns {View}
 */
export function element(tag, attributes, ...children) {
  return { tag, attributes: typeof attributes === "string" ? { class: attributes } : attributes, children };
}

/**
 * @param {string} key
 * @param {View} view
 * @returns {View}
 */
export function keyed(key, view) {
  return { ...view, attributes: { ...view.attributes, "data-key": key } };
}

/**
 * Names each character that would change the direction of the text, in place of obeying it.
 * @param {string} text
 */
export function legible(text) {
  return text.replace(DIRECTION_CONTROLS, (control) => `<U+${control.charCodeAt(0).toString(16).toUpperCase()}>`);
}

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * Changes only what differs, so that a click, the focus, selected text and an open fold all outlast an update.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, children) {
  /** @type {Map<string | undefined, ChildNode>} */
  const present = new Map();
  for (const node of parent.childNodes) present.set(drawnFrom.get(node)?.key, node);
  const wanted = [];
  for (const [position, view] of children.entries()) {
    if (!view) continue;
    const key = typeof view === "string" ? `text ${position}` : `${view.tag} ${view.attributes["data-key"] ?? `#${position}`}`;
    const node = present.get(key) ?? (typeof view === "string" ? document.createTextNode("") : document.createElement(view.tag));
    present.delete(key);
    update(node, view);
    drawnFrom.set(node, { key, view });
    wanted.push(node);
  }
  arrange(parent, wanted);
}

/**
 * @param {ChildNode} node
 * @param {View | string} view
 */
function update(node, view) {
  const before = drawnFrom.get(node)?.view;
  if (before === view) return;
  if (typeof view === "string") {
    node.textContent = legible(view);
    return;
  }
  const target = /** @type {Element} */ (node);
  const attributes = typeof before === "object" ? before.attributes : {};
  for (const name of Object.keys({ ...attributes, ...view.attributes })) {
    const value = view.attributes[name];
    if (value === attributes[name]) continue;
    if (value === undefined) target.removeAttribute(name);
    else target.setAttribute(name, legible(value));
  }
  render(target, view.children);
}

/**
 * @param {Element} parent
 * @param {ChildNode[]} wanted
 */
function arrange(parent, wanted) {
  const staying = new Set(wanted);
  for (const node of [...parent.childNodes]) {
    if (!staying.has(node)) node.remove();
  }
  let next = parent.firstChild;
  for (const node of wanted) {
    // A node that moves loses the focus and the selection, so those before it move instead.
    while (next && next !== node && isInUse(node)) {
      const passed = next;
      next = next.nextSibling;
      passed.remove();
    }
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} node */
function isInUse(node) {
  if (!node.isConnected) return false;
  return node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);
}
