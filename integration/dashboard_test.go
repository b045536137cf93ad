//go:build unix

package integration

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// The browser talks to a follower of a cluster that needs tokens, and the leader is killed while the job runs.
func TestTheDashboardFromSignInToTheModel(t *testing.T) {
	b, dir := newBrowser(t), t.TempDir()
	ports, err := loopback.Reserve(7, 0)
	jobtest.Check(t, err)
	t.Cleanup(ports.Release)
	addrs, pages, ownPage := ports.Addrs()[:3], ports.Addrs()[3:6], ports.Addrs()[6]
	join := joinString.FindString(string(output(t,
		exec.Command(program, "init", "--hosts", strings.Join(addrs, ","), "--dir", dir))))
	token, err := os.ReadFile(filepath.Join(dir, "admin.token"))
	jobtest.Check(t, err)
	t.Setenv("ASSAY_JOIN", join)
	t.Setenv("ASSAY_TOKEN", strings.TrimSpace(string(token)))
	t.Setenv("ASSAY_LOG_LEVEL", "warn")
	var coordinators []member
	for i, page := range pages {
		cmd, _ := start(t, "coordinator", "--config", filepath.Join(dir, fmt.Sprint("coordinator-", i+1),
			"coordinator.yaml"), "--dashboard-listen", page, "--price", "1", "--difficulty", "100")
		coordinators = append(coordinators, member{PID: cmd.Process.Pid})
	}
	jobtest.Eventually(t, "a leader", func() bool { return exec.Command(program, "cluster", "status").Run() == nil })
	leader := slices.Index(addrs, assay[struct{ Leader string }](t, "cluster", "status").Leader)
	peer := func(role, name string, flags ...string) func() error {
		_, stop := start(t,
			append([]string{role, "--name", name, "--data-dir", t.TempDir(), "--threads", "1"}, flags...)...)
		return stop
	}

	b.do(chromedp.Navigate("http://" + pages[(leader+1)%3]))
	b.sees("Sign in")
	b.look("sign-in")
	b.fill("token", os.Getenv("ASSAY_TOKEN")+"\r")
	b.sees("assay worker --join " + join)
	b.look("overview-empty")
	if got := evaluate[string](b, "document.cookie"); got != "" {
		t.Errorf("a script can read the cookie %s", got)
	}

	b.press("New job")
	b.fill("slots", "seven")
	b.until(`document.getElementById("slots-hint").innerText === "It must be a whole number"`)
	b.fill("slots", "7")
	b.fill("name", "digits")
	b.fill("optimizer.adam.lr", "0.003")
	b.sees("name: digits\ndataset: {name: mnist-small}")
	b.press("Budget, audits")
	b.choose("aggregation", "multi_krum")
	b.sees("aggregation: {multi_krum: {}}")
	b.sees("play XMR at most")
	b.until(`document.querySelectorAll(".samples img").length === 16`)
	b.look("new")
	if got := train(t, jobtest.File(t, b.jobFile())); got.ModelHash != digitsHash {
		t.Errorf("the form's job file gives %s", got.ModelHash)
	}
	b.press("Launch for")
	b.sees("Waiting for workers")

	stopSlow := peer("worker", "attic", "--attack", "slow,strength=0.05")
	const points = `(document.querySelector("polyline")?.points.length ?? 0)`
	b.until(points + " > 0")
	b.until(points+" > %d", evaluate[int](b, points))
	invitation := func(role string) string {
		return joinString.FindString(string(output(t, exec.Command(program, "invite", role))))
	}
	peer("verifier", "auditor", "--join", invitation("verifier"))
	cheatsJoin := join
	if jobtest.Long() { // An invited cheat is not on probation, so it mostly causes a rewind, which takes time.
		cheatsJoin = invitation("worker")
	}
	peer("worker", "basement", "--attack", "bit_flip@150", "--join", cheatsJoin)
	peer("worker", markup, "--dashboard-listen", ownPage)
	peer("worker", "garage")
	b.look("job-running")
	coordinators[leader].signal(t, syscall.SIGKILL)
	jobtest.Eventually(t, "the workers", func() bool {
		return len(assay[struct{ Workers []member }](t, "cluster", "status").Workers) == 4
	})
	jobtest.Check(t, stopSlow())
	b.sees("was convicted for slot")
	b.sees("succeeded")
	b.sees(digitsHash)
	b.sees(`%, always "`) // the baseline
	b.press("Show in the grid")
	// A cheat that is caught before its update counts causes no rewind.
	rewound := assay[job](t, "job", "status", b.jobs()[0].ID).Rewinds > 0
	b.until(`document.querySelector("rect.convicted") && document.querySelector("rect.left-out") &&
		Boolean(document.querySelector(".chart .mark")) === %t`, rewound)
	b.until(`/slot \d: basement was caught cheating, the task that stands is by (?!basement)/.test(
		[...document.querySelectorAll("rect.convicted")].map(e => e.textContent).join())`)
	b.look("job")
	if !rewound {
		b.amend("GetJobHistory", "r.incidents[0].back_to = 100")
		b.press("Show in the grid")
		b.until(`document.querySelector(".chart .mark")`)
	}

	b.press("model.safetensors")
	reference := t.TempDir()
	assay[job](t, "train", digitsFile, "--out", reference)
	if want, _ := os.ReadFile(filepath.Join(reference,
		"model.safetensors")); !bytes.Equal(b.downloaded("model.safetensors"), want) {
		t.Error("the downloaded model is not that of assay train")
	}

	b.press("Test the model")
	for digit, stroke := range [][]float64{
		0: {130, 40, 85, 75, 70, 140, 90, 200, 130, 210, 170, 170, 185, 100, 165, 50, 130, 40},
		1: {140, 40, 130, 120, 120, 210},
		2: {75, 80, 110, 50, 155, 55, 165, 100, 120, 160, 70, 200, 120, 195, 200, 195},
		3: {80, 55, 130, 40, 170, 65, 155, 105, 115, 120, 165, 135, 180, 175, 140, 210, 75, 195},
	} {
		b.press("Clear")
		b.draw(stroke...)
		b.until(`document.getElementById("answer")`)
		if got := evaluate[string](b, `document.getElementById("answer").innerText`); got != fmt.Sprint(digit) {
			t.Errorf("a drawn %d is taken for %s", digit, got)
		}
	}
	b.upload("file", darkOneOnPaper(t))
	b.sees("Light and dark were swapped")
	b.until(`!document.querySelector("canvas").getContext("2d").getImageData(0, 0, 280, 280).data
		.some((level, i) => i %% 4 === 0 && level > 0)`) // The last drawing must not stand beside the file's answer.
	b.until(`document.getElementById("answer").innerText === "1" &&
		document.querySelector(".seen").naturalWidth === 28`)
	b.sees("From the model of round 300")
	b.press("Run the test set")
	b.sees("Accuracy\n91.1%\nbaseline ")
	b.until(`[...document.querySelectorAll(".matrix .right")].reduce((n, e) => n + Number(e.innerText), 0) === 911`)
	b.look("test")

	b.press("Workers")
	b.sees(markup)
	b.look("workers")
	b.press("basement")
	b.sees("The true hash")
	b.look("worker-convicted")
	b.press("Workers")
	b.press(markup)
	b.sees("Earnings by day")
	b.look("worker")

	b.press("Overview")
	b.sees("2 of 3")
	b.sees("basement")
	b.look("overview")
	b.press("Money")
	b.press("Download CSV")
	if history := string(b.downloaded("assay-history.csv")); strings.Count(history, ",escrow,") != 1 ||
		!strings.Contains(history, `"digits"`) {
		t.Errorf("the history is\n%s", history)
	}
	b.look("money")
	own := newBrowser(t)
	own.do(chromedp.Navigate("http://" + ownPage))
	own.sees("Idle until a job is submitted")
	own.sees("Earnings by day")
	own.look("own-page")
	own.do(chromedp.Navigate("about:blank")) // Its calls would be refused once the cluster has no leader.

	b.refusalsExpected.Store(true)
	coordinators[(leader+1)%3].signal(t, syscall.SIGKILL)
	b.until(`document.querySelector("#outage a[href='http://%s/#/money']")`, pages[(leader+2)%3])
	b.look("outage")

}

// darkOneOnPaper writes a picture of a dark upright stroke on greyish paper, and returns its path.
func darkOneOnPaper(t *testing.T) string {
	picture := image.NewGray(image.Rect(0, 0, 140, 140))
	draw.Draw(picture, picture.Rect, image.NewUniform(color.Gray{Y: 215}), image.Point{}, draw.Src)
	draw.Draw(picture, image.Rect(63, 22, 77, 118), image.NewUniform(color.Gray{Y: 40}), image.Point{}, draw.Src)
	var file bytes.Buffer
	jobtest.Check(t, png.Encode(&file, picture))
	return modeltest.Write(t, t.TempDir(), "one.png", file.String())
}

func TestThePythonExampleFollowsAJob(t *testing.T) {
	d := startDev(t, t.TempDir(), "--coordinators", "1", "--workers", "2")
	if out := output(t, exec.Command(need(t, "python3"), "../examples/follow_job.py",
		d.Dashboard)); !bytes.Contains(out, []byte(digitsHash)) {
		t.Errorf("it says %s", out)
	}
}
