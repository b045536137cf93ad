//go:build linux

package integration

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/worker"
)

// The workers all run in the test's process, each with a key and a connection of its own.
func TestAThousandWorkersFinishAJobOnOneLeader(t *testing.T) {
	jobtest.OnlyLong(t)
	for _, workers := range []int{100, 1000} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			c := startTrio(t, trioSetting{})
			leader := c.Coordinators[c.firstLeader()]
			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			defer running.Wait()
			defer stop()
			for range workers {
				config := worker.Config{
					Coordinators: []string{leader.Addr}, DataDir: t.TempDir(), Threads: 1,
					Logger: slog.New(slog.DiscardHandler),
				}
				running.Go(func() {
					if err := worker.Run(ctx, config); err != nil {
						t.Error(err)
					}
				})
			}
			file := func(rounds int) string {
				const text = "dataset: {source: %q}\nmodel: {mlp: {hidden: [100]}}\nbatch_size: 2\n" +
					"slots: %d\nmin_workers: %[2]d\nrounds: %d"
				return jobtest.File(t, fmt.Sprintf(text, idxtest.Noise(t, 4000, 10, 100), workers, rounds))
			}
			c.job("submit", file(1), "--wait") // this job waits until all workers have joined
			timed, began := file(30), time.Now()
			got := c.job("submit", timed, "--wait")
			t.Logf("30 rounds took %.1f s, and the leader has peaked at %d MiB",
				time.Since(began).Seconds(), leader.peakMiB(t))
			if want := train(t, timed).ModelHash; got.ModelHash != want || len(got.Convicted) > 0 {
				t.Errorf("%+v, want %s", got, want)
			}
			c.wantElections(1)
		})
	}
}
