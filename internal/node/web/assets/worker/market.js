// This module draws the cluster's price, its waiting work and what this machine would earn, on a worker's own page.

import { h } from "../kit/dom.js";
import { count, currency, plural } from "../kit/format.js";
import { card, facts, footnote, money } from "../kit/parts.js";

/**
 * A Work sums up the training tasks that some jobs have left.
 * @typedef {{ jobs: number, slots: number, operations: number, pay: string }} Work
 */

/**
 * An Estimate says what this machine would earn.
 * @typedef {{ operations_per_second: number, busy_day: string, next_day: string, assumptions: string[] }} Estimate
 */

/**
 * An Outlook is the cluster's market as this worker meets it. All amounts are piconero.
 * @typedef {object} Outlook
 * @property {string} price
 * @property {boolean} play_money
 * @property {number} workers
 * @property {Work} open_work
 * @property {Work} closed_work
 * @property {Estimate | null} estimate
 */

/** @param {Outlook} o */
export function marketCard(o) {
  const [unit, e] = [currency(o.play_money), o.estimate];
  const amount = (/** @type {string} */ piconero) => [money(piconero), ` ${unit}`];
  const work = (/** @type {Work} */ w) =>
    w.jobs === 0 ? "none" : [amount(w.pay), ` in ${plural(w.jobs, "job")} with ${plural(w.slots, "slot")}`];
  return card(
    "The market",
    facts(
      ["Price", [amount(o.price), " for 10¹² operations"]],
      ["Connected workers", count(o.workers)],
      ["Work open to this machine", work(o.open_work)],
      ["Work that needs an invitation", o.closed_work.jobs > 0 && work(o.closed_work)],
      ["This machine", e && `${Number((e.operations_per_second / 1e9).toPrecision(2))} billion operations a second`],
      ["A busy day would pay", e && amount(e.busy_day)],
      ["The next day would pay", e && amount(e.next_day)],
    ),
    e ? footnote(e.assumptions.join(" ")) : h("p", "soft", "Its earnings are estimated once it has done a task."),
  );
}
