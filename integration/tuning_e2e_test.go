//go:build linux

package integration

import (
	"encoding/csv"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/testkit/hubtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// realDecoder returns the name of the best small language model whose weights are in the Hub's cache.
func realDecoder(t *testing.T) string {
	t.Setenv("HF_HUB_OFFLINE", "1")
	for _, name := range []string{"HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"} {
		if m, err := modelfolder.Open(t.Context(), name, hub.Config{}); err == nil {
			m.Close()
			return name
		}
	}
	jobtest.Lacking(t, "A language model, which internal/testkit/hubtest/download.py --weights downloads,")
	return ""
}

// copyRows copies the header of a CSV file and every step-th row to another file, and returns the rows.
func copyRows(t *testing.T, from, to string, step int) [][]string {
	text, err := os.ReadFile(from)
	jobtest.Check(t, err)
	all, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
	jobtest.Check(t, err)
	var kept [][]string
	for i := 0; i < len(all); i += step {
		kept = append(kept, all[i])
	}
	var copied strings.Builder
	jobtest.Check(t, csv.NewWriter(&copied).WriteAll(kept))
	writeFile(t, to, "%s", &copied)
	return kept[1:]
}

// answersAsPEFT checks that assay predict and peft generate the same greedy text from an adapter, and logs that text.
func answersAsPEFT(t *testing.T, adapter string, prompts []string) {
	request := modeltest.Request{Folder: adapter, Prompts: prompts, Length: 64}
	for i, want := range modeltest.Ask(t, request)[0] {
		got := assay[modeltest.Answer](t, "predict", adapter, prompts[i], "--length", fmt.Sprint(request.Length))
		t.Logf("%s\n%q", prompts[i], got.Text)
		if got.Text != want.Text || !slices.Equal(got.OutputIDs, want.OutputIDs) {
			t.Errorf("peft answers %q", want.Text)
		}
		if len(got.OutputIDs) >= request.Length {
			t.Error("the model has not learnt to stop")
		}
	}
}

func TestARealModelLearnsE2EThroughACheatAndAFailover(t *testing.T) {
	jobtest.OnlyLong(t)
	e2e, data, model := filepath.Join(hubtest.TextSets(t), "e2e"), t.TempDir(), realDecoder(t)
	modeltest.Python(t)
	copyRows(t, filepath.Join(e2e, "devset.csv"), filepath.Join(data, "train.csv"), 1)
	heldOut := copyRows(t, filepath.Join(e2e, "testset_w_refs.csv"), filepath.Join(data, "test.csv"), 100)
	text := modeltest.Job(model, ", lora: {rank: 16}", data, ", prompt: mr, completion: ref, context: 256") +
		"slots: 3\nbatch_size: 1\nrounds: 45"
	file := jobtest.File(t, text)

	d := startDev(t, t.TempDir(), "--workers", "3", "--attack", "sign_flip:1@2")
	if tokens := assay[tuningQuote](t, d.on("job", "quote", file)...).Tokens; tokens < 30_000 {
		t.Fatalf("the job reads only %d tokens", tokens)
	}
	id := d.job("submit", file).ID
	var (
		want      job
		reference modeltest.ReferenceRun
	)
	t.Run("training", func(t *testing.T) {
		t.Run("a failover, and then peft", func(t *testing.T) {
			t.Parallel()
			watched := *d
			watched.t = t
			t.Logf("the leader is killed after %.3f rounds a second", watched.pace(id, 1, 14))
			watched.leader().signal(t, syscall.SIGKILL)
			reference = modeltest.Reference(t, modeltest.Load(t, text), model)
			t.Logf("peft goes from the training loss %.4f to the held-out loss %.6f", reference.Losses[0],
				reference.Test.Loss)
		})
		t.Run("assay train", func(t *testing.T) {
			t.Parallel()
			want = train(t, file)
			t.Logf("%d tokens bring %s to the held-out loss %.6f, and the hash %s", want.Tokens, model, want.TestLoss,
				want.ModelHash)
		})
	})
	j := d.finish(id, want.ModelHash)
	t.Logf("the cluster's job is %+v", j)
	if math.Abs(j.TestLoss/reference.Test.Loss-1) > 0.02 || j.TestLoss > 0.8*reference.Losses[0] {
		t.Error("the held-out loss is not that of peft, or nothing was learnt")
	}

	out := t.TempDir()
	d.job("download", id, "--out", out, "--with-data")
	_ = d.stop() // The cluster may report its killed leader.
	var prompts []string
	for i := 0; i < len(heldOut); i += 8 {
		prompts = append(prompts, heldOut[i][0])
	}
	t.Run("the download", func(t *testing.T) {
		t.Run("answers as with peft", func(t *testing.T) {
			t.Parallel()
			answersAsPEFT(t, out, prompts)
		})
		t.Run("replays", func(t *testing.T) {
			t.Parallel()
			if got := assay[job](t, "replay", out).ModelHash; got != want.ModelHash {
				t.Errorf("the replay gives %s", got)
			}
		})
	})
}
