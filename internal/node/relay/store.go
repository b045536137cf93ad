package relay

import (
	"context"
	"crypto/subtle"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/node/relay/tally"
	"github.com/assay/assay/internal/node/relay/xdp"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/chunk"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

var errNoSuchPass = status.Error(codes.NotFound, "the relay has nothing for this pass")

// A store holds, in memory, the parcels and slot buckets that the leader has given to a relay. The zero store is empty.
// A store is safe for concurrent use.
type store struct {
	changed                       wait.Signal
	summedBuckets, droppedBuckets atomic.Int64

	mu      sync.Mutex
	items   map[uint64]*item // by the leader's numbers, which only rise
	latest  uint64           // the number of the item that was added last
	replies []reply          // the replies that have yet to be sent to the leader
}

// A reply is the relay's answer to the leader for one slot bucket.
type reply struct {
	number uint64
	sum    []float32 // nil if the bucket was dropped before its sum was whole
}

// An item is a parcel, which workers download, or a slot bucket, to which workers upload their gradients.
type item struct {
	secrets  [][]byte // the one secret of a parcel's passes, or a bucket's secret for each slot
	size     int      // the bytes of the parcel, or of each of the bucket's gradients
	changed  wait.Signal
	answered bool // whether a bucket's reply has been queued; guarded by the store's lock

	mu      sync.Mutex
	dropped bool
	chunks  [][]byte     // the chunks of a parcel that have arrived so far
	tally   *tally.Tally // nil for a parcel
	lane    *xdp.Lane    // the part of a bucket's sum that the kernel makes, or nil if there is none
}

// newBucket returns an empty slot bucket, with one slot for each secret, for gradients of size bytes.
func newBucket(secrets [][]byte, size int) *item {
	return &item{secrets: secrets, size: size, tally: tally.New(len(secrets), size/4, chunk.Size/4)}
}

func (i *item) isBucket() bool { return i.tally != nil }

// change calls alter under the item's lock, and then wakes the goroutines that wait for the item to change.
func (i *item) change(alter func()) {
	defer i.changed.Notify()
	i.mu.Lock()
	defer i.mu.Unlock()
	alter()
}

// addFragment adds a fragment that came over gRPC to a bucket, and may change words. Like Tally.Add, it returns the sum
// if that is now whole. The caller must hold i.mu.
func (i *item) addFragment(slot, fragment int, words []float32) (sum []float32, err error) {
	if i.lane != nil && fragment*chunk.Size < i.size {
		i.lane.Divert(slot, fragment*chunk.Size/4, words)
	}
	sum, err = i.tally.Add(slot, fragment, words)
	if sum != nil {
		i.closeLane(sum)
	}
	return sum, err
}

// closeLane frees a bucket's lane, if it has one, after adding it to sum unless that is nil. The caller must hold i.mu.
func (i *item) closeLane(sum []float32) {
	if i.lane != nil {
		i.lane.Close(sum)
		i.lane = nil
	}
}

// drop marks an item as dropped, and frees its lane.
func (i *item) drop() {
	i.change(func() {
		i.dropped = true
		i.closeLane(nil)
	})
}

// waitForChunk returns a parcel's chunk number n, once that chunk has arrived. It returns errNoSuchPass if the parcel
// is dropped or ctx ends first.
func (i *item) waitForChunk(ctx context.Context, n int) (data []byte, err error) {
	err = i.changed.Until(ctx, func() bool {
		i.mu.Lock()
		defer i.mu.Unlock()
		if n < len(i.chunks) {
			data = i.chunks[n]
		}
		return data != nil || i.dropped
	})
	if err != nil || data == nil {
		return nil, errNoSuchPass
	}
	return data, nil
}

// change calls alter under the store's lock, and then wakes the goroutines that wait for the store to change.
func (s *store) change(alter func()) {
	defer s.changed.Notify()
	s.mu.Lock()
	defer s.mu.Unlock()
	alter()
}

// add stores a parcel or a slot bucket under the number that the leader gave it.
func (s *store) add(number uint64, i *item) {
	s.change(func() {
		if s.items == nil {
			s.items = map[uint64]*item{}
		}
		s.items[number], s.latest = i, number
	})
}

// queueReply queues a slot bucket's sum for the leader, or an empty reply if sum is nil. It does nothing for a parcel,
// for a bucket that has had its reply, or for a bucket from an earlier leader. The caller must hold s.mu.
func (s *store) queueReply(number uint64, i *item, sum []float32) {
	if s.items[number] != i || !i.isBucket() || i.answered {
		return
	}
	i.answered = true
	s.replies = append(s.replies, reply{number: number, sum: sum})
	if sum != nil {
		s.summedBuckets.Add(1)
	} else {
		s.droppedBuckets.Add(1)
	}
}

// takeReplies returns the replies that are queued for the leader, and empties the queue.
func (s *store) takeReplies() (due []reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	due, s.replies = s.replies, nil
	return due
}

// drop discards a parcel or a slot bucket. A bucket whose sum is not whole gets an empty reply.
func (s *store) drop(number uint64) {
	s.change(func() {
		if i := s.items[number]; i != nil {
			s.queueReply(number, i, nil)
			i.drop()
			delete(s.items, number)
		}
	})
}

// clear discards all of the store's items and queued replies, for when the stream to the leader has ended.
func (s *store) clear() {
	s.change(func() {
		for _, i := range s.items {
			i.drop()
		}
		s.items, s.latest, s.replies = nil, 0, nil
	})
}

// find returns the item that a pass gives access to, and the slot whose secret the pass has. A worker's pass may reach
// the relay before the leader's item does, so find waits up to a minute for the item.
func (s *store) find(ctx context.Context, pass *assayv1.Pass) (i *item, slot int, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	_ = s.changed.Until(ctx, func() bool { // After a timeout, i is nil.
		s.mu.Lock()
		defer s.mu.Unlock()
		i = s.items[pass.GetNumber()]
		return s.latest >= pass.GetNumber()
	})
	if i == nil {
		return nil, 0, errNoSuchPass
	}
	slot = slices.IndexFunc(i.secrets, func(secret []byte) bool {
		return subtle.ConstantTimeCompare(secret, pass.GetSecret()) == 1
	})
	if slot < 0 {
		return nil, 0, errNoSuchPass
	}
	return i, slot, nil
}
