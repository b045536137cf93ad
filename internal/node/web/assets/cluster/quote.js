// This module shows the quote of a new job or of an extension, and submits the job that was quoted.

/** @import { QuoteJobResponse, SubmitJobRequest } from "../api" */
/** @import { Offer } from "../kit/actions.js" */
import { call } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { count, currency, duration, exactXMR, parseAmount, plural, roundedXMR } from "../kit/format.js";
import { facts, footnote, notice } from "../kit/parts.js";

/** @param {QuoteJobResponse} q */
function timeOf(q) {
  const workers = q.workers > 0 ? `on ${plural(q.workers, "worker")}` : "once workers connect";
  return `About ${duration(Math.max(q.seconds, 1))} ${workers}${q.seconds_measured ? "" : ", at a guess"}`;
}

/**
 * Shows what a job would take, and warns of what would keep it from finishing.
 * @param {QuoteJobResponse} q
 * @param {string} escrow the piconero that would go into escrow
 */
function quoteDetails(q, escrow) {
  const [unit, isFree] = [currency(q.play_money), q.price === "0"];
  const amount = (/** @type {string} */ piconero) => piconero !== "0" && `${exactXMR(piconero)} ${unit}`;
  const deposit = h("a", { href: "#/money" }, "Deposit more");
  const sameJob = h("a", { href: `#/jobs/${q.same_job_id}` }, "the very same job");
  const shortfall = BigInt(escrow) < BigInt(q.least) ? "will" : BigInt(escrow) < BigInt(q.total) ? "may" : "";
  const sum = roundedXMR(escrow, true);
  return [
    isFree
      ? h("p", "", "This cluster charges nothing.")
      : h("p", "", h("span", sum.length > 10 ? "answer lengthy" : "answer", sum), ` ${unit} at most`),
    facts(
      ["Tokens", q.tokens !== "0" && count(q.tokens)],
      ["Time", timeOf(q)],
      ["Work", amount(q.work)],
      ["Audits, at most", amount(q.audits)],
      ["Fee, at most", amount(q.fee)],
      ["Your balance", !q.play_money && !isFree && `${exactXMR(q.balance)} XMR`],
      ["Seen by", q.spec?.workers === "anyone" ? "Anyone who runs a worker" : "Invited workers only"],
    ),
    notice(shortfall && `The whole job may cost ${amount(q.total)}, so with this budget it ${shortfall} pause early.`),
    !q.play_money &&
      BigInt(q.balance) < BigInt(escrow) &&
      h("p", "notice", "Your balance is under that sum. ", deposit, ", or set a smaller budget."),
    q.same_job_id && h("p", "notice", "You have already finished ", sameJob, ", and this one would give its model."),
    !isFree && footnote("That sum goes into escrow, and what is not spent comes back."),
  ];
}

/**
 * Returns the offer to submit a quoted job. The job is given the shown sum as its budget, so it can never take more,
 * even if the price has changed since.
 * @param {string} verb
 * @param {QuoteJobResponse} q
 * @param {string | undefined} budget the XMR that the visitor has set as the budget
 * @param {(budget: string) => Partial<SubmitJobRequest>} requestWith
 * @param {() => void} [submitted]
 * @returns {Offer}
 */
export function jobOffer(verb, q, budget, requestWith, submitted) {
  if (q.refusal) throw new Error(q.refusal);
  const escrow = budget && q.price !== "0" ? parseAmount(budget, "budget") : q.total;
  return {
    label:
      q.price === "0"
        ? `${verb} for free`
        : `${verb} for at most ${roundedXMR(escrow, true)} ${currency(q.play_money)}`,
    details: quoteDetails(q, escrow),
    pay: async (request_id) => {
      const { job } = await call("JobService/SubmitJob", { ...requestWith(exactXMR(escrow)), request_id });
      submitted?.();
      location.hash = `#/jobs/${job?.id}`;
      return undefined;
    },
  };
}
