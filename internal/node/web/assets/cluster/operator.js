// This module shows the operator's page: what needs attention, the referees' queues, and the cluster's terms.

/** @import { GetClusterResponse, GetTermsResponse, HeldMoney, Terms, Treasury } from "../api" */
/** @import { Page } from "./widgets.js" */
import { spendingForm } from "../kit/actions.js";
import { ApiError, call, poll } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { ago, count, currency, exactXMR, plural, when } from "../kit/format.js";
import { card, copyable, facts, field, footnote, money, notice, options, table, tiles } from "../kit/parts.js";
import { stateBadges } from "../kit/peers.js";
import { allTerms, changedTerms, termGroups, textOf, yesOrNo } from "./terms.js";
import { peerLink } from "./widgets.js";

/**
 * Returns a notice of something that the operator should do, with the command that does it.
 * @param {string} text
 * @param {string} command
 * @param {string} [tone]
 */
const advice = (text, command, tone = "bad") => h("div", "stack advice", notice(text, tone), copyable(command));

/**
 * Lists what holds the cluster's money up. The repairs move money, and are made with commands that say how much.
 * @param {Treasury} t
 */
function treasuryTroubles(t) {
  const held = (/** @type {HeldMoney} */ m) => `${exactXMR(m.amount)} XMR`;
  return [
    t.shortfall !== "0" &&
      advice(`the wallet holds ${exactXMR(t.shortfall)} XMR less than the cluster owes.`, "assay payouts cover"),
    notice(t.hold_up && `${t.hold_up}.`, t.payout_stuck ? "bad" : ""),
    t.reversed_txids.map((txid) =>
      advice("a reorg has taken a settled transaction out of the chain.", `assay payouts reverse ${txid}`),
    ),
    t.unassigned_deposits.map((m) =>
      advice(`nobody is known to own a deposit of ${held(m)}.`, `assay payouts assign ${m.address} ACCOUNT`, ""),
    ),
    t.held_withdrawals.map((m) =>
      advice(`a withdrawal of ${held(m)} to ${m.address} is held.`, `assay payouts refuse ${m.account}`, ""),
    ),
  ];
}

/**
 * Lists everything that needs the operator's attention.
 * @param {GetClusterResponse} cluster
 */
function troubles({ treasury, coordinators, bucket_trouble, last_backup_time }) {
  const isBackupOld = !last_backup_time || Date.now() - Date.parse(last_backup_time) > 86400e3;
  const backup = last_backup_time ? "the last backup is over a day old." : "the cluster knows of no backup.";
  const list = [
    treasury && !treasury.play_money && treasuryTroubles(treasury),
    coordinators.map((c) =>
      notice(c.reachable ? c.trouble && `${c.id}: ${c.trouble}.` : `coordinator ${c.id} does not answer.`, "bad"),
    ),
    notice(bucket_trouble && `storage: ${bucket_trouble}.`, "bad"),
    isBackupOld && advice(backup, "assay cluster backup DIR", ""),
  ]
    .flat(2)
    .filter(Boolean);
  return card("Needs attention", list.length > 0 ? list : h("p", "soft", "Nothing does."));
}

/** @param {GetClusterResponse} cluster */
function refereesCard({ referee_queues, peers }) {
  const referees = peers.filter((p) => p.referee);
  return card(
    "Referees",
    table(
      referee_queues,
      "No task waits for a referee.",
      ["Job", (q) => h("a", { href: `#/jobs/${q.job_id}` }, q.job_name || q.job_id)],
      ["Tasks in its queue", (q) => count(q.tasks), "number"],
    ),
    table(
      referees.slice(0, 100),
      "There is no referee, so the leader recomputes tasks itself. assay invite referee admits one.",
      ["Referee", (p) => peerLink(p.id, p.name)],
      ["State", stateBadges],
      ["Recomputed", (p) => count(p.verified), "number"],
    ),
  );
}

/**
 * Returns the form that changes the cluster's terms, and the function that shows the terms in force in it. The form
 * lists each change before its button makes them.
 * @param {boolean | undefined} play
 */
