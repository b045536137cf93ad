// What both the dashboard and a worker's own page show of one.

/** @import { Earning, Payout } from "../api" */
import { bars } from "./charts.js";
import { h } from "./dom.js";
import { bytes, count, exactly, total, when, word } from "./format.js";
import { aside, badge, card, copyable, facts, meter, money, table } from "./parts.js";

/** @typedef {{id: number, model: string, memory_bytes: number | string, used_bytes?: number | string | null, load?: number | null, celsius?: number | null, watts?: number | null}} Card */

/**
 * @param {number | null | undefined} value
 * @param {string} unit
 */
const reading = (value, unit) => (typeof value === "number" ? `${Math.round(value)}${unit}` : "");

/** @param {Card} gpu */
export const readings = (gpu) => [reading(gpu.load && 100 * gpu.load, "%"), reading(gpu.celsius, " °C"), reading(gpu.watts, " W")];

/** @param {Card[]} gpus */
export function gpuCards(gpus) {
  return (
    gpus.length > 0 &&
    h(
      "div",
      "pair",
      gpus.map((gpu) => {
        const [load, celsius, watts] = readings(gpu);
        const memory = gpu.used_bytes ? `${bytes(gpu.used_bytes)} of ${bytes(gpu.memory_bytes)}` : bytes(gpu.memory_bytes);
        return card(`GPU ${gpu.id}: ${gpu.model}`, meter(gpu.load ?? 0), facts(["Load", load], ["Temperature", celsius], ["Power", watts], ["Memory", memory]));
      }),
    )
  );
}

/** @param {Earning} e */
const pay = (e) => total(e.pending, e.vested);

/** @param {Earning} e */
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
      text: `${exactly(sum)} ${unit}`,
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

/** @param {Payout[]} payouts */
export function payoutsCard(payouts) {
  const tones = { confirmed: "good", void: "bad" };
  const proof = (/** @type {Payout} */ p) =>
    h(
      "details",
      "",
      h("summary", "", h("span", "", `${exactly(p.amount)} XMR, ${when(p.time)} `), badge(word(p.state), Reflect.get(tones, word(p.state)) ?? "live")),
      h(
        "div",
        "stack",
        facts(["Fee", `${exactly(p.fee)} XMR`], ["To", h("code", "", p.address)], ["Transaction", h("code", "", p.txid)]),
        aside(`Any Monero wallet can prove it. This must show ${exactly(p.address_amount)} XMR:`),
        copyable(`check_tx_key ${p.txid} ${p.tx_key} ${p.address}`),
      ),
    );
  return card("Payouts, with their proofs", payouts.length === 0 ? h("p", "soft", "There have been none.") : payouts.slice(0, 50).map(proof));
}
