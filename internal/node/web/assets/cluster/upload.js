// This module has the panels that upload a dataset or an ONNX model. Their fields belong to no form, so a job's form
// neither reads them nor acts on Enter in them.

/** @import { Dataset, Model } from "../api" */
/** @import { Child } from "../kit/dom.js" */
/** @import { Setting } from "./spec.js" */
import { fetchJSON, uploadMessageOf } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { capitalize } from "../kit/format.js";
import { field, footnote, notice } from "../kit/parts.js";
import { controlFor } from "./settings.js";
import { messageFrom } from "./spec.js";

/**
 * Makes a dataset's name of a file's name, without its extensions or any character that a name may not have.
 * @param {string} filename
 */
export function datasetNameOf(filename) {
  const stem = filename.replace(/\.(gz|bz2|xz|zst)$/i, "").replace(/\.[a-z][a-z0-9]{0,6}$/i, "");
  const plain = stem.normalize("NFKD").replace(/\p{M}/gu, "");
  return (
    plain
      .replace(/[^\w.-]+/g, "-")
      .replace(/^[-_.]+/, "")
      .slice(0, 64)
      .replace(/-+$/, "") || "data"
  );
}

/**
 * Returns the options that a refusal names. An option whose name is a common word counts only if the refusal tells
 * the reader to use it, or starts with it.
 * @param {string} refusal
 * @param {string[]} names
 */
export function optionsNamedIn(refusal, names) {
  const unquoted = refusal.replace(/"[^"]*"/g, "");
  const isCommon = (/** @type {string} */ name) => ["file", "text", "test", "image", "header"].includes(name);
  const before = (/** @type {string} */ name) => (isCommon(name) ? "(^|\\b(set|with|or|and|in|option) )" : "\\b");
  return names.filter((name) => new RegExp(`${before(name)}${name}\\b`).test(unquoted));
}

/**
 * Returns a panel in which the visitor chooses one file, and which calls send to upload it.
 * @param {object} panel
 * @param {"dataset" | "model"} panel.kind
 * @param {string} panel.hint
 * @param {() => void} panel.chosen is called when a file is chosen
 * @param {(file: File) => Promise<Child>} panel.send returns what to say afterwards
 * @param {Child} [panel.fields]
 */
function uploader({ kind, hint, chosen, send, fields }) {
  const [input, status] = [h("input", { type: "file" }), h("div", { class: "stack", role: "status" })];
  const upload = async () => {
    const file = input.files?.[0];
    if (button.ariaBusy) return;
    show(status, file ? footnote("Uploading and reading…") : notice("Choose a file first."));
    if (!file) return;
    button.ariaBusy = "true";
    show(status, await send(file).catch((error) => h("p", "notice bad", uploadMessageOf(error))));
    button.ariaBusy = null;
  };
  const button = h("button", { type: "button", "aria-label": `Upload the ${kind}`, onclick: upload }, "Upload");
  const element = h(
    "details",
    "",
    h("summary", "", kind === "model" ? "Upload an ONNX model" : "Upload a dataset"),
    h("div", "stack", field(`${kind}-file`, "File", input, hint), fields, h("div", "row", button), status),
  );
  for (const control of element.querySelectorAll("[name]")) control.setAttribute("form", "none");
  element.addEventListener("input", (event) => event.stopPropagation());
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.target instanceof HTMLInputElement) || event.target === input) return;
    event.preventDefault();
    upload();
  });
  input.onchange = () => {
    show(status);
    if (input.files?.[0]) chosen();
  };
  return { element, input };
}

/**
 * A Source says from which file, and with which options, a dataset was read. It has the fields of a job file's dataset.
 * @typedef {{source: string}} Source
 */

/**
 * Returns the source of a dataset that was uploaded from this browser, or undefined.
 * @param {string} account
 * @param {string} hash
 * @returns {Source | undefined}
 */
export const sourceOf = (account, hash) =>
  JSON.parse(localStorage.getItem(`source ${account} ${hash}`) ?? "null") ?? undefined;

