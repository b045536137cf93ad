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
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/chunk"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

var errNoSuchPass = status.Error(codes.NotFound, "the relay has nothing for this pass")

// A shelf is the parcels and buckets that the leader has given the relay. Its zero value is empty, and
// it is safe for concurrent use.
type shelf struct {
	changed          wait.Signal
	sums, unfinished atomic.Int64

	mu      sync.Mutex
	items   map[uint64]*item
	latest  uint64 // the leader's numbers only rise
	replies []reply
}

type reply struct {
	number uint64
	sum    []float32
}

// An item is a parcel or a bucket.
type item struct {
	secrets [][]byte // a parcel's one, or a bucket's by slot
	size    int      // in bytes
	changed wait.Signal

	mu       sync.Mutex
	dropped  bool
	chunks   [][]byte     // of a parcel, so far
	tally    *tally.Tally // of a bucket
	answered bool         // guarded by the shelf's lock
}

func newBucket(secrets [][]byte, size int) *item {
	return &item{secrets: secrets, size: size, tally: tally.New(len(secrets), size/4, chunk.Size/4)}
}

func (i *item) change(alter func()) {
	defer i.changed.Notify()
	i.mu.Lock()
	defer i.mu.Unlock()
	alter()
}

// chunk waits for a parcel's nth.
func (i *item) chunk(ctx context.Context, n int) (data []byte, err error) {
	if err := i.changed.Until(ctx, func() bool {
		i.mu.Lock()
		defer i.mu.Unlock()
		if n < len(i.chunks) {
			data = i.chunks[n]
		}
		return data != nil || i.dropped
	}); err != nil || data == nil {
		return nil, errNoSuchPass
	}
	return data, nil
}

func (s *shelf) change(alter func()) {
	defer s.changed.Notify()
	s.mu.Lock()
	defer s.mu.Unlock()
	alter()
}

func (s *shelf) add(number uint64, i *item) {
	s.change(func() {
		if s.items == nil {
			s.items = map[uint64]*item{}
		}
		s.items[number], s.latest = i, number
	})
}

// reply needs the lock. It does nothing for a bucket that has had its reply, or is from an earlier leader.
func (s *shelf) reply(number uint64, i *item, sum []float32) {
	if s.items[number] == i && i.tally != nil && !i.answered {
		i.answered, s.replies = true, append(s.replies, reply{number, sum})
		if sum != nil {
			s.sums.Add(1)
		} else {
			s.unfinished.Add(1)
		}
	}
}

func (s *shelf) takeReplies() (due []reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	due, s.replies = s.replies, nil
	return due
}

func (s *shelf) drop(number uint64) {
	s.change(func() {
		if i := s.items[number]; i != nil {
			s.reply(number, i, nil)
			i.change(func() { i.dropped = true })
			delete(s.items, number)
		}
	})
}

func (s *shelf) clear() {
	s.change(func() {
		for _, i := range s.items {
			i.change(func() { i.dropped = true })
		}
		s.items, s.latest, s.replies = nil, 0, nil
	})
}

// find returns what a pass is for, and which of its secrets it has. A pass may be here before that is.
func (s *shelf) find(ctx context.Context, pass *assayv1.Pass) (i *item, slot int, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	_ = s.changed.Until(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		i = s.items[pass.GetNumber()]
		return s.latest >= pass.GetNumber()
	})
	if i == nil {
		return nil, 0, errNoSuchPass
	}
	slot = slices.IndexFunc(i.secrets, func(secret []byte) bool { return subtle.ConstantTimeCompare(secret, pass.GetSecret()) == 1 })
	if slot < 0 {
		return nil, 0, errNoSuchPass
	}
	return i, slot, nil
}
