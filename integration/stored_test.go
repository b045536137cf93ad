//go:build unix

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// What users have stored must open in every later version. Each archive in testdata/stored is what a real cluster
// wrote, and is never made again:
//
//	coordinator/   a group of one, named a, with a job that has ended and one that is part of the way
//	worker/        the worker that they paid
//	backup/        a backup of that cluster
//	job/           the first job, downloaded with its data
//	expected.json  what that version said of them
type stored struct {
	Ended, Unfinished job // the second with the hash that assay train gave
	Worker            string
	Balances          map[string]any
}

func TestWhatEarlierVersionsStoredOpens(t *testing.T) {
	archives, err := filepath.Glob("testdata/stored/*.tar.gz")
	jobtest.Check(t, err)
	if len(archives) == 0 {
		t.Fatal("there is no archive")
	}
	for _, archive := range archives {
		dir := t.TempDir()
		output(t, exec.Command("tar", "-xzf", archive, "-C", dir))
		text, err := os.ReadFile(filepath.Join(dir, "expected.json"))
		jobtest.Check(t, err)
		want := decode[stored](t, text)
		if got := assay[job](t, "replay", filepath.Join(dir, "job")); got.ModelHash != want.Ended.ModelHash {
			t.Errorf("%s: the replay gives %s", archive, got.ModelHash)
		}
		assay[struct{}](t, "restore", filepath.Join(dir, "backup"), "--data-dir", filepath.Join(dir, "restored"))
		for _, data := range []string{"coordinator", "restored"} {
			t.Run(filepath.Base(archive)+"/"+data, func(t *testing.T) {
				want.check(t, filepath.Join(dir, data), filepath.Join(dir, "worker"))
			})
		}
	}
}

func (want stored) check(t *testing.T, coordinatorDir, workerDir string) {
	d := startAlone(t, coordinatorDir)
	if got := assay[map[string]any](t, d.on("ledger", "balances")...); !reflect.DeepEqual(got["balances"],
		want.Balances["balances"]) {
		t.Errorf("the balances are %v, want %v", got, want.Balances)
	}
	if got := d.job("status", want.Ended.ID); !reflect.DeepEqual(got, want.Ended) {
		t.Errorf("got %+v, want %+v", got, want.Ended)
	}
	if got := d.job("status", want.Unfinished.ID); got.SealedRound != want.Unfinished.SealedRound {
		t.Errorf("%d rounds are sealed, want %d", got.SealedRound, want.Unfinished.SealedRound)
	}
	start(t, d.on("worker", "--data-dir", workerDir, "--dashboard-listen", "off")...)
	assay[struct{}](t, d.on("job", "top-up", want.Unfinished.ID, "1")...)
	d.finish(want.Unfinished.ID, want.Unfinished.ModelHash)
	if workers := assay[struct{ Workers []member }](t, d.on("cluster", "status")...).Workers; len(workers) != 1 ||
		workers[0].ID != want.Worker {
		t.Errorf("the workers are %v, want %s", workers, want.Worker)
	}
	for _, j := range []job{want.Ended, want.Unfinished} {
		out := t.TempDir()
		counted := assay[covered](t, d.on("job", "download", j.ID, "--out", out, "--with-data")...)
		replayed := output(t, exec.CommandContext(t.Context(), program, "replay", out, "--json"))
		if got := decode[job](t, replayed); got.ModelHash != j.ModelHash {
			t.Errorf("the replay of %s gives %s", j.ID, got.ModelHash)
		}
		if got := decode[covered](t, replayed); got.Coverage.Tasks == 0 || !reflect.DeepEqual(got, counted) {
			t.Errorf("the replay counts %+v, and the cluster %+v", got, counted)
		}
	}
}
