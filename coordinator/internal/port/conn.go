package port

import (
	"net"
	"sync"

	"github.com/assay/assay/internal/wire/identity"
)

// An Origin is what a connection's handshake has proved about the caller.
type Origin struct {
	// Coordinator is set if the caller is one of this cluster's coordinators. Without TLS, every caller counts as one.
	Coordinator bool
	// Key is the public key in the caller's peer certificate, or nil if the caller has none.
	Key identity.PublicKey
	// Subnet is the caller's subnet. It is empty without TLS, where the whole cluster is on one machine.
	Subnet string
}

// A Conn is a connection that a Port has accepted, together with who made it.
type Conn struct {
	net.Conn
	Origin Origin

	ahead  []byte // the first byte, which the port has read and Read returns again
	closed func() // releases the port's record of the connection; may be called more than once
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(c.ahead) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	return n, nil
}

// Close closes the connection, which then no longer counts toward the port's limits.
func (c *Conn) Close() error {
	c.closed()
	return c.Conn.Close()
}

// A listener is a net.Listener whose connections come from a Port.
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
