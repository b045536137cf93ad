package tokenrows

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPackingKeepsEveryExampleWholeAndWastesLittle(t *testing.T) {
	const context = 256
	random, lengths, examples, tokens := rand.New(rand.NewPCG(1, 2)), []int{context}, []int32{0}, context
	for i := range int32(2000) {
		length := 10 + random.IntN(110)
		lengths, examples, tokens = append(lengths, length), append(examples, i+1), tokens+length
	}
	lengthOf := func(example int32) int { return lengths[example] }
	rows := slices.Collect(pack(examples, lengthOf, context, true))
	for _, row := range rows {
		used := 0
		for _, example := range row {
			used += lengths[example]
		}
		if used == 0 || used > context {
			t.Errorf("the row %v has %d tokens", row, used)
		}
	}
	if packed := slices.Sorted(slices.Values(slices.Concat(rows...))); !slices.Equal(packed, examples) {
		t.Errorf("%d examples went in, and %d came out", len(examples), len(packed))
	}
	if filled := float64(tokens) / float64(context*len(rows)); filled < 0.95 {
		t.Errorf("the rows are %.3f full", filled)
	}
	if rows := slices.Collect(pack(examples, lengthOf, context, false)); len(rows) != len(examples) {
		t.Errorf("without packing, %d examples take %d rows", len(examples), len(rows))
	}
}
