// This module builds and updates DOM nodes. The pages never parse markup, so no text from anyone can become code.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | (Leaf | Leaf[])[])[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

const handlers = ["onclick", "oninput", "onchange", "onsubmit"];

/**
 * Flattens children into a list of nodes. Strings and numbers become text, and false and empty values are dropped.
 * @param {Child[]} children
 */
const nodes = (children) =>
  children.flat(3).flatMap((c) => (c || c === 0 ? [c instanceof Node ? c : new Text(String(c))] : []));

/**
 * Gives an element its attributes and children, and returns it. A function among the attributes is an event handler.
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (name === "style") element.style.cssText = String(value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Returns a new HTML element.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes | string} attributes the attributes, or only the element's classes as a string
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(
    document.createElement(tag),
    typeof attributes === "string" ? { class: attributes || undefined } : attributes,
    children,
  );
}

/**
 * Returns a new SVG element.
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Node | undefined} node */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * Updates an element's children to match the given children. It changes only what differs, so that focus, selection and
 * scrolling survive a refresh. A child with a data-key only ever takes the place of the child that has the same key.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  const wanted = nodes(children);
  for (const [i, next] of wanted.entries()) {
    const old = parent.childNodes[i];
    if (keyOf(next) && keyOf(next) !== keyOf(old)) {
      const same = [...parent.childNodes].slice(i).find((node) => keyOf(node) === keyOf(next));
      parent.insertBefore(same ?? next, old ?? null);
      if (same instanceof Element && next instanceof Element) updateElement(same, next);
    } else if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old instanceof Element && next instanceof Element) updateElement(old, next);
    else if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * Updates the element old in place to match next. An opened details element stays open, and a busy button stays busy.
 * @param {Element} old
 * @param {Element} next
 */
function updateElement(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== "open" && !(name === "aria-busy" && old instanceof HTMLButtonElement))
      old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style" && old instanceof HTMLElement) old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  if (old instanceof HTMLInputElement && old.type === "checkbox") old.checked = next.hasAttribute("checked");
  for (const name of handlers) Reflect.set(old, name, Reflect.get(next, name));
  show(old, ...next.childNodes);
}

/**
 * Returns the element that a selector matches, which must be an element that every page's index.html has.
 * @param {string} selector
 */
export const pageElement = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
