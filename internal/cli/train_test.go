package cli

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/ops/tensorboard"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// filesOf returns the contents of a run's files, by their paths within its directory.
func filesOf(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	jobtest.Check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if path == rundir.PreviousDir {
			return fs.SkipDir
		}
		if err != nil || entry.IsDir() || path == ".lock" {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		if len(data) > 0 || !strings.HasPrefix(path, tensorboard.FileName) { // An empty one is only for TensorBoard.
			files[path] = string(data)
		}
		return err
	}))
	return files
}

func TestEachEarlierRunIsKeptWhole(t *testing.T) {
	dir := t.TempDir()
	jobtest.Check(t, os.CopyFS(dir, os.DirFS("../job/replay/testdata/job")))
	var runs []map[string]string
	longer := strings.Replace(tinyJob, "rounds: 3", "rounds: 5", 1)
	for i, next := range [][]string{
		{tinyJob + "seed: 2"}, {tinyJob + "optimizer: {sgd: {lr: 1e9}}"}, {tinyJob}, {longer, "--resume"},
	} {
		runs = append(runs, filesOf(t, dir))
		_, _, stderr := execute(t, append([]string{"train", jobtest.File(t, next[0]), "--out", dir}, next[1:]...)...)
		if kept := filepath.Join(dir, rundir.PreviousDir, fmt.Sprint(i+1)); !strings.Contains(stderr, "kept in "+kept) {
			t.Errorf("run %d does not name %s: %s", i+1, kept, stderr)
		}
	}
	for i, want := range runs {
		if !maps.Equal(filesOf(t, filepath.Join(dir, rundir.PreviousDir, fmt.Sprint(i+1))), want) {
			t.Errorf("run %d is not kept as it was", i+1)
		}
	}
	if _, hasModel := runs[2][replay.ModelFile]; hasModel || len(runs[1]) != 6 {
		t.Errorf("a failed run has a model, or a run has the files of the download before it: %d", len(runs[1]))
	}

	// Nothing is left to do in the last run, so resuming it displaces nothing.
	status, result, stderr := execute(t, "train", jobtest.File(t, longer), "--out", dir, "--resume")
	if status != 0 || result["samples_per_second"] != 0.0 || strings.Contains(stderr, "kept in") {
		t.Errorf("status %d, %v: %s", status, result, stderr)
	}
}

func TestAUsersOwnFilesStayWhereTheyAre(t *testing.T) {
	dir := t.TempDir()
	own := filepath.Join(dir, replay.ONNXFile)
	jobtest.Check(t, os.WriteFile(own, []byte("mine"), 0o644))
	for _, args := range [][]string{{"train", jobtest.File(t, tinyJob)},
		{"job", "download", "0123456789abcdef", "--coordinator", "127.0.0.1:1"}} {
		status, _, stderr := execute(t, append(args, "--out", dir)...)
		if status != 2 || !strings.Contains(stderr, own+" is in the way") || len(filesOf(t, dir)) != 1 {
			t.Errorf("%v: status %d: %s", args, status, stderr)
		}
	}

	jobtest.Check(t, os.Rename(own, filepath.Join(dir, "notes")))
	execute(t, "train", jobtest.File(t, tinyJob), "--out", dir)
	before := filesOf(t, dir)
	tuning := strings.Replace(
		tinyJob,
		"{linear: {}}",
		fmt.Sprintf("{linear: {}, init: {path: %q}}", filepath.Join(dir, replay.ModelFile)),
		1,
	)
	status, _, stderr := execute(t, "train", jobtest.File(t, tuning), "--out", dir)
	if status != 2 || !strings.Contains(stderr, "the job reads") || !maps.Equal(filesOf(t, dir), before) ||
		before["notes"] != "mine" {
		t.Errorf("a job that reads the model that it would replace: status %d: %s", status, stderr)
	}
}

func TestResumingNeverStartsOverBesideARun(t *testing.T) {
	dir, job := t.TempDir(), jobtest.File(t, tinyJob)
	if status, _, stderr := execute(t, "train", job, "--out", dir, "--resume"); status != 0 {
		t.Fatalf("in an empty directory: %s", stderr)
	}
	jobtest.Check(t, os.Remove(filepath.Join(dir, rundir.CheckpointFile)))
	if status, _, stderr := execute(
		t,
		"train",
		job,
		"--out",
		dir,
		"--resume",
	); status != 2 ||
		!strings.Contains(stderr, "cannot go on") {
		t.Errorf("without the checkpoint: status %d: %s", status, stderr)
	}
}

func TestAResumedRunTakesNoNewDefault(t *testing.T) {
	const rule = "aggregation: {multi_krum: {}}\n" // the default of the first release
	dir, longer := t.TempDir(), strings.Replace(tinyJob, "rounds: 3", "rounds: 5", 1)
	execute(t, "train", jobtest.File(t, tinyJob+rule), "--out", dir)
	_, got, stderr := execute(t, "train", jobtest.File(t, longer), "--out", dir, "--resume")
	if want := jobtest.Load(t, longer+rule).Train(t).Hash; got["model_hash"] != want {
		t.Errorf("got %v, want %s: %s", got["model_hash"], want, stderr)
	}
	metrics, err := os.ReadFile(filepath.Join(dir, rundir.MetricsFile))
	jobtest.Check(t, err)
	if bytes.Count(metrics, []byte("\n")) != 6 {
		t.Errorf("%s", metrics)
	}
}
