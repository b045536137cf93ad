package replica

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/assay/assay/internal/pause"
)

// raftMark is the first byte of a Raft connection. HTTP/2 and TLS start otherwise.
const raftMark = 0x01

// A Port shares one listening socket between Raft and gRPC. Raft has connections of
// its own, so its heartbeats never queue behind a tensor.
type Port struct {
	listener    net.Listener
	raft, other *side
}

// NewPort takes over a listener.
func NewPort(l net.Listener) *Port { return &Port{l, newSide(l.Addr()), newSide(l.Addr())} }

// GRPC returns the listener for all that is not Raft.
func (p *Port) GRPC() net.Listener { return p.other }

func (p *Port) raftSide() raft.StreamLayer { return raftLayer{p.raft} }

// Serve sorts connections until ctx ends, and then closes the socket.
func (p *Port) Serve(ctx context.Context) {
	context.AfterFunc(ctx, func() { _ = p.listener.Close() })
	var sorting sync.WaitGroup
	defer sorting.Wait()
	for {
		conn, err := p.listener.Accept()
		if err == nil {
			sorting.Go(func() { p.sort(ctx, conn) })
		} else if errors.Is(err, net.ErrClosed) || pause.For(ctx, 50*time.Millisecond) != nil { // as when out of descriptors
			return
		}
	}
}

func (p *Port) sort(ctx context.Context, conn net.Conn) {
	const patience = 10 * time.Second
	sorting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	keep := context.AfterFunc(sorting, func() { _ = conn.Close() })
	var first [1]byte
	if _, err := io.ReadFull(conn, first[:]); err != nil {
		return
	}
	to, sorted := p.other, net.Conn(&unread{conn, first[:]})
	if first[0] == raftMark {
		to, sorted = p.raft, bound{conn, context.AfterFunc(ctx, func() { _ = conn.Close() })}
	}
	select {
	case to.conns <- sorted:
		keep()
	case <-sorting.Done():
		_ = sorted.Close()
	}
}

// A bound connection ends with its port. Raft leaves those that it has accepted open
// when it shuts down.
type bound struct {
	net.Conn
	unbind func() bool
}

func (c bound) Close() error {
	c.unbind()
	return c.Conn.Close()
}

// unread puts back what was read from a connection.
type unread struct {
	net.Conn
	ahead []byte
}

func (c *unread) Read(p []byte) (int, error) {
	if len(c.ahead) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	return n, nil
}

// A side is a net.Listener that a Port feeds.
type side struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newSide(addr net.Addr) *side {
	return &side{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (s *side) Addr() net.Addr { return s.addr }

func (s *side) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *side) Close() error {
	s.once.Do(func() { close(s.closed) })
	return nil
}

type raftLayer struct{ *side }

func (raftLayer) Dial(addr raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	conn, err := net.DialTimeout("tcp", string(addr), timeout)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write([]byte{raftMark}); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
