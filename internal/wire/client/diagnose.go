package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/wire/identity/pki"
)

// An error that blames TLS has a google.rpc.ErrorInfo detail with this domain and this reason.
const errorDomain, tlsReason = "assay", "TLS_MISMATCH"

// BlamesTLS reports whether an error says that the client reached a coordinator's address and could not agree with it
// on TLS. Either the handshake failed, or the client has no TLS and the server seems to want it.
func BlamesTLS(err error) bool {
	info := errorDetail[*errdetails.ErrorInfo](err)
	return info.GetDomain() == errorDomain && info.GetReason() == tlsReason
}

// errorDetail returns a gRPC error's first detail of type T, or the zero T if the error has no such detail.
func errorDetail[T any](err error) (none T) {
	for _, detail := range status.Convert(err).Details() {
		if found, ok := detail.(T); ok {
			return found
		}
	}
	return none
}

// unreachableError returns the error that tells a user why none of the coordinators at addrs has answered. failures has
// the failed probes by address, and lacks the addresses that timed out.
func (c *Cluster) unreachableError(addrs []string, failures map[string]probe) error {
	var (
		cause     string
		blamesTLS bool
		strangers int // the servers whose certificates come from another authority
	)
	for _, addr := range addrs {
		p, failed := failures[addr]
		if !failed {
			continue
		}
		s := status.Convert(p.err)
		var handshakeErr error
		if s.Code() == codes.Unavailable {
			handshakeErr = p.endpoint.handshakes.recentFailure()
		}
		switch {
		case errors.Is(handshakeErr, pki.ErrWrongAuthority):
			strangers++
			cause, blamesTLS = fmt.Sprintf("%s is refused: %v; check the join string", addr, handshakeErr), true
		case cause != "": // Any other cause yields to the first that was found.
		case handshakeErr != nil:
			cause, blamesTLS = fmt.Sprintf("TLS fails with %s: %v", addr, handshakeErr), true
		case s.Code() == codes.ResourceExhausted:
			cause = s.Message()
		case c.credentials.TLS == nil && hungUpBeforePreface(s):
			cause = addr + " hangs up, and may want TLS; give its join string to --join, or run assay login"
			blamesTLS = true
		}
	}

	message := "no coordinator answers at " + strings.Join(addrs, " or ")
	if cause != "" {
		message += ": " + cause
	}
	if proxy := proxyFor(addrs); proxy != "" {
		message += "; HTTPS_PROXY sends these calls through " + proxy + ", so check that proxy, or set NO_PROXY"
	}
	s := status.New(codes.Unavailable, message)
	// A cluster that has answered before may come back, so only a client that never reached it gives up for good.
	if strangers == len(addrs) && !c.wasReached() {
		s = status.New(codes.FailedPrecondition, cause)
	}
	if blamesTLS {
		if detailed, err := s.WithDetails(&errdetails.ErrorInfo{Domain: errorDomain, Reason: tlsReason}); err == nil {
			s = detailed
		}
	}
	return s.Err()
}

// proxyFor returns the address of the proxy through which gRPC dials any of addrs, or "" if it dials them directly.
func proxyFor(addrs []string) string {
	for _, addr := range addrs {
		proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: addr}})
		if err == nil && proxy != nil {
			return proxy.Host
		}
	}
	return ""
}

// hungUpBeforePreface reports whether a call failed because the server accepted the connection and then sent no HTTP/2
// preface, which is how a TLS server treats a client without TLS. gRPC gives this failure only as text. To see it in
// any other way, the client would have to wrap every read of the connection.
func hungUpBeforePreface(s *status.Status) bool {
	return strings.Contains(s.Message(), "server preface")
}

// A handshakeLog remembers the error of a connection's latest TLS handshake, with its type. gRPC passes only the text
// of that error on to the calls that fail because of it. The zero handshakeLog is ready to use.
type handshakeLog struct {
	mu  sync.Mutex
	err error
	at  time.Time
}

// record notes the outcome of a handshake, which is nil if the handshake succeeded.
func (l *handshakeLog) record(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err, l.at = err, time.Now()
}

// recentFailure returns the error of the latest handshake, or nil if that handshake succeeded or is out of date. gRPC
// keeps dialling a failed address, so if no newer handshake has ended in the time that one may take, the later attempts
// have failed before TLS began.
func (l *handshakeLog) recentFailure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.at) > connectTimeout+2*maxRedialDelay {
		return nil
	}
	return l.err
}

// loggedCredentials are transport credentials that record the outcome of each client handshake in a log.
type loggedCredentials struct {
	credentials.TransportCredentials
	log *handshakeLog
}

// ClientHandshake does the handshake of the wrapped credentials, and records its outcome.
func (c loggedCredentials) ClientHandshake(
	ctx context.Context, authority string, raw net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ClientHandshake(ctx, authority, raw)
	c.log.record(err)
	return conn, info, err
}

// Clone returns a copy of the credentials that records its handshakes in the same log.
func (c loggedCredentials) Clone() credentials.TransportCredentials {
	return loggedCredentials{TransportCredentials: c.TransportCredentials.Clone(), log: c.log}
}
