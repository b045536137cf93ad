package pow

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// DefaultUpdateInterval is some seconds' worth of nonces, on a few cores.
const DefaultUpdateInterval = 1 << 26

// A Solver searches for a proof on the CPU.
type Solver struct {
	Threads int
	// UpdateInterval is the number of nonces after which it asks for a fresh puzzle. Every
	// nonce has the same chance, so changing puzzles loses nothing.
	UpdateInterval uint64
	// Report is called now and then, on the goroutine that called Solve.
	Report func(Progress)
}

// Progress is how a search stands.
type Progress struct {
	Tried, Difficulty uint64
	Elapsed           time.Duration
}

// Rate returns the nonces tried in a second.
func (p Progress) Rate() float64 { return float64(p.Tried) / max(p.Elapsed.Seconds(), 1e-9) }

// String gives the time left as its mean, which does not fall as nonces fail.
func (p Progress) String() string {
	const year = 365 * 24 * 3600
	left := time.Duration(min(float64(p.Difficulty)/max(p.Rate(), 1), year) * float64(time.Second))
	return fmt.Sprintf("proof of work: %.1f million hashes a second, %.0f%% of the average work done, about %v left",
		p.Rate()/1e6, 100*float64(p.Tried)/float64(p.Difficulty), max(left.Round(time.Second), time.Second))
}

// Solve returns a proof for the last puzzle that fresh gave.
func (s Solver) Solve(ctx context.Context, fresh func() (Puzzle, error)) (Proof, Progress, error) {
	const noncesPerThread = 1 << 20 // between two looks at ctx
	var (
		puzzle   Puzzle
		progress Progress
		left     uint64
		err      error
	)
	// A puzzle may come twice, so the nonces never start over.
	for next, began := rand.Uint64(), time.Now(); ctx.Err() == nil; {
		if left == 0 {
			if puzzle, err = fresh(); err != nil {
				return Proof{}, progress, err
			}
			left, progress.Difficulty = max(s.UpdateInterval, 1), puzzle.Difficulty
		}
		count := min(left, uint64(s.Threads)*noncesPerThread)
		nonce, tried, found := s.search(puzzle, next, count)
		next, left = next+count, left-count
		progress.Tried, progress.Elapsed = progress.Tried+tried, time.Since(began)
		if found {
			return Proof{puzzle.Challenge, nonce, puzzle.digest(nonce).Bytes()}, progress, nil
		}
		s.Report(progress)
	}
	return Proof{}, progress, ctx.Err()
}

// search tries up to count nonces, from first on.
func (s Solver) search(p Puzzle, first, count uint64) (nonce, tried uint64, found bool) {
	var (
		threads sync.WaitGroup
		winner  atomic.Pointer[uint64]
		total   atomic.Uint64
	)
	for thread := range uint64(s.Threads) {
		threads.Go(func() {
			target, mine := p.target(), uint64(0)
			for i := thread; i < count && winner.Load() == nil; i += uint64(s.Threads) {
				if mine++; value(p.digest(first+i)) <= target {
					winner.Store(new(first + i))
				}
			}
			total.Add(mine)
		})
	}
	threads.Wait()
	if w := winner.Load(); w != nil {
		return *w, total.Load(), true
	}
	return 0, total.Load(), false
}
