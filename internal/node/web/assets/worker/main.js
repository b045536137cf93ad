// This is the entry point of the page that a worker or verifier shows to its owner.

/** @import { Peer } from "../api" */
/** @import { Outlook } from "./market.js" */
/** @import { Gpu } from "../kit/peers.js" */
import { call, fetchJSON, messageOf, poll } from "../kit/api.js";
import { h, pageElement, show } from "../kit/dom.js";
import { ago, capitalize, count, currency, duration, figure, percent } from "../kit/format.js";
import { brand, card, facts, notice, table, themeButton, tiles } from "../kit/parts.js";
import {
  earningsCards,
  gpuCards,
  incomingTable,
  moneyCard,
  payoutsCard,
  probationTile,
  stateBadge,
  unpaidNote,
} from "../kit/peers.js";
import { activityWord, isWorking } from "../kit/standing.js";
import { marketCard } from "./market.js";

/**
 * A Task describes a task that the peer has recently done or declined.
 * @typedef {object} Task
 * @property {string} time
 * @property {string} job
 * @property {string} split
 * @property {number} round
 * @property {number} index
 * @property {number} seconds
 * @property {string} refusal why the peer declined the task, or ""
 */

/**
 * A Status describes the peer, as GET /api/status returns it.
 * @typedef {object} Status
 * @property {string} id
 * @property {string} name
 * @property {string} role
 * @property {boolean} referee
 * @property {number} probation_tasks how many more of the key's tasks must pass an audit
 * @property {string} hardware
 * @property {Gpu[]} gpus
 * @property {boolean} connected
 * @property {boolean} stopped whether the peer has given up for good, for the reason in detail
 * @property {Peer["activity"]} activity
 * @property {string} detail what the peer is doing, in words
 * @property {string} leader the leader's address, or "" if the peer is not connected
 * @property {number} done
 * @property {number} declined
 * @property {number} busy_seconds
 * @property {number} up_seconds
 * @property {Task[]} recent
 * @property {Outlook | null} market
 */

const [work, pay] = [h("div", "stack"), h("div", "stack")];
let payFetchedAt = 0; // The earnings come from the leader, so they are fetched less often than the status.

/** @param {Status} s */
function showWork(s) {
  const role = s.referee ? "referee" : s.role;
  document.title = `${s.name || role} · Assay`;
  const state = s.stopped ? "stopped" : s.connected ? activityWord(s.activity) : "not connected";
  show(
    work,
    h("div", "row", h("h1", "", s.name || `Your ${role}`), stateBadge(state)),
    isWorking(s.activity) ? h("p", "soft", `${capitalize(s.detail)}.`) : notice(`${s.detail}.`, s.stopped ? "bad" : ""),
    tiles(
      ["Tasks done", count(s.done), `${count(s.declined)} declined`],
      ["Busy", percent(s.busy_seconds / s.up_seconds), `of ${duration(s.up_seconds)} since it started`],
      !s.stopped && probationTile(s.probation_tasks),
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
          [
            "Task",
            (t) =>
              t.split === "train"
                ? `Round ${count(t.round)}, slot ${t.index}`
                : `${capitalize(t.split)}, piece ${t.index}`,
          ],
          ["Job", (t) => h("code", "", t.job.slice(0, 8)), "optional"],
          ["Took", (t) => t.refusal || `${figure(Math.round(1e4 * t.seconds) / 10)} ms`],
          ["When", (t) => ago(t.time), "number"],
        ),
      ),
      card(
        "This machine",
        facts(["Id", h("code", "", s.id)], ["Role", role], ["Hardware", s.hardware], ["Leader", s.leader]),
      ),
    ),
    s.market && marketCard(s.market),
  );
}

/** Fetches the peer's earnings and payouts from the leader, and shows them. */
async function showPay() {
  const [e, { earnings }] = await Promise.all([
    call("EarningsService/GetEarnings"),
    call("EarningsService/ListEarnings"),
  ]);
  const play = e.treasury?.play_money;
  show(
    pay,
    moneyCard("Its money", [e], e.treasury, unpaidNote(e.why_unpaid), incomingTable(e.incoming, e.treasury)),
    earningsCards(earnings, currency(play)),
    !play && [
      payoutsCard(e.payouts),
      card("Payout address", h("code", "", e.payout_address || "None. Start the worker with --payout ADDRESS.")),
    ],
  );
}

pageElement("header").append(brand(), h("div", "end", themeButton()));
pageElement("main").append(work, pay);
/** @type {Status | undefined} */
let last;

/**
 * Shows that the peer's process does not answer. Unless the peer has said why it stopped, and its money has been read
 * since, the page drops the money, of which a conviction may have taken some.
 * @param {Status} s the last status that the peer gave
 */
function showSilence(s) {
  if (s.stopped) return;
  const detail = "its process has ended or does not answer. Its log says why, and assay earnings shows its money";
  showWork({
    ...s,
    stopped: true,
    activity: "PEER_ACTIVITY_NOT_CONNECTED",
    detail,
    leader: "",
    gpus: [],
    market: null,
  });
  show(pay);
  payFetchedAt = 0;
}

poll(new AbortController().signal, 1000, async () => {
  /** @type {Status | undefined} */
  const status = await fetchJSON("status").catch(() => undefined);
  if (!status) return last && showSilence(last);
  const hasChanged = status.stopped !== last?.stopped;
  last = status;
  showWork(status);
  if (status.stopped ? hasChanged : status.connected && Date.now() - payFetchedAt > 5000) {
    payFetchedAt = Date.now();
    await showPay().catch((error) => show(pay, notice(messageOf(error))));
  }
});
