package pow

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay/assay/internal/engine/blob"
)

// DefaultUpdateInterval is the default Solver.UpdateInterval on a CPU. A few cores try this many nonces in some
// seconds.
const DefaultUpdateInterval = 1 << 26

// A Searcher is a device, such as a GPU, that tries nonces for a proof of work.
type Searcher interface {
	// Search tries count nonces, starting at first. It returns the offset from first of a nonce that is a proof, or
	// count if none of them is.
	Search(seed blob.Hash, target, first uint64, count uint32) (distance uint32, err error)
}

// A Solver searches for a proof of work on its Devices. If it has no devices, it searches on Threads threads of the
// CPU.
type Solver struct {
	Threads int
	Devices []Searcher
	// UpdateInterval is the number of nonces after which the solver asks for a fresh puzzle. Every nonce has the same
	// chance, so changing puzzles loses no work.
	UpdateInterval uint64
	// Report is called with the progress after each batch of nonces, on the goroutine that called Solve.
	Report func(Progress)
}

// Progress says how many nonces a search for a proof of work has tried, and for how long.
type Progress struct {
	Tried, Difficulty uint64
	Elapsed           time.Duration
}

// Rate returns the number of nonces that the search has tried in each second.
func (p Progress) Rate() float64 { return float64(p.Tried) / max(p.Elapsed.Seconds(), 1e-9) }

// String describes the search's progress for people. The time left is the mean time that a proof takes, which does not
// fall as nonces fail.
func (p Progress) String() string {
	const year = 365 * 24 * 3600
	left := time.Duration(min(float64(p.Difficulty)/max(p.Rate(), 1), year) * float64(time.Second))
	return fmt.Sprintf("proof of work: %.1f million hashes a second, %.0f%% of the average work done, about %v left",
		p.Rate()/1e6, 100*float64(p.Tried)/float64(p.Difficulty), max(left.Round(time.Second), time.Second))
}

// Solve searches until it finds a proof or ctx ends. It calls fresh for a puzzle at the start and after each
// UpdateInterval, and the proof answers the last of those puzzles.
func (s Solver) Solve(ctx context.Context, fresh func() (Puzzle, error)) (Proof, Progress, error) {
	const noncesPerThread, noncesPerDevice = 1 << 20, 1 << 28 // Solve checks ctx after each batch of this size.
	search, batchSize := s.searchCPU, uint64(s.Threads)*noncesPerThread
	if len(s.Devices) > 0 {
		search, batchSize = s.searchDevices, uint64(len(s.Devices))*noncesPerDevice
	}
	var (
		puzzle   Puzzle
		progress Progress
		left     uint64
		err      error
	)
	// fresh may return the same puzzle twice, so the nonces never start over.
	for next, began := rand.Uint64(), time.Now(); ctx.Err() == nil; {
		if left == 0 {
			puzzle, err = fresh()
			if err != nil {
				return Proof{}, progress, err
			}
			left, progress.Difficulty = max(s.UpdateInterval, 1), puzzle.Difficulty
		}
		count := min(left, batchSize)
		nonce, tried, err := search(puzzle, next, count)
		if err != nil {
			return Proof{}, progress, err
		}
		next, left = next+count, left-count
		progress.Tried, progress.Elapsed = progress.Tried+tried, time.Since(began)
		if nonce != nil {
			proof := Proof{Challenge: puzzle.Challenge, Nonce: *nonce, Digest: puzzle.digest(*nonce).Bytes()}
			return proof, progress, nil
		}
		s.Report(progress)
	}
	return Proof{}, progress, ctx.Err()
}

// searchCPU tries up to count nonces on the CPU, starting at first. It returns a nonce that is a proof, or nil.
func (s Solver) searchCPU(p Puzzle, first, count uint64) (nonce *uint64, tried uint64, _ error) {
	var (
		threads sync.WaitGroup
		winner  atomic.Pointer[uint64]
		total   atomic.Uint64
	)
	for thread := range uint64(s.Threads) {
		threads.Go(func() {
			target, mine := p.target(), uint64(0)
			for i := thread; i < count && winner.Load() == nil; i += uint64(s.Threads) {
				mine++
				if value(p.digest(first+i)) <= target {
					winner.Store(new(first + i))
				}
			}
			total.Add(mine)
		})
	}
	threads.Wait()
	return winner.Load(), total.Load(), nil
}

// searchDevices shares count nonces, starting at first, among the solver's devices. It returns a nonce that is a proof,
// or nil. It checks each device's proof on the CPU.
func (s Solver) searchDevices(p Puzzle, first, count uint64) (nonce *uint64, tried uint64, err error) {
	var (
		devices sync.WaitGroup
		mu      sync.Mutex
	)
	for i, d := range s.Devices {
		from, to := count*uint64(i)/uint64(len(s.Devices)), count*uint64(i+1)/uint64(len(s.Devices))
		devices.Go(func() {
			distance, failure := d.Search(p.seed, p.target(), first+from, uint32(to-from))
			mu.Lock()
			defer mu.Unlock()
			tried += min(uint64(distance)+1, to-from)
			switch found := first + from + uint64(distance); {
			case failure != nil:
				err = failure
			case uint64(distance) >= to-from:
			case value(p.digest(found)) > p.target():
				err = errors.New("a GPU found a proof of work that is none; check its memory and clock speed")
			default:
				nonce = &found
			}
		})
	}
	devices.Wait()
	return nonce, tried, err
}
