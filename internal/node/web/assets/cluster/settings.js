// This module has the fields of the form for a new job. Each field is named after its path in the job spec.

import { h } from "../kit/dom.js";
import { card, field, options } from "../kit/parts.js";

/**
 * @param {string} name
 * @param {string} label
 * @param {string} value
 * @param {string} [hint]
 */
export const numberField = (name, label, value, hint) => field(name, label, { value, inputmode: "decimal" }, hint);

/**
 * @param {string} name
 * @param {string} label
 * @param {[string, string][]} choices
 * @param {string} [hint]
 */
export const selectField = (name, label, choices, hint) =>
  field(name, label, h("select", {}, options(...choices)), hint);

/** @type {[string, string][]} */
export const builtInModels = [
  ["mlp", "Dense network (MLP)"],
  ["cnn", "Convolutional network"],
  ["resnet", "ResNet"],
  ["gpt", "Transformer for text (GPT)"],
  ["linear", "Linear"],
];

/** Returns the fields for the sizes of all built-in models. The page hides those of the models that are not chosen. */
export const modelFields = () => [
  field("model.mlp.hidden", "Hidden layers", { value: "128" }, "Their widths"),
  field("model.cnn.channels", "Channels", { value: "32, 64" }, "Of each convolution"),
  field("model.cnn.hidden", "Hidden layers", { value: "128" }, "Their widths"),
  numberField("model.resnet.depth", "Depth", "18", "18, 34 or 50"),
  numberField("model.resnet.width", "Width", "64"),
  numberField("model.gpt.layers", "Layers", "2"),
  numberField("model.gpt.heads", "Heads", "4"),
  numberField("model.gpt.width", "Width", "128"),
];

/** Returns the card with the settings for training, of which the less common are folded away. */
export const trainingCard = () =>
  card(
    "Training",
    h(
      "div",
      "fields",
      field("name", "Name", { placeholder: "digits" }),
      numberField("rounds", "Rounds", "300", "Steps of the model"),
      numberField("batch_size", "Batch size", "32", "Rows for each slot"),
      selectField("optimizer", "Optimizer", [
        ["adam", "Adam"],
        ["adamw", "AdamW"],
        ["sgd", "SGD"],
      ]),
      numberField("optimizer.lr", "Learning rate", "0.003"),
      numberField("optimizer.sgd.momentum", "Momentum", "0.9", "Nesterov's"),
      numberField("slots", "Slots", "7", "Trainers side by side"),
      selectField(
        "workers",
        "Who may see it",
        [
          ["", "Default"],
          ["invited", "Invited workers"],
          ["anyone", "Anyone"],
        ],
        "Your own data or model goes only to invited workers",
      ),
    ),
    h(
      "details",
      "",
      h("summary", "", "Audits, slow links and more"),
      h(
        "div",
        "fields",
        numberField("audit_rate", "Audit rate", "", "Default 0.1 of the tasks"),
        selectField(
          "aggregation",
          "Aggregation",
          [
            ["", "Default"],
            ["multi_krum", "Multi-Krum"],
            ["krum", "Krum"],
            ["bulyan", "Bulyan"],
            ["median", "Median"],
            ["trimmed_mean", "Trimmed mean"],
            ["mean", "Mean"],
          ],
          "Default the mean, under Krum's guard",
        ),
        selectField("schedule", "Schedule", [
          ["", "Constant"],
          ["linear", "Linear, to zero"],
          ["cosine", "Cosine"],
        ]),
        numberField("local.steps", "Local steps", "", "The optimizer above takes them"),
        selectField("encoding", "Encoding", [
          ["", "float32"],
          ["bfloat16", "bfloat16"],
          ["int8", "int8"],
          ["one_bit", "One bit"],
        ]),
        numberField("bucket_size", "Bucket size", "", "For relays"),
        numberField("seed", "Seed", "", "Default 1"),
        numberField("budget", "Budget, in XMR", "", "Default the quote"),
      ),
    ),
  );
