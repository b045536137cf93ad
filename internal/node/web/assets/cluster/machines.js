// This module shows the page on which someone who lends machines sees them all. The page needs no account: the browser
// keeps a watch code for each machine.

/** @import { Machine, Peer, GetEarningsResponse } from "../api" */
/** @import { Page } from "./widgets.js" */
import { actionButton } from "../kit/actions.js";
import { call, fieldError, poll } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { ago, capitalize, count, currency, exactXMR, plural, when } from "../kit/format.js";
import { card, copyable, field, footnote, form, notice, table, tiles } from "../kit/parts.js";
import { gpuLines, moneyCard, stateBadges } from "../kit/peers.js";
import { matches, reasons, stateWords, title } from "../kit/standing.js";

/** @typedef {Machine & {code: string}} Watched */
/** @typedef {Watched & {peer: Peer, balances: GetEarningsResponse}} Shown */

const [maxCodes, codesPerCall, maxRows] = [1000, 100, 100];

/** @param {string} code */
const idOf = (code) => code.split("_")[2];

/**
 * Returns the watch codes in a text, with only the last code of each machine, so that no money is counted twice.
 * @param {string} text
 */
export function codesIn(text) {
  const all = text.match(/assay_watch_[0-9a-f]{12}_\w+/g) ?? [];
  return [...new Map(all.map((code) => [idOf(code), code])).values()];
}

const storedCodes = () => codesIn(localStorage.getItem("watch-codes") ?? "");

/** @param {string[]} codes */
const storeCodes = (codes) => localStorage.setItem("watch-codes", codes.join(" "));

/**
 * Asks the cluster about the machines that have these codes.
 * @param {string[]} codes
 */
async function fetchMachines(codes) {
  const calls = [];
  for (let i = 0; i < codes.length; i += codesPerCall)
    calls.push(call("MachineService/GetMachines", { codes: codes.slice(i, i + codesPerCall) }));
  const replies = await Promise.all(calls);
  return {
    machines: replies.flatMap((r) => r.machines).map((m, i) => ({ ...m, code: codes[i] })),
    treasury: replies.find((r) => r.treasury)?.treasury,
  };
}

/**
 * Returns the form that adds machines. It adds none unless all the codes are good.
 * @param {() => Promise<unknown>} refresh
 */
function addCard(refresh) {
  const add = async (/** @type {Record<string, string>} */ values) => {
    const codes = codesIn(values.codes);
    const all = codesIn([...storedCodes(), ...codes].join(" "));
    if (codes.length === 0)
      throw fieldError("codes", "has no watch code. A machine's id or payout address shows nothing.");
    if (all.length > maxCodes) throw fieldError("codes", `makes over ${count(maxCodes)} machines, which is the limit.`);
    const refused = (await fetchMachines(codes)).machines.find((m) => m.refusal);
    if (refused) throw fieldError("codes", `for machine ${idOf(refused.code).slice(0, 8)}, ${refused.refusal}.`);
    storeCodes(all);
    element.reset();
    await refresh();
    return `Added ${plural(codes.length, "machine")}.`;
  };
  const element = form(
    add,
    field("codes", "Watch codes", h("textarea", { rows: 3, spellcheck: "false" }), "Paste one or many."),
    h("div", "row", h("button", "primary", "Add")),
  );
  return card(
    "Add machines",
    h("p", "", "Run this on each machine, with its worker's ", h("code", "flag", "--data-dir"), " if it has one:"),
    copyable("assay worker watch"),
    element,
    footnote("A code shows one machine's status and earnings, and can change nothing. Only this browser keeps it."),
  );
}

/**
 * Returns the sentences that explain a machine's state.
 * @param {Shown} m
 */
function explain({ peer, leave_time, leave_cause, expire_time }) {
  const away = leave_time ? `it left ${ago(leave_time)}: ${leave_cause}` : "it has not connected to the present leader";
  const expiresSoon = Date.parse(expire_time ?? "") - Date.now() < 7 * 86400e3;
  return [
    ...(peer.connected || peer.banned ? [] : [away]),
    ...reasons(peer),
    ...(expiresSoon ? [`its code expires on ${when(expire_time)}`] : []),
  ].map((reason) => h("div", "small soft", `${capitalize(reason)}.`));
}

/**
 * Counts the machines in each state. A machine on probation also counts as working, idle or away.
 * @param {Shown[]} machines
 */
function counts(machines) {
  const words = machines.map((m) => stateWords(m.peer));
  const having = (/** @type {string[]} */ ...wanted) =>
    count(words.filter((own) => own.some((word) => wanted.includes(word))).length);
  return tiles(
    ["Working", having("working"), `of ${plural(machines.length, "machine")}`],
    ["Idle", having("idle", "loading", "connected")],
    ["Away", having("away")],
    ["Banned", having("banned")],
    ["On probation", having("on probation"), "and paid in full"],
  );
}

