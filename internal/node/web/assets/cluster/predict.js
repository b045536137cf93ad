// This module has the cards in which the visitor gives a job's model an input, and sees the model's prediction.

/** @import { Preview, Sample } from "./widgets.js" */
import { fetchJSON, fieldError, uploadMessageOf } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { count, figure, percent } from "../kit/format.js";
import { card, field, footnote, form, meter, table } from "../kit/parts.js";
import { pad } from "./pad.js";
import { suitedPicture } from "./picture.js";

/**
 * @typedef {object} Prediction
 * @property {string} input
 * @property {{class: string, probability: number}[]} chances
 * @property {number[]} values
 * @property {Sample} [seen] the input as the model saw it
 */
/** @typedef {{text?: string, predictions: Prediction[], round: number}} Reply */

/**
 * Returns a prediction's likeliest class, or for real labels, its values.
 * @param {Prediction} p
 */
const answerOf = (p) => p.chances[0]?.class ?? p.values.map(figure).join(", ");

/** @param {Prediction} p */
const pictureOf = (p) => p.seen?.image && h("img", { class: "seen", src: p.seen.image, alt: "The input" });

/**
 * Shows a single prediction with the probabilities of its classes, or several predictions as a table.
 * @param {Prediction[]} list
 */
function predictions(list) {
  if (list.length !== 1)
    return table(
      list,
      "It has no rows.",
      ["Input", (p) => h("div", "row", pictureOf(p), p.input)],
      ["Prediction", answerOf],
      ["Probability", (p) => p.chances[0] && percent(p.chances[0].probability), "number"],
    );
  const [p] = list;
  const picture = pictureOf(p);
  const bars = p.chances.map((c) => [
    h("span", "", c.class),
    meter(c.probability),
    h("span", "number", percent(c.probability)),
  ]);
  return [
    h(
      "div",
      "row",
      h("p", { class: answerOf(p).length > 16 ? "answer lengthy" : "answer", id: "answer" }, answerOf(p)),
      picture && h("figure", "end", picture, h("figcaption", "soft small", "As the model sees it")),
    ),
    h("div", "chances", bars),
  ];
}

/**
 * Returns the row in a table's form as a JSON file, in which no number depends on a decimal mark.
 * @param {Record<string, string>} values
 * @param {Pick<Preview, "columns" | "categories">} preview
 */
export function rowOf(values, { columns, categories }) {
  const cells = columns.map((name, i) => {
    const text = values[`column-${i}`];
    if (categories[i].length > 0) return [name, text];
    if (text.trim() && !/^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?\s*$/i.test(text))
      throw fieldError(`column-${i}`, "must be a number, such as 1234.5");
    return [name, text.trim() ? Number(text) : null];
  });
  return JSON.stringify([Object.fromEntries(cells)]);
}

/**
 * Returns the fields for one row of a table, filled in with its first row.
 * @param {Preview} preview
 */
const rowFields = ({ columns, categories, samples }) =>
  columns.map((name, i) => {
    const value = samples[0].cells[i];
    const choices = categories[i].map((c) => h("option", { value: c, selected: c === value }, c || "(empty)"));
    return field(`column-${i}`, name, choices.length > 0 ? h("select", {}, choices) : { value });
  });

/**
 * @param {string} id the job
 * @param {Preview} preview
 */
export function predictionCards(id, preview) {
  const answer = h("div", { class: "stack", "aria-live": "polite" });
  let latestRequest = 0; // Requests are numbered, so that a slow reply cannot replace a newer answer.
  /** @type {(body: Blob | string, query: Record<string, string>) => Promise<Reply>} */
  const ask = (body, query) => fetchJSON(`jobs/${id}/predict?${new URLSearchParams(query)}`, { method: "POST", body });
  /**
   * @param {Blob | string | null | undefined} body
   * @param {Record<string, string>} query
   * @param {boolean} [mayTurnOver]
   */
  const predict = async (body, query, mayTurnOver) => {
    const thisRequest = ++latestRequest;
    if (!body) return show(answer, footnote("It appears here."));
    try {
      const first = await ask(body, query);
      const seen = mayTurnOver && first.predictions.length === 1 && first.predictions[0].seen?.image;
      const turned = seen && (await suitedPicture(seen, preview));
      const reply = turned ? await ask(turned, { filename: "turned.png" }) : first;
      if (thisRequest !== latestRequest) return;
      const asItIs = h(
        "button",
        { type: "button", class: "link", onclick: () => predict(body, query) },
        "Use it as it is",
      );
      show(
        answer,
        reply.text === undefined ? predictions(reply.predictions) : h("pre", "", reply.text),
        turned && footnote("Light and dark were swapped, to match the ground of the training images. ", asItIs),
        footnote(`From the model of round ${count(reply.round)}.`),
      );
    } catch (error) {
      const message = uploadMessageOf(error).replace(/^row\.json\W*((row|line|item) \d+\W*)?/, "");
      if (thisRequest === latestRequest) show(answer, h("p", "notice bad", message));
    }
  };
  const file = h("input", { type: "file" });
  // A drawing and a file each clear the other, so that the prediction stands beside its own input.
  const drawing = pad((image) => {
    if (image) file.value = "";
    predict(image, { filename: "drawing.png" }, true);
  });
  file.onchange = () => {
    drawing.clear();
    predict(file.files?.[0], { filename: file.files?.[0]?.name ?? "" }, preview.kind === "images");
  };
  const send = (/** @type {string} */ label) => h("div", "row", h("button", "primary", label));
  const predictRow = async (/** @type {Record<string, string>} */ values) => {
    predict(null, {}); // The answer for the earlier row must not stand beside a row that is refused.
    await predict(rowOf(values, preview), { filename: "row.json" });
    return undefined;
  };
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
      preview.shape[0] === 1 && [footnote("Draw in the square."), drawing.element],
      field("file", "An image file", file, "PNG, JPEG, WebP, TIFF, BMP or GIF, of up to 16 MiB"),
    ],
    table: () => [
      form(predictRow, h("div", "fields", rowFields(preview)), send("Predict")),
      field("file", "Or a table", file, "Its first 100 rows"),
    ],
    arrays: () => field("file", "A table, or an .npy array", file, "Its first 100 rows"),
  };
  predict(null, {});
  const input = inputs[preview.kind === "tokens" ? "arrays" : preview.kind]();
  return h("div", "pair", card("Try it", input), card("Prediction", answer));
}
