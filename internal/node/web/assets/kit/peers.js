// This module draws a peer's GPUs, earnings and payouts, for both the dashboard and a worker's own page.

/** @import { Earning, GetEarningsResponse, IncomingDeposit, Payout, Peer, Treasury } from "../api" */
/** @import { Child } from "./dom.js" */
import { bars } from "./charts.js";
import { h } from "./dom.js";
import { bytes, capitalize, count, currency, enumWord, exactXMR, plural, total, when } from "./format.js";
import { badge, card, copyable, facts, footnote, meter, money, table } from "./parts.js";
import { payOf, stateWords, sumBalances } from "./standing.js";

/**
 * A Gpu describes one graphics card. A reading that the card does not give is missing or null.
 * @typedef {object} Gpu
 * @property {number} id
 * @property {string} model
 * @property {number | string} memory_bytes
 * @property {number | string | null} [used_bytes]
 * @property {number | null} [load]
 * @property {number | null} [celsius]
 * @property {number | null} [watts]
 */

/**
 * @param {number | null | undefined} value
 * @param {string} unit
 */
const reading = (value, unit) => (typeof value === "number" ? `${Math.round(value)}${unit}` : "");

/**
 * Returns a GPU's load, temperature and power as text, with "" for each reading that is missing.
 * @param {Gpu} gpu
 */
const readings = (gpu) => [
  reading(gpu.load && 100 * gpu.load, "%"),
  reading(gpu.celsius, " °C"),
  reading(gpu.watts, " W"),
];

/**
 * Returns a line for each of a peer's GPUs, with its readings, or false if the peer has none.
 * @param {Peer} p
 */
export const gpuLines = ({ gpus }) =>
  gpus.length > 0 &&
  gpus.map((gpu) => {
    const memory = gpu.used_bytes && `${bytes(gpu.used_bytes)} of ${bytes(gpu.memory_bytes)}`;
    return h("div", "", gpu.model, " ", h("span", "soft", [...readings(gpu), memory].filter(Boolean).join(", ")));
  });

/** @param {Gpu[]} gpus */
export function gpuCards(gpus) {
  return (
    gpus.length > 0 &&
    h(
      "div",
      "pair",
      gpus.map((gpu) => {
        const [load, celsius, watts] = readings(gpu);
        const memory = gpu.used_bytes
          ? `${bytes(gpu.used_bytes)} of ${bytes(gpu.memory_bytes)}`
          : bytes(gpu.memory_bytes);
        return card(
          `GPU ${gpu.id}: ${gpu.model}`,
          meter(gpu.load ?? 0),
          facts(["Load", load], ["Temperature", celsius], ["Power", watts], ["Memory", memory]),
        );
      }),
    )
  );
}

/**
 * Returns the card that accounts for all the money of some peers, to the last piconero.
 * @param {string} title
 * @param {GetEarningsResponse[]} balances
 * @param {Treasury | undefined} treasury
 * @param {Child[]} remarks
 */
export function moneyCard(title, balances, treasury, ...remarks) {
  const [sum, real] = [sumBalances(balances), !treasury?.play_money];
  const until = balances.length === 1 && balances[0].unbond_time ? `, until ${when(balances[0].unbond_time)}` : "";
  /** @type {(name: keyof typeof sum, label: string, remark: string, sign?: string) => Child} */
  const line = (name, label, remark, sign = "") =>
    h(
      "tr",
      { "data-amount": name },
      h("th", { scope: "row" }, label, h("div", "small soft", remark)),
      h("td", "number", sum[name] > 0n && sign, exactXMR(sum[name])),
    );
  const lines = [
    line("earned", "Earned", "Pay that has vested, and compensation"),
    sum.returned > 0n && line("returned", "Returned", "Your own stake or bond, given back", "+"),
    real && line("paid", "Paid out", "What payouts have sent to you", "−"),
    real && line("fees", "Network fees", "Your shares of the payouts' fees", "−"),
    line("vested", "Vested", "Yours for good, and in no payout yet"),
    line("pending", "Pending", "Pay that a rewind or a conviction can still take"),
    real && line("stake", "Staked", "A conviction takes it"),
    sum.unbonding > 0n && line("unbonding", "Unbonding", `Unstaked, and still at risk${until}`),
    sum.forfeited > 0n && line("forfeited", "Forfeited", "Taken by a conviction"),
  ];
  return card(`${title}, in ${currency(!real)}`, h("table", "statement", h("tbody", "", ...lines)), ...remarks);
}

/** @param {string} why why vested money has not been paid out, or "" */
export const unpaidNote = (why) => why && footnote(`Not paid out: ${why}.`);

