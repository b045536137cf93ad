//go:build linux

package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// llamaConfig returns the config.json of a Llama in bfloat16, with 32 heads of which 8 have keys and values.
func llamaConfig(layers, width, hidden, vocabulary int, tied bool) string {
	return fmt.Sprintf(`{"model_type": "llama", "num_hidden_layers": %d, "hidden_size": %d, "intermediate_size": %d,
		"vocab_size": %d, "tie_word_embeddings": %v, "num_attention_heads": 32, "num_key_value_heads": 8,
		"max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "torch_dtype": "bfloat16", "eos_token_id": 0}`,
		layers, width, hidden, vocabulary, tied)
}

func TestAModelOfEightBillionIsQuotedFromItsConfig(t *testing.T) {
	d, folder := startDev(t, t.TempDir(), "--coordinators", "1", "--workers", "1", "--verifiers", "0"), t.TempDir()
	modeltest.WriteText(t, folder, llamaConfig(32, 4096, 14336, 128256, false))
	type answer struct {
		Work    float64 `json:",string"`
		Tokens  float64
		Refusal string
	}
	ask := func(settings string) answer {
		file := tuningFile(t, source(folder), "lora: {rank: 16}", modeltest.Chats(t, 2000), settings)
		return assay[answer](t, d.on("job", "quote", file)...)
	}
	quote := ask("slots: 7\nepochs: 1")
	// At the local price, an operation costs a piconero. Each weight of the layers takes four for each token.
	perToken := quote.Work / quote.Tokens
	t.Logf("the quote is for %.0f tokens, at %.3g operations each", quote.Tokens, perToken)
	if quote.Tokens < 50_000 || perToken < 4*7e9 || perToken > 8*8e9 {
		t.Error("that is not the work of such a model")
	}
	// These tasks take the leader too long to check, however many cores it has.
	if refusal := ask("rounds: 1\nlocal: {steps: 1000}").Refusal; !strings.Contains(refusal, "assay invite referee") {
		t.Errorf("a cluster without a referee says %q of the job", refusal)
	}
}

func TestAModelOfABillionTrainsInLittleMoreThanItsBase(t *testing.T) {
	jobtest.OnlyLong(t)
	// The factors of rank 16 on a layer's seven projections have 16 values for each of their inputs and outputs.
	const adapterBytes = 4 * 16 * 16 * (2*(2048+2048) + 2*(2048+512) + 3*(2048+8192))
	folder, data := modeltest.FolderOf(t, llamaConfig(16, 2048, 8192, 32000, true)), modeltest.Chats(t, 190)
	d := startDev(t, t.TempDir(), "--workers", "1", "--verifiers", "0")
	submit := func(context int, settings string) job {
		const text = "model: {pretrained: {source: %q}, lora: {rank: 16}}\ndataset: {source: %q, context: %d}\n" +
			"slots: 1\nbatch_size: 1\n%s"
		j := d.job("submit", jobtest.File(t, fmt.Sprintf(text, folder, data, context, settings)), "--wait")
		t.Logf("%d tokens and %d audits moved %d bytes of data, %d of weights and %d of updates, at %.1f tokens/s",
			j.Tokens, j.Audits, j.BytesData, j.BytesDown, j.BytesUp, j.TokensPerSecond)
		return j
	}
	checkCoordinators := func() {
		for _, c := range d.Coordinators {
			t.Logf("the coordinator at %s (leader: %v) has taken %.0f MB", c.Addr, c == d.leader(), c.peakMB(t))
			if c.peakMB(t) >= 500 {
				t.Error("that is too much")
			}
		}
	}

	// Without audits, the leader referees nothing.
	first := submit(512, "rounds: 2\naudit_rate: 0\naggregation: {mean: {}}")
	model := assay[storedModel](t, d.on("model", "add", folder)...)
	workerMB, baseMB := d.Workers[0].peakMB(t), float64(model.BaseBytes)/1e6
	t.Logf("the worker has taken %.0f MB for a base of %d parameters in %.0f MB", workerMB, model.Parameters, baseMB)
	if model.Parameters < 1e9 || first.Tokens < 900 || workerMB > baseMB+1500 {
		t.Error("the job is too small, or the worker too large")
	}
	checkCoordinators()
	if extra := first.BytesData - model.BaseBytes; extra < 0 || extra > 1<<20 {
		t.Errorf("the worker has fetched the base and %d bytes more", extra)
	}
	if most := int64(2*adapterBytes + 1<<10); first.BytesDown > most || first.BytesUp > most {
		t.Errorf("more has travelled than two adapters of %d bytes each way", adapterBytes)
	}

	if second := submit(64, "rounds: 1"); second.BytesData > 1<<20 || second.Audits == 0 {
		t.Error("the second job has fetched the base, or the leader has not refereed it")
	}
	checkCoordinators()
}
