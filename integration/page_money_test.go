//go:build unix

package integration

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// inEveryDocument runs a script now, and again whenever the tab loads a page.
func (b *browser) inEveryDocument(script string) {
	b.t.Helper()
	evaluate[bool](b, "%s; true", script)
	_, err := chromedp.Call(b.ctx, page.AddScriptToEvaluateOnNewDocument,
		page.AddScriptToEvaluateOnNewDocumentParams{Source: script})
	jobtest.Check(b.t, err)
}

// hurry makes the tab's pages poll about twice a second.
func (b *browser) hurry() {
	b.inEveryDocument(`(real => window.setTimeout = (f, millis, ...rest) => real(f, Math.min(millis, 400), ...rest))(
		window.setTimeout.bind(window))`)
}

// amend runs a script on each reply of a method before the page gets it. The script finds the reply in r.
func (b *browser) amend(method, script string) {
	b.t.Helper()
	b.inEveryDocument(fmt.Sprintf(`(real => window.fetch = async (url, init) => {
		const reply = await real(url, init);
		if (!url.endsWith(%q) || !reply.ok) return reply;
		const r = await reply.json();
		%s;
		return Response.json(r);
	})(window.fetch.bind(window))`, method, script))
}

// standInWallet answers a page's calls of WalletService as a cluster with real money would, from window.bank. Unlike a
// chain it starts at once, and it can be made to fail. TestTheMoneyPagesOnAChain has the real one.
const standInWallet = `window.bank = {
	ids: new Set(), reads: 0, entries: [], balance: "1234567000000000001", escrow: "0", withdrawing: "0", payouts: [],
	why_unpaid: "it waits for the next payout", deposit_address: "8".repeat(95),
	treasury: {network: "mainnet", confirmations: 30, min_payout: "10000000000", hold_up: ""},
	incoming: [{amount: "1", confirmations: 40, refusal: "its sender has locked it"}, {amount: "2", confirmations: 3}],
	move(amount) {
		bank.balance = String(BigInt(bank.balance) - amount);
		bank.withdrawing = String(BigInt(bank.withdrawing) + amount);
	},
	pay(txid) {
		const payout = {txid, tx_key: "key", address: bank.withdrawal_address, amount: "5", address_amount: "5",
			fee: "30000000", state: "PAYOUT_STATE_MINED", time: "2030-01-02T03:04:05Z"};
		bank.payouts.unshift(payout);
		bank.entries.unshift({kind: "withdrawal", credit: "0", debit: bank.withdrawing, time: payout.time,
			txid, payout});
		return bank.withdrawing = "0";
	},
};
(real => window.fetch = async (url, init) => {
	if (!url.includes("WalletService")) return real(url, init);
	const request = JSON.parse(init.body);
	if (url.endsWith("GetWallet")) bank.reads++;
	if (url.endsWith("CancelWithdrawal")) {
		if (bank.fails) return Response.json({code: "unavailable", message: "there is no leader"}, {status: 503});
		bank.move(-BigInt(bank.withdrawing));
	} else if (url.endsWith("Withdraw") && !bank.ids.has(request.request_id)) {
		bank.ids.add(request.request_id);
		bank.withdrawal_address = request.address;
		bank.move(BigInt(request.amount));
	}
	return Response.json(bank);
})(window.fetch.bind(window))`

func TestAWithdrawalIsShownAsItStands(t *testing.T) {
	v := newVisitor(t)
	v.refusalsExpected.Store(true) // The real cluster has no picture of the stand-in's address.
	v.inEveryDocument(standInWallet)
	v.hurry()
	v.open("money")
	v.seesInRow("held", "Its sender has locked it")
	v.seesInRow("on its way", "3 of 30 blocks")
	v.paste("address", someAddress)
	v.sees("Withdraw 1234567.000000000001 XMR")
	v.fill("amount", "0.5\r")
	v.loseReply("/Withdraw")
	v.press("Withdraw 0.5 XMR")
	v.sees("The reply was lost")
	v.sees("0.5 XMR is set aside for a payout to " + someAddress)
	v.pressTwice("Withdraw 0.5 XMR")
	v.until(`document.getElementById("address").value === "" && bank.withdrawing === "500000000000"`)

	v.until(`bank.fails = true`)
	v.press("Take back 0.5 XMR")
	v.sees("may still go out")
	v.until(`bank.reads > %d`, evaluate[int](v.browser, "bank.reads")+1)
	v.sees("may still go out")
	v.until(`!(bank.fails = false)`)
	v.press("Take back 0.5 XMR")
	v.until(`!/set aside|may still/.test(document.body.innerText) && bank.withdrawing === "0"`)

	v.paste("address", someAddress)
	v.fill("amount", "2")
	v.press("Withdraw 2 XMR")
	v.sees("2 XMR is set aside")
	v.until(`bank.pay("a".repeat(64))`)
	v.until(`!document.body.innerText.includes("set aside")`)
	for _, detail := range []string{someAddress, strings.Repeat("a", 64), "fee was 0.00003 XMR"} {
		v.seesInRow("Withdrawal", detail)
	}
	v.press(" XMR, ")
	v.until(`bank.pay("b".repeat(64))`)
	v.until(`(all => all.length === 2 && !all[0].open && all[1].innerText.includes("check_tx_key aaaa"))(
		document.querySelectorAll("details"))`)
	v.look("money-real")
}

