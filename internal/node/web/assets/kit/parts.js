// This module has the building blocks that all pages share: cards, tables, forms and the header's controls.

/** @import { Attributes, Child } from "./dom.js" */
import { lacksSubject, messageOf, violationOf } from "./api.js";
import { h } from "./dom.js";
import { capitalize, exactXMR, roundedXMR } from "./format.js";

/**
 * @param {string} title
 * @param {Child[]} children
 */
export const card = (title, ...children) => h("section", "card", h("h2", "", title), ...children);

/**
 * @param {Child} text
 * @param {string} [tone]
 */
export const badge = (text, tone = "") => h("span", `badge ${tone}`, text);

/**
 * Returns a paragraph that draws attention to text, or "" if the text is empty.
 * @param {string} text
 * @param {string} [tone]
 */
export const notice = (text, tone = "") => text && h("p", `notice ${tone}`, capitalize(text));

/** @param {Child[]} children */
export const footnote = (...children) => h("p", "soft small", ...children);

/**
 * Shows an amount of XMR rounded, with the exact amount as a tooltip.
 * @param {string | bigint} piconero
 */
export const money = (piconero) => h("span", { title: exactXMR(piconero) }, roundedXMR(piconero));

/**
 * Returns a progress bar that is filled to a share from 0 to 1.
 * @param {number} share
 */
export const meter = (share) =>
  h("div", "meter", h("div", { style: `width: ${(100 * Math.min(share, 1)).toFixed(1)}%` }));

/**
 * Returns a row of tiles, each of which shows one large figure.
 * @param {([string, Child, Child?] | false)[]} list each a label, a figure and a remark, or false for no tile
 */
export function tiles(...list) {
  return h(
    "dl",
    "tiles",
    list.map((t) => t && h("div", "", h("dt", "", t[0]), h("dd", "", t[1], h("small", "", t[2])))),
  );
}

/**
 * Returns a list of labels with their values. A label whose value is empty is left out.
 * @param {[string, Child][]} list
 */
export const facts = (...list) =>
  h(
    "dl",
    "facts",
    list.map(([label, value]) => value && [h("dt", "", label), h("dd", "", value)]),
  );

/**
 * Returns a table with a line for each row. A column that is given as false is left out.
 * @template T
 * @param {T[]} rows
 * @param {string} emptyText the text to show in place of a table without rows
 * @param {([Child, (row: T) => Child, string?] | false)[]} columns each a heading, a row's cell, and CSS classes
 */
export function table(rows, emptyText, ...columns) {
  if (rows.length === 0) return h("p", "soft", emptyText);
  const shown = columns.filter((c) => c !== false);
  const head = h(
    "tr",
    "",
    shown.map(([heading, , classes]) => h("th", { class: classes, scope: "col" }, heading)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      "",
      shown.map(([, cell, classes = ""]) => h("td", classes, cell(row))),
    ),
  );
  return h("div", { class: "scroll", tabindex: 0 }, h("table", "", h("thead", "", head), h("tbody", "", body)));
}

/**
 * Shows text with a button that copies it. If the browser denies the clipboard, the button only selects the text.
 * @param {string} text
 */
export function copyable(text) {
  const copy = async (/** @type {Event} */ { target }) => {
    if (!(target instanceof HTMLElement) || !target.previousSibling) return;
    getSelection()?.selectAllChildren(target.previousSibling);
    target.textContent = await navigator.clipboard.writeText(text).then(
      () => "Copied",
      () => "Selected",
    );
  };
  return h("div", "copy", h("pre", "", text), h("button", { type: "button", onclick: copy }, "Copy"));
}

/**
 * Makes the browser save text as a file with the given name.
 * @param {string} name
 * @param {string} text
 */
