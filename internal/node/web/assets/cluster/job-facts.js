// This module has the cards that say what a job was: its data, model and settings, its scores by class, and its files.

/** @import { ConfusionMatrix, Job } from "../api" */
import { h } from "../kit/dom.js";
import { bytes, count, percent, plural, when } from "../kit/format.js";
import { badge, card, facts, footnote, table } from "../kit/parts.js";
import { flatten } from "./spec.js";
import { modelOf, settingText } from "./widgets.js";

/**
 * Returns each class's precision, recall and number of rows. A share whose divisor is 0 is undefined.
 * @param {ConfusionMatrix} matrix
 */
export function scoresByClass({ classes, counts }) {
  const n = classes.length;
  return classes.map((name, c) => {
    const rows = classes.reduce((sum, _, other) => sum + counts[c * n + other], 0);
    const predicted = classes.reduce((sum, _, other) => sum + counts[other * n + c], 0);
    const share = (/** @type {number} */ of) => (of > 0 ? counts[c * n + c] / of : undefined);
    return { name, rows, precision: share(predicted), recall: share(rows) };
  });
}

/**
 * Returns the card with a job's precision and recall by class, or false if the job has no confusion matrix.
 * @param {Job} job
 */
export function classesCard({ confusion }) {
  if (!confusion?.classes.length) return false;
  const list = table(
    scoresByClass(confusion),
    "",
    ["Class", (c) => c.name, "about"],
    ["Precision", (c) => (c.precision === undefined ? "never predicted" : percent(c.precision)), "number"],
    ["Recall", (c) => (c.recall === undefined ? "–" : percent(c.recall)), "number"],
    ["Test rows", (c) => count(c.rows), "number optional"],
  );
  return card("By class", h("div", "long", list));
}

/**
 * Says which kind one of a flattened spec's messages has, with those of its settings that are not 0 or off.
 * @param {Record<string, string>} settings
 * @param {string} message such as "optimizer"
 * @param {RegExp} [only] matches the names of the settings to give
 */
function summaryOf(settings, message, only = /./) {
  const own = Object.entries(settings).filter(([path]) => path.startsWith(`${message}.`));
  const parts = own.map(([path, text]) => ({ keys: path.slice(message.length + 1).split("."), text }));
  const kind = settings[message] ?? parts.find(({ keys }) => keys.length > 1)?.keys[0];
  const given = parts.filter(({ keys, text }) => only.test(keys.join(".")) && !["0", "false"].includes(text));
  return [kind, ...given.map(({ keys, text }) => `${keys.at(-1)} ${text}`)].filter(Boolean).join(", ");
}

/**
 * Returns the card with a job's dataset, model and settings.
 * @param {Job} job
 */
export function settingsCard({ spec }) {
  const settings = flatten(spec);
  const { name, hash = "" } = spec?.dataset ?? {};
  const sizes = Object.entries(settings)
    .filter(([path]) => /^model\.(mlp|cnn|resnet|gpt)\.|^model\.lora\.(rank|alpha)$/.test(path))
    .map(([path, text]) => `; ${path.split(".").at(-1)} ${text}`);
  const parent = spec?.extends;
  const tags = spec?.tags.map((tag) => [
    h("a", { href: `#/jobs?${new URLSearchParams({ search: tag })}` }, badge(tag, "tag")),
    " ",
  ]);
  const all = Object.entries(settings).map(([path, text]) => /** @type {[string, string]} */ ([path, text]));
  return card(
    "Data, model and settings",
    facts(
      ["Dataset", [name ? `${name} ` : "Uploaded with the job ", h("code", "soft", settingText(hash))]],
      ["Model", [modelOf(spec), spec?.model?.lora && ", with an adapter", sizes]],
      ["Each round", `${plural(spec?.slots ?? 0, "slot")} of ${plural(spec?.batch_size ?? 0, "row")}`],
      ["Local steps", spec?.local && count(spec.local.steps ?? 0)],
      ["Optimizer", summaryOf(settings, "optimizer", /lr|momentum|decay/)],
      ["Schedule", summaryOf(settings, "schedule")],
      ["Aggregation", summaryOf(settings, "aggregation")],
      ["Seen by", spec?.workers === "invited" ? "Invited workers only" : "Anyone who runs a worker"],
      [
        "Extends",
        parent && [
          h("a", { href: `#/jobs/${parent.job}` }, `Job ${parent.job.slice(0, 8)}`),
          `, from round ${count(parent.round)}`,
        ],
      ],
      ["Tags", tags?.length ? tags : ""],
    ),
    h("details", "all-settings", h("summary", "", "All settings"), facts(...all)),
  );
}

/**
 * Returns the card from which a job's files are downloaded.
 * @param {Job} job
 */
export function filesCard(job) {
  const { pretrained, lora, onnx } = job.spec?.model ?? {};
  const modelFiles = pretrained ? [lora && "adapter.zip"] : ["model.safetensors", !onnx?.base && "model.onnx"];
  const files = [...(job.sealed_round > 0 ? [...modelFiles, "transcript.bin"] : []), "job.resolved.json"];
  const link = (/** @type {string} */ name) =>
    h("a", { class: "button", href: `/api/jobs/${job.id}/files/${name}`, download: name }, name);
  const [up, down, data] = [job.bytes_up, job.bytes_down, job.bytes_data].map(bytes);
  return card(
    "Model and files",
    h(
      "div",
      "row",
      files.map((name) => name && link(name)),
    ),
    facts(
      ["Model hash", job.model_hash && h("code", "", job.model_hash)],
      ["Job", h("code", "", job.id)],
      ["Owner", job.owner],
      ["Submitted", when(job.submit_time)],
      ["Traffic", `${up} of updates, ${down} of models, ${data} of data`],
    ),
    footnote(
      pretrained && !lora ? "To get the tuned model, and check it offline: " : "To check all of it offline: ",
      h("code", "", `assay job download ${job.id} --out DIR --with-data`),
      ", and then ",
      h("code", "", "assay replay DIR"),
      ".",
    ),
  );
}
