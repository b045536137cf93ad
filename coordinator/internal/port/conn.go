package port

import (
	"net"
	"sync"

	"github.com/assay/assay/internal/wire/identity"
)

// An Origin is what a connection has proved of its other end.
type Origin struct {
	// Coordinator is whether it is one of this cluster's. Without TLS, anyone counts as one.
	Coordinator bool
	// Key is that of a peer's certificate, or nil.
	Key identity.PublicKey
	// Subnet is empty without TLS, where all is on one machine.
	Subnet string
}

// A Conn is a connection that a Port has sorted.
type Conn struct {
	net.Conn
	Origin Origin

	ahead  []byte // read for the sorting, and put back
	closed func() // may be called more than once
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(c.ahead) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	return n, nil
}

// Close closes the connection, and gives back its place among the port's.
func (c *Conn) Close() error {
	c.closed()
	return c.Conn.Close()
}

// A listener is a net.Listener that a Port feeds.
type listener struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newListener(addr net.Addr) *listener {
	return &listener{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (s *listener) Addr() net.Addr { return s.addr }

func (s *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *listener) Close() error {
	s.once.Do(func() { close(s.closed) })
	return nil
}