/**
 * Lists the deposits that have been seen and not yet credited, or returns false if there are none.
 * @param {IncomingDeposit[]} incoming
 * @param {Treasury | undefined} treasury
 */
export function incomingTable(incoming, treasury) {
  const state = (/** @type {IncomingDeposit} */ d) =>
    d.refusal
      ? [badge("held", "warn"), ` ${capitalize(d.refusal)}.`]
      : [badge("on its way", "live"), ` ${d.confirmations} of ${treasury?.confirmations} blocks`];
  return incoming.length > 0 && table(incoming, "", ["Deposit", (d) => `${exactXMR(d.amount)} XMR`], ["State", state]);
}

/**
 * Says how many tasks of a day's earnings were not paid, for each cause.
 * @param {Earning} e
 */
function unpaid({ unpaid: u }) {
  const causes = [
    [u?.late, "unpaid for coming after another's"],
    [u?.unusable, "unpaid for a broken upload"],
    [u?.abandoned, "rewound or unfinished"],
    [u?.convicted, "forfeited"],
  ];
  return causes.flatMap(([n, why]) => (Number(n) > 0 ? [`${plural(Number(n), "task")} ${why}`] : [])).join(", ");
}

/**
 * Returns a chart of a peer's earnings in the last four weeks, and a table of its latest earnings by job.
 * @param {Earning[]} earnings
 * @param {string} unit
 */
export function earningsCards(earnings, unit) {
  const days = Array.from({ length: 28 }, (_, i) => {
    const date = new Date(Date.now() - (27 - i) * 86400e3);
    const sum = total(...earnings.filter((e) => date.toISOString().startsWith(e.day)).map(payOf));
    return {
      name: date.toLocaleDateString("en-GB", { day: "numeric", month: "short", timeZone: "UTC" }),
      value: Number(sum) / 1e12,
      text: `${exactXMR(sum)} ${unit}`,
    };
  });
  return [
    days.some((d) => d.value > 0) && card(`Earnings by day, in ${unit}`, bars("Earnings in the last four weeks", days)),
    card(
      "Earnings by job",
      table(
        earnings.filter((e) => e.job_id || payOf(e) > 0n).slice(0, 30),
        "Nothing has been earned yet. Work is paid when its segment is sealed.",
        ["Day", (e) => e.day.replaceAll("-", "\u2011")],
        ["Job", (e) => [e.job_name || e.job_id.slice(0, 8) || "none", h("div", "small soft", unpaid(e))]],
        ["Paid tasks", (e) => count(e.tasks), "number optional"],
        [
          unit,
          (e) => [money(payOf(e)), e.compensation !== "0" && h("div", "small soft", money(e.compensation), " made up")],
          "number",
        ],
      ),
    ),
  ];
}

/**
 * Lists the latest payouts, each with the command by which a Monero wallet proves that the payout was made.
 * @param {Payout[]} payouts
 */
export function payoutsCard(payouts) {
  const tones = { confirmed: "good", void: "bad" };
  const proof = (/** @type {Payout} */ p) =>
    h(
      "details",
      { "data-key": p.txid },
      h(
        "summary",
        "",
        h("span", "", `${exactXMR(p.amount)} XMR, ${when(p.time)} `),
        badge(enumWord(p.state), Reflect.get(tones, enumWord(p.state)) ?? "live"),
      ),
      h(
        "div",
        "stack",
        facts(
          ["Fee", `${exactXMR(p.fee)} XMR`],
          ["To", h("code", "", p.address)],
          ["Transaction", h("code", "", p.txid)],
        ),
        footnote(`Any Monero wallet can prove it. This must show ${exactXMR(p.address_amount)} XMR:`),
        copyable(`check_tx_key ${p.txid} ${p.tx_key} ${p.address}`),
      ),
    );
  return card(
    "Payouts, with their proofs",
    payouts.length === 0 ? h("p", "soft", "There have been none.") : payouts.slice(0, 50).map(proof),
  );
}

/**
 * Returns the tile that says how much of a key's probation is left, or false if the key is not on probation.
 * @param {number} tasksLeft
 * @returns {false | [string, string, string]}
 */
export const probationTile = (tasksLeft) =>
  tasksLeft > 0 && ["Probation", count(tasksLeft), "tasks left, each computed twice and paid in full"];

const stateTones = {
  working: "good",
  idle: "warn",
  "on probation": "live",
  convicted: "bad",
  banned: "bad",
  stopped: "bad",
  "not connected": "warn",
};

/** @param {string} word */
export const stateBadge = (word) => badge(word, Reflect.get(stateTones, word));

/** @param {Peer} p */
export const stateBadges = (p) => h("div", "badges", stateWords(p).map(stateBadge));
