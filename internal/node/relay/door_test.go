package relay

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	grpcpeer "google.golang.org/grpc/peer"

	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A caller is a connection that carries nothing.
type caller struct {
	net.Conn
	addr   net.Addr
	closed bool
}

func (c *caller) RemoteAddr() net.Addr { return c.addr }
func (c *caller) Close() error         { c.closed = true; return nil }

// A queue is a listener that hands out its callers, and then fails.
type queue struct {
	net.Listener
	waiting []*caller
}

func (q *queue) Accept() (net.Conn, error) {
	if len(q.waiting) == 0 {
		return nil, net.ErrClosed
	}
	next := q.waiting[0]
	q.waiting = q.waiting[1:]
	return next, nil
}

func TestCallersWithoutAPassCannotKeepAWorkerOut(t *testing.T) {
	q := new(queue)
	s := service{store: new(store), door: &door{Listener: q, limit: 4}}
	s.store.add(1, newBucket([][]byte{[]byte("right")}, 8))
	call := func(addr, secret string) *caller {
		c := &caller{addr: net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr))}
		q.waiting = append(q.waiting, c)
		if _, err := s.door.Accept(); !c.closed {
			jobtest.Check(t, err)
			ctx := grpcpeer.NewContext(t.Context(), &grpcpeer.Peer{Addr: c.addr})
			_, _, _ = s.find(ctx, &assayv1.Pass{Number: 1, Secret: []byte(secret)})
		}
		return c
	}
	busy, idle := call("127.0.0.9:1", "right"), call("127.0.0.2:1", "")
	for port := range 100 {
		call(fmt.Sprint("127.0.0.9:", 100+port), "wrong")
	}
	late := call("127.0.0.3:1", "right")
	if busy.closed || idle.closed || late.closed || len(s.door.guests) != 4 {
		t.Fatalf("the workers are %+v, %+v and %+v, among %d connections", busy, idle, late, len(s.door.guests))
	}
	call("127.0.0.4:1", "right")
	call("127.0.0.5:1", "right")
	if extra := call("127.0.0.6:1", "right"); !extra.closed || busy.closed || late.closed {
		t.Error("a relay that is full of workers with passes did not turn the newcomer away")
	}
}
