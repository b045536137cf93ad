//go:build linux

package integration

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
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

// The jobs are real, and all of one account.
func BenchmarkTenThousandJobsOpen(b *testing.B) {
	const jobs, sideBySide = 10_000, 12
	v := newVisitor(b)
	assay[struct{}](b, v.on("dataset", "add", "--name", "plants",
		modeltest.Write(b, b.TempDir(), "plants.csv", plants("short", "long")))...)
	// The page's own script submits them, each with a learning rate of its own, and keeps a few under way at a time.
	evaluate[bool](v.browser, `import("/assets/kit/api.js").then(async ({call}) => {
		let next = 0;
		await Promise.all(Array.from({length: %d}, async () => {
			for (let i; (i = next++) < %d; ) {
				let {job} = await call("JobService/SubmitJob", {spec: {
					name: "run-" + i, tags: ["sweep-" + i %% 100], dataset: {name: "plants"}, model: {linear: {}},
					rounds: 1, slots: 1, optimizer: {adam: {lr: (i + 1) / 1e4}},
				}});
				while (!job.end_time) {
					await new Promise(resolve => setTimeout(resolve, 100));
					job = (await call("JobService/GetJob", {id: job.id})).job;
				}
			}
		}));
		return true;
	})`, sideBySide, jobs)
	var ids []string
	for _, j := range v.jobs()[:8] {
		ids = append(ids, j.ID)
	}
	for _, page := range []struct{ name, path, selector string }{
		{"overview", "", "td"},
		{"jobs", "jobs", "td"},
		{"jobs-sorted", "jobs?sort=test_loss", "td"},
		{"jobs-searched", "jobs?search=run-0", "td"}, // Only the oldest job matches.
		{"job", "jobs/" + ids[0], ".grid rect"},
		{"test", "jobs/" + ids[0] + "/test", "#column-0"},
		{"compare", "compare?jobs=" + strings.Join(ids, ","), "td"},
		{"new", "new?dataset=plants", ".spend[aria-disabled=false]"},
		{"again", "new?from=" + ids[0], ".spend[aria-disabled=false]"},
		{"data", "data", "td"},
		{"money", "money", "td"},
	} {
		v.opens(b, page.name, v.page+"/#/"+page.path, page.selector)
	}
}

// The workers are real, and all in this process.
func BenchmarkALargeClusterOpens(b *testing.B) {
	const workers = 1000
	d := startDev(b, b.TempDir(), "--coordinators", "1", "--workers", "0", "--verifiers", "0")
	ctx, stop := context.WithCancel(b.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var dirs []string
	for i := range workers {
		c := worker.Config{Coordinators: []string{d.Coordinators[0].Addr}, DataDir: b.TempDir(), Threads: 1,
			Name: fmt.Sprint("worker-", i), Logger: slog.New(slog.DiscardHandler)}
		dirs = append(dirs, c.DataDir)
		running.Go(func() {
			if err := worker.Run(ctx, c); err != nil {
				b.Error(err)
			}
		})
		jobtest.Check(b, wait.For(ctx, 30*time.Millisecond)) // about what its self-test takes
	}
	jobtest.Eventually(b, "the workers", func() bool {
		return len(assay[struct{ Workers []member }](b, d.on("cluster", "status")...).Workers) == workers
	})
	id := d.job("submit", jobtest.File(b, fmt.Sprint("dataset: {name: mnist-small}\nmodel: {linear: {}}\nrounds: 5\n"+
		"batch_size: 1\naggregation: {mean: {}}\nslots: ", workers)), "--wait").ID
	browser := newBrowser(b)
	browser.opens(b, "overview", d.Dashboard, "td")
	browser.opens(b, "job", d.Dashboard+"/#/jobs/"+id, ".grid rect")
	browser.look("wide-job")
	browser.opens(b, "workers", d.Dashboard+"/#/workers", "td")
	browser.sees("first 100 of 1,000")

	cluster := assay[struct {
		ID      string `json:"cluster_id"`
		Workers []member
	}](b, d.on("cluster", "status")...)
	browser.opens(b, "worker", d.Dashboard+"/#/workers/"+cluster.Workers[0].ID, ".statement")
	browser.opens(b, "operator", d.Dashboard+"/#/operator", "#price")
	browser.opens(b, "money", d.Dashboard+"/#/money", ".tiles")
	var codes []string
	for _, dir := range dirs {
		key, err := identity.LoadKey(filepath.Join(dir, peer.KeyFile))
		jobtest.Check(b, err)
		codes = append(codes, key.NewWatchCode(cluster.ID, 0, time.Now().Add(time.Hour)))
	}
	browser.press("Machines")
	browser.paste("codes", strings.Join(codes, "\n"))
	browser.press("Add")
	browser.sees("Added 1,000 machines")
	browser.opens(b, "machines", d.Dashboard+"/#/machines", "td")
	browser.sees("first 100 of 1,000")
}
