// This module has the fields of the form for a new job. The coordinator lists the settings, so the form has a field for
// each one. The common settings get a label and a place here, and the others go by their paths in the job spec.

/** @import { Setting, Values } from "./spec.js" */
import { h } from "../kit/dom.js";
import { field, options } from "../kit/parts.js";
import { applies } from "./spec.js";

/** @typedef {Record<string, [string, string?]>} Labels each setting's label and hint, by the setting's name */

/** @type {Labels} */
export const modelLabels = {
  "model.mlp.hidden": ["Hidden layers", "Their widths"],
  "model.cnn.channels": ["Channels", "Of each convolution"],
  "model.cnn.hidden": ["Hidden layers", "Their widths"],
  "model.resnet.depth": ["Depth", "18, 34 or 50"],
  "model.resnet.width": ["Width"],
  "model.gpt.layers": ["Layers"],
  "model.gpt.heads": ["Heads"],
  "model.gpt.width": ["Width"],
  "model.lora": ["What trains"],
  "model.lora.rank": ["Rank", "Of the adapter"],
};

/** @type {Labels} */
export const dataLabels = {
  workers: ["Who may see the data and the model", "A worker sees the model, and the rows that it trains on."],
};

/** @type {Labels} */
export const trainingLabels = {
  name: ["Name"],
  tags: ["Tags", "With commas between"],
  rounds: ["Rounds", "Steps of the model"],
  epochs: ["Or epochs", "Passes over the data"],
  slots: ["Slots", "Trainers side by side"],
  batch_size: ["Batch size", "Rows for each slot"],
  optimizer: ["Optimizer"],
  "optimizer.adam.lr": ["Learning rate"],
  "optimizer.adamw.lr": ["Learning rate"],
  "optimizer.sgd.lr": ["Learning rate"],
  "optimizer.sgd.momentum": ["Momentum"],
};

/** @type {Labels} */
export const furtherLabels = {
  budget: ["Budget, in XMR", "The quote, if empty"],
  audit_rate: ["Audit rate", "The share that is recomputed"],
  aggregation: ["Aggregation"],
  schedule: ["Schedule", "Constant or step can be extended"],
  keep: ["Model to keep", "The best needs validation rows"],
  patience: ["Patience", "Validations without a gain"],
  seed: ["Seed"],
  "local.steps": ["Local steps", "Their optimizer is local.optimizer"],
  encoding: ["Encoding", "Of the updates"],
  bucket_size: ["Bucket size", "For relays"],
};

/** @type {Record<string, string>} the words for those choices that are not shown as a job file spells them */
const choiceWords = { invited: "Invited workers", anyone: "Anyone", adam: "Adam", adamw: "AdamW", sgd: "SGD" };

/**
 * Returns the control for a setting, which is empty.
 * @param {Setting} setting
 */
export function controlFor({ name, type, list, choices }) {
  if (name === "model.lora") return h("select", {}, options(["", "All weights"], ["on", "LoRA adapter"]));
  const words = type === "boolean" ? ["true", "false"] : type === "section" ? ["on"] : choices;
  if (words.length === 0) {
    return h("input", { autocomplete: "off", spellcheck: "false", inputmode: type === "whole" && !list && "numeric" });
  }
  const listed = words.map((value) => h("option", { value }, choiceWords[value] ?? value));
  return h("select", {}, h("option", { value: "", "data-default": true }, "Default"), listed);
}

/**
 * Returns the fields of those settings that have labels.
 * @param {Setting[]} settings
 * @param {Labels} labels
 */
export const labelledFields = (settings, labels) =>
  h(
    "div",
    "fields",
    Object.entries(labels).flatMap(([name, [label, hint]]) =>
      settings
        .filter((s) => s.name === name)
        .map((s) => field(name, label, controlFor(s), hint, name in dataLabels ? "wide" : "")),
    ),
  );

/**
 * Returns the fields of all settings that have no label, apart from the model's kind.
 * @param {Setting[]} settings
 */
export function otherFields(settings) {
  const labelled = { model: [], ...modelLabels, ...dataLabels, ...trainingLabels, ...furtherLabels };
  const others = settings.filter((s) => !(s.name in labelled));
  return h(
    "div",
    "fields paths",
    others.map((s) => field(s.name, s.name, controlFor(s))),
  );
}

/**
 * Returns the control with this name in a form.
 * @param {HTMLFormElement} form
 * @param {string} name
 */
export const controlOf = (form, name) =>
  /** @type {HTMLInputElement | HTMLSelectElement} */ (form.elements.namedItem(name));

/**
 * Shows each default in its empty field. It hides and empties the fields that do not apply to the chosen kinds, so that
 * no value that the visitor cannot see takes part in the job.
 * @param {HTMLFormElement} form
 * @param {Setting[]} settings
 * @param {Values} defaults the settings of the latest quote, with its defaults
 */
export function arrangeFields(form, settings, defaults) {
  const textOf = (/** @type {string} */ name) => controlOf(form, name).value;
  const kindOf = (/** @type {string} */ choice) => textOf(choice).split(":")[0] || (defaults[choice] ?? "");
  for (const { name } of settings.filter((s) => s.name !== "model")) {
    const control = controlOf(form, name);
    const lacksBase = name.startsWith("model.lora") && kindOf("model") !== "pretrained";
    const lacksAdapter = name.startsWith("model.lora.") && !textOf("model.lora");
    const hidden = lacksBase || lacksAdapter || !applies(name, settings, kindOf);
    /** @type {HTMLElement} */ (control.parentElement).hidden = hidden;
    if (hidden) control.value = "";
    // A quote says what the default is only while the field is empty.
    const usual = control.value ? "" : (defaults[name] ?? "");
    if (control instanceof HTMLInputElement) control.placeholder = usual;
    control
      .querySelector("[data-default]")
      ?.replaceChildren(usual ? `${choiceWords[usual] ?? usual} (default)` : "Default");
  }
}

/**
 * Makes each kind's choice name that kind, if the visitor has given one of its settings a value. The value then stays
 * in force although the default kind changes.
 * @param {HTMLFormElement} form
 * @param {Setting[]} settings
 * @param {string} name the setting that has a value
 */
export function chooseKindsOf(form, settings, name) {
  for (const { name: choice, choices } of settings.filter((s) => s.type === "choice" && s.name !== "model")) {
    const kind = choices.find((kind) => name.startsWith(`${choice}.${kind}.`));
    if (kind) controlOf(form, choice).value = kind;
  }
}
