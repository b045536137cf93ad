//go:build unix

package integration

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A lent is a worker that a test has added to a site.
type lent struct {
	id, dir, page, code string
	stop                func() error
}

// lend starts a worker with a join string, and has it print a watch code.
func lend(t *testing.T, join, name string, flags ...string) lent {
	m, page := lent{dir: t.TempDir()}, freeAddrs(t, 1)[0]
	_, m.stop = start(t, append([]string{
		"worker", "--join", join, "--name", name, "--data-dir", m.dir, "--threads", "1", "--log-level", "error",
		"--dashboard-listen", page, "--payout", someAddress,
	}, flags...)...)
	jobtest.Eventually(t, name+" to join", func() bool {
		out, err := exec.Command(program, "worker", "watch", "--join", join, "--data-dir", m.dir, "--json").Output()
		if err == nil {
			printed := decode[struct{ ID, Code string }](t, out)
			m.id, m.code, m.page = printed.ID, printed.Code, "http://"+page
		}
		return err == nil
	})
	return m
}

// wantStatement checks that the page's statement of money has the sums of what assay earnings says of some workers.
func (b *browser) wantStatement(dirs ...string) map[string]uint64 {
	b.t.Helper()
	want := map[string]uint64{}
	for _, dir := range dirs {
		e := assay[struct{ Pending, Earned, Returned, Vested, Paid, Fees, Stake, Unbonding, Forfeited amount }](b.t,
			"earnings", "--data-dir", dir)
		for name, sum := range map[string]amount{
			"pending": e.Pending, "earned": e.Earned, "returned": e.Returned, "vested": e.Vested, "paid": e.Paid,
			"fees": e.Fees, "stake": e.Stake, "unbonding": e.Unbonding, "forfeited": e.Forfeited,
		} {
			want[name] += uint64(sum)
		}
	}
	for name, sum := range want { // A line for nothing may be left out.
		b.until(`document.querySelector(".statement") &&
			(document.querySelector("[data-amount=%s] td")?.innerText.replace(/^[+−]/, "") ?? "0") === %q`,
			name, xmr.Format(sum))
	}
	if want["earned"]+want["returned"] != want["vested"]+want["paid"]+want["fees"] {
		b.t.Errorf("the money does not add up: %v", want)
	}
	return want
}

// seesInRow waits until a row of a table has both texts.
func (b *browser) seesInRow(name, text string) {
	b.t.Helper()
	b.until(`[...document.querySelectorAll("tr")].some(r => r.innerText.includes(%q) && r.innerText.includes(%q))`,
		name, text)
}

// paste puts a text in a field at once.
func (b *browser) paste(name, text string) {
	b.t.Helper()
	b.until(`(e => e && (e.value = %q, e.dispatchEvent(new Event("input", {bubbles: true}))))(
		document.getElementById(%q))`, text, name)
}

