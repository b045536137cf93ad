// Package shaper is a TCP proxy that imitates a slow network link on loopback. It counts the bytes that pass, limits
// their rate, delays them, and can cut them off. The package is for tests and benchmarks only.
package shaper

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay/assay/internal/sys/wait"
)

// A Shape describes how a simulated link treats the traffic in each direction. The zero Shape passes traffic through
// unchanged.
type Shape struct {
	BitsPerSecond float64       // the bandwidth, or 0 for no limit
	Delay         time.Duration // the one-way latency
	// Shared makes all connections share the bandwidth, as they do at a server. Otherwise each connection gets the full
	// bandwidth.
	Shared bool
	// CutUp stops the traffic to the target address, and CutDown stops the traffic from it. As with TCP, the bytes that
	// were held back arrive once the cut ends.
	CutUp, CutDown bool
}

// A Wire is a running proxy that forwards connections to one target address over a simulated link.
type Wire struct {
	// Up counts the bytes that were sent to the target address, and Down counts the bytes that came from it.
	Up, Down atomic.Int64

	shape    atomic.Pointer[Shape]
	reshaped wait.Signal
	up, down queue
	stop     context.CancelFunc
	parts    sync.WaitGroup
}

// A queue tracks how long one direction of a simulated link stays busy.
type queue struct {
	mu   sync.Mutex
	free time.Time // the time at which the last queued byte will have been sent
}

// take queues size bytes on the link, and returns the time at which the last of them will have been sent.
func (q *queue) take(size int, bitsPerSecond float64) time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	if now := time.Now(); q.free.Before(now) {
		q.free = now
	}
	if bitsPerSecond > 0 {
		q.free = q.free.Add(time.Duration(8 * float64(size) / bitsPerSecond * float64(time.Second)))
	}
	return q.free
}

// Open starts a proxy that listens at the address from, and forwards to the address to. The caller must close the Wire.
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

// Set changes the shape of the link, for both current and future connections.
func (w *Wire) Set(s Shape) {
	w.shape.Store(&s)
	w.reshaped.Notify()
}

// Close stops the proxy, closes its connections, and waits for its goroutines to end.
func (w *Wire) Close() {
	w.stop()
	w.parts.Wait()
}

// join connects an accepted connection to the target address, and forwards both directions until either side closes.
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

// carry forwards one direction of a connection over the simulated link, and adds the bytes to count. shared is the
// queue for that direction if the shape is Shared.
func (w *Wire) carry(ctx context.Context, from, to net.Conn, shared *queue, count *atomic.Int64) {
	// A sender may run ahead of the link by this much time, so that the link stays busy when a timer fires late.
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
			count.Add(int64(n))
			if shape.Shared {
				link = shared
			}
			left := link.take(n, shape.BitsPerSecond)
			select {
			case inFlight <- packet{data: bytes.Clone(buffer[:n]), arrives: left.Add(shape.Delay)}:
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
		until(ctx, p.arrives)
		if !open() && w.reshaped.Until(ctx, open) != nil {
			return
		}
		if _, err := to.Write(p.data); err != nil {
			return
		}
	}
}

func until(ctx context.Context, t time.Time) {
	if delay := time.Until(t); delay > 0 {
		_ = wait.For(ctx, delay) // If ctx ends, the connection is closed, and the next read or write fails.
	}
}
