import assert from "node:assert/strict";
import { test } from "node:test";
import { optionsNamedIn } from "../assets/cluster/upload.js";
import { fieldFor } from "../assets/kit/parts.js";

test("an error goes to the nearest field that holds its path", () => {
  const names = ["model", "model.lora", "model.lora.rank", "optimizer", "round"];
  assert.equal(fieldFor("model.lora.rank", names), "model.lora.rank");
  assert.equal(fieldFor("model.lora.alpha", names), "model.lora");
  assert.equal(fieldFor("optimizer.adam.lr", names), "optimizer");
  assert.equal(fieldFor("rounds", names), undefined);
  assert.equal(fieldFor("", names), undefined);
});

test("a refusal brings out the options that it names", () => {
  const names = ["label", "label_kind", "file", "text", "ignore", "charset"];
  assert.deepEqual(optionsNamedIn('the file has text in column "charset"; set label_kind', names), ["label_kind"]);
  assert.deepEqual(optionsNamedIn("it holds two tables; set file to one, or ignore it", names), ["file", "ignore"]);
});
