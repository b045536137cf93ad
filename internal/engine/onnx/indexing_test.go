package onnx_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func reshaped(b *onnx.Builder, x string, shape ...int) string {
	return b.Node("Reshape", nil, x, b.Ints(shape...))
}

// counting adds a tensor of floats that counts up from 0.
func counting(b *onnx.Builder, shape ...int) string {
	size := float64(graph.Shape(shape).Size())
	return reshaped(b, b.Node("Range", nil, b.Number(0), b.Number(size), b.Number(1)), shape...)
}

// inputAs returns the model's input as whole numbers of the given shape.
func inputAs(b *onnx.Builder, shape ...int) string {
	return reshaped(b, cast(b, onnx.Input, int64Type), shape...)
}

func wantValues(t *testing.T, row []float32, nodes func(b *onnx.Builder), want ...float32) {
	t.Helper()
	got, err := onRow(t, row, nodes)
	jobtest.Check(t, err)
	if difference := differs(tensor{nil, got}, tensor{nil, want}, 0); difference != "" {
		t.Errorf("for %v: %s", row, difference)
	}
}

// In a flattened table, an index just past one line would select the start of the next.
func TestAnIndexOutOfRangeGivesNaN(t *testing.T) {
	along := onnx.Attributes{"axis", 1}
	for _, bad := range []float32{3, -4} {
		wantValues(t, []float32{bad, -1}, func(b *onnx.Builder) {
			b.Node("GatherElements", along, counting(b, 2, 3), inputAs(b, 2, 1))
		}, nan, 5)
		wantValues(t, []float32{0, bad, -1, 1}, func(b *onnx.Builder) {
			b.Node("GatherND", nil, counting(b, 2, 3), inputAs(b, 2, 2))
		}, nan, 4)
		wantValues(t, []float32{bad, -1}, func(b *onnx.Builder) {
			b.Node("ScatterElements", along, counting(b, 2, 3), inputAs(b, 2, 1), counting(b, 2, 1))
		}, nan, nan, nan, 3, 4, 1)
		wantValues(t, []float32{bad}, func(b *onnx.Builder) {
			b.Node("ScatterND", onnx.Attributes{"reduction", "add"}, counting(b, 3), inputAs(b, 1, 1), counting(b, 1))
		}, nan, nan, nan)
	}
	wantValues(t, []float32{3, -1, -100, 2}, func(b *onnx.Builder) {
		settings := onnx.Attributes{"reduction", "none", "ignore_index", -100}
		b.Node("NegativeLogLikelihoodLoss", settings, counting(b, 4, 3), inputAs(b, 4))
	}, nan, nan, 0, -11)
}

func TestAnIndexFromARowIsCheckedBeforeTraining(t *testing.T) {
	path := built(t, graph.Shape{6}, 0, func(b *onnx.Builder) {
		far := cast(b, b.Node("Add", nil, onnx.Input, b.Number(100)), int64Type)
		dense(b, b.Node("GatherElements", onnx.Attributes{"axis", 1}, onnx.Input, far), 6)
	})
	wantRefusal(t, jobOn(t, "table.npz", path, ""), "the row has the id", "for the ids 0 to 5")
}

func TestTheLastUpdateOfAnEntryWins(t *testing.T) {
	wantValues(t, []float32{2, 0, 2, 0, 0, 2, 3}, func(b *onnx.Builder) {
		updates := b.Node("Div", nil, b.Number(60), counting(b, 7)) // the first, which loses, is infinite
		b.Node("ScatterElements", nil, counting(b, 4), inputAs(b, 7), updates)
	}, 15, 1, 12, 10)
}

func TestAScatterMayReachOnlyACorner(t *testing.T) {
	wantValues(t, []float32{2}, func(b *onnx.Builder) {
		b.Node("ScatterElements", onnx.Attributes{"axis", 1},
			counting(b, 2, 3, 2), inputAs(b, 1, 1, 1), counting(b, 1, 1, 1))
	}, 0, 1, 2, 3, 0, 5, 6, 7, 8, 9, 10, 11)
}

func TestIndicesStayExactInATensorOfOver16MillionValues(t *testing.T) {
	const lines, length = 5, 1<<22 - 1
	table := func(b *onnx.Builder) string {
		places := b.Node("Add", nil, b.Node("Mul", nil, counting(b, 2047, 1), b.Number(2049)), counting(b, 2049))
		return b.Node("Add", nil, reshaped(b, places, length), counting(b, lines, 1))
	}
	wantValues(t, []float32{1, 2, 3, -2, -2}, func(b *onnx.Builder) {
		b.Node("GatherElements", onnx.Attributes{"axis", 1}, table(b), inputAs(b, lines, 1))
	}, 1, 3, 5, length+1, length+2)
	_, err := onRow(t, []float32{0, 0}, func(b *onnx.Builder) { b.Node("GatherND", nil, table(b), inputAs(b, 1, 2)) })
	if err == nil || !strings.Contains(err.Error(), "the limit is 2^24") {
		t.Errorf("coordinates into one table: %v", err)
	}
}

