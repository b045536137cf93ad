package dataset

import "github.com/assay/assay/internal/engine/random"

// An Order says which training rows each slot reads.
//
// A slot owns a run of neighbouring rows, so its worker needs only the shards of
// that run. It reads them epoch after epoch, each once an epoch and in a fresh
// order. A batch that meets the end of an epoch goes on into the next.
type Order struct {
	Seed        uint64
	Rows, Slots int
	BatchSize   int
}

// Batch returns the rows that the slot reads in the round.
func (o Order) Batch(round, slot int) []int {
	first := slot * o.Rows / o.Slots
	share := (slot+1)*o.Rows/o.Slots - first
	rows := make([]int, o.BatchSize)
	var shuffle random.Permutation
	for i := range rows {
		position := round*o.BatchSize + i
		if i == 0 || position%share == 0 {
			epoch := uint32(position / share)
			shuffle = random.Stream{Seed: o.Seed, Round: epoch, Slot: uint32(slot), Purpose: random.SampleOrder}.Permutation(share)
		}
		rows[i] = first + shuffle.At(position%share)
	}
	return rows
}

// LargestShare returns the number of rows of the slots that own the most.
func (o Order) LargestShare() int { return (o.Rows + o.Slots - 1) / o.Slots }
