import assert from "node:assert/strict";
import { test } from "node:test";
import { differingPaths, fileOf, flatten, parseSetting, specOf, valuesIn } from "../assets/cluster/spec.js";

const setting = (name, type, more) => ({ name, type, list: false, choices: [], help: "", ...more });
const settings = [
  setting("name", "text"),
  setting("tags", "text", { list: true }),
  setting("seed", "long"),
  setting("dataset.flip", "boolean"),
  setting("model", "choice", { choices: ["mlp", "pretrained"] }),
  setting("model.mlp.hidden", "whole", { list: true }),
  setting("model.lora", "section"),
  setting("model.lora.rank", "whole"),
  setting("rounds", "whole"),
  setting("epochs", "whole"),
  setting("optimizer", "choice", { choices: ["sgd", "adam"] }),
  setting("optimizer.sgd.momentum", "real"),
  setting("optimizer.adam.lr", "real"),
  setting("optimizer.adam.betas", "real", { list: true }),
];
const data = { name: "plants" };

test("an empty field is left to the cluster's default", () => {
  assert.deepEqual(specOf({ model: "mlp", rounds: " ", name: "" }, settings, data), {
    dataset: data,
    model: { mlp: {} },
  });
});

test("the fields of a kind that is not chosen take no part", () => {
  const values = {
    model: "pretrained:ab",
    "model.mlp.hidden": "nonsense",
    "model.lora": "on",
    optimizer: "adam",
    "optimizer.sgd.momentum": "nonsense",
    "optimizer.adam.lr": "3e-4",
  };
  assert.deepEqual(specOf(values, settings, data), {
    dataset: data,
    model: { pretrained: { hash: "ab" }, lora: {} },
    optimizer: { adam: { lr: 0.0003 } },
  });
});

test("a value that could be misread is refused at its field", () => {
  for (const [name, text] of [
    ["rounds", "1,000"],
    ["rounds", "1e3"],
    ["rounds", "4294967296"],
    ["optimizer.adam.lr", "0,003"],
    ["model.mlp.hidden", "224x224"],
    ["seed", "18446744073709551616"],
  ]) {
    assert.throws(
      () => specOf({ model: "mlp", [name]: text }, settings, data),
      (error) => error.violation.field === name,
    );
  }
  assert.throws(() => specOf({ model: "mlp", rounds: "1", epochs: "1" }, settings, data), /beside rounds/);
});

test("lists are read whole", () => {
  assert.deepEqual(parseSetting(setting("resize", "whole", { list: true }), "224, 224"), [224, 224]);
  assert.deepEqual(parseSetting(settings[1], 'first name, "a, ""b""" ,c'), ["first name", 'a, "b"', "c"]);
});

test("a spec survives the way through the form", () => {
  const spec = {
    name: "a: b",
    dataset: { ...data, flip: false },
    model: { mlp: { hidden: [128, 64] } },
    tags: ["x, y", "z"],
    seed: "18446744073709551615",
    optimizer: { adam: { lr: 1e-7, betas: [0.9, 0.999] } },
  };
  assert.deepEqual(specOf(valuesIn(spec, settings), settings, data), spec);
});

test("a job file quotes what YAML would read as something else", () => {
  assert.equal(
    fileOf({ name: "no", tags: ["007", "a: b", "c"], dataset: { name: "sales.2024" }, model: { mlp: {} } }),
    'name: "no"\ntags: ["007", "a: b", c]\ndataset: {name: sales.2024}\nmodel: {mlp: {}}\n',
  );
});

test("only the settings that differ are compared", () => {
  const one = { name: "one", budget: "1", rounds: 3, schedule: { constant: {} }, model: { mlp: { hidden: [8] } } };
  const other = { ...one, name: "other", budget: "2", schedule: { linear: {} }, patience: 5 };
  assert.deepEqual(differingPaths([one, other].map(flatten)), ["patience", "schedule"]);
});
