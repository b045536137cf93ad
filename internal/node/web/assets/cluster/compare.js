// This module shows several jobs on one chart, with their results and the settings in which they differ.

/** @import { GetJobHistoryResponse, Job } from "../api" */
/** @import { Child } from "../kit/dom.js" */
/** @import { Page } from "./widgets.js" */
import { ApiError, call, poll } from "../kit/api.js";
import { curves } from "../kit/charts.js";
import { h, show } from "../kit/dom.js";
import { currency, figure, percent } from "../kit/format.js";
import { card, field, money, options, table } from "../kit/parts.js";
import { differingPaths, flatten } from "./spec.js";
import { ended, settingText, stateBadge, titleOf } from "./widgets.js";

/** This many jobs can be compared, since the chart has as many colours. */
export const mostCompared = 8;

/** @param {Job} job */
const shortTitle = (job) => titleOf(job).replace(/^(.{20}).{2,}(.{16})$/u, "$1…$2");

/** @typedef {{job: Job, history: GetJobHistoryResponse, name: string, tone: string}} Compared */

/** @type {Record<string, (history: GetJobHistoryResponse) => [number, number][]>} each curve's points, by its title */
const measures = {
  "Training loss": ({ losses }) => losses.map((p) => [p.round, p.loss]),
  "Validation loss": ({ validations }) => validations.map((v) => [v.round, v.loss]),
  "Validation accuracy": ({ validations }) =>
    validations.flatMap((v) => (v.accuracy === null ? [] : [[v.round, v.accuracy]])),
};

/**
 * @param {Compared[]} list
 * @param {string} title
 */
function chart(list, title) {
  const dots = title.startsWith("Validation");
  const series = list.map(({ name, tone, history }) => ({ name, tone, dots, points: measures[title](history) }));
  if (series.every((s) => s.points.length === 0)) return h("p", "soft", "None of these jobs has that curve.");
  const format = title.endsWith("accuracy") ? (/** @type {number} */ y) => `${figure(100 * y)}%` : figure;
  return curves({ title, series, format, rewinds: [], rounds: Math.max(...list.map((c) => c.job.rounds)) });
}

/**
 * Returns a table with a column for each job.
 * @param {Compared[]} list
 * @param {string} heading
 * @param {[Child, (job: Job, i: number) => Child][]} rows
 * @param {string} emptyText
 */
function sideBySide(list, heading, rows, emptyText) {
  /** @type {[Child, (row: (typeof rows)[0]) => Child][]} */
  const columns = list.map(({ job, name, tone }, i) => [
    h("span", "legend", h("a", { href: `#/jobs/${job.id}` }, h("i", tone), name)),
    ([, cell]) => cell(job, i) || "–",
  ]);
  return h("div", "side-by-side", table(rows, emptyText, [heading, ([label]) => label, "soft"], ...columns));
}

/** @param {Compared[]} list */
function results(list) {
  const scored = (/** @type {number | null | undefined} */ x, /** @type {(x: number) => string} */ format) =>
    typeof x === "number" && format(x);
  /** @type {[string, (job: Job) => Child][]} */
  const rows = [
    ["State", stateBadge],
    ["Test accuracy", (j) => scored(j.test_accuracy, percent)],
    ["Its baseline", (j) => scored(j.baseline?.test_accuracy, percent)],
    ["Test loss", (j) => scored(j.test_loss, figure)],
    ["Validation accuracy", (j) => scored(j.validation_accuracy, percent)],
    ["Validation loss", (j) => scored(j.validation_loss, figure)],
    ["Training loss", (j) => j.round > 0 && scored(j.train_loss, figure)],
    [`Spent, ${currency(list[0].job.play_money)}`, (j) => money(j.spent)],
  ];
  const measured = rows.filter(([, cell]) => list.some(({ job }) => cell(job)));
  return sideBySide(list, "Result", measured, "");
}

/**
 * Returns a setting's path with a chance to break the line after each dot and underscore.
 * @param {string} path
 */
const breakable = (path) => path.split(/(?<=[._])/).flatMap((part) => [part, h("wbr")]);

/** @param {Compared[]} list */
function differences(list) {
  const specs = list.map(({ job }) => flatten(job.spec));
  /** @type {[Child, (job: Job, i: number) => Child][]} */
  const rows = differingPaths(specs).map((path) => [breakable(path), (_, i) => settingText(specs[i][path])]);
  return sideBySide(list, "Setting", rows, "These jobs have the same settings.");
}

/**
 * Compares the jobs that the URL's query lists, and follows them until all have ended.
 * @param {Page} page
 */
export function comparePage({ root, signal, query }) {
  const ids = [...new Set(query.get("jobs")?.split(",").filter(Boolean))];
  if (ids.length === 0 || ids.length > mostCompared)
    throw new ApiError({ code: "invalid_argument", message: `pick up to ${mostCompared} jobs in the list of jobs` });
  /** @type {Compared[]} */
  let list = [];
  const [plot, tables] = [h("div", "stack tall"), h("div", "stack")];
  const measure = h(
    "select",
    {},
    options(...Object.keys(measures).map((m) => /** @type {[string, string]} */ ([m, m]))),
  );
  const draw = () => show(plot, list.length > 0 && chart(list, measure.value));
  measure.oninput = draw;
  const back = h("a", { class: "button end", href: `#/jobs?chosen=${ids.join(",")}` }, "Pick others");
  root.append(
    h("div", "row", h("h1", "", "Compare jobs"), back),
    h("section", "card", h("div", "fields", field("measure", "Curve", measure)), plot),
    tables,
  );
  return poll(signal, 2000, async () => {
    const load = async (/** @type {string} */ id) => {
      const job = /** @type {Job} */ ((await call("JobService/GetJob", { id })).job);
      return { job, history: await call("JobService/GetJobHistory", { id }) };
    };
    const loaded = await Promise.all(ids.map(load));
    list = loaded.map(({ job, history }, i) => {
      const isShared = loaded.some((other) => other.job !== job && shortTitle(other.job) === shortTitle(job));
      const name = shortTitle(job) + (isShared ? ` (${job.id.slice(0, 8)})` : "");
      return { job, history, name, tone: `series-${i}` };
    });
    draw();
    show(tables, card("Results", results(list)), card("Settings that differ", differences(list)));
    return !list.every(({ job }) => ended(job));
  });
}
