// Package relay carries tensors between the leader and the workers near it: one copy of each model down,
// and one sum of each bucket up. Package tally has the summing, and this one the transport.
//
// A relay knows nothing of jobs, signs nothing but its hello, and keeps nothing that outlasts a stream to
// the leader. Nobody trusts it, and it trusts no caller without a pass.
package relay

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// DefaultAddr is where a relay listens unless it is told otherwise.
const DefaultAddr = "127.0.0.1:7500"

// What callers without a pass can make a relay hold is the product of these.
const maxConnections, maxCallsEach, maxMessageBytes = 256, 32, chunk.Size + 1<<10

// Run relays until ctx ends, and then returns nil. The options are added to those of its server.
func Run(ctx context.Context, c peer.Config, listen string, options ...grpc.ServerOption) error {
	addr, err := web.Resolve(cmp.Or(listen, DefaultAddr))
	if err != nil {
		return err
	}
	link, err := peer.Open(c)
	if err != nil {
		return err
	}
	defer link.Close()
	certificate, err := link.Certificate()
	if err != nil {
		return err
	}
	var s shelf
	counter := func(name, help string, n *atomic.Int64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts{Name: "assay_relay_" + name, Help: help}, func() float64 { return float64(n.Load()) })
	}
	stop, err := link.Monitor(counter("sums_total", "Buckets that it has summed.", &s.sums), counter("dropped_buckets_total", "Those that never became whole.", &s.unfinished))
	if err != nil {
		return err
	}
	defer stop()
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return err
	}
	server := grpc.NewServer(append([]grpc.ServerOption{
		grpc.Creds(credentials.NewTLS(&tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*certificate}})),
		grpc.MaxRecvMsgSize(maxMessageBytes), grpc.MaxHeaderListSize(4 << 10), grpc.MaxConcurrentStreams(maxCallsEach), grpc.ConnectionTimeout(10 * time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: protocol.KeepaliveTime, Timeout: protocol.KeepaliveTime}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: protocol.KeepaliveTime / 2, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(2 * chunk.Size), grpc.WaitForHandlers(true),
		grpc.ForceServerCodecV2(chunk.Codec{}), experimental.BufferPool(chunk.Frames{}), grpc.ReadBufferSize(protocol.ReadBufferBytes), grpc.WriteBufferSize(protocol.WriteBufferBytes),
	}, options...)...)
	var serving sync.WaitGroup
	assayv1.RegisterRelayServiceServer(server, service{shelf: &s})
	serving.Go(func() { _ = server.Serve(netutil.LimitListener(listener, maxConnections)) }) // it fails only by being stopped
	defer serving.Wait()
	defer server.Stop()
	cmp.Or(c.Logger, slog.Default()).Info("started", "id", link.ID(), "addr", listener.Addr())
	return link.Attend(ctx, assayv1.Role_ROLE_RELAY, func(ctx context.Context, route client.Route) error {
		defer s.clear()
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		parts, ctx := errgroup.WithContext(ctx)
		line, err := link.Call(ctx, route)
		if err != nil {
			return err
		}
		parts.Go(func() error { return line.Watch(ctx) })
		parts.Go(func() error { return read(line, &s) })
		parts.Go(func() error { return answer(ctx, line, &s) })
		return parts.Wait()
	})
}

// read does as the leader says.
func read(line *peer.Line, s *shelf) error {
	for {
		m, err := line.Receive()
		switch m := m.GetMessage().(type) {
		case *assayv1.WorkResponse_Challenge_:
			err = line.Hello(m.Challenge, &assayv1.WorkRequest_Hello{Role: assayv1.Role_ROLE_RELAY})
		case *assayv1.WorkResponse_Parcel_:
			parcel := &item{secrets: [][]byte{m.Parcel.GetSecret()}, size: int(m.Parcel.GetSize())}
			s.add(m.Parcel.GetNumber(), parcel)
			for left := parcel.size; left > 0 && err == nil; left -= chunk.Size {
				data := make([]byte, min(left, chunk.Size))
				if _, err = line.ReceiveChunks(data); err == nil {
					parcel.change(func() { parcel.chunks = append(parcel.chunks, data) })
				}
			}
		case *assayv1.WorkResponse_Bucket_:
			s.add(m.Bucket.GetNumber(), newBucket(m.Bucket.GetSecrets(), int(m.Bucket.GetSize())))
		case *assayv1.WorkResponse_Drop_:
			s.drop(m.Drop.GetNumber())
		}
		if err != nil {
			return err
		}
	}
}

// answer sends the leader one reply for each bucket: its sum, or none if it was dropped before it had one.
func answer(ctx context.Context, line *peer.Line, s *shelf) (err error) {
	for err == nil {
		var due []reply
		if err := s.changed.Until(ctx, func() bool { due = s.takeReplies(); return len(due) > 0 }); err != nil {
			return err
		}
		for i := 0; i < len(due) && err == nil; i++ {
			data := codec.Bytes(due[i].sum)
			m := &assayv1.WorkRequest_Reply{Ticket: due[i].number, Size: uint64(len(data))}
			err = line.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Reply_{Reply: m}}, chunk.Lend(data))
		}
	}
	return err
}
