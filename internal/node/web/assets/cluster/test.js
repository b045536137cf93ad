/** @import { Baseline } from "../api" */
/** @import { Page, Preview, Sample } from "./widgets.js" */
import { call, fetchJSON, messageOf, uploadMessageOf } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { count, figure, percent } from "../kit/format.js";
import { card, field, footnote, form, meter, notice, table, tiles } from "../kit/parts.js";
import { pad } from "./pad.js";
import { samples, titleOf } from "./widgets.js";

/** @typedef {{input: string, chances: {class: string, probability: number}[], values: number[]}} Prediction */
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

/**
 * Returns a prediction's likeliest class, or for real labels, its values.
 * @param {Prediction} p
 */
const answerOf = (p) => p.chances[0]?.class ?? p.values.map(figure).join(", ");

/**
 * Shows a single prediction with the probabilities of its classes, or several predictions as a table.
 * @param {Prediction[]} list
 */
function predictions(list) {
  if (list.length !== 1)
    return table(
      list,
      "It has no rows.",
      ["Input", (p) => p.input],
      ["Prediction", answerOf],
      ["Probability", (p) => p.chances[0] && percent(p.chances[0].probability), "number"],
    );
  return [
    h("p", { class: "answer", id: "answer" }, answerOf(list[0])),
    h(
      "div",
      "chances",
      list[0].chances.map((c) => [
        h("span", "", c.class),
        meter(c.probability),
        h("span", "number", percent(c.probability)),
      ]),
    ),
  ];
}

/**
 * Returns the cards in which the visitor gives a job's model an input, and sees the model's prediction.
 * @param {string} id
 * @param {Preview} preview
 */
function predictionCards(id, preview) {
  const answer = h("div", { class: "stack", "aria-live": "polite" });
  let latestRequest = 0; // Requests are numbered, so that a slow reply cannot replace a newer answer.
  /**
   * @param {Blob | string | null | undefined} body
   * @param {Record<string, string>} query
   */
  const predict = async (body, query) => {
    const thisRequest = ++latestRequest;
    if (!body) return show(answer, footnote("It appears here."));
    try {
      const reply = /** @type {{text?: string, predictions: Prediction[]}} */ (
        await fetchJSON(`jobs/${id}/predict?${new URLSearchParams(query)}`, { method: "POST", body })
      );
      if (thisRequest === latestRequest)
        show(answer, reply.text === undefined ? predictions(reply.predictions) : h("pre", "", reply.text));
    } catch (error) {
      if (thisRequest === latestRequest) show(answer, notice(uploadMessageOf(error), "bad"));
    }
  };
  const file = h("input", { type: "file" });
  file.onchange = () => predict(file.files?.[0], { filename: file.files?.[0]?.name ?? "" });
  const quoted = (/** @type {string[]} */ cells) => `${cells.map((c) => `"${c.replaceAll('"', '""')}"`).join(",")}\n`;
  const send = (/** @type {string} */ label) => h("div", "row", h("button", "primary", label));
  const inputs = {
    text: () =>
      form(
        async ({ prompt, temperature }) => void (await predict(prompt, { temperature, seed: String(latestRequest) })),
        field("prompt", "Prompt", h("textarea", { rows: 3 }, preview.samples[0].text.slice(0, 40))),
        h(
          "div",
          "fields",
          field("temperature", "Temperature", { value: "0.8", inputmode: "decimal" }, "0 takes the likeliest"),
        ),
        send("Continue the text"),
      ),
    images: () => [
      preview.shape[0] === 1 && [
        footnote("Draw in the square."),
        pad((image) => predict(image, { filename: "drawing.png" })),
      ],
      field("file", "An image file", file, "PNG, JPEG, WebP, TIFF, BMP or GIF, of any size"),
    ],
    table: () => [
      form(
        async (values) =>
          void (await predict(quoted(preview.columns) + quoted(Object.values(values)), { filename: "row.csv" })),
        h(
          "div",
          "fields",
          preview.columns.map((name, i) => field(`column-${i}`, name, { value: preview.samples[0].cells[i] })),
        ),
        send("Predict"),
      ),
      field("file", "Or a table", file, "Its first 100 rows"),
    ],
    arrays: () => field("file", "A table, or an .npy array", file, "Its first 100 rows"),
  };
  predict(null, {});
  return h("div", "pair", card("Try it", inputs[preview.kind]()), card("Prediction", answer));
}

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
          h("th"),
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
    button.disabled = true;
    show(outcome, footnote("Running the test set…"));
    show(
      outcome,
      await fetchJSON(`jobs/${id}/test`, { method: "POST" }).then(
        (test) => results(test, preview, job.baseline),
        (error) => notice(messageOf(error), "bad"),
      ),
    );
    button.disabled = false;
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
        job.kept_round > 0
          ? `The model with the least validation loss, after ${count(job.kept_round)} rounds.`
          : `The latest sealed model, after ${count(job.sealed_round)} of ${count(job.rounds)} rounds.`,
      ),
    ),
    predictionCards(id, preview),
  );
  if (preview.targets === 1) root.append(h("div", "row", h("h2", "", "On rows that it never saw"), button), outcome);
}
