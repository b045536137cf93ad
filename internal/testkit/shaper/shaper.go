// Package shaper is a TCP proxy on loopback that counts bytes, and holds them to a rate and a delay, or cuts them off. It is for
// tests and benchmarks only.
package shaper

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay/assay/internal/sys/wait"
)

// A Shape is what a link does to each direction. The zero one does nothing.
type Shape struct {
	BitsPerSecond float64
	Delay         time.Duration
	// Shared makes all connections one link, as at a server. Otherwise each is a link of its own.
	Shared bool
	// CutUp and CutDown let nothing through to the address, or from it. What was sent arrives once they are unset, as with TCP.
	CutUp, CutDown bool
}

// A Wire carries connections to one address.
type Wire struct {
	// Up counts the bytes that went to the address, and Down those that came from it.
	Up, Down atomic.Int64

	shape    atomic.Pointer[Shape]
	reshaped wait.Signal
	up, down queue
	stop     context.CancelFunc
	parts    sync.WaitGroup
}

// A queue is one direction of a link.
type queue struct {
	mu   sync.Mutex
	free time.Time // when all that it was given has left
}

// take returns when so many bytes will have left.
func (q *queue) take(bytes int, bitsPerSecond float64) time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	if now := time.Now(); q.free.Before(now) {
		q.free = now
	}
	if bitsPerSecond > 0 {
		q.free = q.free.Add(time.Duration(8 * float64(bytes) / bitsPerSecond * float64(time.Second)))
	}
	return q.free
}

// Open listens at from. Close the result.
func Open(from, to string) (*Wire, error) {
	listener, err := net.Listen("tcp", from)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	w := &Wire{stop: stop}
	w.Set(Shape{})
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	w.parts.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			w.parts.Go(func() { w.join(ctx, near, to) })
		}
	})
	return w, nil
}

// Set changes the shape of all connections.
func (w *Wire) Set(s Shape) {
	w.shape.Store(&s)
	w.reshaped.Notify()
}

// Close ends them.
func (w *Wire) Close() {
	w.stop()
	w.parts.Wait()
}

func (w *Wire) join(ctx context.Context, near net.Conn, to string) {
	far, err := net.Dial("tcp", to)
	if err != nil {
		_ = near.Close()
		return
	}
	ctx, hangUp := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _, _ = near.Close(), far.Close() })
	w.parts.Go(func() { defer hangUp(); w.carry(ctx, near, far, &w.up, &w.Up) })
	defer hangUp()
	w.carry(ctx, far, near, &w.down, &w.Down)
}

func (w *Wire) carry(ctx context.Context, from, to net.Conn, shared *queue, count *atomic.Int64) {
	// A sender is held up once it is this far ahead of the link, which keeps the link full through a late wake-up.
	const packetBytes, ahead = 32 << 10, 10 * time.Millisecond
	type packet struct {
		data    []byte
		arrives time.Time
	}
	inFlight, own := make(chan packet, 1024), new(queue)
	w.parts.Go(func() {
		defer close(inFlight)
		for buffer := make([]byte, packetBytes); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			shape, link := w.shape.Load(), own
			if count.Add(int64(n)); shape.Shared {
				link = shared
			}
			left := link.take(n, shape.BitsPerSecond)
			select {
			case inFlight <- packet{append([]byte(nil), buffer[:n]...), left.Add(shape.Delay)}:
			case <-ctx.Done():
			}
			until(ctx, left.Add(-ahead))
		}
	})
	open := func() bool {
		if shared == &w.up {
			return !w.shape.Load().CutUp
		}
		return !w.shape.Load().CutDown
	}
	for p := range inFlight {
		if until(ctx, p.arrives); !open() && w.reshaped.Until(ctx, open) != nil {
			return
		} else if _, err := to.Write(p.data); err != nil {
			return
		}
	}
}

func until(ctx context.Context, t time.Time) {
	if delay := time.Until(t); delay > 0 {
		_ = wait.For(ctx, delay) // the connection is closed as ctx ends
	}
}
