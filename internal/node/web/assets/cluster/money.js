/** @import { Entry, GetWalletResponse } from "../api" */
/** @import { Page } from "./widgets.js" */
import { call, messageOf, poll, requestId } from "../kit/api.js";
import { h, pageElement, show } from "../kit/dom.js";
import { capitalize, currency, exactXMR, parseAmount, when } from "../kit/format.js";
import { badge, card, copyable, field, footnote, form, money, notice, save, table, tiles } from "../kit/parts.js";
import { payoutsCard } from "../kit/peers.js";

/** @param {unknown} error */
const showInBanner = (error) => {
  pageElement("#trouble").textContent = messageOf(error);
};

/** Fetches the account's whole history, and makes the browser save it as a CSV file. */
async function saveHistory() {
  // A cell that starts like a formula gets a leading apostrophe, so that a spreadsheet does not run it.
  const cell = (/** @type {string} */ text) => `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  let [text, page_token] = ["", ""];
  do {
    const page = await call("WalletService/ListEntries", { page_token });
    const unit = currency(page.play_money);
    for (const e of page.entries) {
      const cells = [e.time, e.kind, exactXMR(e.credit), exactXMR(e.debit), unit, e.job_id, cell(e.job_name), e.txid];
      text += `${cells.join(",")}\n`;
    }
    page_token = page.next_page_token;
  } while (page_token);
  save("assay-history.csv", `time,kind,credit,debit,currency,job_id,job_name,txid\n${text}`);
}

/**
 * @param {Entry[]} entries
 * @param {string} unit
 */
function history(entries, unit) {
  const kinds = {
    ENTRY_KIND_MINT: "Play money made",
    ENTRY_KIND_ESCROW: "Into escrow",
    ENTRY_KIND_REFUND: "Back from escrow",
    ENTRY_KIND_CANCELLED_WITHDRAWAL: "Withdrawal cancelled",
  };
  return h(
    "section",
    "card",
    h(
      "div",
      "row",
      h("h2", "", "History"),
      entries.length > 0 &&
        h("button", { class: "end", onclick: () => saveHistory().catch(showInBanner) }, "Download CSV"),
    ),
    table(
      entries.slice(0, 50),
      "No money has moved yet.",
      ["When", (e) => when(e.time), "optional"],
      [
        "What",
        (e) => [
          Reflect.get(kinds, e.kind_code) ?? capitalize(e.kind),
          h(
            "div",
            "small",
            e.job_id
              ? h("a", { href: `#/jobs/${e.job_id}` }, e.job_name || e.job_id)
              : h("code", "soft", e.txid.slice(0, 16)),
          ),
        ],
      ],
      [
        unit,
        (e) => (e.credit === "0" ? `−${exactXMR(e.debit)}` : h("span", "first", `+${exactXMR(e.credit)}`)),
        "number",
      ],
    ),
    entries.length > 50 && footnote("These are the latest 50. The CSV file has all."),
  );
}

/** @param {GetWalletResponse} wallet */
function deposits({ deposit_address, incoming, treasury }) {
  if (!deposit_address) return [h("h2", "", "Deposit"), footnote("The cluster has no address to give yet.")];
  return [
    h("div", "row", h("h2", "", "Deposit"), treasury?.network !== "mainnet" && badge(treasury?.network, "warn")),
    h("img", { class: "code", src: "/api/wallet/deposit.png", alt: "The deposit address as a QR code" }),
    copyable(deposit_address),
    footnote(
      `This address is yours for good. A deposit counts after ${treasury?.confirmations} blocks. ` +
        "The cluster's operator holds the money.",
    ),
    incoming.length > 0 &&
      table(
        incoming,
        "",
        ["On its way", (d) => `${exactXMR(d.amount)} XMR`],
        ["State", (d) => d.refusal || `${d.confirmations} of ${treasury?.confirmations} blocks`, "number"],
      ),
  ];
}

/**
 * Returns the form that withdraws money. The form calls refresh after a withdrawal has been accepted.
 * @param {() => Promise<unknown>} refresh
 */
function withdrawal(refresh) {
  let request_id = requestId();
  const element = form(
    async ({ address, amount }) => {
      const howMuch = amount.trim() ? { amount: parseAmount(amount) } : { all: true };
      const what = howMuch.amount ? `${exactXMR(howMuch.amount)} XMR` : "your whole balance";
      const question = `Send ${what}, less the network's fee, to\n${address.trim()}?`;
      if (!confirm(`${question}\nOnce it is sent, it cannot be undone.`)) return undefined;
      const reply = await call("WalletService/Withdraw", { address: address.trim(), ...howMuch, request_id });
      element.reset();
      request_id = requestId();
      await refresh();
      return `${exactXMR(reply.amount)} XMR is set aside for the next payout.`;
    },
    field("address", "To this Monero address", {}),
    field("amount", "Amount, in XMR", { inputmode: "decimal" }, "Empty for all. The network's fee comes out of it."),
    h("div", "row", h("button", "primary", "Withdraw")),
  );
  element.oninput = () => {
    request_id = requestId();
  };
  return card("Withdraw", element);
}

/**
 * Shows the account's balance and history, and with real money also its deposit address, withdrawals and payouts.
 * @param {Page} page
 */
export function moneyPage({ root, signal }) {
  const [top, deposit, rest] = [h("div", "stack"), h("section", "card"), h("div", "stack")];
  const refresh = async () => {
    const [wallet, { entries }] = await Promise.all([
      call("WalletService/GetWallet"),
      call("WalletService/ListEntries"),
    ]);
    const play = wallet.treasury?.play_money;
    const takeBack = () => call("WalletService/CancelWithdrawal").then(refresh, showInBanner);
    show(
      top,
      h("h1", "", "Money"),
      tiles(
        ["Balance", money(wallet.balance), `${currency(play)}, free to spend`],
        ["In escrow", money(wallet.escrow), "held by unfinished jobs"],
        !play && ["Withdrawing", money(wallet.withdrawing), "set aside for a payout"],
      ),
      notice(
        play
          ? "This cluster has play money, which is made as jobs need it. " +
              "It is worth nothing, and cannot be deposited or withdrawn."
          : (wallet.treasury?.hold_up ?? ""),
      ),
      wallet.withdrawing !== "0" &&
        h("p", "notice", `Not sent yet: ${wallet.why_unpaid}. `, h("button", { onclick: takeBack }, "Take it back")),
    );
    if (!play && !transfers.isConnected) top.after(transfers);
    show(deposit, deposits(wallet));
    show(rest, history(entries, currency(play)), !play && payoutsCard(wallet.payouts));
  };
  const transfers = h("div", "pair", deposit, withdrawal(refresh));
  root.append(top, rest);
  return poll(signal, 3000, refresh);
}
