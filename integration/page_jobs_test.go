//go:build unix

package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/assay/assay/internal/testkit/jobtest"
)

const smallDigits = "dataset: {name: mnist-small}\nmodel: {linear: {}}\nslots: 2\n"

// listed waits until the list of jobs has the jobs with these ids, in this order.
func (b *browser) listed(ids ...string) {
	b.t.Helper()
	b.until(`[...document.querySelectorAll("td a")].map(a => a.hash.slice(7)).join() === %q`, strings.Join(ids, ","))
}

func TestJobsAreFoundComparedRunAgainAndExtended(t *testing.T) {
	v := newVisitor(t)
	v.open("jobs")
	v.sees("There are no jobs yet")
	v.look("jobs-empty")
	submit := func(settings string) job { return v.job("submit", jobtest.File(t, smallDigits+settings), "--wait") }
	longName := strings.Repeat("W", 60) + markup
	good := submit("rounds: 20\noptimizer: {adam: {lr: 0.01, betas: [0.8, 0.99]}}\nclip_norm: 2\n" +
		fmt.Sprintf("tags: [sweep-7]\nname: %q", longName))
	poor := submit("rounds: 20\noptimizer: {adam: {lr: 0.00001}}\ntags: [sweep-7]")
	short := submit("rounds: 3\nschedule: {cosine: {}}\noptimizer: {adam: {lr: 0.01}}")

	v.listed(short.ID, poor.ID, good.ID)
	v.sees("Linear on mnist-small")
	v.choose("sort", "test_accuracy")
	v.listed(good.ID, short.ID, poor.ID)
	v.look("jobs")
	v.fill("search", "LINEAR sweep")
	v.listed(good.ID, poor.ID)
	for i := range 2 {
		v.until(`!document.querySelectorAll("td input")[%d].focus()`, i)
		v.do(chromedp.KeyEvent(" "))
	}
	v.press("Compare 2 jobs")
	v.until(`document.querySelectorAll("polyline").length === 2`)
	v.until(`[...document.querySelectorAll(".card:last-child td:first-child")].map(e => e.innerText).join() ===
		"clip_norm,optimizer.adam.betas,optimizer.adam.lr"`)
	v.look("compare")
	v.do(chromedp.NavigateBack())
	v.listed(good.ID, poor.ID) // The search and the order are in the URL.
	v.fill("search", "nothing")
	v.sees("No job matches")

	v.open("jobs/" + good.ID)
	for _, text := range []string{
		longName, "adam, lr 0.01", "2 slots of 32 rows", "sweep-7", "baseline ", "Recomputed",
	} {
		v.sees(text)
	}
	downloaded := t.TempDir()
	v.job("download", good.ID, "--out", downloaded)
	scores := assay[struct{ Precision, Recall map[string]float64 }](t, "eval", downloaded, "mnist-small")
	v.sees(fmt.Sprintf("7\t%.1f%%\t%.1f%%", 100*scores.Precision["7"], 100*scores.Recall["7"]))
	v.refusalsExpected.Store(true)
	for round, want := range map[int]int{20: 200, 10: 400} {
		const download = `fetch("/api/jobs/%s/files/model.safetensors?round=%d").then(r => r.status)`
		if got := evaluate[int](v.browser, download, good.ID, round); got != want {
			t.Errorf("a download of round %d gets the status %d, want %d", round, got, want)
		}
	}

	v.press("Extend")
	v.fill("rounds", "30\r")
	v.sees("Extend for at most")
	v.look("job-extend")
	v.pressTwice("Extend for at most")
	v.sees("from round 20")
	v.sees("succeeded")
	extended := v.jobs()
	v.press("Run again")
	v.hasValue("rounds", "30")
	v.hasValue("optimizer.adam.betas", "0.8, 0.99")
	v.hasValue("heal_window", "") // A default stays a default.
	v.sees("the very same job")
	v.look("new-again")
	if again := v.launch(); len(extended) != 4 || again.ModelHash != extended[0].ModelHash {
		t.Errorf("running the last of %+v again gives %+v", extended, again)
	}

	v.open("jobs/" + short.ID)
	v.press("Extend")
	v.sees("the cosine schedule")
	v.press("Remove")
	v.until(`document.querySelectorAll("td a").length === 4`)

	stranger := newVisitor(t)
	stranger.refusalsExpected.Store(true)
	for _, path := range []string{"jobs/%s", "jobs/%s/test", "new?from=%s", "compare?jobs=%s"} {
		stranger.open(fmt.Sprintf(path, good.ID))
		stranger.sees("There is no job")
	}
	stranger.open("jobs?search=sweep")
	stranger.sees("No job matches")
	stranger.press("Sign out")
	stranger.until(`document.getElementById("token")`)
}

