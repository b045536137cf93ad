/** @import { Attributes, Child } from "./dom.js" */
import { messageOf } from "./api.js";
import { h } from "./dom.js";
import { exactly, roughly, sentence } from "./format.js";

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
 * @param {string} text
 * @param {string} [tone]
 */
export const notice = (text, tone = "") => text && h("p", `notice ${tone}`, sentence(text));

/** @param {Child[]} children */
export const aside = (...children) => h("p", "soft small", ...children);

/** @param {string | bigint} piconero */
export const money = (piconero) => h("span", { title: exactly(piconero) }, roughly(piconero));

/** @param {number} share */
export const meter = (share) => h("div", "meter", h("div", { style: `width: ${(100 * Math.min(share, 1)).toFixed(1)}%` }));

/** @param {([string, Child, Child?] | false)[]} list of a label, a figure and a remark */
export function tiles(...list) {
  return h(
    "dl",
    "tiles",
    list.map((t) => t && h("div", "", h("dt", "", t[0]), h("dd", "", t[1], h("small", "", t[2])))),
  );
}

/** @param {[string, Child][]} list of which those without a value are left out */
export const facts = (...list) =>
  h(
    "dl",
    "facts",
    list.map(([label, value]) => value && [h("dt", "", label), h("dd", "", value)]),
  );

/**
 * @template T
 * @param {T[]} rows
 * @param {string} otherwise what to say if there are none
 * @param {([string, (row: T) => Child, string?] | false)[]} columns a heading, a cell, and the classes of both
 */
export function table(rows, otherwise, ...columns) {
  if (rows.length === 0) return h("p", "soft", otherwise);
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
  return h("div", "scroll", h("table", "", h("thead", "", head), h("tbody", "", body)));
}

/** @param {string} text */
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
 * @param {string} name
 * @param {string} text
 */
export function save(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/**
 * A field's name is the path by which an error names it.
 * @param {string} name
 * @param {string} label
 * @param {Attributes | HTMLElement} control an input's attributes, or another element
 * @param {string} [hint]
 * @param {string} [classes]
 */
export function field(name, label, control, hint = "", classes = "") {
  const input = control instanceof HTMLElement ? control : h("input", { autocomplete: "off", spellcheck: "false", ...control });
  for (const [key, value] of Object.entries({ name, id: name, "aria-describedby": `${name}-hint` })) input.setAttribute(key, value);
  return h(
    "div",
    `field ${classes}`,
    h("label", { for: name }, label),
    input,
    h("span", { id: `${name}-hint`, class: "soft", "data-hint": hint, "aria-live": "polite" }, hint),
  );
}

/** @param {[string, string][]} choices of a value and its label */
export const options = (...choices) => choices.map(([value, label]) => h("option", { value }, label));

/**
 * Puts an error beside the field that it names, and clears all others. It returns what it had no field for.
 * @param {Element} form
 * @param {unknown} [error]
 */
export function blame(form, error) {
  const message = error ? messageOf(error) : "";
  const [, path = "", problem = ""] = /^([\w.]+): (.*)$/s.exec(message) ?? [];
  const controls = [...form.querySelectorAll(".field:not([hidden]) > [name]")];
  const culprit = controls.filter((c) => `${path}.`.startsWith(`${c.id}.`)).sort((a, b) => b.id.length - a.id.length)[0];
  for (const control of form.querySelectorAll(".field > [name]")) {
    const hint = /** @type {HTMLElement} */ (control.nextElementSibling);
    control.setAttribute("aria-invalid", String(control === culprit));
    hint.className = control === culprit ? "bad" : "soft";
    hint.textContent = control === culprit ? sentence(problem.replace(/^(is|must|needs|makes|has|comes|takes) /, "it $1 ")) : (hint.dataset.hint ?? "");
  }
  culprit?.closest("details")?.setAttribute("open", "");
  return culprit ? "" : message;
}

/**
 * Returns a form that runs act when it is sent, once at a time, and shows its error or what it returns.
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
      blame(element);
      outcome.replaceChildren(...(said ? [aside(said)] : []));
    } catch (error) {
      outcome.replaceChildren(...[notice(blame(element, error), "bad")].filter(Boolean));
      /** @type {HTMLElement | null} */ (element.querySelector("[aria-invalid=true]"))?.focus();
    }
    element.ariaBusy = null;
  };
  return element;
}

/** @param {HTMLFormElement} form */
export const valuesOf = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, typeof value === "string" ? value : ""]));

export const brand = () => h("a", { class: "brand", href: "#/" }, h("img", { src: "/assets/kit/icon.svg", alt: "", width: 26, height: 26 }), "Assay");

/** Returns the switch between light and dark, and applies what was last chosen. */
export function themeButton() {
  const root = document.documentElement;
  const isDark = () => (root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  const label = () => (isDark() ? "Light" : "Dark");
  root.dataset.theme = localStorage.getItem("theme") ?? "";
  const toggle = (/** @type {Event} */ { target }) => {
    root.dataset.theme = isDark() ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
    /** @type {Node} */ (target).textContent = label();
  };
  return h("button", { type: "button", class: "quiet", title: "Change the theme", onclick: toggle }, label());
}
