package peer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// leastLoadDelay and mostLoadDelay bound the wait before a peer tries again to load a base. The wait doubles each time.
const leastLoadDelay, mostLoadDelay = time.Second, 5 * time.Minute

// A baseLoad is a session's hold on the base of one job's pretrained model.
type baseLoad struct {
	cancel context.CancelFunc
	done   chan struct{} // closed once the peer has stopped trying to load the base
	lease  atomic.Pointer[basecache.Lease]
}

// base returns the loaded base. l is nil if the leader has not told the peer to load one.
func (l *baseLoad) base() (*graph.Base, error) {
	if l == nil || l.lease.Load() == nil {
		return nil, errors.New("the job's base is not loaded")
	}
	return l.lease.Load().Base, nil
}

// startLoad begins to load a job's base on a goroutine of its own, so that the tasks of other jobs go on meanwhile.
func (s *session) startLoad(ctx context.Context, m *assayv1.WorkResponse_Load) {
	l := &baseLoad{done: make(chan struct{})}
	ctx, l.cancel = context.WithCancel(ctx)
	s.loads[m.GetJobId()] = l
	s.unreleased.Store(l, true)
	s.goroutines.Go(func() error {
		defer close(l.done)
		return s.keepLoading(ctx, l, m)
	})
}

// keepLoading tries to load a base until it succeeds or ctx ends. It tells the leader of each new outcome.
func (s *session) keepLoading(ctx context.Context, l *baseLoad, m *assayv1.WorkResponse_Load) error {
	var told string
	for delay := leastLoadDelay; ; delay = min(2*delay, mostLoadDelay) {
		lease, err := s.loadBase(ctx, m)
		l.lease.Store(lease)
		if ctx.Err() != nil {
			return nil
		}
		answer := &assayv1.WorkRequest_Loaded{Ticket: m.GetTicket(), NoRoom: errors.Is(err, basecache.ErrNoRoom)}
		if err != nil {
			answer.Failure = strings.ToValidUTF8(fmt.Sprintf("%.500v", err), "?")
		}
		if err == nil {
			s.limitHeap()
			s.log.Info("loaded a base", "job", m.GetJobId(), "base", lease.Base.ID, "chunks_fetched", lease.Fetched)
		} else if answer.GetFailure() != told {
			s.log.Warn("cannot load a base", "job", m.GetJobId(), "error", err)
		}
		if err == nil || answer.GetFailure() != told {
			told = answer.GetFailure()
			message := &assayv1.WorkRequest{Message: &assayv1.WorkRequest_Loaded_{Loaded: answer}}
			if err := s.stream.Send(message, nil); err != nil {
				return err
			}
		}
		if err == nil || wait.For(ctx, delay) != nil {
			return nil
		}
	}
}

// loadBase makes one attempt to load a base from the peer's disk, and to fetch what is missing there from the leader.
func (s *session) loadBase(ctx context.Context, m *assayv1.WorkResponse_Load) (*basecache.Lease, error) {
	hash, err := blob.HashFrom(m.GetBase())
	if err != nil {
		return nil, err
	}
	manifest, err := pretrained.LoadManifest(hash, s.fetcher(ctx, m.GetJobId()))
	if err != nil {
		return nil, err
	}
	return s.bases.Load(ctx, manifest, s.downloader(ctx, m.GetJobId()))
}

// release ends a session's hold on a base, unless l is nil. No executor may read the base afterwards.
func (s *session) release(l *baseLoad) {
	if l == nil {
		return
	}
	l.cancel()
	<-l.done
	s.unreleased.Delete(l)
	if lease := l.lease.Swap(nil); lease != nil {
		if err := lease.Close(); err != nil {
			s.log.Warn("cannot release a base", "error", err)
		}
		s.limitHeap()
	}
}

// limitHeap gives the heap whatever the mapped bases leave of the memory that the peer's owner allows.
func (p *peer) limitHeap() {
	if c := p.config; c.MemoryMiB > 0 && c.LimitHeap != nil {
		c.LimitHeap(max(int64(c.MemoryMiB)<<20-p.bases.BytesInUse(), protocol.ProcessMiB<<20))
	}
}
