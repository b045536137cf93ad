package training

import (
	"testing"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/pretrained"
)

func TestACPUKeepsLargeActivationsOnlyInMemoryThatItCanSpare(t *testing.T) {
	base, err := pretrained.Outline([]byte(pretrained.SmolLM2Config))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		context    int
		spareBytes int64
		keeps      bool
	}{{512, 0, true}, {2048, 0, false}, {2048, 1.7e9, false}, {2048, 4e9, true}} {
		job, _, err := SyntheticTuning{
			Tuning: pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 16, Alpha: 32}}, Context: c.context, Rows: 2,
			Config: Config{Rounds: 1, Slots: 1, BatchSize: 1, Optimizer: SGD{}, Rule: aggregate.Mean{}},
		}.JobOn(base, nil)
		if err != nil {
			t.Fatal(err)
		}
		if keeps := job.hostPlan(c.spareBytes) != job.lean; keeps != c.keeps {
			t.Errorf("with %d tokens and %d bytes to spare, keeping %d bytes of activations is %v",
				c.context, c.spareBytes, 4*job.train.ArenaSize, keeps)
		}
	}
}
