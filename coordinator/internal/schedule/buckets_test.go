package schedule

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestBucketsGatherBehindRelays(t *testing.T) {
	for _, c := range []struct {
		relays            string // a letter for each worker, and a dot for none
		slots, size, want int
	}{
		{"aaaabbbbcccc", 12, 4, 3}, {"aabbcc", 12, 4, 3}, {"aaaaaabbbbbb", 12, 4, 2}, {"aaaa....", 8, 4, 1},
		{"aaabbb", 6, 2, 2}, {"aaaabbbbccccdddd....", 8, 4, 2}, {"aaabbbcc", 8, 4, 0},
		{"a", 8, 4, 2}, {"........", 8, 4, 0},
	} {
		for seed := range uint64(30) {
			b, order := new(Board[string]), rand.New(rand.NewPCG(seed, 0)).Perm(len(c.relays))
			for n, i := range order {
				if n == int(seed)%len(order) {
					b.Open(Job{ID: "job", Slots: c.slots, BucketSize: c.size})
				}
				w := willing(fmt.Sprint(c.relays[i:i+1], i))
				w.Relay = func() string { return strings.Trim(c.relays[i:i+1], ".") }
				b.Join(w, epoch)
			}
			homes, whole, counts := slices.Clone(b.job("job").home), 0, map[string]int{}
			for bucket := range slices.Chunk(homes, c.size) {
				elsewhere := func(w *worker[string]) bool { return w.relay() != bucket[0].relay() }
				if bucket[0].relay() != "" && !slices.ContainsFunc(bucket, elsewhere) {
					whole++
				}
				for _, w := range bucket {
					counts[w.ID]++
				}
			}
			uneven := slices.ContainsFunc(b.workers, func(w *worker[string]) bool {
				return w.homes != counts[w.ID] || w.homes > (c.slots+len(order)-1)/len(order)
			})
			b.Rehome()
			if whole != c.want || uneven || !slices.Equal(homes, b.job("job").home) {
				t.Fatalf("%+v, joining in the order %v: %d whole buckets, with the slots %v, which must stay",
					c, order, whole, counts)
			}
		}
	}
}
