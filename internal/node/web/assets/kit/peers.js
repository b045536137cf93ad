// This module draws a peer's GPUs, earnings and payouts, for both the dashboard and a worker's own page.

/** @import { Earning, Payout, Peer } from "../api" */
import { bars } from "./charts.js";
import { h } from "./dom.js";
import { bytes, count, enumWord, exactXMR, total, when } from "./format.js";
import { badge, card, copyable, facts, footnote, meter, money, table } from "./parts.js";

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
export const readings = (gpu) => [
  reading(gpu.load && 100 * gpu.load, "%"),
  reading(gpu.celsius, " °C"),
  reading(gpu.watts, " W"),
];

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

/** @param {Earning} e */
const pay = (e) => total(e.pending, e.vested);

/**
 * Says how many tasks of a day's earnings were not paid, for each cause.
 * @param {Earning} e
 */
function unpaid({ unpaid: u }) {
  const causes = [
    [u?.late, "came after another's"],
    [u?.unusable, "had a broken upload"],
    [u?.abandoned, "were rewound or unfinished"],
    [u?.convicted, "were forfeited"],
  ];
  return causes.flatMap(([n, why]) => (Number(n) > 0 ? [`${count(Number(n))} ${why}`] : [])).join(", ");
}

/**
 * Returns a chart of a peer's earnings in the last four weeks, and a table of its latest earnings by job.
 * @param {Earning[]} earnings
 * @param {string} unit
 */
export function earningsCards(earnings, unit) {
  const days = Array.from({ length: 28 }, (_, i) => {
    const date = new Date(Date.now() - (27 - i) * 86400e3);
    const sum = total(...earnings.filter((e) => date.toISOString().startsWith(e.day)).map(pay));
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
        earnings.slice(0, 30),
        "Nothing has been earned yet. Work is paid when its segment is sealed.",
        ["Day", (e) => e.day.replaceAll("-", "\u2011")],
        ["Job", (e) => e.job_name || e.job_id || "none"],
        ["Tasks", (e) => count(e.tasks), "number"],
        [unit, (e) => money(pay(e)), "number"],
        ["Unpaid tasks", unpaid, "soft"],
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
      "",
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
 * Returns the word by which people know a peer's role.
 * @param {Peer} p
 */
export const title = (p) => (p.referee ? "referee" : enumWord(p.role));

/**
 * Returns the tile that says how much of a key's probation is left, or false if the key is not on probation.
 * @param {number} tasksLeft
 * @returns {false | [string, string, string]}
 */
export const probationTile = (tasksLeft) =>
  tasksLeft > 0 && ["Probation", count(tasksLeft), "tasks left, each computed twice and paid in full"];

/** @type {Peer["activity"][]} */
const workingActivities = ["PEER_ACTIVITY_TRAINING", "PEER_ACTIVITY_AUDITING", "PEER_ACTIVITY_RELAYING"];

/**
 * Returns the badge that says whether a connected peer is working or idle. A leader of an older release reports no
 * activity, and then the badge says only that the peer is connected.
 * @param {Peer["activity"]} activity
 */
export function activityBadge(activity) {
  if (activity === "PEER_ACTIVITY_UNSPECIFIED") return badge("connected");
  if (activity === "PEER_ACTIVITY_LOADING") return badge("loading");
  return isWorking(activity) ? badge("working", "good") : badge("idle", "warn");
}

/** @param {Peer["activity"]} activity */
export const isWorking = (activity) => workingActivities.includes(activity);
