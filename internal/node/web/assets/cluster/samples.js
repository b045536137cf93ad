// This module shows a dataset's rows as the model sees them.

/** @import { Dataset } from "../api" */
/** @import { Child } from "../kit/dom.js" */
/** @import { Preview, Sample } from "./widgets.js" */
import { h } from "../kit/dom.js";
import { count } from "../kit/format.js";
import { footnote, table } from "../kit/parts.js";

/**
 * Shows rows of a dataset as images, as text or as a table, whichever suits the dataset.
 * @template {Sample} S
 * @param {S[]} list
 * @param {Preview} preview
 * @param {(sample: S) => Child} caption
 */
export function samples(list, preview, caption) {
  if (preview.kind === "images") {
    const figures = list.map((s) =>
      h("figure", "", h("img", { src: s.image, alt: `An image of ${s.label}` }), h("figcaption", "", caption(s))),
    );
    return h("div", "samples", figures);
  }
  if (preview.kind === "text") {
    const lines = list.slice(0, 4).map((s) => s.text.replaceAll("\n", " "));
    return h("pre", "", lines.join("\n"));
  }
  /** @type {[string, (sample: S) => string][]} */
  const columns = (list[0]?.cells ?? [])
    .slice(0, 12)
    .map((_, i) => [preview.columns[i] ?? `Input ${i + 1}`, (s) => s.cells[i]]);
  return table(list.slice(0, 8), "There are none.", ["Label", caption], ...columns);
}

/**
 * Shows examples of tokens as text, with the tokens that are trained on marked.
 * @param {Preview} preview
 */
function examples({ examples, classes, tokens }) {
  const shown = examples.map(({ spans, label }) =>
    h(
      "pre",
      { class: "example", tabindex: 0 },
      spans.map((span) => (span.trained ? h("mark", "", span.text) : span.text)),
      label && ["\nClass: ", h("mark", "", label)],
    ),
  );
  const trained = classes.length === 0 && `, of which ${count(tokens.trained)} are trained on, as marked`;
  return [
    examples.length > 0 ? shown : footnote("The rows cannot be shown, since the cluster lacks their tokenizer."),
    footnote(`The ${count(tokens.examples)} training examples have ${count(tokens.tokens)} tokens`, trained, "."),
  ];
}

/**
 * Says how many rows a dataset has in each split.
 * @param {Dataset} d
 */
export const splitsOf = (d) =>
  `${count(d.train_rows)} training, ${count(d.validation_rows)} validation and ${count(d.test_rows)} test rows`;

/**
 * Shows the first rows of a dataset, and says how many it has.
 * @param {Preview} preview
 * @param {Dataset | undefined} d
 */
export function datasetRows(preview, d) {
  if (preview.kind === "tokens")
    return [examples(preview), d && footnote(`They fill ${splitsOf(d)} of ${count(d.shape[0])} tokens.`)];
  const labels = d?.classes ? `${count(d.classes)} classes` : "real labels";
  return [
    samples(preview.samples, preview, (s) => s.label),
    d && footnote(`${splitsOf(d)} of ${d.shape.join(" × ")} inputs, with ${labels}.`),
  ];
}