// The test bans workers and changes terms, so it has a site of its own.
func TestThePagesOfLendersAndOfTheOperator(t *testing.T) {
	const reason = "<i>noisy</i> fans"
	s := startSite(t)
	admin := &visitor{browser: newBrowser(t), site: s, token: s.adminToken}
	lender := &visitor{browser: newBrowser(t), site: s}
	admin.hurry()
	lender.hurry()
	do := func(args ...string) []byte { return output(t, exec.Command(program, s.asAdmin(args...)...)) }
	invitation := func() string { return joinString.FindString(string(do("invite", "worker"))) }
	cheat := lend(t, invitation(), "basement", "--attack", "bit_flip@120")
	busy := lend(t, invitation(), markup+strings.Repeat("W", 30))
	small, away, noisy := lend(t, s.join, "tiny", "--memory", "65"), lend(t, s.join, "shed"), lend(t, s.join, "loft")

	// A worker's own page says that it has ended, whether or not it could say why.
	lender.refusalsExpected.Store(true)
	lender.do(chromedp.Navigate(away.page))
	lender.sees("Its money")
	jobtest.Check(t, away.stop())
	lender.sees("Its process has ended")
	lender.until(`!document.querySelector(".statement")`)
	do("worker", "ban", noisy.id, "--reason", reason)
	lender.do(chromedp.Navigate(cheat.page))
	lender.sees("Its money")
	id := admin.job("submit", jobtest.File(t, "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [128]}}\n"+
		"rounds: 100000\nslots: 4\nbatch_size: 1\nheal_window: 1000\naudit_rate: 1")).ID
	lender.sees("This key is banned")
	lender.until(`document.querySelector(".badge").innerText === "stopped"`)
	if sums := lender.wantStatement(cheat.dir); sums["forfeited"] == 0 || sums["pending"] > 0 {
		t.Errorf("the cheat has %v", sums)
	}
	lender.look("own-page-banned")

	var codes, dirs []string
	for _, m := range []lent{cheat, busy, small, away, noisy} {
		codes, dirs = append(codes, m.code), append(dirs, m.dir)
	}
	lender.do(chromedp.Navigate(s.page))
	lender.press("Machines")
	lender.sees("If you lend machines")
	lender.look("machines-empty")
	lender.paste("codes", someAddress+" "+busy.id)
	lender.press("Add")
	lender.sees("It has no watch code")
	lender.paste("codes", strings.Join(append(codes, busy.code), "\n"))
	lender.press("Add")
	lender.sees("Added 5 machines")
	lender.seesInRow(markup, "working")
	lender.seesInRow("tiny", "idle\non probation")
	lender.seesInRow("tiny", "with the process's own 64")
	admin.job("cancel", id)
	lender.seesInRow("basement", "an audit proved wrong")
	lender.seesInRow("shed", "the peer has said goodbye")
	lender.seesInRow("loft", "Banned by the operator: "+reason)
	lender.until(`!document.body.innerText.includes("attic")`)
	if sums := lender.wantStatement(dirs...); sums["earned"] == 0 {
		t.Errorf("the machines have %v", sums)
	}
	output(t, exec.Command(program, "worker", "watch", "--revoke", "--data-dir", away.dir))
	lender.amend("GetMachines", `r.machines[1].peer.gpus = [{model: "GeForce RTX 4090", memory_bytes: "24000000000",
		used_bytes: "6000000000", load: 0.97, celsius: 71, watts: 402}]`)
	lender.do(chromedp.Reload())
	lender.sees("the code has been revoked")
	lender.seesInRow(markup, "GeForce RTX 4090 97%, 71 °C, 402 W, 6 GB of 24 GB")
	lender.look("machines")
	lender.press("Remove " + away.id[:8])
	lender.until(`!document.body.innerText.includes("revoked")`)

	lender.do(chromedp.Navigate("about:blank"))
	admin.do(chromedp.Navigate(s.page + "/#/workers"))
	admin.fill("token", s.adminToken+"\r")
	for _, filter := range [][2]string{{"convicted", "basement"}, {"away", "shed"}, {"noisy", "loft"}} {
		word, want := filter[0], filter[1]
		admin.until(`(e => (e?.focus(), e?.select(), e))(document.querySelector("[type=search]"))`)
		admin.do(chromedp.KeyEvent(word))
		admin.until(`(rows => rows.length === 1 && rows[0].innerText.includes(%q))(
			document.querySelectorAll("tbody tr"))`, want)
	}
	admin.press("loft")
	admin.sees("Banned by the operator: " + reason)
	admin.open("workers/" + cheat.id)
	before := admin.wantStatement(cheat.dir)
	do("worker", "pardon", cheat.id)
	admin.sees("and pardoned since")
	after := admin.wantStatement(cheat.dir)
	shown := assay[struct{ Earned amount }](t, s.asAdmin("worker", "show", cheat.id)...)
	if after["returned"] != before["forfeited"] || uint64(shown.Earned) != before["earned"] {
		t.Errorf("the pardon turns %v into %v, and assay worker show says %v", before, after, shown)
	}
	admin.look("worker-pardoned")
	operate(admin)
}

// operate uses the operator's page of a site that has never been backed up.
func operate(admin *visitor) {
	t := admin.t
	admin.press("Operator")
	admin.sees("The cluster knows of no backup")
	admin.sees("No task waits for a referee")
	admin.fill("fee_basis_points", "2,5\r")
	admin.sees("It must be 0 to 100")
	admin.fill("fee_basis_points", "2.5\r")
	admin.fill("confirmations", "3")
	admin.refusalsExpected.Store(true)
	admin.press("Change 2 terms")
	admin.sees("the confirmations must be from 10")
	admin.fill("confirmations", "10")
	admin.seesInRow("Your fee", "2.5")
	output(t, exec.Command(program, admin.asAdmin("cluster", "terms", "--price", "3")...)) // as another admin might
	admin.until(`document.getElementById("price").value === "3"`)
	admin.fill("fee_basis_points", "2.5")
	admin.press("Change 1 term")
	admin.sees("The terms have changed")

	output(t, exec.Command(program, admin.asAdmin("cluster", "backup", t.TempDir())...))
	admin.job("submit", jobtest.File(t, "dataset: {name: mnist-small}\nmodel: {linear: {}}\nrounds: 2"), "--wait")
	fees := assay[wallet](t, admin.asAdmin("wallet", "--operator")...).Balance
	if fees == 0 {
		t.Error("the fee that the page has set earns nothing")
	}
	admin.sees(" s ago")
	admin.sees("Nothing does")
	admin.look("operator")
	admin.press("with their history")
	admin.seesInRow("Fee", "+"+xmr.Format(uint64(fees)))
	admin.look("operator-fees")

	// Package treasury tests when these troubles are reported, on a chain.
	admin.amend("GetCluster", fmt.Sprintf(`r.referee_queues = [{job_id: "a1", job_name: %q, tasks: 12345}];
		Object.assign(r.treasury, {play_money: false, network: "mainnet", daily_cap: "10000000000000",
			shortfall: "1250000000000", payout_stuck: true, next_payout_time: "2030-01-02T03:04:05Z",
			hold_up: "payout 7 is stuck; make it anew with assay payouts replace " + "f".repeat(64)})`, markup))
	admin.press("Operator")
	admin.sees("The wallet holds 1.25 XMR less than the cluster owes")
	admin.sees("assay payouts replace ffff")
	admin.seesInRow(markup, "12,345")
	admin.look("operator-troubles")
}
