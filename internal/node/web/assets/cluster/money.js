/** @import { Entry, GetWalletResponse } from "../api" */
/** @import { Page } from "./widgets.js" */
import { actionButton, spendingForm } from "../kit/actions.js";
import { call, fieldError, poll, requestId } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { capitalize, currency, enumWord, exactXMR, parseAmount, when } from "../kit/format.js";
import { badge, card, copyable, field, footnote, money, notice, save, table, tiles } from "../kit/parts.js";
import { incomingTable, payoutsCard } from "../kit/peers.js";

/**
 * Fetches the whole history of the account, or of the operator's fees, and makes the browser save it as a CSV file.
 * @param {boolean} operator
 */
async function saveHistory(operator) {
  // A cell that starts like a formula gets a leading apostrophe, so that a spreadsheet does not run it.
  const cell = (/** @type {string} */ text) => `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  let [text, page_token] = ["", ""];
  do {
    const page = await call("WalletService/ListEntries", { operator, page_token });
    const unit = currency(page.play_money);
    for (const e of page.entries) {
      const cells = [e.time, e.kind, exactXMR(e.credit), exactXMR(e.debit), unit, e.job_id, cell(e.job_name), e.txid];
      text += `${cells.join(",")},${e.payout?.address ?? ""},${exactXMR(e.payout?.fee ?? "0")}\n`;
    }
    page_token = page.next_page_token;
  } while (page_token);
  save("assay-history.csv", `time,kind,credit,debit,currency,job_id,job_name,txid,address,fee\n${text}`);
}

/**
 * Says which job or transaction an entry of the history belongs to.
 * @param {Entry} e
 */
function subject({ job_id, job_name, txid, payout }) {
  if (job_id) return h("a", { href: `#/jobs/${job_id}` }, job_name || job_id);
  if (!payout) return h("code", "soft", txid.slice(0, 16));
  return [
    h("div", "soft", "To ", h("code", "", payout.address)),
    h("div", "soft", "In transaction ", h("code", "", txid), `, ${enumWord(payout.state)}`),
    h("div", "soft", `The payout's fee was ${exactXMR(payout.fee)} XMR`),
  ];
}

/**
 * @param {Entry[]} entries
 * @param {string} unit
 * @param {boolean} operator
 */
function history(entries, unit, operator) {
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
      entries.length > 0 && actionButton("Download CSV", () => saveHistory(operator), { class: "end" }),
    ),
    table(
      entries.slice(0, 50),
      "No money has moved yet.",
      ["When", (e) => when(e.time), "optional"],
      ["What", (e) => [Reflect.get(kinds, e.kind_code) ?? capitalize(e.kind), h("div", "small", subject(e))]],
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
    h("img", {
      class: "code",
      src: `/api/wallet/deposit.png?address=${deposit_address}`,
      alt: "The deposit address as a QR code",
    }),
    copyable(deposit_address),
    footnote(
      `This address is yours for good. A deposit counts after ${treasury?.confirmations} blocks. ` +
        "The cluster's operator holds the money.",
    ),
    incomingTable(incoming, treasury),
  ];
}

/**
 * Returns the piconero that a withdrawal's field for the amount asks for, or throws the error that it cannot be had.
 * @param {string} text in XMR, or empty for the whole balance
 * @param {GetWalletResponse} wallet
 */
export function amountToWithdraw(text, { balance, withdrawing, treasury }) {
  const [amount, least] = [text.trim() ? parseAmount(text) : balance, treasury?.min_payout ?? "0"];
  if (BigInt(amount) > BigInt(balance)) throw fieldError("amount", `is over the balance of ${exactXMR(balance)} XMR`);
  if (amount === "0" || BigInt(amount) + BigInt(withdrawing) < BigInt(least))
    throw fieldError("amount", `comes to ${exactXMR(amount)} XMR, and the smallest payout is ${exactXMR(least)}`);
  return amount;
}

/**
 * Returns the form that withdraws money. It withdraws the sum that its button names, even if the balance has grown.
 * @param {boolean} operator
 * @param {() => Promise<GetWalletResponse>} refresh reads the wallet again, and shows it
 */
