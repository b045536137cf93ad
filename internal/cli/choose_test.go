package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// trainLine trains a network that overfits into a folder, and returns the job's JSON.
func trainLine(t *testing.T, out, settings string, flags ...string) map[string]any {
	t.Helper()
	const text = "dataset: {source: %q, validation: 300}\nmodel: {mlp: {hidden: [32]}}\nslots: 3\nbatch_size: 8\n" +
		"optimizer: {adam: {lr: 0.03}}\nvalidate_every: 5\n%s"
	file := jobtest.File(t, fmt.Sprintf(text, idxtest.NoisyLine(t), settings))
	status, result, log := execute(t, append([]string{"train", file, "--out", out}, flags...)...)
	if status != 0 {
		t.Fatalf("exit status %d: %s", status, log)
	}
	return result
}

func TestALocalRunKeepsItsBestModelAndCanBeLengthened(t *testing.T) {
	whole, stopped, resumed := t.TempDir(), t.TempDir(), t.TempDir()
	best := trainLine(t, whole, "keep: best\nrounds: 120")
	kept, _ := best["kept_round"].(float64)
	if kept < 5 || kept > 100 || best["round"] != 120.0 {
		t.Fatalf("round %v of %v is kept", kept, best["round"])
	}
	short := trainLine(t, stopped, fmt.Sprint("rounds: ", kept))

	// A shorter run's last validation must not count in the longer one, which never validates that round.
	trainLine(t, resumed, fmt.Sprint("keep: best\nrounds: ", kept-1))
	trainLine(t, resumed, fmt.Sprint("keep: best\nrounds: ", kept+7), "--resume")
	longer := trainLine(t, resumed, "keep: best\nrounds: 120", "--resume")
	for _, field := range []string{"model_hash", "validation_loss", "test_loss"} {
		if best[field] != short[field] || best[field] != longer[field] {
			t.Errorf("%s is %v, and %v if stopped there, and %v if resumed",
				field, best[field], short[field], longer[field])
		}
	}
	if filesOf(t, whole)["model.safetensors"] != filesOf(t, stopped)["model.safetensors"] {
		t.Error("the saved model is not the kept one")
	}
	for rounds := 5; rounds <= 120; rounds += 5 {
		loss := trainLine(t, t.TempDir(), fmt.Sprint("rounds: ", rounds))["validation_loss"]
		if loss.(float64) < best["validation_loss"].(float64) {
			t.Errorf("round %d has the lower validation loss %v", rounds, loss)
		}
	}
}

func TestTheLastModelIsKeptIfItIsTheBest(t *testing.T) {
	best, last := trainLine(t, t.TempDir(), "keep: best\nrounds: 3"), trainLine(t, t.TempDir(), "rounds: 3")
	if best["kept_round"] != 3.0 || best["model_hash"] != last["model_hash"] || last["kept_round"] != nil ||
		!strings.Contains(fmt.Sprint(best["warnings"]), "only one validation") {
		t.Errorf("with keep: best the job is %v, and without it %v", best, last)
	}
}

func TestChoicesThatCannotWorkAreRefused(t *testing.T) {
	plain := fmt.Sprintf("dataset: {source: %q}\nmodel: linear\n", idxtest.NoisyLine(t))
	validated := strings.Replace(plain, "}", ", validation: 9}", 1)
	for text, want := range map[string]string{
		plain + "keep: best":                         "keep: needs validation rows",
		plain + "patience: 2":                        "patience: needs validation rows",
		tinyJob + "keep: first":                      "must be best or last",
		tinyJob + "slot_noise: -1":                   "slot_noise: is -1",
		validated + "patience: 2\nvalidate_every: 0": "validate_every: is 0",
	} {
		status, _, log := execute(t, "train", jobtest.File(t, text), "--out", t.TempDir())
		if status != 2 || !strings.Contains(log, want) {
			t.Errorf("exit status %d, and the log lacks %q: %s", status, want, log)
		}
	}
	out := t.TempDir()
	execute(t, "train", jobtest.File(t, validated+"schedule: linear\nrounds: 2"), "--out", out)
	longer := jobtest.File(t, validated+"schedule: linear\nrounds: 4")
	status, _, log := execute(t, "train", longer, "--out", out, "--resume")
	if status != 2 || !strings.Contains(log, "model: {init:") {
		t.Errorf("exit status %d: %s", status, log)
	}
}
