package cli

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/testkit/jobtest"
)

const tinyJob = "dataset: {name: mnist-small}\nmodel: {linear: {}}\nrounds: 3\n"

// execute runs a command with --json, which must print exactly one object.
func execute(t *testing.T, args ...string) (status int, result map[string]any, stderr string) {
	t.Helper()
	var out, log bytes.Buffer
	status = run(t.Context(), append(args, "--json"), &out, &log)
	if err := json.Unmarshal(out.Bytes(), &result); err != nil {
		t.Errorf("%v printed %q", args, &out)
	}
	return status, result, log.String()
}

func TestErrorsSayWhatToDo(t *testing.T) {
	ports, err := loopback.Reserve(1, 0)
	jobtest.Check(t, err)
	defer ports.Release()
	dir, job := t.TempDir(), func(settings string) string { return jobtest.File(t, tinyJob+settings) }
	for _, c := range []struct {
		status int
		says   string
		args   []string
	}{
		{2, `did you mean "train"`, []string{"trian"}},
		{2, `did you mean "train"`, []string{"help", "trian"}},
		{2, "--dir is empty", []string{"dev", "--dir", ""}},
		{2, "needs JOB.yaml", []string{"train"}},
		{2, "unknown flag", []string{"train", "--fast"}},
		{2, "none.yaml", []string{"train", filepath.Join(dir, "none.yaml")}},
		{2, "job.yaml:4: slot: unknown key", []string{"train", job("slot: 3")}},
		{2, "threads", []string{"train", job(""), "--threads", "-1"}},
		{1, "diverged in round 1", []string{"train", job("optimizer: {sgd: {lr: 1e9}}"), "--out", dir}},
		{2, "differs in optimizer", []string{"train", job(""), "--out", dir, "--resume"}},
		{2, "job.yaml:4: slots", []string{"job", "submit", job("slots: 0"), "--coordinator", ports.Addrs()[0]}},
		{1, "start a cluster with assay dev", []string{"job", "list", "--coordinator", ports.Addrs()[0]}},
		{2, "HOST:PORT", []string{"job", "list", "--coordinator", "nowhere"}},
		{2, "the kinds are", []string{"dev", "--dir", dir, "--attack", "bribe:1"}},
		{2, "take 8 workers", []string{"dev", "--dir", dir, "--attack", "sign_flip:8"}},
		{2, "must include this coordinator",
			[]string{"coordinator", "--id", "a", "--data-dir", dir, "--peers", "b=" + ports.Addrs()[0]}},
		{2, "must be a number above 0", []string{"dev", "--dir", dir, "--attack", "alie:2@5,strength=x"}},
		{2, "and 2 verifiers", []string{"dev", "--dir", dir, "--attack", "zero:1,probability=0.5,lie:2"}},
		{2, "not an attack of a worker",
			[]string{"worker", "--data-dir", dir, "--attack", "lie", "--coordinator", ports.Addrs()[0]}},
		{2, "that assay job download wrote", []string{"replay", dir}},
		{2, "that assay evidence export wrote", []string{"evidence", "check", dir}},
		{2, "does not exist", []string{"dataset", "inspect", filepath.Join(dir, "none")}},
		{2, "model.onnx", []string{"predict", dir, "input"}},
	} {
		if status, _, stderr := execute(t, c.args...); status != c.status || !strings.Contains(stderr, c.says) {
			t.Errorf("%v: status %d and %q, want %d and %q", c.args, status, stderr, c.status, c.says)
		}
	}
}

func TestASilentClusterIsSaidToBeThatOfTheLogin(t *testing.T) {
	ports, err := loopback.Reserve(1, 0)
	jobtest.Check(t, err)
	defer ports.Release()
	join := "assay://" + ports.Addrs()[0] + "/" + strings.Repeat("ab", 32)
	args := []string{"job", "list", "--context", jobtest.File(t, `{"join": "`+join+`"}`)}
	if _, _, stderr := execute(t, args...); !strings.Contains(stderr, "your stored login") {
		t.Errorf("with only a login: %s", stderr)
	}
	if _, _, stderr := execute(t, append(args, "--join", join)...); strings.Contains(stderr, "your stored login") {
		t.Errorf("with --join: %s", stderr)
	}
}

func TestAJobsJSONHasItsFixedFields(t *testing.T) {
	_, result, _ := execute(t, "train", jobtest.File(t, tinyJob), "--out", t.TempDir())
	for _, field := range strings.Fields(`id state reason round rounds model_hash train_loss test_loss test_accuracy
		samples_per_second tasks audits rewinds convicted tolerated_workers bytes_up bytes_down`) {
		if result[field] == nil {
			t.Errorf("%s is missing or null", field)
		}
	}
	if result["state"] != "succeeded" || result["round"] != 3.0 || result["spent"] != "0" {
		t.Errorf("%v", result)
	}
}

func TestSettingsLayer(t *testing.T) {
	t.Chdir(t.TempDir())
	args := []string{"train", jobtest.File(t, tinyJob)}
	for _, layer := range []struct {
		add func()
		out string
	}{
		{func() {}, "runs/job"},
		{
			func() { args = append(args, "--config", jobtest.File(t, "out: file\ndata_dir: of another command")) },
			"file",
		},
		{func() { t.Setenv("ASSAY_OUT", "variable") }, "variable"},
		{func() { args = append(args, "--out", "flag") }, "flag"},
	} {
		layer.add()
		execute(t, args...)
		if _, err := os.Stat(filepath.Join(layer.out, replay.ModelFile)); err != nil {
			t.Error(err)
		}
	}
	status, _, stderr := execute(t, args[0], args[1], "--config", jobtest.File(t, "\nthread: 2"))
	if status != 2 || !strings.Contains(stderr, ":2: thread: unknown key; did you mean") {
		t.Errorf("status %d: %s", status, stderr)
	}
}
