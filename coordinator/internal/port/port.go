// Package port shares a coordinator's one TCP port between Raft and gRPC. It does the TLS handshake, learns who is
// calling, limits the connections of strangers, and sorts each connection by its first byte.
package port

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/assay/assay/coordinator/internal/limit"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/identity/pki"
)

// These limits bound how much of the port strangers can occupy. A coordinator counts toward them only until its
// handshake has shown that it is a coordinator.
const (
	handshakePatience   = 10 * time.Second
	handshakesPerHost   = 128 // so that one neighbour cannot keep a coordinator out
	handshakesPerSubnet = 1024
	connsPerSubnet      = 512
	conns               = 8192
)

const (
	// RaftMark is the first byte of a Raft connection, inside its TLS. HTTP/2 starts with a different byte.
	RaftMark = 0x02
	// FirstRaftMark is the first byte of a Raft connection without greetings, which version 1 of the cluster uses.
	FirstRaftMark = 0x01
)

// A Judge decides which coordinators a Port admits.
type Judge interface {
	// Retired reports whether the coordinator with this id has been removed from the Raft group.
	Retired(id string) bool
	// Welcome exchanges greetings on a Raft connection that began with mark. An error refuses the connection.
	Welcome(conn net.Conn, mark byte) error
}

// A Port shares one listening socket between Raft and gRPC, and does the TLS of both. Raft has
// connections of its own, so its heartbeats never queue behind a tensor.
type Port struct {
	socket      net.Listener
	raft, other *listener
	// These fields are nil if the cluster has no TLS.
	credentials          *pki.Credentials
	serverTLS, clientTLS *tls.Config

	// judge decides which coordinators are admitted. It is set before the port serves.
	judge Judge
	// trusted maps each open connection from another coordinator to the id in that coordinator's certificate.
	trusted sync.Map

	handshakes, conns limit.Count
	log               *slog.Logger
	complaints        rate.Sometimes
}

// New takes over a listener. Without credentials the port is plaintext, and trusts every caller.
func New(l net.Listener, credentials *pki.Credentials, log *slog.Logger) *Port {
	p := &Port{
		socket: l, raft: newListener(l.Addr()), other: newListener(l.Addr()), credentials: credentials,
		log: log, complaints: rate.Sometimes{First: 10, Interval: 10 * time.Second},
	}
	if credentials != nil {
		p.serverTLS, p.clientTLS = credentials.Server(), credentials.Client()
		p.clientTLS.VerifyConnection = p.checkCoordinator
	}
	return p
}

// checkCoordinator returns why the other end of a TLS connection is not one of the cluster's coordinators, or nil if it
// is one.
func (p *Port) checkCoordinator(s tls.ConnectionState) error {
	if err := p.credentials.CheckCoordinator(s); err != nil {
		return err
	} else if id := certifiedID(s); p.judge.Retired(id) {
		return fmt.Errorf("the caller's certificate is that of %s, which has been removed from the group", id)
	}
	return nil
}

// certifiedID returns the coordinator id in the certificate of a connection's other end.
func certifiedID(s tls.ConnectionState) string { return s.PeerCertificates[0].Subject.CommonName }

// DropRetired closes the connections that were made by coordinators which have since been removed.
func (p *Port) DropRetired() {
	for conn, id := range p.trusted.Range {
		if p.judge.Retired(id.(string)) {
			_ = conn.(net.Conn).Close() // the connection may be closing anyway
		}
	}
}

// SetJudge says who decides which coordinators are admitted. It must be called before the port serves or dials.
func (p *Port) SetJudge(judge Judge) { p.judge = judge }

// ClientTLS returns the TLS settings for dialling other coordinators, or nil if the cluster has no TLS.
func (p *Port) ClientTLS() *tls.Config { return p.clientTLS }

// Raft returns the listener for the Raft connections that the judge has welcomed.
func (p *Port) Raft() net.Listener { return p.raft }

// GRPC returns the listener for every connection that is not Raft's. Each of its connections is a *Conn.
func (p *Port) GRPC() net.Listener { return p.other }

