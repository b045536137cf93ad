package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/packet"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// packetPause is how long a worker does without UDP after its packets have failed.
const packetPause = time.Minute

// A relayClient is a worker's connection to its relay. The worker does not trust whoever answers at the relay's
// address. It reports that party's key to the leader, which uses only a relay that has joined the cluster, and all data
// that passes through the relay is checked.
type relayClient struct {
	conn   *grpc.ClientConn                   // nil if the worker has no relay
	key    atomic.Pointer[identity.PublicKey] // the key that answered the latest handshake
	log    *slog.Logger
	warned atomic.Bool // whether the log has said that the relay is unreachable, since it was last reached

	udp         bool         // whether gradients go as UDP packets where the relay takes them
	streamUntil atomic.Int64 // the Unix time in nanoseconds until which they do not, after a failure
}

// dial connects to the relay at addr, unless addr is empty. It waits up to two seconds for the relay to answer, so that
// the leader can give the worker its first slots with the relay in mind.
func (r *relayClient) dial(ctx context.Context, addr string, log *slog.Logger) (err error) {
	r.log = log.With("relay", addr)
	if addr == "" {
		return nil
	}
	r.conn, err = client.DialDirectly(addr, client.Credentials{TLS: &tls.Config{
		MinVersion: tls.VersionTLS13, InsecureSkipVerify: true,
		VerifyConnection: func(s tls.ConnectionState) error {
			r.key.Store(new(identity.KeyOf(s)))
			return nil
		},
	}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	r.conn.Connect()
	for state := r.conn.GetState(); state != connectivity.Ready && r.conn.WaitForStateChange(ctx, state); {
		state = r.conn.GetState()
	}
	return nil
}

func (r *relayClient) close() {
	if r.conn != nil {
		_ = r.conn.Close() // Close fails only if the connection is closed already.
	}
}

// id returns the relay's id while the worker is connected to the relay. Otherwise it starts to reconnect, and returns
// "".
func (r *relayClient) id() string {
	if r.conn == nil {
		return ""
	}
	r.conn.Connect()
	if r.conn.GetState() == connectivity.Ready {
		r.warned.Store(false)
		return r.key.Load().ID()
	}
	if !r.warned.Swap(true) {
		r.log.Warn("no relay answers, so the worker does without until one does; check --relay")
	}
	return ""
}

// A transferFunc moves data to or from a relay, and calls progress after each chunk.
type transferFunc func(ctx context.Context, c assayv1.RelayServiceClient, progress func()) error

// transfer calls run, and cancels it if it makes no progress for as long as the pass's patience.
func (r *relayClient) transfer(ctx context.Context, pass *assayv1.Pass, run transferFunc) error {
	if r.conn == nil {
		return errors.New("the leader sent a pass for a relay, and this worker has no relay")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	patience := time.Duration(pass.GetPatienceMillis()) * time.Millisecond
	timer := time.AfterFunc(patience, func() { cancel(fmt.Errorf("the relay was silent for %v", patience)) })
	defer timer.Stop()
	err := run(ctx, assayv1.NewRelayServiceClient(r.conn), func() { timer.Reset(patience) })
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("the relay failed: %.200q", status.Convert(err).Message())
	}
	return nil
}

// onlyToRelayOf returns an option that fails a call before anything is sent, unless the connection leads to the relay
// that the pass names. Another party may have taken over the relay's address since the worker reported the relay's key.
func onlyToRelayOf(pass *assayv1.Pass) grpc.CallOption {
	return grpc.PerRPCCredentials(expectedRelay(pass.GetRelay()))
}

// An expectedRelay is the id of the relay that must be at the other end of a call.
type expectedRelay string

// GetRequestMetadata returns an error unless the call's connection leads to the expected relay. It implements
// credentials.PerRPCCredentials, which gRPC consults after it has chosen a connection and before it sends anything.
func (id expectedRelay) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	request, _ := credentials.RequestInfoFromContext(ctx)
	connection, _ := request.AuthInfo.(credentials.TLSInfo)
	if identity.KeyOf(connection.State).ID() != string(id) {
		return nil, fmt.Errorf("another key than %.8s answers at --relay", string(id))
	}
	return map[string]string{}, nil
}

// RequireTransportSecurity implements credentials.PerRPCCredentials. Only TLS can prove a relay's key.
func (expectedRelay) RequireTransportSecurity() bool { return true }

// getParcel downloads the parcel that a pass names from the relay, into dst.
func (r *relayClient) getParcel(ctx context.Context, pass *assayv1.Pass, dst []byte) error {
	return r.transfer(ctx, pass, func(ctx context.Context, c assayv1.RelayServiceClient, progress func()) error {
		stream, err := c.GetParcel(ctx, &assayv1.GetParcelRequest{Pass: pass}, onlyToRelayOf(pass))
		if err != nil {
			return err
		}
		for piece := range slices.Chunk(dst, chunk.Size) {
			if _, err := chunk.Receive(piece, len(piece), stream.RecvMsg); err != nil {
				return err
			}
			progress()
		}
		return nil
	})
}

// putGradient uploads a gradient to the relay, and returns once the relay has confirmed it. The caller must never
// change the gradient afterwards, since after a failure the transport may still be reading it.
func (r *relayClient) putGradient(ctx context.Context, pass *assayv1.Pass, gradient []byte) error {
	return r.transfer(ctx, pass, func(ctx context.Context, c assayv1.RelayServiceClient, progress func()) error {
		if r.udp && time.Now().UnixNano() >= r.streamUntil.Load() {
			err := packet.Send(ctx, c, pass, gradient, progress, onlyToRelayOf(pass))
			if err == nil || ctx.Err() != nil {
				return err
			}
			if errors.Is(err, packet.ErrUndelivered) || status.Code(err) == codes.Unimplemented {
				r.streamUntil.Store(time.Now().Add(packetPause).UnixNano())
				r.log.Warn("gradients go to the relay over gRPC, and not as UDP", "for", packetPause, "cause", err)
			}
			progress()
		}
		return packet.Stream(ctx, c, pass, gradient, progress, onlyToRelayOf(pass))
	})
}
