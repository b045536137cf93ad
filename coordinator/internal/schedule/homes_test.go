package schedule

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestALowerBoundNeverHidesACheaperHome(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		b := new(Board[string])
		for i := range 2 + rng.IntN(8) {
			b.Join(willing(fmt.Sprint(i), fmt.Sprint("subnet ", rng.IntN(4)), fmt.Sprint("payee ", rng.IntN(4))), epoch)
		}
		h := homing[string]{job: &job[string]{Job: Job{Tolerates: rng.IntN(5)}, takers: b.workers}}
		h.spread = h.newSpread()
		for _, w := range b.workers {
			h.shift(w, rng.IntN(3))
		}
		bounds := h.lowerBounds()
		for _, from := range b.workers {
			if h.workers[from] == 0 {
				continue
			}
			h.shift(from, -1)
			for _, to := range b.workers {
				if bound := bounds.afterLoss(from); to != from && h.cost(to).compare(bound) < 0 {
					t.Fatalf("after %s loses a slot, %s costs %v, under the bound %v",
						from.ID, to.ID, h.cost(to), bound)
				}
			}
			h.shift(from, 1)
		}
	}
}

// BenchmarkJoining times one worker's joining and leaving, beside a job that has a slot for each worker.
func BenchmarkJoining(b *testing.B) {
	for _, workers := range []int{100, 1000} {
		b.Run(fmt.Sprint(workers), func(b *testing.B) {
			board := new(Board[string])
			for i := range workers - 1 {
				board.Join(willing(fmt.Sprint(i), fmt.Sprint(i)), epoch)
			}
			board.Open(Job{ID: "job", Slots: workers, Tolerates: 1})
			for b.Loop() {
				board.Join(willing("last", "last"), epoch)
				board.Leave("last", true, epoch)
			}
		})
	}
}
