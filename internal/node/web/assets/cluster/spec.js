// From the values of the form to a job, and to the text of its file.

/** @import { JobSpec } from "../api" */

/**
 * Leaves out what is empty, so that it has the cluster's default.
 * @param {Record<string, string>} values
 * @returns {JobSpec}
 */
export function specOf(values) {
  /**
   * @param {string} name
   * @param {RegExp} pattern
   * @param {string} what
   */
  const read = (name, pattern, what) => {
    const text = (values[name] ?? "").trim();
    if (text && !pattern.test(text)) throw new Error(`${name}: must be ${what}`);
    return text;
  };
  const whole = (/** @type {string} */ name) => (read(name, /^\d{1,9}$/, "a whole number") ? Number(values[name]) : undefined);
  const real = (/** @type {string} */ name) => (read(name, /^(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?$/i, "a number, such as 0.003") ? Number(values[name]) : undefined);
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
    gpt: () => ({ layers: whole("model.gpt.layers"), heads: whole("model.gpt.heads"), width: whole("model.gpt.width") }),
    onnx: () => ({ hash }),
  };
  const choice = (/** @type {string} */ name) => (values[name] ? { [values[name]]: {} } : undefined);
  const momentum = real("optimizer.sgd.momentum");
  const steps = whole("local.steps");
  const optimizer = { [values.optimizer]: { lr: real("optimizer.lr"), ...(values.optimizer === "sgd" && momentum ? { momentum, nesterov: true } : {}) } };
  const spec = {
    name: values.name.trim() || undefined,
    dataset: { name: values.dataset },
    model: { [kind]: models[kind]() },
    rounds: whole("rounds"),
    slots: whole("slots"),
    batch_size: whole("batch_size"),
    seed: whole("seed"),
    optimizer: steps ? undefined : optimizer, // after local steps, the default averages the slots' models
    schedule: choice("schedule"),
    aggregation: choice("aggregation"),
    workers: values.workers || undefined,
    audit_rate: real("audit_rate"),
    local: steps && { steps, optimizer },
    encoding: choice("encoding"),
    bucket_size: whole("bucket_size"),
    budget: values.budget.trim() || undefined,
  };
  return JSON.parse(JSON.stringify({ ...spec, local: spec.local || undefined }));
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function flow(value) {
  if (Array.isArray(value)) return `[${value.join(", ")}]`;
  if (typeof value === "object" && value)
    return `{${Object.entries(value)
      .map(([key, v]) => `${key}: ${flow(v)}`)
      .join(", ")}}`;
  return typeof value === "string" && /^[a-z][\w-]*$/.test(value) && !/^(true|false|null|yes|no|on|off)$/.test(value) ? value : JSON.stringify(value);
}

/** @param {JobSpec} spec */
export const fileOf = (spec) =>
  Object.entries(spec)
    .map(([key, value]) => `${key}: ${flow(value)}\n`)
    .join("");
