package dataset

import (
	"slices"
	"testing"
)

func TestEveryRowIsReadOnceAnEpoch(t *testing.T) {
	for _, o := range []Order{
		{1, 4097, 4, 32, nil}, {2, 10, 1, 32, nil}, {3, 10, 7, 32, nil}, {4, 7, 7, 1, nil},
	} {
		owners := 0
		for slot := range o.Slots {
			var read []int
			for round := 0; len(read) < 2*o.LargestShare(); round++ {
				read = append(read, o.Batch(round, slot)...)
			}
			share := slices.Compact(slices.Sorted(slices.Values(read)))
			first, second := read[:len(share)], read[len(share):2*len(share)]
			if len(share) > 9 && slices.Equal(first, second) {
				t.Errorf("%+v: slot %d reads two epochs in one order", o, slot)
			}
			for _, epoch := range [][]int{first, second} {
				if !slices.Equal(slices.Sorted(slices.Values(epoch)), share) {
					t.Errorf("%+v: an epoch of slot %d repeats a row", o, slot)
				}
			}
			if share[0] != owners || share[len(share)-1] != owners+len(share)-1 {
				t.Errorf("%+v: slot %d does not own the run from row %d", o, slot, owners)
			}
			owners += len(share)
		}
		if owners != o.Rows {
			t.Errorf("%+v: %d rows are read", o, owners)
		}
	}
}
