import assert from "node:assert/strict";
import { test } from "node:test";
import { exactXMR, parseAmount, roundedXMR, total } from "../assets/kit/format.js";

test("an amount is read to the last piconero", () => {
  assert.equal(parseAmount(" 0.25 "), "250000000000");
  assert.equal(parseAmount(".000000000001"), "1");
  assert.equal(parseAmount("9007199.254740993001"), "9007199254740993001");
});

test("an amount that could be misread is refused", () => {
  for (const text of ["", ".", "0,5", "1,000", "1e3", "-1", "1 000", "0.0000000000001", "1 XMR", "٣"]) {
    assert.throws(() => parseAmount(text), /must be XMR/, text);
  }
});

test("an amount is shown as it was read", () => {
  for (const text of ["0", "10", "100.5", "0.000000000001", "9007199.254740993001"]) {
    assert.equal(exactXMR(parseAmount(text)), text);
  }
  assert.equal(total("9007199254740993", 1n), 9007199254740994n);
});

test("a bound is never rounded down, and a balance never up", () => {
  assert.equal(roundedXMR("1999999999999"), "1.9999");
  assert.equal(roundedXMR("1000000000001", true), "1.0001");
  assert.equal(roundedXMR("12341", true), "0.00000001235");
});