export function save(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/**
 * Returns a form's control with its label and hint. The name must be the path by which the API's errors name the field.
 * @param {string} name
 * @param {string} label
 * @param {Attributes | HTMLElement} control an input's attributes, or another element
 * @param {string} [hint]
 * @param {string} [classes]
 */
export function field(name, label, control, hint = "", classes = "") {
  const input =
    control instanceof HTMLElement ? control : h("input", { autocomplete: "off", spellcheck: "false", ...control });
  for (const [key, value] of Object.entries({ name, id: name, "aria-describedby": `${name}-hint` }))
    input.setAttribute(key, value);
  return h(
    "div",
    `field ${classes}`,
    h("label", { for: name }, label),
    input,
    h("span", { id: `${name}-hint`, class: "soft", "data-hint": hint, "aria-live": "polite" }, hint),
  );
}

/** @param {[string, string][]} choices each a value and its label */
export const options = (...choices) => choices.map(([value, label]) => h("option", { value }, label));

/**
 * Returns the name of the field that gets an error about a path. That is the longest name that is the path or a parent
 * of it.
 * @param {string} path
 * @param {string[]} names
 * @returns {string | undefined}
 */
export const fieldFor = (path, names) =>
  names.filter((name) => `${path}.`.startsWith(`${name}.`)).sort((a, b) => b.length - a.length)[0];

/**
 * Shows an error beside the form's field that the error is about, and clears the errors of all other fields. It returns
 * the error's message if no visible field fits, and otherwise "".
 * @param {Element} form
 * @param {unknown} [error]
 */
export function showFieldError(form, error) {
  const { field: path = "", description = "" } = violationOf(error) ?? {};
  const visible = [...form.querySelectorAll(".field:not([hidden]) > [name]")];
  const name = fieldFor(
    path,
    visible.map((control) => control.id),
  );
  const culprit = visible.find((control) => control.id === name);
  for (const control of form.querySelectorAll(".field > [name]")) {
    const hint = /** @type {HTMLElement} */ (control.nextElementSibling);
    control.setAttribute("aria-invalid", String(control === culprit));
    hint.className = control === culprit ? "bad" : "soft";
    hint.textContent = control === culprit ? withSubject(description) : (hint.dataset.hint ?? "");
  }
  culprit?.closest("details")?.setAttribute("open", "");
  return culprit || !error ? "" : messageOf(error);
}

/**
 * Makes a sentence of a field's problem, such as "It must be positive" of "must be positive". This only affects the
 * wording, and a description that starts with any other word is shown as it is.
 * @param {string} description
 */
const withSubject = (description) => capitalize(lacksSubject(description) ? `it ${description}` : description);

/**
 * Returns a form that calls act with its values when it is submitted, and ignores submissions while act is running. The
 * form then shows the text that act returns, or the error that act throws.
 * @param {(values: Record<string, string>) => Promise<string | undefined>} act
 * @param {Child[]} children
 */
export function form(act, ...children) {
  const outcome = h("div", { class: "stack", role: "status" });
  const element = h("form", { class: "stack", novalidate: true }, ...children, outcome);
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      const said = await act(valuesOf(element));
      showFieldError(element);
      outcome.replaceChildren(...(said ? [footnote(said)] : []));
    } catch (error) {
      outcome.replaceChildren(...[notice(showFieldError(element, error), "bad")].filter(Boolean));
      /** @type {HTMLElement | null} */ (element.querySelector("[aria-invalid=true]"))?.focus();
    }
    element.ariaBusy = null;
  };
  return element;
}

/**
 * Returns the text in each of a form's controls, by name. A file input gives "".
 * @param {HTMLFormElement} form
 */
export const valuesOf = (form) =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, typeof value === "string" ? value : ""]));

export const brand = () =>
  h(
    "a",
    { class: "brand", href: "#/" },
    h("img", { src: "/assets/kit/icon.svg", alt: "", width: 26, height: 26 }),
    "Assay",
  );

/** Returns the button that switches between the light and dark themes, and applies the theme that was last chosen. */
export function themeButton() {
  const root = document.documentElement;
  const isDark = () =>
    (root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  const label = () => (isDark() ? "Light" : "Dark");
  root.dataset.theme = localStorage.getItem("theme") ?? "";
  const toggle = (/** @type {Event} */ { target }) => {
    root.dataset.theme = isDark() ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
    /** @type {Node} */ (target).textContent = label();
  };
  return h("button", { type: "button", class: "quiet", title: "Change the theme", onclick: toggle }, label());
}
