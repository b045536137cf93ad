package peer

import (
	"crypto/tls"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestAGradientGoesOnlyToTheRelayThatItsPassNames(t *testing.T) {
	key := identity.NewKey()
	certificate, err := key.Certificate()
	jobtest.Check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	jobtest.Check(t, err)
	var calls atomic.Int32
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{*certificate}})),
		grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
			calls.Add(1)
			return nil
		}))
	go func() { _ = server.Serve(listener) }() // Serve ends with Stop.
	defer server.Stop()

	var r relayClient
	jobtest.Check(t, r.dial(t.Context(), listener.Addr().String(), slog.New(slog.DiscardHandler)))
	defer r.close()
	put := func(id string) error {
		return r.putGradient(t.Context(), &assayv1.Pass{Relay: id, PatienceMillis: 60_000}, []byte("gradient"))
	}
	err = put(identity.NewKey().Public().ID())
	if err == nil || !strings.Contains(err.Error(), "another key") || calls.Load() != 0 {
		t.Errorf("an impostor got %d calls, and the error is %v", calls.Load(), err)
	}
	_ = put(key.Public().ID()) // The call fails, since the fake relay sends no reply.
	if calls.Load() != 1 {
		t.Errorf("the right relay got %d calls", calls.Load())
	}
}
