package dataset

import (
	"slices"

	"github.com/assay/assay/internal/engine/random"
)

// An Order says which training rows each slot reads.
//
// A slot owns a contiguous range of rows, so its worker needs only the shards of that range. The slot reads each of its
// rows once an epoch, in a new order for each epoch. A batch that reaches the end of an epoch continues into the next.
type Order struct {
	Seed        uint64
	Rows, Slots int
	BatchSize   int
	// Shares has the number of rows that each slot owns. If it is nil, the rows are shared out evenly.
	Shares []int
}

// owned returns the first row that a slot owns, and the number of its rows.
func (o Order) owned(slot int) (first, share int) {
	if o.Shares == nil {
		first = slot * o.Rows / o.Slots
		return first, (slot+1)*o.Rows/o.Slots - first
	}
	for _, rows := range o.Shares[:slot] {
		first += rows
	}
	return first, o.Shares[slot]
}

// Batch returns the rows that the slot reads in the round.
func (o Order) Batch(round, slot int) []int {
	first, share := o.owned(slot)
	rows := make([]int, o.BatchSize)
	var shuffle random.Permutation
	for i := range rows {
		position := round*o.BatchSize + i
		if i == 0 || position%share == 0 {
			epoch := uint32(position / share)
			stream := random.Stream{Seed: o.Seed, Round: epoch, Slot: uint32(slot), Purpose: random.SampleOrder}
			shuffle = stream.Permutation(share)
		}
		rows[i] = first + shuffle.At(position%share)
	}
	return rows
}

// LargestShare returns the largest number of rows that any slot owns.
func (o Order) LargestShare() int {
	if o.Shares != nil {
		return slices.Max(o.Shares)
	}
	return (o.Rows + o.Slots - 1) / o.Slots
}