// Serve accepts connections and passes each to the Raft or the gRPC listener, until ctx ends. Then it closes the
// socket.
func (p *Port) Serve(ctx context.Context) {
	context.AfterFunc(ctx, func() { _ = p.socket.Close() })
	var sorting sync.WaitGroup
	defer sorting.Wait()
	for {
		conn, err := p.socket.Accept()
		if err == nil {
			sorting.Go(func() { p.sort(ctx, conn) })
			continue
		}
		// Other errors pass with time, as when the process is out of file descriptors.
		if errors.Is(err, net.ErrClosed) || wait.For(ctx, 50*time.Millisecond) != nil {
			return
		}
	}
}

// sort identifies the caller of a new connection, and passes the connection to the Raft or the gRPC listener.
func (p *Port) sort(ctx context.Context, raw net.Conn) {
	sorting, cancel := context.WithTimeout(ctx, handshakePatience)
	defer cancel()
	keep := context.AfterFunc(sorting, func() { _ = raw.Close() })
	conn, err := p.identify(raw)
	if err != nil {
		if !errors.Is(err, io.EOF) && sorting.Err() == nil {
			p.complaints.Do(func() { p.log.Info("refused a connection", "from", raw.RemoteAddr(), "reason", err) })
		}
		return
	}
	to := p.other
	if mark := conn.ahead[0]; isRaft(mark) {
		conn.ahead = nil
		if err := p.judge.Welcome(conn, mark); err != nil {
			_ = conn.Close() // the greetings have failed already
			return
		}
		// When Raft shuts down, it leaves open the connections that it has accepted.
		unbind := context.AfterFunc(ctx, func() { _ = raw.Close() })
		distrust := conn.closed
		to, conn.closed = p.raft, func() {
			unbind()
			distrust()
		}
	}
	select {
	case to.conns <- conn:
		keep()
	case <-sorting.Done():
		_ = conn.Close()
	}
}

func isRaft(mark byte) bool { return mark == RaftMark || mark == FirstRaftMark }

// identify does the TLS handshake, learns who is calling, applies the limits on strangers, and reads the first byte.
func (p *Port) identify(raw net.Conn) (*Conn, error) {
	c := &Conn{Conn: raw, ahead: make([]byte, 1), closed: func() {}, Origin: Origin{Coordinator: true}}
	if p.credentials == nil {
		_, err := io.ReadFull(raw, c.ahead)
		return c, err
	}
	subnet, secured := limit.Subnet(raw.RemoteAddr()), tls.Server(raw, p.serverTLS)
	host, _, _ := net.SplitHostPort(raw.RemoteAddr().String())
	for party, most := range map[string]int{host: handshakesPerHost, subnet: handshakesPerSubnet} {
		done, ok := p.handshakes.Take(party, most)
		if !ok {
			return nil, fmt.Errorf("%s has too many handshakes under way", party)
		}
		defer done()
	}
	if _, err := io.ReadFull(secured, c.ahead); err != nil {
		return nil, err
	}
	var ok bool
	stranger := p.checkCoordinator(secured.ConnectionState())
	c.Conn = secured
	c.Origin = Origin{Coordinator: stranger == nil, Key: identity.KeyOf(secured.ConnectionState()), Subnet: subnet}
	if stranger == nil {
		p.trusted.Store(raw, certifiedID(secured.ConnectionState()))
		c.closed = func() { p.trusted.Delete(raw) }
		p.DropRetired() // in case the coordinator has been removed since the check
		return c, nil
	} else if isRaft(c.ahead[0]) {
		err := fmt.Errorf("only this cluster's coordinators may speak Raft, and %w", stranger)
		_, _ = fmt.Fprintln(secured, err) // as a courtesy
		return nil, err
	}
	c.closed, ok = p.conns.Take(subnet, connsPerSubnet)
	if !ok {
		return nil, fmt.Errorf("%s has too many connections", subnet)
	} else if p.conns.Total() > conns {
		c.closed()
		return nil, errors.New("the coordinator has too many connections")
	}
	return c, nil
}
