// The page that a worker or verifier shows its owner.

/** @import { Card } from "../kit/peers.js" */
import { ask, call, keepFresh, messageOf } from "../kit/api.js";
import { h, part, show } from "../kit/dom.js";
import { ago, count, currency, duration, figure, percent, sentence } from "../kit/format.js";
import { badge, brand, card, facts, money, notice, table, themeButton, tiles } from "../kit/parts.js";
import { earningsCards, gpuCards, payoutsCard } from "../kit/peers.js";

/** @typedef {{time: string, job: string, split: string, round: number, index: number, seconds: number, refusal: string}} Task */
/** @typedef {{id: string, name: string, role: string, hardware: string, gpus: Card[], connected: boolean, status: string, done: number, declined: number, busy_seconds: number, up_seconds: number, recent: Task[]}} Status */

const [work, pay] = [h("div", "stack"), h("div", "stack")];
let paidAt = 0;

/** @param {Status} s */
function showWork(s) {
  document.title = `${s.name || s.role} · Assay`;
  const [, leader, doing = s.status] = /^connected to (\S+): (.*)$/s.exec(s.status) ?? [];
  const working = /^(training|auditing)/.test(doing);
  show(
    work,
    h("div", "row", h("h1", "", s.name || `Your ${s.role}`), badge(working ? "working" : s.connected ? "idle" : "not connected", working ? "good" : "warn")),
    working ? h("p", "soft", `${sentence(doing)}.`) : notice(`${doing}.`),
    tiles(
      ["Tasks done", count(s.done), `${count(s.declined)} declined`],
      ["Busy", percent(s.busy_seconds / s.up_seconds), `of ${duration(s.up_seconds)} since it started`],
    ),
    gpuCards(s.gpus),
    h(
      "div",
      "pair",
      card(
        "Latest tasks",
        table(
          s.recent.slice(0, 6),
          "It has had none yet.",
          ["Task", (t) => (t.split === "train" ? `Round ${count(t.round)}, slot ${t.index}` : `${sentence(t.split)}, piece ${t.index}`)],
          ["Job", (t) => h("code", "", t.job.slice(0, 8)), "optional"],
          ["Took", (t) => t.refusal || `${figure(Math.round(1e4 * t.seconds) / 10)} ms`],
          ["When", (t) => ago(t.time), "number"],
        ),
      ),
      card("This machine", facts(["Id", h("code", "", s.id)], ["Hardware", s.hardware], ["Leader", leader])),
    ),
  );
}

async function showPay() {
  const [e, { earnings }] = await Promise.all([call("EarningsService/GetEarnings"), call("EarningsService/ListEarnings")]);
  const play = e.treasury?.play_money;
  show(
    pay,
    tiles(
      ["Pending", money(e.pending), `${currency(play)}, until it vests`],
      ["Vested", money(e.vested), `${currency(play)}, yours for good`],
      !play && ["Paid out", money(e.paid), "XMR"],
      !play && ["Staked", money(e.stake), "XMR"],
    ),
    notice(e.why_unpaid && `Not paid out: ${e.why_unpaid}.`),
    earningsCards(earnings, currency(play)),
    !play && [payoutsCard(e.payouts), card("Payout address", h("code", "", e.payout_address || "None. Start the worker with --payout ADDRESS."))],
  );
}

part("header").append(brand(), h("div", "end", themeButton()));
part("main").append(work, pay);
keepFresh(new AbortController().signal, 1000, async () => {
  const status = /** @type {Status} */ (await ask("status"));
  showWork(status);
  if (status.connected && Date.now() - paidAt > 5000) {
    paidAt = Date.now();
    await showPay().catch((error) => show(pay, notice(messageOf(error))));
  }
});
