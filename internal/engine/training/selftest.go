package training

import (
	"errors"
	"fmt"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/graph/conformance"
	"github.com/assay/assay/internal/engine/model"
)

// selfTestHash is the hash of the self-test's trained weights, concatenated, under arithmetic version 1.
const selfTestHash = "1f7086bff4431e69821a57cb812bc9fdec5ba2993d51859454b2384522e4a87b"

// SelfTest trains small jobs whose results are known, and checks every kernel of a device. A machine that fails it
// would be convicted as a worker, and could convict honest workers as a referee.
func SelfTest(m Machine) error {
	if err := selfTest(m, selfTestHash); err != nil || m.Device == nil {
		return err
	}
	err := m.Device.SelfTest()
	if errors.Is(err, conformance.ErrDiffers) {
		return failure(m, err.Error())
	} else if err != nil {
		return fmt.Errorf("the self-test cannot run on %s: %w", m, err)
	}
	return nil
}

func selfTest(m Machine, want string) error {
	var weights []float32
	// The sizes are no multiple of a vector or a tile, and dot products span several blocks.
	for _, c := range []struct {
		model        model.Architecture
		shape        []int
		slots, batch int
		rule         aggregate.Rule
	}{
		{model.CNN{Channels: []int{11}, Hidden: []int{71}}, []int{3, 10, 10}, 3, 19, aggregate.Krum{Multi: true}},
		{model.GPT{Layers: 1, Heads: 2, Width: 10, Context: 19}, []int{19}, 1, 3, aggregate.Mean{}},
	} {
		j, fetch, err := Synthetic(Config{
			Rounds: 2, Slots: c.slots, BatchSize: c.batch, Rule: c.rule,
			Optimizer: Adam{Rate: 0.01, Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8},
		}, c.model, c.shape, 3, 50)
		if err != nil {
			return err
		}
		solo := j.NewSolo(j.Initial(), m, fetch)
		for err == nil && solo.State.Round < j.Rounds {
			err = solo.Round()
		}
		solo.Close()
		if err != nil && solo.State.Err() == nil {
			return fmt.Errorf("the self-test cannot run on %s: %w", m, err)
		}
		weights = append(weights, solo.State.Weights...)
	}
	if got := Hash(weights).String(); got != want {
		return failure(m, "it got "+got)
	}
	return nil
}

func failure(m Machine, finding string) error {
	hint := ", or try other kernels with ASSAY_KERNELS"
	if m.Device != nil {
		hint = ", and its driver"
	}
	return fmt.Errorf("this machine fails the self-test on %s (%s), so its results would look like fraud; "+
		"check its memory and clock speed%s", m, finding, hint)
}
