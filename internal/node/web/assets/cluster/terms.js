// This module turns a cluster's terms into the text of a form's fields, and back. It draws nothing.

/** @import { Terms } from "../api" */
import { fieldError } from "../kit/api.js";
import { exactXMR, parseAmount } from "../kit/format.js";

/**
 * A Kind converts one sort of term between its value in the API and its text. parse throws an error for a named field.
 * @typedef {object} Kind
 * @property {(value: string) => string} format
 * @property {(text: string, name: string) => string | number | boolean} parse
 */

/**
 * Returns the parts of a field's text that match a pattern, or throws the error that the text must be as described.
 * @param {RegExp} pattern
 * @param {string} text
 * @param {string} name
 * @param {string} description
 */
function partsOf(pattern, text, name, description) {
  const parts = pattern.exec(text.trim());
  if (!parts) throw fieldError(name, `must be ${description}`);
  return parts.slice(1);
}

/** @type {Kind} */
const xmr = { format: exactXMR, parse: parseAmount };

/** @type {Kind} */
const whole = {
  format: String,
  parse: (text, name) => partsOf(/^([1-9]\d{0,18})$/, text, name, "a whole number from 1, without commas")[0],
};

/** @type {Kind} */
const percentage = {
  format: (points) => String(Number(points) / 100),
  parse: (text, name) =>
    Math.round(100 * Number(partsOf(/^(100|\d\d?(?:\.\d\d?)?)%?$/, text, name, "0 to 100, with up to 2 decimals")[0])),
};

const unitMillis = { d: 86400e3, h: 3600e3, m: 60e3, s: 1e3, ms: 1 };

/** @type {Kind} */
const span = {
  format(value) {
    const millis = Math.round(1000 * Number.parseFloat(value));
    const [unit, size] = Object.entries(unitMillis).find(([, size]) => millis % size === 0) ?? ["ms", 1];
    return `${millis / size}${unit}`;
  },
  parse(text, name) {
    const [amount, unit] = partsOf(/^([1-9]\d{0,4})(d|h|m|s|ms)$/, text, name, "a time such as 90m, 12h or 30d");
    return `${(Number(amount) * Reflect.get(unitMillis, unit)) / 1000}s`;
  },
};

/** @type {Kind} */
const spanOrForever = {
  format: (value) => (Number.parseFloat(value) === 0 ? "forever" : span.format(value)),
  parse: (text, name) => (text.trim() === "forever" ? "0s" : span.parse(text, name)),
};

/** @type {Kind} */
export const yesOrNo = { format: (value) => (value === "true" ? "yes" : "no"), parse: (text) => text === "yes" };

/** @typedef {{name: keyof Terms, kind: Kind, label: string, hint: string}} Term */

/** @type {(name: keyof Terms, kind: Kind, label: string, hint: string) => Term} */
const term = (name, kind, label, hint) => ({ name, kind, label, hint });

/** These are all the terms, by the headings under which the form has them. */
export const termGroups = {
  Jobs: [
    term("price", xmr, "Price", "XMR for 10¹² operations"),
    term("fee_basis_points", percentage, "Your fee", "Percent, on top of the price"),
    term("pause_limit", span, "Pause limit", "A job's wait for a top-up"),
    term("retention", spanOrForever, "Results are kept", "A time, or forever"),
    term("account_jobs", whole, "Unfinished jobs", "For each account"),
    term("account_storage_mib", whole, "Storage", "MiB for each account"),
    term("max_heal_window", whole, "Longest heal window", "Rounds, for a paid job"),
  ],
  Workers: [
    term("invite_only", yesOrNo, "Invitation needed", "For a new worker"),
    term("difficulty", whole, "Proof of work", "Hashes for a new key"),
    term("subnet_workers", whole, "Workers in a subnet", "Without an invitation"),
    term("min_stake", xmr, "Least stake", "XMR, to be given tasks"),
    term("unbonding_time", span, "Unbonding time", "Unstaked money stays at risk"),
  ],
  Payouts: [
    term("confirmations", whole, "Confirmations", "Blocks, 10 at least"),
    term("payout_interval", span, "Payout interval", "The time between payouts"),
    term("min_payout", xmr, "Smallest payout", "XMR"),
    term("daily_cap", xmr, "Daily cap", "XMR in any 24 hours"),
  ],
};

export const allTerms = Object.values(termGroups).flat();

/**
 * Returns the text for one of some terms.
 * @param {Term} t
 * @param {Terms} terms
 */
export const textOf = (t, terms) => t.kind.format(String(terms[t.name]));

/**
 * Returns the terms whose fields differ from the terms that the form was filled with. A field that was not edited is
 * never sent, so it cannot undo what another admin has changed meanwhile.
 * @param {Terms} filled
 * @param {Record<string, string>} values
 * @returns {Terms}
 */
export function changedTerms(filled, values) {
  const edited = allTerms.filter((t) => values[t.name] !== textOf(t, filled));
  const parsed = Object.fromEntries(edited.map((t) => [t.name, t.kind.parse(values[t.name], t.name)]));
  return Object.fromEntries(
    edited.filter((t) => textOf(t, parsed) !== textOf(t, filled)).map((t) => [t.name, parsed[t.name]]),
  );
}
