package pow

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/zeebo/blake3"
)

// Other people write solvers from the manual's description of a proof, so this test follows that description.
func TestAProofHasTheDocumentedForm(t *testing.T) {
	key, challenge := []byte("key"), []byte("challenge")
	solver := Solver{Threads: 3, UpdateInterval: 1 << 20, Report: func(Progress) {}}
	p, _, err := solver.Solve(t.Context(), func() (Puzzle, error) { return NewPuzzle(challenge, key, 1<<12), nil })
	seed := blake3.Sum256([]byte("assay/v1/proof-of-work\x00keychallenge"))
	digest := blake3.Sum256(binary.LittleEndian.AppendUint64(seed[:], p.Nonce))
	if err != nil || !slices.Equal(p.Digest, digest[:]) || binary.LittleEndian.Uint64(digest[:]) >= 1<<52 {
		t.Errorf("%+v, %v", p, err)
	}
}

func TestTheDifficultyIsTheMeanWork(t *testing.T) {
	puzzle, proofs := NewPuzzle(nil, nil, 100), 0
	for nonce := range uint64(100_000) {
		if value(puzzle.digest(nonce)) <= puzzle.target() {
			proofs++
		}
	}
	if proofs < 900 || proofs > 1100 {
		t.Errorf("%d proofs, want about 1000", proofs)
	}
}

func TestTheSolverTakesAFreshChallengeEveryInterval(t *testing.T) {
	issuer, key, asked, reports := NewIssuer(), []byte("key"), 0, []uint64{}
	report := func(p Progress) { reports = append(reports, p.Tried) }
	solver := Solver{Threads: 2, UpdateInterval: 1000, Report: report}
	p, _, err := solver.Solve(t.Context(), func() (Puzzle, error) {
		difficulty := uint64(1 << 63)
		asked++
		if asked == 4 {
			difficulty = 1
		}
		return NewPuzzle(issuer.Challenge(key, difficulty, time.Unix(9, 0)), key, difficulty), nil
	})
	if err != nil || !slices.Equal(reports, []uint64{1000, 2000, 3000}) {
		t.Fatalf("%v, %v", reports, err)
	}
	if difficulty, err := issuer.Check(p, key, time.Unix(9, 0)); difficulty != 1 || err != nil {
		t.Errorf("%d, %v", difficulty, err)
	}
	if _, err := NewIssuer().Check(p, key, time.Unix(9, 0)); !errors.Is(err, ErrStale) {
		t.Errorf("another issuer: %v", err)
	}
}
