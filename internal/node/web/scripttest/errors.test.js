import assert from "node:assert/strict";
import { test } from "node:test";
import { optionsNamedIn } from "../assets/cluster/upload.js";
import { fateOfId } from "../assets/kit/actions.js";
import { ApiError, fieldError, messageOf } from "../assets/kit/api.js";
import { fieldFor } from "../assets/kit/parts.js";

test("an error goes to the nearest field that holds its path", () => {
  const names = ["model", "model.lora", "model.lora.rank", "optimizer", "round"];
  assert.equal(fieldFor("model.lora.rank", names), "model.lora.rank");
  assert.equal(fieldFor("model.lora.alpha", names), "model.lora");
  assert.equal(fieldFor("optimizer.adam.lr", names), "optimizer");
  assert.equal(fieldFor("rounds", names), undefined);
  assert.equal(fieldFor("", names), undefined);
});

test("a refused field is the subject of a problem that lacks one", () => {
  assert.equal(messageOf(fieldError("budget", "is 0.1 XMR: too little")), "budget is 0.1 XMR: too little");
  assert.equal(messageOf(fieldError("dataset", "the file is empty")), "dataset: the file is empty");
  assert.equal(messageOf(new Error("budget: is unknown")), "budget: is unknown");
});

test("a refusal brings out the options that it names", () => {
  const names = ["label", "label_kind", "file", "text", "ignore", "charset"];
  assert.deepEqual(optionsNamedIn('the file has text in column "charset"; set label_kind', names), ["label_kind"]);
  assert.deepEqual(optionsNamedIn("it holds two tables; set file to one, or ignore it", names), ["file", "ignore"]);
});

test("a request id is given up only when it is known whether money was spent under it", () => {
  const error = (code, message = "") => new ApiError({ code, message });
  for (const [failure, first, repeat] of [
    [error("unavailable"), "unknown", "unknown"],
    [error("internal"), "unknown", "unknown"],
    [new TypeError("a script's own fault"), "unknown", "unknown"],
    [error("resource_exhausted"), "unused", "unknown"],
    [error("unauthenticated"), "unused", "unknown"],
    [error("already_exists", "the name is taken"), "unused", "unknown"],
    [error("already_exists", "request_id: it was used for another request"), "spent", "spent"],
    [error("not_found"), "unused", "unused"],
  ])
    assert.deepEqual([fateOfId(failure, false), fateOfId(failure, true)], [first, repeat], failure.code);
});
