// This module shows the list of jobs, which can be searched and sorted, and from which jobs are chosen to be compared.

/** @import { Job } from "../api" */
/** @import { Child } from "../kit/dom.js" */
/** @import { Page } from "./widgets.js" */
import { showFailure } from "../kit/actions.js";
import { call, poll } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { ago, count, currency, figure, percent } from "../kit/format.js";
import { badge, field, meter, money, options, table } from "../kit/parts.js";
import { mostCompared } from "./compare.js";
import { stateBadge, subjectOf, titleOf } from "./widgets.js";

/** @param {string} title */
export const heading = (title) =>
  h("div", "row", h("h1", "", title), h("a", { class: "button primary end", href: "#/new" }, "New job"));

/** @type {Record<string, string>} the orders of the list, by the figure that ranks the jobs */
const orders = {
  "": "Newest first",
  test_accuracy: "Best test accuracy",
  test_loss: "Least test loss",
  validation_accuracy: "Best validation accuracy",
  validation_loss: "Least validation loss",
  train_loss: "Least training loss",
  spent: "Least spent",
};

/**
 * Formats one of the scores of a job or of its baseline. Without a name, it is the test accuracy or else the test loss.
 * @param {object | undefined} scores
 * @param {string} name
 */
export function scoreText(scores, name) {
  /** @type {(name: string) => number | undefined} */
  const score = (name) => Reflect.get(scores ?? {}, name) ?? undefined;
  const shown = name || (score("test_accuracy") === undefined ? "test_loss" : "test_accuracy");
  const value = score(shown);
  if (value === undefined) return "";
  return shown.endsWith("accuracy") ? percent(value) : `${name ? "" : "loss "}${figure(value)}`;
}

/**
 * @param {Job[]} jobs
 * @param {object} [list]
 * @param {string} [list.score] the name of the score to show, as for scoreText
 * @param {string} [list.empty] the text for a list without jobs
 * @param {(job: Job) => Child} [list.chooser] returns the control that chooses a job
 */
export function jobsTable(jobs, { score = "", empty, chooser } = {}) {
  const about = (/** @type {Job} */ j) => [
    h("a", { href: `#/jobs/${j.id}` }, titleOf(j)),
    h(
      "div",
      "small soft",
      subjectOf(j),
      j.spec?.tags.map((tag) => [" ", badge(tag, "tag")]),
    ),
  ];
  const progress = (/** @type {Job} */ j) => [
    h("span", "small soft", `${count(j.round)} of ${count(j.rounds)}`),
    meter(j.round / j.rounds),
  ];
  return table(
    jobs,
    empty ?? "There are no jobs yet. A first one takes a few seconds, on the built-in digits.",
    chooser ? ["Pick", chooser, "pick"] : false,
    ["Job", about, "about"],
    ["State", stateBadge],
    ["Progress", progress, "optional"],
    [
      score ? orders[score].replace(/^\w+ (.)/, (_, c) => c.toUpperCase()) : "Test",
      (j) => scoreText(j, score),
      "number",
    ],
    ["Baseline", (j) => scoreText(j, score) && scoreText(j.baseline, score), "number optional"],
    [`Spent, ${currency(jobs[0]?.play_money)}`, (j) => money(j.spent), "number optional"],
    ["Submitted", (j) => ago(j.submit_time), "number optional"],
  );
}

/**
 * Lists the jobs, 50 at a time. The search and the order are kept in the URL.
 * @param {Page} page
 */
export function jobsPage({ root, signal, query }) {
  const search = h("input", { type: "search", autocomplete: "off", maxlength: 64, value: query.get("search") ?? "" });
  const sort = h("select", {}, options(...Object.entries(orders)));
  sort.value = Object.hasOwn(orders, query.get("sort") ?? "") ? (query.get("sort") ?? "") : "";
  const [list, comparing] = [h("div", "stack"), h("div", "end")];
  const chosen = new Set(query.get("chosen")?.split(",").filter(Boolean));
  let tokens = [""]; // This stack holds the page token of each page up to the page that is shown.
  let requests = 0; // Requests are numbered, so that a slow reply cannot replace a newer list.
  let timer = 0;

  const showChoice = () => {
    const ids = [...chosen].join(",");
    const kept = Object.entries({ search: search.value, sort: sort.value, chosen: ids }).filter(([, text]) => text);
    if (!signal.aborted) history.replaceState(null, "", `#/jobs?${new URLSearchParams(kept)}`.replace(/\?$/, ""));
    const link = h("a", { class: "button", href: `#/compare?jobs=${ids}` }, `Compare ${chosen.size} jobs`);
    const canCompare = chosen.size >= 2 && chosen.size <= mostCompared;
    show(comparing, canCompare ? link : h("span", "soft small", `Pick 2 to ${mostCompared} jobs to compare them.`));
  };
  const chooser = (/** @type {Job} */ job) => {
    const onchange = () => {
      if (!chosen.delete(job.id)) chosen.add(job.id);
      showChoice();
    };
    return h("input", {
      type: "checkbox",
      checked: chosen.has(job.id),
      "aria-label": `Pick ${titleOf(job)}`,
      onchange,
    });
  };
  const refresh = async () => {
    const [request, pages] = [++requests, tokens];
    const asked = { page_size: 50, page_token: pages.at(-1), search: search.value, sort: sort.value };
    const { jobs, next_page_token } = await call("JobService/ListJobs", asked);
    if (request !== requests) return;
    const turnTo = (/** @type {string[]} */ next) => () => {
      tokens = next;
      return refresh().catch(showFailure);
    };
    const empty = asked.search.trim() ? "No job matches the search." : undefined;
    show(
      list,
      h("section", "card", jobsTable(jobs, { score: asked.sort === "spent" ? "" : asked.sort, empty, chooser })),
      h(
        "div",
        "row",
        pages.length > 1 && h("button", { onclick: turnTo(pages.slice(0, -1)) }, "Previous"),
        next_page_token && h("button", { onclick: turnTo([...pages, next_page_token]) }, "Next"),
      ),
    );
  };
  const filters = h("div", "row filters", field("search", "Search", search), field("sort", "Order", sort), comparing);
  search.placeholder = "A name, tag, dataset, model or state";
  filters.oninput = ({ target }) => {
    tokens = [""];
    showChoice();
    clearTimeout(timer);
    timer = setTimeout(() => refresh().catch(showFailure), target === search ? 200 : 0);
  };
  showChoice();
  root.append(heading("Jobs"), filters, list);
  return poll(signal, 3000, refresh);
}
