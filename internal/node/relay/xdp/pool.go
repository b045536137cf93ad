package xdp

import (
	"crypto/rand"
	"encoding/binary"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/wire/packet"
)

// A cell holds the sum of one packet from each slot of a bucket. bpf/sum.c has the same layout, and explains it.
type cell struct {
	lock                    atomic.Uint64
	token, counted, refused uint64
	sum                     [packet.Words]float32 // each word holds the bits of an int32
}

// A Pool is the cells that a relay shares with its XDP program. It is safe for concurrent use.
type Pool struct {
	cells []cell

	mu    sync.Mutex
	lanes []*Lane // in the order of their cells
}

// A Lane is the run of cells that one slot bucket has. It has room for a whole gradient, because a bucket's workers
// finish at different times, and one worker may compute several of the slots in turn. A Lane is not safe for concurrent
// use.
type Lane struct {
	// First is the index of the lane's first cell in the pool, and Token is what its packets must carry.
	First int
	Token uint64

	pool  *Pool
	cells []cell
}

// Reserve returns an empty lane for gradients of so many words, or nil if the pool has no room for one.
func (p *Pool) Reserve(words int) *Lane {
	p.mu.Lock()
	defer p.mu.Unlock()
	count, first, place := packet.Count(words), 0, 0
	for ; place < len(p.lanes) && p.lanes[place].First < first+count; place++ {
		first = p.lanes[place].First + len(p.lanes[place].cells)
	}
	if first+count > len(p.cells) {
		return nil
	}
	var random [8]byte
	_, _ = rand.Read(random[:]) // It never fails.
	l := &Lane{First: first, Token: binary.LittleEndian.Uint64(random[:]) | 1, pool: p, cells: p.cells[first:][:count]}
	l.each(0, count, func(_ int, c *cell) { c.token, c.counted, c.refused = l.Token, 0, 0 })
	p.lanes = slices.Insert(p.lanes, place, l)
	return l
}

// each calls visit for the lane's cells from first to just before end, each under its lock.
func (l *Lane) each(first, end int, visit func(number int, c *cell)) {
	for number := first; number < end; number++ {
		c := &l.cells[number]
		for !c.lock.CompareAndSwap(0, 1) {
			runtime.Gosched() // The program holds a lock for under a microsecond.
		}
		visit(number, c)
		c.lock.Store(0)
	}
}

// Missing returns how many of a slot's packets have yet to be counted, and the numbers of up to limit of them.
func (l *Lane) Missing(slot, limit int) (count int, numbers []uint32) {
	l.each(0, len(l.cells), func(number int, c *cell) {
		if c.counted&(1<<slot) != 0 {
			return
		}
		count++
		if len(numbers) < limit {
			numbers = append(numbers, uint32(number))
		}
	})
	return count, numbers
}

// Divert prepares for a part of a slot's gradient to be summed elsewhere. The part starts at the word offset. Divert
// clears those of its words that the lane has counted, and has the lane refuse the rest, so that each word counts once.
func (l *Lane) Divert(slot, offset int, words []float32) {
	end := min(packet.Count(offset+len(words)), len(l.cells))
	l.each(offset/packet.Words, end, func(number int, c *cell) {
		c.refused |= 1 << slot
		if start := number*packet.Words - offset; c.counted&(1<<slot) != 0 {
			clear(words[max(start, 0):min(start+packet.Words, len(words))])
		}
	})
}

// Close adds all that the lane has counted to sum, unless sum is nil, and gives the lane's cells back to the pool.
func (l *Lane) Close(sum []float32) {
	l.each(0, len(l.cells), func(number int, c *cell) {
		c.token = 0
		if sum != nil && c.counted != 0 {
			rest := sum[number*packet.Words:]
			codec.AddIntegers(rest, c.sum[:min(len(rest), packet.Words)])
		}
	})
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.pool.lanes = slices.DeleteFunc(l.pool.lanes, func(other *Lane) bool { return other == l })
}