function termsForm(play) {
  /** @type {Terms} */
  let filled = {};
  const controls = new Map(
    allTerms.map((t) => [
      t,
      t.kind === yesOrNo
        ? h("select", {}, options(["no", "No"], ["yes", "Yes"]))
        : h("input", { autocomplete: "off", spellcheck: "false" }),
    ]),
  );
  const fill = (/** @type {Terms} */ inForce, keepsEdits = false) => {
    for (const [t, control] of controls) {
      const isEdited = t.name in filled && control.value !== textOf(t, filled);
      if (!(isEdited && keepsEdits)) control.value = textOf(t, inForce);
    }
    filled = inForce;
  };
  const { element } = spendingForm({
    label: "Change the terms",
    async offer(values) {
      const change = changedTerms(filled, values);
      const changed = allTerms.filter((t) => t.name in change);
      if (changed.length === 0) return "";
      return {
        label: `Change ${plural(changed.length, "term")}`,
        details: table(
          changed,
          "",
          ["Term", (t) => t.label],
          ["From", (t) => textOf(t, filled), "number"],
          ["To", (t) => h("b", "", textOf(t, change)), "number"],
        ),
        async pay(request_id) {
          fill((await call("TermsService/SetTerms", { terms: change, request_id })).terms ?? filled);
          return "The terms have changed. Jobs that were submitted before keep their price and fee.";
        },
      };
    },
    layout: (checkout) => [
      Object.entries(termGroups).map(([heading, group]) => [
        h("h3", "soft small", heading),
        h(
          "div",
          "fields",
          group.map((t) => field(t.name, t.label, controls.get(t) ?? {}, t.hint.replace("XMR", currency(play)))),
        ),
      ]),
      checkout,
    ],
  });
  const flagsNote = h("div", "stack");
  const update = (/** @type {GetTermsResponse} */ reply) => {
    fill(reply.terms ?? filled, true);
    show(flagsNote, overruled(reply));
  };
  return { card: card("Terms", element, flagsNote), update };
}

/**
 * Names the flags of each coordinator that have no effect.
 * @param {GetTermsResponse} reply
 */
function overruled({ overruled_flags }) {
  return Object.entries(overruled_flags).map(([id, flags]) => {
    const given = allTerms.filter((t) => t.name in flags).map((t) => `${t.label.toLowerCase()} ${textOf(t, flags)}`);
    return footnote(`The terms overrule these flags of ${id}: ${given.join(", ")}.`);
  });
}

/** @param {Treasury} t */
const payoutsCard = (t) =>
  card(
    "Payouts",
    facts(
      ["Network", t.network],
      ["State", t.payouts_paused ? "paused" : t.payout_stuck ? "stuck" : t.hold_up ? "held up" : "going out"],
      ["Next payout", when(t.next_payout_time)],
      ["In the last 24 hours", `${exactXMR(t.paid_in_day)} of at most ${exactXMR(t.daily_cap)} XMR`],
      ["Shortfall", t.shortfall === "0" ? "none" : h("b", "bad", `${exactXMR(t.shortfall)} XMR`)],
    ),
  );

/**
 * Shows the operator's page, which only an admin may see.
 * @param {Page} page
 */
export function operatorPage({ root, signal, session }) {
  if (!session.admin) throw new ApiError({ code: "permission_denied", message: "only an admin may see this page" });
  const status = h("div", "stack");
  /** @type {ReturnType<typeof termsForm> | undefined} */
  let terms;
  root.append(h("h1", "", "Operator"), status);
  return poll(signal, 3000, async () => {
    const [cluster, fees] = await Promise.all([
      call("ClusterService/GetCluster"),
      call("WalletService/GetWallet", { operator: true }),
    ]);
    const { treasury, last_backup_time: backup, referee_queues: queues } = cluster;
    const feesLink = h("a", { href: "#/operator/fees" }, `${currency(treasury?.play_money)}, with their history`);
    show(
      status,
      tiles(
        ["Your fees", money(fees.balance), feesLink],
        ["Last backup", backup ? ago(backup) : "none", when(backup)],
        [
          "For a referee",
          count(queues.reduce((sum, q) => sum + q.tasks, 0)),
          `tasks, in ${plural(queues.length, "job")}`,
        ],
      ),
      troubles(cluster),
      h("div", "pair", treasury && !treasury.play_money && payoutsCard(treasury), refereesCard(cluster)),
    );
    const inForce = await call("TermsService/GetTerms");
    terms ??= termsForm(treasury?.play_money);
    terms.update(inForce);
    if (!terms.card.isConnected) root.append(terms.card);
  });
}