function withdrawal(operator, refresh) {
  const { element } = spendingForm({
    label: "Withdraw",
    async offer(values) {
      const address = values.address.trim();
      if (!address) return "";
      const amount = amountToWithdraw(values.amount, await refresh());
      const what = `${exactXMR(amount)} XMR`;
      return {
        label: `Withdraw ${what}`,
        question: `Send ${what}, less the network's fee, to\n${address}?\nOnce it is sent, it cannot be undone.`,
        async pay(request_id) {
          await call("WalletService/Withdraw", { operator, address, amount, request_id });
          element.reset();
          await refresh().catch(() => {}); // The money is set aside, and the next poll shows that.
          return undefined;
        },
      };
    },
    layout: (checkout) => [
      field("address", "To this Monero address", {}),
      field("amount", "Amount, in XMR", { inputmode: "decimal" }, "Empty for all. The network's fee comes out of it."),
      checkout,
    ],
  });
  return card("Withdraw", element);
}

/**
 * Returns the notice of the money that is set aside for a payout, with the button that takes it back.
 * @param {GetWalletResponse} wallet
 * @param {() => Promise<unknown>} takeBack
 */
function waiting({ withdrawing, withdrawal_address, why_unpaid }, takeBack) {
  const what = `${exactXMR(withdrawing)} XMR`;
  return h(
    "div",
    { class: "notice stack", role: "status" },
    h("p", "", `${what} is set aside for a payout to `, h("code", "", withdrawal_address)),
    why_unpaid && h("p", "", `Not sent yet: ${why_unpaid}.`),
    h("div", "row", actionButton(`Take back ${what}`, takeBack)),
  );
}

/**
 * Shows the account's balance and history, and with real money also its deposit address, withdrawals and payouts. If
 * the page's id is fees, it shows the same for the operator's fees.
 * @param {Page} page
 */
export function moneyPage({ root, signal, id }) {
  const [top, deposit, rest] = [h("div", "stack"), h("section", "card"), h("div", "stack")];
  const operator = id === "fees";
  let cancelId = requestId(); // The id stays until an attempt succeeds, so that an attempt can safely be repeated.
  const takeBack = async () => {
    await call("WalletService/CancelWithdrawal", { operator, request_id: cancelId }).catch((error) => {
      throw new Error(`the withdrawal may still go out, since taking it back has failed: ${error.message}`);
    });
    cancelId = requestId();
    await refresh();
  };
  const refresh = async () => {
    const [wallet, { entries }] = await Promise.all([
      call("WalletService/GetWallet", { operator }),
      call("WalletService/ListEntries", { operator }),
    ]);
    const play = wallet.treasury?.play_money;
    if (wallet.withdrawing === "0") cancelId = requestId(); // The next withdrawal must not meet an answered id.
    show(
      top,
      h("h1", "", operator ? "The operator's fees" : "Money"),
      tiles(
        ["Balance", money(wallet.balance), `${currency(play)}, ${operator ? "from jobs that ended" : "free to spend"}`],
        !operator && ["In escrow", money(wallet.escrow), "held by unfinished jobs"],
        !play && ["Withdrawing", money(wallet.withdrawing), "waits for a payout"],
      ),
      notice(
        play
          ? "This cluster has play money, which is made as jobs need it. " +
              "It is worth nothing, and cannot be deposited or withdrawn."
          : (wallet.treasury?.hold_up ?? ""),
      ),
      wallet.withdrawing !== "0" && waiting(wallet, takeBack),
    );
    if (!play && !transfers.isConnected) top.after(transfers);
    if (!operator) show(deposit, deposits(wallet));
    show(rest, history(entries, currency(play), operator), !play && payoutsCard(wallet.payouts));
    return wallet;
  };
  /** @type {HTMLElement} */
  const transfers = h("div", "pair", !operator && deposit, withdrawal(operator, refresh));
  root.append(top, rest);
  return poll(signal, 3000, refresh);
}
