// This module shows the page on which the visitor tries a job's model, and runs it on the test rows.

/** @import { Baseline } from "../api" */
/** @import { Page, Preview, Sample } from "./widgets.js" */
import { call, fetchJSON, messageOf } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { count, figure, percent } from "../kit/format.js";
import { card, footnote, notice, tiles } from "../kit/parts.js";
import { predictionCards } from "./predict.js";
import { samples } from "./samples.js";
import { ended, titleOf } from "./widgets.js";

/**
 * A Test is the outcome of running a model on its dataset's test rows, as POST /api/jobs/ID/test returns it.
 * @typedef {object} Test
 * @property {number} round
 * @property {number} rows
 * @property {number} tested
 * @property {number} right
 * @property {string[]} classes
 * @property {number[]} counts the confusion matrix, with a row for each true class
 * @property {number} mean_error
 * @property {number} baseline_error
 * @property {(Sample & {predicted: string})[]} mistakes
 */

/** @param {Test} test */
function confusionMatrix({ classes, counts }) {
  const maxShown = 40;
  const rows = classes.slice(0, maxShown).map((name, y) => {
    const row = counts.slice(y * classes.length, (y + 1) * classes.length);
    const sum = row.reduce((a, b) => a + b, 0) || 1;
    return h(
      "tr",
      "",
      h("th", { scope: "row", title: name }, name),
      row
        .slice(0, maxShown)
        .map((n, x) =>
          h("td", { class: x === y && "right", style: `--share: ${Math.round(45 * Math.sqrt(n / sum))}%` }, n || ""),
        ),
    );
  });
  return card(
    "Confusion matrix",
    h(
      "div",
      { class: "scroll", tabindex: 0 },
      h(
        "table",
        "matrix",
        h(
          "tr",
          "",
          h("td", "corner"),
          classes.slice(0, maxShown).map((name) => h("th", { scope: "col", title: name }, name)),
        ),
        rows,
      ),
    ),
    footnote(
      "A row for each true class, and a column for each prediction.",
      classes.length > maxShown && ` These are the first ${maxShown} of ${classes.length}.`,
    ),
  );
}

/**
 * @param {Test} test
 * @param {Preview} preview
 * @param {Baseline | undefined} baseline
 */
function results(test, preview, baseline) {
  if (test.tested === 0) return notice("The dataset has no test rows.");
  const classes = preview.classes.length > 0;
  return [
    tiles(
      classes
        ? [
            "Accuracy",
            percent(test.right / test.tested),
            baseline?.test_accuracy !== undefined && `baseline ${percent(baseline.test_accuracy)}, ${baseline.guess}`,
          ]
        : ["Mean error", figure(test.mean_error), `baseline ${figure(test.baseline_error)}, always the mean`],
      classes && ["Mistakes", count(test.tested - test.right)],
      ["Model of round", count(test.round)],
      ["Rows tested", count(test.tested), test.tested < test.rows && `of ${count(test.rows)}, in the time allowed`],
    ),
    h(
      "div",
      "pair",
      test.classes.length > 0 && confusionMatrix(test),
      card(
        classes ? "Its surest mistakes" : "Its largest errors",
        samples(test.mistakes.slice(0, 28), preview, (m) => [m.label, h("span", "bad", ` as ${m.predicted}`)]),
      ),
    ),
  ];
}

/**
 * Shows the page on which the visitor tries a job's last sealed model, and runs that model on the test rows.
 * @param {Page} page
 */
export async function testPage({ root, id }) {
  const { job } = await call("JobService/GetJob", { id });
  if (!job) return;
  if (job.spec?.model?.pretrained) return location.replace(`#/jobs/${id}/chat`);
  const preview = /** @type {Preview} */ (await fetchJSON(`previews/${job.spec?.dataset?.hash}`));
  const outcome = h("div", { class: "stack", "aria-live": "polite" });
  const run = async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    show(outcome, footnote("Running the test set…"));
    show(
      outcome,
      await fetchJSON(`jobs/${id}/test`, { method: "POST" }).then(
        (test) => results(test, preview, job.baseline),
        (error) => notice(messageOf(error), "bad"),
      ),
    );
    button.ariaBusy = null;
  };
  const button = h("button", { class: "primary end", onclick: run }, "Run the test set");
  root.append(
    h(
      "div",
      "",
      h("h1", "", "Test ", h("a", { href: `#/jobs/${id}` }, titleOf(job))),
      h(
        "p",
        "soft",
        !ended(job)
          ? "The job has not ended. Each result is from its latest sealed model, and names that model's round."
          : job.kept_round > 0
            ? `The model with the least validation loss, after ${count(job.kept_round)} rounds.`
            : `The model after ${count(job.sealed_round)} of ${count(job.rounds)} rounds.`,
      ),
    ),
    predictionCards(id, preview),
  );
  if (preview.targets === 1) root.append(h("div", "row", h("h2", "", "On rows that it never saw"), button), outcome);
}
