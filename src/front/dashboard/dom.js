// Building elements. A string only ever becomes a text node, so nothing from a znode is read as markup.

/** @typedef {Node | string | null | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child !== null && child !== false));
  return made;
}

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * Hides the element if the text is empty.
 * @param {string} id
 * @param {string} text
 */
export function setText(id, text) {
  const target = byId(id);
  if (target.textContent !== text) target.textContent = text;
  target.hidden = text === "";
}

/**
 * Leaves in place each child that is already right, so that an update keeps the focus and the selected text.
 * @param {string} id
 * @param {Element[]} wanted
 */
export function setChildren(id, wanted) {
  const parent = byId(id);
  const present = [...parent.children];
  const children = wanted.map((child, at) => (!child.parentNode && present[at]?.isEqualNode(child) ? present[at] : child));
  const staying = new Set(children);
  for (const child of present) {
    if (!staying.has(child)) child.remove();
  }
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * Draws each object once. The model replaces an object that changes.
 * @template {object} T
 * @param {(value: T) => Element} draw
 * @returns {(value: T) => Element}
 */
export function remembered(draw) {
  /** @type {WeakMap<T, Element>} */
  const drawn = new WeakMap();
  return (value) => {
    const made = drawn.get(value) ?? draw(value);
    drawn.set(value, made);
    return made;
  };
}