func TestAPausedJobIsToppedUpOnce(t *testing.T) {
	v := newVisitor(t)
	_, err := chromedp.Call(v.ctx, emulation.SetTimezoneOverride,
		emulation.SetTimezoneOverrideParams{TimezoneID: "Asia/Kathmandu"})
	jobtest.Check(t, err)
	id := v.job("submit", jobtest.File(t, smallDigits+"rounds: 40\nbudget: 0.00003")).ID
	v.open("jobs/" + id)
	v.sees("is sure to finish it")
	v.sees("it will be cancelled on " + evaluate[string](v.browser, `new Date(%q).toLocaleString("en-US",
		{dateStyle: "medium", timeStyle: "short", timeZone: "Asia/Kathmandu"})`, v.jobs()[0].CancelTime))
	v.look("job-paused")
	budgetIs := func(want string) {
		t.Helper()
		if got := v.jobs()[0].Budget; got != want {
			t.Fatalf("the budget is %s piconero, want %s", got, want)
		}
	}
	// A top-up that is too small for a round leaves the job paused, and so leaves the form in place.
	topUp := func(amount string) {
		v.fill("amount", amount+"\r")
		v.sees("Top up " + amount + " play XMR")
	}

	topUp("0.000000000001")
	v.pressTwice("Top up 0.")
	v.sees("was added")
	budgetIs("30000001")

	topUp("0.000000000002")
	v.loseReply("TopUpJob")
	v.press("Top up 0.")
	v.sees("this may have gone through")
	v.press("Top up 0.")
	v.sees("have taken effect once")
	budgetIs("30000003")

	topUp("0.000000000004")
	v.loseReply("TopUpJob")
	v.press("Top up 0.")
	v.sees("this may have gone through")
	v.refusalsExpected.Store(true)
	topUp("0.000000000008") // Another amount is paid only once the visitor knows what became of the last.
	v.press("Top up 0.")
	v.sees("did go through")
	budgetIs("30000007")
	v.press("Top up 0.")
	v.sees("was added")
	budgetIs("30000015")

	// The job goes on while Test is open, and each result names the round of its own model.
	v.do(chromedp.Reload())
	v.offered()
	release := v.hold("TopUpJob")
	v.press("Top up 0.")
	v.press("Test the model")
	v.press("Run the test set")
	v.sees(fmt.Sprintf("Model of round\n%d\n", v.job("status", id).Round))
	release()
	jobtest.Eventually(t, "the job's end", func() bool { return v.job("status", id).State == "succeeded" })
	v.press("Run the test set")
	v.sees("Model of round\n40\n")
}

func TestTheOverviewHasAnUnfinishedJobBehindManyNewerOnes(t *testing.T) {
	jobtest.OnlyLong(t)
	v := newVisitor(t)
	id := v.job("submit", jobtest.File(t, smallDigits+"name: the-old-one\nrounds: 40\nbudget: 0.00003")).ID
	defer v.job("cancel", id)
	for range 101 {
		v.job("submit", jobtest.File(t, smallDigits+"rounds: 1"), "--wait")
	}
	v.open("")
	v.seesInRow("the-old-one", "paused")
	v.sees("1 waiting")
}
