// This module turns the values of the form for a new job into a job spec, a job spec into such values, and a job spec
// into the text of a job file. Each value is a text, and is named by its path in the spec.

/** @import { JobSpec } from "../api" */
import { fieldError } from "../kit/api.js";

/**
 * A Setting is one field of a job spec, or one option for reading a file, as GET /api/settings lists it. A choice is
 * a message that has one of several kinds, and a section is a message that may be absent.
 * @typedef {object} Setting
 * @property {string} name
 * @property {"text" | "whole" | "long" | "real" | "boolean" | "choice" | "section"} type
 * @property {boolean} list
 * @property {string[]} choices
 * @property {string} help
 */
/** @typedef {Record<string, string>} Values */

/**
 * Splits a list of names at its commas. A name in double quotes may hold commas.
 * @param {string} text
 */
const namesIn = (text) =>
  [...text.matchAll(/\s*(?:"((?:[^"]|"")*)"\s*(?:,|$)|([^,]+),?)/g)]
    .map(([, quoted, plain]) => quoted?.replaceAll('""', '"') ?? plain.trim())
    .filter(Boolean);

/**
 * Returns the value that a visitor means by a text, or undefined for an empty text. It throws a fieldError for a text
 * that is malformed.
 * @param {Setting} setting
 * @param {string} typed
 * @returns {unknown}
 */
export function parseSetting({ name, type, list }, typed) {
  const text = typed.trim();
  if (!text) return undefined;
  if (type === "section") return {};
  if (type === "choice") return { [text]: {} };
  if (type === "boolean") return text === "true";
  if (type === "text") return list ? namesIn(text) : text;
  const items = list ? text.split(/[\s,]+/) : [text];
  if (type === "real") {
    if (!items.every((item) => /^-?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?$/i.test(item)))
      throw fieldError(name, list ? "must be numbers, such as 0.9, 0.999" : "must be a number, such as 0.003");
  } else if (!items.every((item) => /^\d+$/.test(item) && BigInt(item) < 2n ** (type === "long" ? 64n : 32n))) {
    throw fieldError(name, list ? "must be whole numbers, such as 128, 64" : "must be a whole number");
  }
  const numbers = items.map((item) => (type === "long" && !Number.isSafeInteger(Number(item)) ? item : Number(item)));
  return list ? numbers : numbers[0];
}

/**
 * Reports whether a setting applies, which it does unless it belongs to a kind that is not the chosen one.
 * @param {string} name
 * @param {Setting[]} settings
 * @param {(choice: string) => string | undefined} kindOf returns the chosen kind, or undefined to allow every kind
 */
export const applies = (name, settings, kindOf) =>
  settings.every(({ name: choice, type, choices }) => {
    if (type !== "choice" || !name.startsWith(`${choice}.`)) return true;
    const [kind] = name.slice(choice.length + 1).split(".");
    return !choices.includes(kind) || (kindOf(choice) ?? kind) === kind;
  });

/**
 * Returns the message that has the given values. An empty value is left out, so that it gets the cluster's default.
 * @param {Values} values
 * @param {Setting[]} settings each message's setting must come before those of its fields
 * @returns {Record<string, any>}
 */
export function messageFrom(values, settings) {
  const message = {};
  for (const setting of settings) {
    if (!applies(setting.name, settings, (choice) => values[choice] || undefined)) continue;
    const value = parseSetting(setting, values[setting.name] ?? "");
    if (value === undefined) continue;
    const keys = setting.name.split(".");
    const last = /** @type {string} */ (keys.pop());
    let parent = /** @type {Record<string, any>} */ (message);
    for (const key of keys) {
      parent[key] ??= {};
      parent = parent[key];
    }
    parent[last] = value;
  }
  return message;
}

/**
 * Returns the values from which messageFrom makes a message, as far as the settings cover it.
 * @param {object | undefined} message
 * @param {Setting[]} settings
 * @returns {Values}
 */
export function valuesIn(message, settings) {
  const quoted = (/** @type {unknown} */ item) =>
    /[,"]|^\s|\s$/.test(String(item)) ? `"${String(item).replaceAll('"', '""')}"` : item;
  const entries = settings.map(({ name, type, list, choices }) => {
    const value = name.split(".").reduce((parent, key) => parent?.[key], /** @type {any} */ (message));
    if (value === undefined) return [name, ""];
    if (type === "choice") return [name, choices.find((kind) => kind in value) ?? ""];
    return [name, type === "section" ? "on" : list ? value.map(quoted).join(", ") : String(value)];
  });
  return Object.fromEntries(entries.filter(([, text]) => text));
}

/**
 * Returns the job spec for the form's values.
 * @param {Values} values in which model is a built-in model's kind, or "onnx:HASH" or "pretrained:HASH"
 * @param {Setting[]} settings
 * @param {object} dataset the fields that say which data the job has
 * @returns {JobSpec}
 */
export function specOf(values, settings, dataset) {
  const [kind, hash] = values.model.split(":");
  if (values.rounds?.trim() && values.epochs?.trim())
    throw fieldError("epochs", "cannot stand beside rounds; keep one");
  const { name, dataset: preparation, model, ...rest } = messageFrom({ ...values, model: kind }, settings);
  if (hash) model[kind].hash = hash;
  return /** @type {JobSpec} */ ({ ...(name && { name }), dataset: { ...dataset, ...preparation }, model, ...rest });
}

/**
 * Formats a value as YAML on one line. A string is quoted unless YAML is sure to read it as the same string.
 * @param {unknown} value
 * @returns {string}
 */
function flow(value) {
  if (Array.isArray(value)) return `[${value.map(flow).join(", ")}]`;
  if (typeof value === "object" && value) {
    const entries = Object.entries(value).map(([key, v]) => `${key}: ${flow(v)}`);
    return `{${entries.join(", ")}}`;
  }
  const isWord = typeof value === "string" && /^[a-z][\w.-]*$/.test(value);
  return isWord && !/^(true|false|null|yes|no|on|off)$/i.test(value) ? value : JSON.stringify(value);
}

/**
 * Returns the text of a job file for a job spec.
 * @param {object} spec
 */
export const fileOf = (spec) =>
  Object.entries(spec)
    .map(([key, value]) => `${key}: ${flow(value)}\n`)
    .join("");

/**
 * Returns every value in a resolved spec as text, by its path. The name, the tags and the budget are left out, since
 * they do not affect training.
 * @param {object | undefined} spec
 * @returns {Values}
 */
export function flatten(spec) {
  /** @type {(prefix: string, message: object) => string[][]} */
  const entriesOf = (prefix, message) =>
    Object.entries(message).flatMap(([key, value]) => {
      if (Array.isArray(value)) return value.length > 0 ? [[prefix + key, value.join(", ")]] : [];
      if (typeof value !== "object") return value === "" ? [] : [[prefix + key, String(value)]];
      const inner = entriesOf(`${prefix}${key}.`, value);
      return inner.length > 0 ? inner : [prefix ? [prefix.slice(0, -1), key] : [key, ""]];
    });
  const isSetting = (/** @type {string[]} */ [path, text]) =>
    text && !["name", "tags", "budget", "extends.checkpoint"].includes(path);
  return Object.fromEntries(entriesOf("", spec ?? {}).filter(isSetting));
}

/**
 * Returns the paths, in order, at which some flattened specs do not all have the same value.
 * @param {Values[]} specs
 */
export const differingPaths = (specs) =>
  [...new Set(specs.flatMap(Object.keys))].filter((path) => specs.some((s) => s[path] !== specs[0][path])).sort();
