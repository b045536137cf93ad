//go:build linux

package integration

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/worker"
)

// opens reports the median and the worst time from a fresh tab's first request until the page shows an element that
// matches selector.
func (b *browser) opens(bench *testing.B, name, url, selector string) {
	var times []float64
	for range 7 {
		b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(url))
		times = append(times, evaluate[float64](b, `new Promise(function look(done) {
			requestAnimationFrame(() => document.querySelector(%q) ?
				setTimeout(() => done(performance.now())) : look(done)) })`, selector))
	}
	slices.Sort(times)
	bench.ReportMetric(times[len(times)/2], name+"-ms")
	bench.ReportMetric(times[len(times)-1], name+"-worst-ms")
}

func BenchmarkALongJobOpens(b *testing.B) {
	d := startDev(b, b.TempDir(), "--coordinators", "1", "--workers", "2", "--verifiers", "0")
	id := d.job("submit", jobtest.File(b, "dataset: {name: mnist-small}\nmodel: {linear: {}}\nrounds: 100000\n"+
		"slots: 2\nbatch_size: 8\nvalidate_every: 500"), "--wait").ID
	browser := newBrowser(b)
	browser.opens(b, "job", d.Dashboard+"/#/jobs/"+id, ".grid rect")
	browser.look("long-job")
}

// addHistory gives a cluster what it lacks of 10,000 real jobs on a small table.
func addHistory(b *testing.B, d *dev, browser *browser) {
	const jobs, sideBySide = 10_000, 12
	assay[struct{}](b, d.on("dataset", "add", "--name", "plants",
		modeltest.Write(b, b.TempDir(), "plants.csv", plants("short", "long")))...)
	browser.do(chromedp.Navigate(d.Dashboard + "/#/data"))
	// The page's own script submits them, each with a learning rate of its own, and keeps a few under way at a time.
	evaluate[bool](browser, `import("/assets/kit/api.js").then(async ({call}) => {
		const {jobs: [newest]} = await call("JobService/ListJobs", {page_size: 1, search: "run-"});
		let last = Number(newest?.spec.name.slice("run-".length) ?? 0);
		await Promise.all(Array.from({length: %d}, async () => {
			for (let i; (i = ++last) <= %d; ) {
				let {job} = await call("JobService/SubmitJob", {spec: {
					name: "run-" + i, tags: ["sweep-" + i %% 100], dataset: {name: "plants"}, model: {linear: {}},
					rounds: 1, slots: 1, optimizer: {adam: {lr: i / 1e4}},
				}});
				while (!job.end_time) {
					await new Promise(resolve => setTimeout(resolve, 100));
					job = (await call("JobService/GetJob", {id: job.id})).job;
				}
			}
		}));
		return true;
	})`, sideBySide, jobs)
}

// addWorkers runs real workers in this process until the benchmark ends, and returns their watch codes.
func addWorkers(b *testing.B, d *dev, workers int) (codes []string) {
	folder, running := b.TempDir(), new(sync.WaitGroup)
	b.Cleanup(running.Wait)
	var dirs []string
	for i := range workers {
		c := worker.Config{Coordinators: d.addrs(), DataDir: filepath.Join(folder, strconv.Itoa(i)),
			Threads: 1, Name: fmt.Sprint("lent-", i), Logger: slog.New(slog.DiscardHandler)}
		dirs = append(dirs, c.DataDir)
		running.Go(func() {
			if err := worker.Run(b.Context(), c); err != nil {
				b.Error(err)
			}
		})
		jobtest.Check(b, wait.For(b.Context(), 30*time.Millisecond)) // about what its self-test takes
	}
	type status struct {
		ID      string `json:"cluster_id"`
		Workers []member
	}
	var cluster status
	jobtest.Eventually(b, "the workers", func() bool {
		cluster = assay[status](b, d.on("cluster", "status")...)
		return len(cluster.Workers) == workers+len(d.Workers)
	})
	for _, dir := range dirs {
		key, err := identity.LoadKey(filepath.Join(dir, peer.KeyFile))
		jobtest.Check(b, err)
		codes = append(codes, key.NewWatchCode(cluster.ID, 0, time.Now().Add(time.Hour)))
	}
	return codes
}

// The visitor owns all the jobs. Making them takes long, so $CLUSTER_DIR may name a folder that keeps them for the
// next run.
func BenchmarkPagesOpenInALargeCluster(b *testing.B) {
	const workers = 1000
	d := startDev(b, cmp.Or(os.Getenv("CLUSTER_DIR"), b.TempDir()),
		"--coordinators", "1", "--workers", "2", "--verifiers", "0")
	browser := newBrowser(b)
	addHistory(b, d, browser)
	folder := modeltest.Folder(b, "llama")
	tuning := d.job("submit",
		jobtest.File(b, modeltest.Job(folder, "", modeltest.Chats(b, 20), "")+"rounds: 2\nname: tuning"), "--wait").ID
	base := assay[storedModel](b, d.on("model", "add", folder)...)
	codes := addWorkers(b, d, workers)
	wide := d.job("submit", jobtest.File(b, fmt.Sprint("dataset: {name: mnist-small}\nmodel: {linear: {}}\nrounds: 5\n"+
		"batch_size: 1\naggregation: {mean: {}}\nslots: ", workers)), "--wait").ID
	browser.do(chromedp.Navigate(d.Dashboard + "/#/machines"))
	browser.paste("codes", strings.Join(codes, "\n"))
	browser.press("Add")
	browser.sees("Added 1,000 machines")
	listed := func(request string) []string {
		return evaluate[[]string](browser, `import("/assets/kit/api.js")
			.then(({call}) => call("JobService/ListJobs", %s)).then(r => r.jobs.map(j => j.id))`, request)
	}
	ids, oldest := listed(`{page_size: 8, search: "run-"}`), listed(`{name: "run-1"}`)[0]

	const quoted = ".spend[aria-disabled=false]"
	for _, page := range []struct{ name, path, selector string }{
		{"overview", "", "td"},
		{"jobs", "jobs", "td"},
		{"jobs-sorted", "jobs?sort=test_loss", "td"},
		{"jobs-searched", "jobs?search=tuning", "td"}, // Hardly any job matches, so all are read.
		{"compare", "compare?jobs=" + strings.Join(ids, ","), "td"},
		{"job", "jobs/" + ids[0], ".grid rect"},
		{"wide-job", "jobs/" + wide, ".grid rect"},
		{"test", "jobs/" + ids[0] + "/test", "#column-0"},
		{"chat", "jobs/" + tuning + "/chat", "#message"},
		{"new", "new?dataset=plants", quoted},
		{"again", "new?from=" + oldest, quoted}, // This page asks for several quotes.
		{"data", "data", "td"},
		{"dataset", "datasets/plants", "td"},
		{"model", "models/" + base.Hash, ".facts"},
		{"workers", "workers", "td"},
		{"worker", "workers/" + d.Workers[0].ID, ".statement"},
		{"machines", "machines", "td"},
		{"money", "money", "td"},
		{"operator", "operator", "#price"},
	} {
		browser.opens(b, page.name, d.Dashboard+"/#/"+page.path, page.selector)
		if os.Getenv("SCREENSHOTS") != "" {
			browser.look("large-" + page.name)
		}
	}
}