func TestOrderAmongTiesAndOddValues(t *testing.T) {
	along := onnx.Attributes{"axis", 1}
	wantValues(t, []float32{1, 7, 7, 1}, func(b *onnx.Builder) { b.Node("ArgMax", along, onnx.Input) }, 1)
	wantValues(t, []float32{1, inf, nan, nan}, func(b *onnx.Builder) { b.Node("ArgMax", along, onnx.Input) }, 2)
	wantValues(t, []float32{inf, inf}, func(b *onnx.Builder) { b.Node("ArgMin", along, onnx.Input) }, 0)
	wantValues(t, []float32{-inf, 2, nan, -inf}, func(b *onnx.Builder) { b.Node("TopK", nil, onnx.Input, b.Ints(4)) },
		nan, 2, -inf, -inf)
	wantValues(t, []float32{1, 2, inf, 3}, func(b *onnx.Builder) { b.Node("CumSum", nil, onnx.Input, b.Ints(1)) },
		1, 3, inf, inf)
}

// traced adds a model without weights to a new graph, for a batch of the given shape.
func traced(t *testing.T, batch graph.Shape, nodes func(b *onnx.Builder)) (g *graph.Graph, x, y graph.Value) {
	var b onnx.Builder
	nodes(&b)
	g = new(graph.Graph)
	x = g.Input(0, batch)
	result, err := b.Model(batch[1:], nil, false).Apply(g, onnx.Call{X: x})
	jobtest.Check(t, err)
	return g, x, result.Y
}

// gradientPlan returns a plan for the gradient of the sum of y.
func gradientPlan(t *testing.T, g *graph.Graph, x, y graph.Value) *graph.Plan {
	plan, err := g.Plan(g.Gradients(g.Sum(y, graph.Axes(0, len(g.Shape(y)))), []graph.Value{x})...)
	jobtest.Check(t, err)
	return plan
}

func TestTheFirstOfTiedMaximumsInAVolumeGetsTheGradient(t *testing.T) {
	g, x, y := traced(t, graph.Shape{1, 1, 2, 2, 2}, func(b *onnx.Builder) {
		b.Node("MaxPool", onnx.Attributes{"kernel_shape", []int{2, 2, 2}}, onnx.Input)
	})
	program, err := jobtest.CPU(t).Load(gradientPlan(t, g, x, y))
	jobtest.Check(t, err)
	defer program.Close()
	got := make([]float32, 8)
	jobtest.Check(t, program.Set(0, []float32{0, 0, 5, 5, 5, 5, 0, 0}))
	jobtest.Check(t, program.Run(got))
	if !slices.Equal(got, []float32{0, 0, 1, 0, 0, 0, 0, 0}) {
		t.Errorf("the gradient is %v", got)
	}
}

func TestIndexingKeepsRowsApartOnlyWithinThem(t *testing.T) {
	check := func(name string, apart bool, nodes func(b *onnx.Builder)) {
		if g, x, y := traced(t, graph.Shape{2, 2}, nodes); g.RowsApart(x, y) != apart {
			t.Errorf("%s: the rows are apart: %t, want %t", name, !apart, apart)
		}
	}
	for axis := range 2 {
		along := onnx.Attributes{"axis", axis}
		check(fmt.Sprint("a gather along ", axis), axis == 1, func(b *onnx.Builder) {
			b.Node("GatherElements", along, onnx.Input, inputAs(b, 2, 2))
		})
		check(fmt.Sprint("a scatter along ", axis), axis == 1, func(b *onnx.Builder) {
			b.Node("ScatterElements", along, counting(b, 2, 2), inputAs(b, 2, 2), onnx.Input)
		})
		check(fmt.Sprint("a sort along ", axis), axis == 1, func(b *onnx.Builder) {
			b.Node("TopK", along, onnx.Input, b.Ints(2))
		})
	}
	check("the losses of rows", true, func(b *onnx.Builder) {
		b.Node("SoftmaxCrossEntropyLoss", onnx.Attributes{"reduction", "none"}, onnx.Input, b.Ints(0, 1))
	})
	for _, rows := range [][]int{{0, 0, 1, 1}, {0, 1, 0, 1}, {1, 1, 0, 0}, {0, 0, 1, 0}, {0, 0, 0, 0}} {
		check(fmt.Sprint("picks from the rows ", rows), slices.IsSorted(rows) && rows[3] == 1, func(b *onnx.Builder) {
			coordinates := b.Ints(rows[0], 1, rows[1], 0, rows[2], 0, rows[3], 0)
			b.Node("GatherND", nil, onnx.Input, reshaped(b, coordinates, 4, 2))
		})
	}
}

func TestEinsumBroadcastsAndRefuses(t *testing.T) {
	einsum := func(equation string, second ...int) func(b *onnx.Builder) {
		return func(b *onnx.Builder) {
			first := reshaped(b, onnx.Input, 2, 2)
			b.Node("Einsum", onnx.Attributes{"equation", equation}, first, counting(b, second...))
		}
	}
	row := []float32{1, 2, 3, 4}
	wantValues(t, row, einsum("ii,j", 3), 0, 5, 10)
	wantValues(t, row, einsum("ba,c", 2), 0, 1, 0, 3, 0, 2, 0, 4)
	wantValues(t, row, einsum("...i,...i->...", 3, 1, 2), 2, 4, 8, 18, 14, 32)
	wantValues(t, row, einsum("ij,jk->ki", 1, 2), 0, 0, 3, 7)
	for _, equation := range []string{"", "ij", "ij,j", "i,k", "ij,k->l", "ij,k->ii", "i.j,k", "ij,k->i->j"} {
		if _, err := onRow(t, row, einsum(equation, 3)); err == nil {
			t.Errorf("%q is accepted", equation)
		}
	}
}
