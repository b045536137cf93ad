package xdp

import "testing"

func TestLanesNeverOverlapAndTheirCellsAreUsedAgain(t *testing.T) {
	const words = len(cell{}.sum)
	p := &Pool{cells: make([]cell, 10)}
	a, b, c := p.Reserve(3*words), p.Reserve(2*words+1), p.Reserve(1)
	if a.First != 0 || b.First != 3 || c.First != 6 || p.Reserve(4*words) != nil {
		t.Fatalf("the lanes start at %d, %d and %d, or the pool gave more than it has", a.First, b.First, c.First)
	}
	b.cells[0].counted = 1
	b.Close(nil)
	if p.cells[3].token != 0 || p.Reserve(4*words) != nil {
		t.Error("a closed lane takes packets, or a lane was given a gap that is too small")
	}
	again := p.Reserve(3 * words)
	if missing, _ := again.Missing(0, 0); again.First != 3 || again.Token == b.Token || missing != 3 {
		t.Errorf("the gap's new lane starts at %d, and lacks %d packets", again.First, missing)
	}
}
