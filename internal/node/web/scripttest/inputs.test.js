import assert from "node:assert/strict";
import { test } from "node:test";
import { scoresByClass } from "../assets/cluster/job-facts.js";
import { turnedOver } from "../assets/cluster/picture.js";
import { rowOf } from "../assets/cluster/predict.js";
import { datasetNameOf } from "../assets/cluster/upload.js";

test("a dataset is named after all of its file's name but the extensions", () => {
  const files = ["sales.2024.csv", "sales.2025", "cats.tar.gz", "_Crème (1).XLSX", "数据.csv", "a".repeat(99)];
  const names = ["sales.2024", "sales.2025", "cats", "Creme-1", "data", "a".repeat(64)];
  assert.deepEqual(files.map(datasetNameOf), names);
});

test("a typed row keeps its categories as text and its numbers as numbers", () => {
  const table = { columns: ["code", "x", "y"], categories: [["007"], [], []] };
  const values = { "column-0": "007", "column-1": " 1.234", "column-2": "" };
  assert.equal(rowOf(values, table), '[{"code":"007","x":1.234,"y":null}]');
  assert.throws(() => rowOf({ ...values, "column-1": "1,234" }, table), /must be a number/);
});

test("a picture is turned over only if every training image has the other ground", () => {
  const dot = (ground, ink) => [...Array(4).fill(ground), ink, ...Array(4).fill(ground)];
  assert.deepEqual(turnedOver(dot(210, 40), 3, [0, 3]), dot(0, 255));
  assert.deepEqual(turnedOver(dot(0, 255), 3, [255, 250]), dot(255, 0));
  assert.equal(turnedOver(dot(0, 255), 3, [0, 3]), undefined);
  assert.equal(turnedOver(dot(210, 40), 3, [0, 120]), undefined);
  assert.equal(turnedOver(dot(255, 255), 3, [0, 3]), undefined);
});

test("precision is of the predictions, and recall of the rows", () => {
  assert.deepEqual(scoresByClass({ classes: ["a", "b"], counts: [3, 0, 1, 0] }), [
    { name: "a", rows: 3, precision: 0.75, recall: 1 },
    { name: "b", rows: 1, precision: undefined, recall: 0 },
  ]);
});