/**
 * Says why money waits, once for each reason.
 * @param {Shown[]} machines
 */
function whyUnpaid(machines) {
  const all = machines.map((m) => m.balances.why_unpaid).filter(Boolean);
  return [...new Set(all)]
    .slice(0, 5)
    .map((why) => footnote(`Not paid out for ${plural(all.filter((own) => own === why).length, "machine")}: ${why}.`));
}

/**
 * Lists the visitor's machines, those that need attention first, with the sum of their earnings.
 * @param {Page} page
 */
export function machinesPage({ root, signal }) {
  const [top, list, money] = [h("div", "stack"), h("div", "stack"), h("div", "stack")];
  const filter = h("input", { type: "search", placeholder: "Filter by name or state", "aria-label": "Filter" });
  const listCard = h("section", "card machines", filter, list);
  const [urgency, collator] = [["convicted", "banned", "away", "idle"], new Intl.Collator("en", { numeric: true })];
  const rank = (/** @type {Shown} */ m) => [...urgency, stateWords(m.peer)[0]].indexOf(stateWords(m.peer)[0]);
  let refreshes = 0; // Refreshes are counted, so that a slow reply cannot bring back a machine that was removed.

  /** @param {Watched} m */
  const removal = (m) =>
    actionButton(
      "Remove",
      () => {
        storeCodes(storedCodes().filter((code) => code !== m.code));
        return refresh();
      },
      {
        class: "link",
        "aria-label": `Remove ${m.peer?.name || idOf(m.code).slice(0, 8)}`,
        question:
          m.peer && `Stop showing ${m.peer.name || idOf(m.code).slice(0, 8)} here? The machine goes on working.`,
      },
    );
  /**
   * @param {Shown[]} machines
   * @param {string} unit
   */
  const showList = (machines, unit) => {
    const found = machines.filter((m) => matches(m.peer, filter.value));
    const name = (/** @type {Shown} */ m) => [
      h("div", "", m.peer.name),
      h("div", "small soft", `${title(m.peer)} `, h("code", "", m.peer.id.slice(0, 8))),
      h("div", "small", removal(m)),
    ];
    show(
      list,
      table(
        found.slice(0, maxRows),
        "None of your machines matches the filter.",
        ["Machine", name],
        ["State", (m) => [stateBadges(m.peer), explain(m), h("div", "small", gpuLines(m.peer) || m.peer.hardware)]],
        ["Tasks", (m) => count(Number(m.peer.tasks) + Number(m.peer.verified)), "number optional"],
        ["Pending", (m) => exactXMR(m.balances.pending), "number optional"],
        ["Vested", (m) => exactXMR(m.balances.vested), "number optional"],
        [`Earned, ${unit}`, (m) => [exactXMR(m.balances.earned), h("span", "unit", ` ${unit} earned`)], "number"],
      ),
      found.length > maxRows &&
        footnote(`These are the first ${maxRows} of ${count(found.length)}. The filter finds any other.`),
    );
  };
  const refresh = async () => {
    const thisRefresh = ++refreshes;
    const { machines, treasury } = await fetchMachines(storedCodes());
    if (thisRefresh !== refreshes) return;
    const shown = /** @type {Shown[]} */ (machines.filter((m) => !m.refusal));
    const lapsed = machines.filter((m) => m.refusal);
    shown.sort((a, b) => rank(a) - rank(b) || collator.compare(a.peer.name || a.peer.id, b.peer.name || b.peer.id));
    show(
      top,
      machines.length === 0 && h("p", "soft", "If you lend machines to this cluster, you can see them all here."),
      shown.length > 0 && counts(shown),
      lapsed.length > 0 && notice(`the sums leave out ${plural(lapsed.length, "machine")} without a good code.`),
      lapsed
        .slice(0, maxRows)
        .map((m) => h("p", "", h("code", "", idOf(m.code).slice(0, 8)), `: ${m.refusal}. `, removal(m))),
    );
    if (shown.length === 0) listCard.remove();
    else if (!listCard.isConnected) top.after(listCard);
    filter.oninput = () => showList(shown, currency(treasury?.play_money));
    showList(shown, currency(treasury?.play_money));
    const balances = shown.map((m) => m.balances);
    show(money, shown.length > 0 && moneyCard("All your machines", balances, treasury, whyUnpaid(shown)));
  };
  root.append(h("h1", "", "Your machines"), top, h("div", "pair", money, addCard(refresh)));
  return poll(signal, 5000, refresh);
}
