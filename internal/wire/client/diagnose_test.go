package client

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/wire/identity/pki"
)

// serveNothing starts a gRPC server without services on loopback, and returns its address.
func serveNothing(t *testing.T, options ...grpc.ServerOption) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(options...)
	go func() { _ = server.Serve(listener) }() // Serve ends with Stop.
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// newCoordinatorCredentials returns a coordinator's credentials from a new certificate authority.
func newCoordinatorCredentials(t *testing.T) *pki.Credentials {
	dir := t.TempDir()
	authority, err := pki.NewAuthority(dir)
	if err != nil {
		t.Fatal(err)
	}
	issueErr := authority.Issue(dir, "a", "127.0.0.1", time.Now().Add(time.Hour))
	loaded, loadErr := pki.Load(dir)
	if err := errors.Join(issueErr, loadErr); err != nil {
		t.Fatal(err)
	}
	return loaded
}

func TestAnUnreachableClusterIsExplained(t *testing.T) {
	coordinator := newCoordinatorCredentials(t)
	secure, plain := serveNothing(t, grpc.Creds(credentials.NewTLS(coordinator.Server()))), serveNothing(t)
	right := Credentials{TLS: pki.Client(coordinator.Authority, nil)}
	wrong := Credentials{TLS: pki.Client(pki.Fingerprint{1}, nil)}
	for _, c := range []struct {
		addr        string
		credentials Credentials
		code        codes.Code
		says        string
		blamesTLS   bool
	}{
		{secure, wrong, codes.FailedPrecondition, "certificate authority; check the join string", true},
		{secure, Credentials{}, codes.Unavailable, secure + " hangs up, and may want TLS", true},
		{plain, right, codes.Unavailable, "TLS fails with " + plain + ": ", true},
		{secure, right, codes.Unavailable, "no coordinator answers at " + secure, false},
		{plain, Credentials{}, codes.Unavailable, "no coordinator answers at " + plain, false},
	} {
		cluster, err := New([]string{c.addr}, c.credentials)
		if err != nil {
			t.Fatal(err)
		}
		_, err = cluster.FindLeader(t.Context())
		cluster.Close()
		if status.Code(err) != c.code || !strings.Contains(err.Error(), c.says) || BlamesTLS(err) != c.blamesTLS {
			t.Errorf("got %v, which blames TLS: %v; want %v and %q", err, BlamesTLS(err), c.code, c.says)
		}
	}
}

func TestAnOldHandshakeFailureIsForgotten(t *testing.T) {
	var log handshakeLog
	log.record(pki.ErrWrongAuthority)
	if err := log.recentFailure(); !errors.Is(err, pki.ErrWrongAuthority) {
		t.Errorf("at first: %v", err)
	}
	log.at = log.at.Add(-time.Minute)
	if err := log.recentFailure(); err != nil {
		t.Errorf("a minute later: %v", err)
	}
}
