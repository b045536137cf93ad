//go:build unix

package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

func linearDigits(t *testing.T, rounds int, settings string) string {
	return jobtest.File(
		t,
		fmt.Sprintf("dataset: {name: mnist-small}\nmodel: {linear: {}}\nslots: 1\nrounds: %d\n%s", rounds, settings),
	)
}

func TestWhatCanBeDoneWithAFinishedJob(t *testing.T) {
	d := startDev(t, t.TempDir(), "--workers", "1", "--coordinators", "1")

	t.Run("train goes on from its end", func(t *testing.T) {
		id, out, longer := d.job("submit", linearDigits(t, 6, ""), "--wait").ID, t.TempDir(), linearDigits(t, 9, "")
		d.job("download", id, "--out", out, "--with-data")
		refused(t, 2, "--with-checkpoints", "train", longer, "--out", out, "--resume")
		refused(
			t,
			0,
			filepath.Join(out, "previous", "1"),
			d.on("job", "download", id, "--out", out, "--with-checkpoints")...)
		refused(t, 2, "differs in seed", "train", linearDigits(t, 9, "seed: 2"), "--out", out, "--resume")
		refused(t, 0, "going on from round 6", "train", longer, "--out", out, "--resume")
		whole := t.TempDir()
		assay[job](t, "train", longer, "--out", whole)
		sameFiles(t, whole, out, "model.safetensors", "metrics.csv")
		for _, kept := range []string{"1", "2"} {
			assay[job](t, "replay", filepath.Join(out, "previous", kept))
		}
	})

	t.Run("another job starts from it by name", func(t *testing.T) {
		jobOn := func(header, first, settings string) string {
			table := header + ",label\n"
			for i := range 100 {
				cells := map[string]int{"length": 10*(i%2) + i%3, "width": 500 + i%7}
				left, right, _ := strings.Cut(header, ",")
				table += fmt.Sprintf("%d,%d,%s\n", cells[left], cells[right], []string{first, "b"}[i%2])
			}
			source := writeFile(t, filepath.Join(t.TempDir(), "t.csv"), "%s", table)
			return jobtest.File(t, fmt.Sprintf("dataset: {source: %q}\nslots: 1\n%s", source, settings))
		}
		id := d.job(
			"submit",
			jobOn("length,width", "a", "rounds: 20\noptimizer: {sgd: {lr: 0.5}}\nmodel: {linear: {}}"),
			"--wait",
		).ID
		unchanged := fmt.Sprintf("rounds: 1\noptimizer: {sgd: {lr: 0}}\nmodel: {linear: {}, init: {job: %q}}", id)
		if got := d.job("submit", jobOn("width,length", "a", unchanged), "--wait"); got.TestAccuracy != 1 {
			t.Errorf("with two columns swapped, an accuracy of %g", got.TestAccuracy)
		}
		refused(
			t,
			2,
			`the class "a", which the data lacks`,
			d.on("job", "submit", jobOn("length,width", "c", unchanged))...)
	})
}

func TestSuspectTasksFailAWaitAndADownload(t *testing.T) {
	// The one worker is honest for all of the first job, and is convicted in the second.
	d := startDev(t, t.TempDir(), "--workers", "1", "--coordinators", "1", "--attack", "sign_flip:1@45")
	id := d.job("submit", linearDigits(t, 40, "audit_rate: 0.01"), "--wait").ID
	d.job("submit", linearDigits(t, 50, "audit_rate: 1"))
	jobtest.Eventually(t, "the conviction", func() bool { return len(d.job("status", id).Convicted) > 0 })
	out := t.TempDir()
	for _, command := range [][]string{{"job", "wait", id}, {"job", "download", id, "--out", out}} {
		refused(t, 1, "--accept-suspect-tasks", d.on(command...)...)
		refused(t, 0, "rest on the word of a convicted peer", d.on(append(command, "--accept-suspect-tasks")...)...)
	}
	assay[job](t, "replay", filepath.Join(out, "previous", "1")) // the download that exited 1 is whole
}
