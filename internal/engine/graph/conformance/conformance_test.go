package conformance

import (
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/cpu"
	"github.com/assay/assay/internal/engine/kernel"
)

func TestEveryCPUPathConforms(t *testing.T) {
	var backends []graph.Backend
	for _, path := range kernel.Paths() {
		for _, threads := range []int{1, 3} {
			if e, _ := kernel.New(path, threads); path != kernel.Portable || threads > 1 {
				backends = append(backends, cpu.Backend{Engine: e})
			}
		}
	}
	for _, c := range Cases {
		if err := c.Check(backends...); err != nil {
			t.Errorf("%s: %v", c.Name, err)
		}
	}
}

func TestTheSmallCasesReachEveryOperator(t *testing.T) {
	missing := slices.Concat(cpu.Operators(), graph.Elementwise)
	for _, c := range SmallCases {
		plan, _, err := c.plan()
		if err != nil {
			t.Fatal(err)
		}
		for _, s := range plan.Steps {
			missing = slices.DeleteFunc(missing, func(op graph.Op) bool {
				return op == s.Op || slices.ContainsFunc(s.Instructions, func(in graph.Instruction) bool {
					return in.Op == op
				})
			})
		}
	}
	if len(missing) > 0 {
		t.Errorf("no case has %v", missing)
	}
}