func TestAPageNeverShowsOneAccountUnderAnothersName(t *testing.T) {
	first, next := newVisitor(t), newVisitor(t)
	name := jobtest.File(t, "name: second-job\ndataset: {name: mnist-small}\nmodel: {linear: {}}\nrounds: 1")
	next.job("submit", name, "--wait")
	first.refusalsExpected.Store(true)
	next.refusalsExpected.Store(true)
	first.hurry()
	first.open("operator")
	first.sees("Only an admin may see this page")
	first.open("money")
	first.sees("No money has moved yet")
	first.until(`!new MutationObserver(() => window.mixed ||= document.body.innerText.includes("second-job") &&
		!document.querySelector("header").innerText.includes(%q))
		.observe(document.body, {subtree: true, childList: true, characterData: true})`, next.account)
	// Another tab would replace the cookie in the same way.
	evaluate[bool](first.browser, `fetch("/api/session", {method: "POST", body: '{"token": %q}'}).then(r => r.ok)`,
		next.token)
	first.sees("Another tab has signed in as " + next.account)
	first.sees("second-job")
	first.until(`window.mixed === false`)

	output(t, exec.Command(program, first.asAdmin("token", "revoke", strings.Split(next.token, "_")[2])...))
	first.sees("Your session has ended")
	first.do(chromedp.Reload())
	first.sees("Your session has ended")
	first.look("session-ended")
	first.fill("token", first.token+"\r")
	first.press("Sign out")
	first.until(`document.getElementById("token") && !document.body.innerText.includes("has ended")`)
}

func TestTheMoneyPagesOnAChain(t *testing.T) {
	jobtest.OnlyLong(t)
	need(t, "monerod")
	dir := t.TempDir()
	b, d := newBrowser(t), startDev(t, dir, "--monero", "--coordinators", "1", "--workers", "2")
	d.job("submit", digitsFile, "--wait")
	b.do(chromedp.Navigate(d.Dashboard + "/#/money"))
	b.sees(assay[wallet](t, d.on("wallet")...).DepositAddress)
	b.until(`document.querySelector("img.code")?.naturalWidth > 0`)
	b.paste("address", someAddress)
	b.fill("amount", "0,5\r")
	b.sees("It must be XMR")
	b.fill("amount", "0.5\r")
	b.pressTwice("Withdraw 0.5 XMR")
	b.press(" XMR, ")
	b.sees("check_tx_key")
	sent := assay[struct{ Payouts []payout }](t, d.on("wallet", "payouts")...).Payouts
	if len(sent) != 1 || sent[0].Amount+sent[0].Fee != 5e11 {
		t.Fatalf("the payouts are %+v", sent)
	}
	b.seesInRow(someAddress, sent[0].TxID)
	b.look("money-chain")
	b.press("Operator")
	b.sees("In the last 24 hours")
	b.look("operator-chain")

	worker := filepath.Join(dir, "worker-1")
	jobtest.Eventually(t, "a worker's payout", func() bool {
		return assay[struct{ Paid amount }](t, "earnings", "--data-dir", worker, "--coordinator", d.addrs()[0]).Paid > 0
	})
	t.Setenv("ASSAY_COORDINATOR", d.addrs()[0])
	b.do(chromedp.Navigate(d.Workers[0].Page))
	if sums := b.wantStatement(worker); sums["fees"] == 0 {
		t.Errorf("the worker has %v", sums)
	}
	b.look("own-page-chain")
}
