// This module has the two forms on a job's page that spend money: a top-up and an extension.

/** @import { Job } from "../api" */
import { spendingForm } from "../kit/actions.js";
import { call, fieldError } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { count, currency, exactXMR, parseAmount, roundedXMR, when } from "../kit/format.js";
import { card, field, footnote } from "../kit/parts.js";
import { jobOffer } from "./quote.js";

/**
 * Says what a paused job needs, and what happens if it does not get that.
 * @param {Job} job
 */
export function pauseText(job) {
  const [unit, left] = [currency(job.play_money), BigInt(job.budget) - BigInt(job.spent)];
  const needs =
    job.top_up_to_finish === "0"
      ? `Its next round may take ${roundedXMR(job.needed_escrow, true)}.`
      : `A top-up of ${roundedXMR(job.top_up_to_finish, true)} is sure to finish it, and what is not spent comes back.`;
  return (
    `The job is paused for lack of money, with ${roundedXMR(left)} ${unit} left. ${needs} ` +
    `Without a top-up it will be cancelled on ${when(job.cancel_time)}, and its finished rounds are kept.`
  );
}

/**
 * Returns the card that adds money to a paused job's budget. It starts with the sum that finishes the job.
 * @param {Job} job
 * @param {() => Promise<unknown>} paid
 */
export function topUpCard(job, paid) {
  const unit = currency(job.play_money);
  const value = job.top_up_to_finish === "0" ? "" : roundedXMR(job.top_up_to_finish, true);
  const input = h("input", { inputmode: "decimal", autocomplete: "off" });
  input.value = value;
  const { element, refresh } = spendingForm({
    label: "Top up",
    layout: (checkout) => [h("div", "fields", field("amount", `Amount, in ${unit}`, input)), checkout],
    offer: async (values) => {
      if (!values.amount.trim()) return "";
      const amount = parseAmount(values.amount);
      if (amount === "0") throw fieldError("amount", "must be above 0");
      const pay = async (/** @type {string} */ request_id) => {
        await call("JobService/TopUpJob", { id: job.id, amount, request_id });
        input.value = "";
        paid().catch(() => {}); // The page's polling reports an outage.
        return `${exactXMR(amount)} ${unit} was added.`;
      };
      return { label: `Top up ${exactXMR(amount)} ${unit}`, pay };
    },
  });
  refresh();
  return card("Add to the budget", element);
}

/**
 * Returns the card that goes on from the end of a job, as a new job.
 * @param {Job} job
 */
export function extensionCard(job) {
  const suspect =
    job.suspect_tasks !== "0" &&
    h("label", "check", h("input", { type: "checkbox", name: "accept" }), "Go on from it despite its unchecked work");
  const { element, refresh } = spendingForm({
    label: "Extend",
    layout: (checkout) =>
      h(
        "div",
        "pair",
        h(
          "div",
          "stack",
          footnote("A new job goes on from this one's last checkpoint, and pays only for the new rounds."),
          h(
            "div",
            "fields",
            field(
              "rounds",
              "Rounds in all",
              { value: 2 * job.sealed_round, inputmode: "numeric" },
              `${count(job.sealed_round)} are done`,
            ),
            field("budget", "Budget, in XMR", { inputmode: "decimal" }, "The quote, if empty"),
          ),
          suspect,
        ),
        checkout,
      ),
    offer: async ({ rounds, budget, accept }) => {
      if (!/^\d{1,9}$/.test(rounds.trim())) throw fieldError("rounds", "must be a whole number");
      const extension = { id: job.id, rounds: Number(rounds), accept_suspect_tasks: Boolean(accept) };
      const q = await call("JobService/QuoteJob", { extension });
      return jobOffer("Extend", q, budget.trim(), (budget) => ({ extension: { ...extension, budget } }));
    },
  });
  refresh();
  return card("Extend the job", element);
}
