import assert from "node:assert/strict";
import { test } from "node:test";
import { codesIn } from "../assets/cluster/machines.js";
import { amountToWithdraw } from "../assets/cluster/money.js";
import { allTerms, changedTerms, textOf } from "../assets/cluster/terms.js";
import { matches, payOf, stateWords, sumBalances } from "../assets/kit/standing.js";

test("a withdrawal is for a sum that the account has, and that can be paid out", () => {
  const wallet = { balance: "9007199254740993", withdrawing: "0", treasury: { min_payout: "10000000000" } };
  assert.equal(amountToWithdraw(" ", wallet), "9007199254740993");
  assert.equal(amountToWithdraw("0.01", wallet), "10000000000");
  assert.throws(() => amountToWithdraw("9007.199254740994", wallet), /over the balance/);
  assert.throws(() => amountToWithdraw("0.009", wallet), /smallest payout is 0.01/);
  assert.equal(amountToWithdraw("0.009", { ...wallet, withdrawing: "1000000000" }), "9000000000");
  assert.throws(() => amountToWithdraw("", { ...wallet, balance: "0", withdrawing: "10000000000" }), /comes to 0/);
});

test("earnings have their compensation and not returned stake, and add up without rounding", () => {
  assert.equal(payOf({ pending: "1", vested: "2", compensation: "4", returned: "8" }), 7n);
  const names = "pending earned returned vested paid fees stake unbonding forfeited".split(" ");
  const balances = Object.fromEntries(names.map((name, i) => [name, String(2n ** 63n + BigInt(i))]));
  const sum = sumBalances([balances, balances]);
  for (const [i, name] of names.entries()) assert.equal(sum[name], 2n ** 64n + 2n * BigInt(i), name);
});

test("a peer's badges tell its state, and the filter finds it by each of them and by no other", () => {
  const peer = { id: "ab", name: "", role: "ROLE_WORKER", hardware: "", status: "not connected", ban_reason: "" };
  const training = { connected: true, activity: "PEER_ACTIVITY_TRAINING", status: "training 1 slot" };
  for (const [differences, words] of [
    [{}, ["away"]],
    [{ ...training, probation_tasks: 3 }, ["working", "on probation"]],
    [{ ...training, activity: "PEER_ACTIVITY_PAUSED", convictions: 1 }, ["idle", "pardoned"]],
    [{ banned: true, convicted: true, convictions: 1, probation_tasks: 3 }, ["convicted", "banned"]],
    [{ banned: true, convictions: 1 }, ["banned", "pardoned"]],
  ]) {
    const p = { ...peer, ...differences };
    assert.deepEqual(stateWords(p), words);
    for (const word of ["away", "working", "idle", "on probation", "pardoned", "convicted", "banned"])
      assert.equal(matches(p, ` ${word.toUpperCase()}`), words.includes(word), `${word} of ${words}`);
  }
});

test("a machine counts once, by its last code", () => {
  const code = (id, rest) => `assay_watch_${id.repeat(12)}_${rest}`;
  const text = `{"code": "${code("a", "OLD")}"}\n${code("b", "B")}, assay_token_c_C ${code("a", "NEW")}`;
  assert.deepEqual(codesIn(text), [code("a", "NEW"), code("b", "B")]);
});

test("only the terms that were edited are sent", () => {
  const terms = Object.fromEntries(allTerms.map((t) => [t.name, "5400"]));
  Object.assign(terms, { invite_only: false, retention: "0s", pause_limit: "0.000001s", unbonding_time: "5400s" });
  const values = Object.fromEntries(allTerms.map((t) => [t.name, textOf(t, terms)]));
  assert.deepEqual([values.retention, values.unbonding_time, values.fee_basis_points], ["forever", "90m", "54"]);
  assert.deepEqual(changedTerms(terms, { ...values, unbonding_time: "5400s" }), {});
  assert.deepEqual(
    changedTerms(terms, { ...values, price: "0", fee_basis_points: "1.15%", retention: "2d", invite_only: "yes" }),
    { price: "0", fee_basis_points: 115, retention: "172800s", invite_only: true },
  );
  for (const [name, text] of Object.entries({ price: "1,5", fee_basis_points: "101", retention: "3", difficulty: "" }))
    assert.throws(() => changedTerms(terms, { ...values, [name]: text }), new RegExp(`${name}: must be`));
});
