// This module turns the values of the form for a new job into a job spec, and a job spec into the text of a job file.

/** @import { JobSpec } from "../api" */
import { fieldError } from "../kit/api.js";

/**
 * Returns the job spec for the form's values. An empty value is left out, so that it gets the cluster's default. It
 * throws an ApiError for a value that is malformed.
 * @param {Record<string, string>} values
 * @returns {JobSpec}
 */
export function specOf(values) {
  /**
   * Returns a field's trimmed text, which must be empty or match the pattern. what describes the pattern for an error.
   * @param {string} name
   * @param {RegExp} pattern
   * @param {string} what
   */
  const read = (name, pattern, what) => {
    const text = (values[name] ?? "").trim();
    if (text && !pattern.test(text)) throw fieldError(name, `must be ${what}`);
    return text;
  };
  const whole = (/** @type {string} */ name) =>
    read(name, /^\d{1,9}$/, "a whole number") ? Number(values[name]) : undefined;
  const real = (/** @type {string} */ name) =>
    read(name, /^(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?$/i, "a number, such as 0.003") ? Number(values[name]) : undefined;
  const list = (/** @type {string} */ name) =>
    read(name, /^\d{1,9}([, ]+\d{1,9})*$/, "whole numbers, such as 128, 64")
      .match(/\d+/g)
      ?.map(Number);

  const [kind, hash] = values.model.split(":");
  /** @type {Record<string, () => object>} */
  const models = {
    linear: () => ({}),
    mlp: () => ({ hidden: list("model.mlp.hidden") }),
    cnn: () => ({ channels: list("model.cnn.channels"), hidden: list("model.cnn.hidden") }),
    resnet: () => ({ depth: whole("model.resnet.depth"), width: whole("model.resnet.width") }),
    gpt: () => ({
      layers: whole("model.gpt.layers"),
      heads: whole("model.gpt.heads"),
      width: whole("model.gpt.width"),
    }),
    onnx: () => ({ hash }),
  };
  const choice = (/** @type {string} */ name) => (values[name] ? { [values[name]]: {} } : undefined);
  const momentum = real("optimizer.sgd.momentum");
  const steps = whole("local.steps");
  const optimizer = {
    [values.optimizer]: {
      lr: real("optimizer.lr"),
      ...(values.optimizer === "sgd" && momentum ? { momentum, nesterov: true } : {}),
    },
  };
  const spec = {
    name: values.name.trim() || undefined,
    dataset: { name: values.dataset },
    model: { [kind]: models[kind]() },
    rounds: whole("rounds"),
    slots: whole("slots"),
    batch_size: whole("batch_size"),
    seed: whole("seed"),
    // With local steps the form's optimizer takes those steps, and the default optimizer averages the slots' models.
    optimizer: steps ? undefined : optimizer,
    schedule: choice("schedule"),
    aggregation: choice("aggregation"),
    workers: values.workers || undefined,
    audit_rate: real("audit_rate"),
    local: steps && { steps, optimizer },
    encoding: choice("encoding"),
    bucket_size: whole("bucket_size"),
    budget: values.budget.trim() || undefined,
  };
  // The round trip through JSON drops every key whose value is undefined.
  return JSON.parse(JSON.stringify({ ...spec, local: spec.local || undefined }));
}

/**
 * Formats a value as YAML on one line. A string is quoted unless YAML is sure to read it as the same string.
 * @param {unknown} value
 * @returns {string}
 */
function flow(value) {
  if (Array.isArray(value)) return `[${value.join(", ")}]`;
  if (typeof value === "object" && value) {
    const entries = Object.entries(value).map(([key, v]) => `${key}: ${flow(v)}`);
    return `{${entries.join(", ")}}`;
  }
  const isWord = typeof value === "string" && /^[a-z][\w-]*$/.test(value);
  return isWord && !/^(true|false|null|yes|no|on|off)$/.test(value) ? value : JSON.stringify(value);
}

/**
 * Returns the text of a job file for a job spec.
 * @param {JobSpec} spec
 */
export const fileOf = (spec) =>
  Object.entries(spec)
    .map(([key, value]) => `${key}: ${flow(value)}\n`)
    .join("");
