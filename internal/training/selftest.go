package training

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/assay/assay/internal/aggregate"
	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/kernel"
	"github.com/assay/assay/internal/model"
	"github.com/assay/assay/internal/random"
)

// selfTestHash is the model of the self-test's job under arithmetic version 1.
const selfTestHash = "c946757163ae5e062eb8d2c6380a335cbfbe493d49a15babe94600e561c6f87d"

// SelfTest trains a small job whose result is known. A machine that fails it would be
// convicted as a worker, and could convict the honest as a referee.
func SelfTest(e *kernel.Engine) error { return selfTest(e, selfTestHash) }

func selfTest(e *kernel.Engine, want string) error {
	// The sizes are no multiple of a vector or a tile, and a dot product spans two blocks.
	const rows, pixels, hidden, batch = 50, 300, 71, 19
	var shard []byte
	for row := range uint32(rows) {
		for i := range uint32(pixels) {
			shard = append(shard, byte(random.Stream{Slot: row}.Block(i)[0]))
		}
		shard = binary.LittleEndian.AppendUint32(shard, math.Float32bits(float32(row%3)))
	}
	data := &dataset.Manifest{
		Layout: dataset.Layout{Shape: []int{3, 10, 10}, Storage: dataset.Pixels, Classes: []string{"0", "1", "2"}, Targets: 1},
		Train:  dataset.Part{Rows: rows, Shards: []blob.Hash{blob.Sum(shard)}},
	}
	network, err := model.Build(model.CNN{Channels: []int{11}, Hidden: []int{hidden}}, model.Card{Data: data.Layout}, len(data.Classes))
	if err != nil {
		return err
	}
	j, err := NewJob(Config{
		Data: data, Model: network, Loss: Loss{Kind: CrossEntropy}, Rounds: 2, Slots: 5, BatchSize: batch,
		Optimizer: Adam{Rate: 0.01, Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8}, Rule: aggregate.Krum{Byzantine: 1, Multi: true},
	})
	if err != nil {
		return err
	}
	solo := j.NewSolo(j.Initial(), e, func(blob.Hash) ([]byte, error) { return shard, nil })
	defer solo.Close()
	for err == nil && solo.State.Round < j.Rounds {
		err = solo.Round()
	}
	if got := Hash(solo.State.Weights).String(); err != nil || got != want {
		return fmt.Errorf("this machine fails the self-test on its %s kernels (it got %s), so its results would look like fraud; "+
			"check its memory and clock speed, or try other kernels with ASSAY_KERNELS", e.Path(), got)
	}
	return nil
}
