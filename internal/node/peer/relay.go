package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A relay is a worker's connection to one. Whoever answers there is believed in nothing: the worker names its
// key to the leader, which uses only a relay that has joined, and checks all that it passes on.
type relay struct {
	conn      *grpc.ClientConn // nil for a worker without one
	key       atomic.Pointer[identity.PublicKey]
	log       *slog.Logger
	unreached atomic.Bool
}

// dial gives the relay a moment to answer, so that the worker's first slots are those that suit it.
func (r *relay) dial(ctx context.Context, addr string, log *slog.Logger) (err error) {
	if r.log = log.With("relay", addr); addr == "" {
		return nil
	}
	r.conn, err = client.Dial(addr, client.Credentials{TLS: &tls.Config{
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

func (r *relay) close() {
	if r.conn != nil {
		_ = r.conn.Close() // fails only if closed already
	}
}

// id returns that of the relay, while it is connected.
func (r *relay) id() string {
	if r.conn == nil {
		return ""
	} else if r.conn.Connect(); r.conn.GetState() == connectivity.Ready {
		r.unreached.Store(false)
		return r.key.Load().ID()
	} else if !r.unreached.Swap(true) {
		r.log.Warn("no relay answers, so the worker does without until one does; check --relay")
	}
	return ""
}

// transfer runs one for as long as it makes progress within each of the pass's patience.
func (r *relay) transfer(ctx context.Context, pass *assayv1.Pass, run func(ctx context.Context, c assayv1.RelayServiceClient, progress func()) error) error {
	if r.conn == nil {
		return errors.New("there is no relay")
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

// onlyTo stops a call before anything is sent, unless the relay that the pass is for has answered.
// Another may have taken over its address since the worker named it to the leader.
func onlyTo(pass *assayv1.Pass) grpc.CallOption {
	return grpc.PerRPCCredentials(expectedRelay(pass.GetRelay()))
}

// An expectedRelay is the id of the key that must be at the other end of a call.
type expectedRelay string

// GetRequestMetadata implements credentials.PerRPCCredentials, which gRPC asks once it has chosen a connection.
func (id expectedRelay) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	request, _ := credentials.RequestInfoFromContext(ctx)
	connection, _ := request.AuthInfo.(credentials.TLSInfo)
	if identity.KeyOf(connection.State).ID() != string(id) {
		return nil, fmt.Errorf("another key than %.8s answers at --relay", string(id))
	}
	return map[string]string{}, nil
}

// RequireTransportSecurity implements credentials.PerRPCCredentials.
func (expectedRelay) RequireTransportSecurity() bool { return true }

// get fills dst from a parcel.
func (r *relay) get(ctx context.Context, pass *assayv1.Pass, dst []byte) error {
	return r.transfer(ctx, pass, func(ctx context.Context, c assayv1.RelayServiceClient, progress func()) error {
		stream, err := c.GetParcel(ctx, &assayv1.GetParcelRequest{Pass: pass}, onlyTo(pass))
		for piece := range slices.Chunk(dst, chunk.Size) {
			if err == nil {
				_, err = chunk.Receive(piece, len(piece), stream.RecvMsg)
				progress()
			}
		}
		return err
	})
}

// put returns once the relay says that it has a gradient. That must never change, since after a failure
// the transport may still hold it.
func (r *relay) put(ctx context.Context, pass *assayv1.Pass, gradient []byte) error {
	return r.transfer(ctx, pass, func(ctx context.Context, c assayv1.RelayServiceClient, progress func()) error {
		stream, err := c.PutGradient(ctx, onlyTo(pass))
		if err != nil {
			return err
		}
		for i := 0; i*chunk.Size < len(gradient) && err == nil; i++ {
			data := gradient[i*chunk.Size : min((i+1)*chunk.Size, len(gradient))]
			header := &assayv1.PutGradientRequest_Header{Pass: pass, Fragment: uint32(i), Size: uint32(len(data))}
			if err = stream.Send(&assayv1.PutGradientRequest{Message: &assayv1.PutGradientRequest_Header_{Header: header}}); err == nil {
				err = chunk.Lend(data).Send(stream.SendMsg)
			}
			progress()
		}
		if err != nil && !errors.Is(err, io.EOF) { // after that one, the reply says why
			return err
		}
		_, err = stream.CloseAndRecv()
		return err
	})
}