/**
 * Returns the panel that uploads a dataset. A few options are in view, and a refusal brings out those that it names.
 * @param {object} panel
 * @param {string} panel.account
 * @param {Setting[]} panel.options
 * @param {() => string} panel.base returns the hash of the pretrained model for which the file is read, or ""
 * @param {(name: string) => boolean} panel.exists
 * @param {() => void} panel.chosen
 * @param {(dataset: Dataset) => Promise<void>} panel.added
 */
export function datasetUploader({ account, options, base, exists, chosen, added }) {
  const nameInput = h("input", { autocomplete: "off", spellcheck: "false" });
  const controls = new Map(options.map((option) => [option.name, controlFor(option)]));
  const fields = options.map(({ name, help }) =>
    field(`option-${name}`, name, /** @type {HTMLElement} */ (controls.get(name)), capitalize(help)),
  );
  const valuesNow = () => Object.fromEntries([...controls].map(([name, control]) => [name, control.value]));
  const all = h("input", { type: "checkbox" });
  let named = /** @type {string[]} */ ([]);
  let lastFilename = "";
  const arrange = () => {
    const mayHoldImages = /\.(zip|tar|tgz|tar\.\w+|parquet|npz)$/i.test(lastFilename);
    const [values, inView] = [valuesNow(), ["label", "validation", mayHoldImages && "resize", ...named]];
    for (const [i, { name }] of options.entries())
      fields[i].hidden = !all.checked && !values[name] && !inView.includes(name);
  };
  all.onchange = arrange;

  const send = async (/** @type {File} */ file) => {
    const name = nameInput.value.trim() || datasetNameOf(file.name);
    const replace = exists(name);
    if (replace && !confirm(`Replace the dataset ${name}? Jobs that use it keep their own copy.`))
      return footnote("Nothing was uploaded. Give the dataset another name to keep both.");
    try {
      const given = messageFrom(valuesNow(), options);
      const query = new URLSearchParams({ filename: file.name, options: JSON.stringify(given), base: base() });
      if (replace) query.set("replace", "true");
      const { dataset, notes } = /** @type {{dataset: Dataset, notes: string[]}} */ (
        await fetchJSON(`datasets/${encodeURIComponent(name)}?${query}`, { method: "PUT", body: file })
      );
      localStorage.setItem(
        `source ${account} ${dataset.content_hash}`,
        JSON.stringify({ source: file.name, ...given }),
      );
      await added(dataset);
      return [footnote(`Added as ${name}.`), notes.map((note) => footnote(note))];
    } catch (error) {
      named = [...named, ...optionsNamedIn(uploadMessageOf(error), [...controls.keys()])];
      arrange();
      throw error;
    }
  };
  const { element, input } = uploader({
    kind: "dataset",
    hint: "Chats, a table, a text, NumPy arrays, or an archive of images, of up to 512 MiB",
    send,
    chosen: () => {
      const filename = input.files?.[0].name ?? "";
      if (lastFilename && filename !== lastFilename) {
        // What was set for one file would be refused for the next, or worse, applied to it.
        for (const control of [nameInput, ...controls.values()]) control.value = "";
        named = [];
      }
      lastFilename = filename;
      arrange();
      nameInput.placeholder = datasetNameOf(filename);
      chosen();
    },
    fields: [
      h("div", "fields paths", field("dataset-name", "Name", nameInput, "Of the dataset"), fields),
      h("label", "check", all, "Show every option for reading the file"),
    ],
  });
  arrange();
  return element;
}

/**
 * Returns the panel that uploads an ONNX model.
 * @param {() => void} chosen
 * @param {(model: Model) => Promise<void>} added
 */
export function modelUploader(chosen, added) {
  const send = async (/** @type {File} */ file) => {
    const { model } = /** @type {{model: Model}} */ (
      await fetchJSON(`models/${encodeURIComponent(file.name)}`, { method: "PUT", body: file })
    );
    await added(model);
    return [footnote("Added."), model.warnings.map((warning) => notice(warning))];
  };
  return uploader({ kind: "model", hint: "One .onnx file with its weights inside", chosen, send }).element;
}
