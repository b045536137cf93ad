// Package relay carries tensors between the leader and the workers near it. It fetches one copy of each model for all
// of those workers, and sends the leader one sum for each slot bucket. Package tally does the summing, and this package
// does the transport. With package xdp, the kernel sums the gradients that come as UDP packets.
//
// A relay knows nothing of jobs, signs nothing but its hello, and keeps nothing that outlasts a stream to the leader.
// Nobody trusts a relay, and a relay serves no caller that lacks a pass from the leader.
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
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/node/relay/xdp"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/protocol"
	"github.com/assay/assay/internal/wire/pulse"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// DefaultAddr is the address on which a relay listens unless it is given another.
const DefaultAddr = "127.0.0.1:7500"

// The product of these three limits bounds the memory that callers without a pass can make a relay hold.
const (
	maxConnections        = 256
	maxCallsPerConnection = 32
	maxMessageBytes       = chunk.Size + 1<<10
)

// Run runs a relay that listens for workers at the address listen, until ctx ends, and then returns nil. The options
// are added to those of the relay's gRPC server.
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
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }() // The server has closed it already, unless the relay fails to start.
	s := new(store)
	handler := service{store: s, door: &door{Listener: listener, limit: maxConnections}}
	counters := []prometheus.Collector{
		counter("assay_relay_sums_total", "The slot buckets that this relay has summed.", &s.summedBuckets),
		counter("assay_relay_dropped_buckets_total", "The slot buckets that were dropped before their sums were whole.",
			&s.droppedBuckets),
	}
	if c.XDP != "" {
		plane, err := xdp.Attach(c.XDP, listener.Addr().(*net.TCPAddr), xdp.DefaultCells)
		if err != nil {
			return err
		}
		defer plane.Close()
		handler.pool, counters = &plane.Pool, append(counters, packetCounters(plane)...)
	}
	stopMetrics, err := link.ServeMetrics(counters...)
	if err != nil {
		return err
	}
	defer stopMetrics()

	server := grpc.NewServer(append(serverOptions(certificate), options...)...)
	assayv1.RegisterRelayServiceServer(server, handler)
	var serving sync.WaitGroup
	serving.Go(func() {
		_ = server.Serve(handler.door) // Serve fails only by being stopped.
	})
	defer serving.Wait()
	defer server.Stop()
	cmp.Or(c.Logger, slog.Default()).Info("started", "id", link.ID(), "addr", listener.Addr())
	return link.StayConnected(ctx, assayv1.Role_ROLE_RELAY, func(ctx context.Context, route client.Route) error {
		return runSession(ctx, link, route, s)
	})
}

// counter returns a Prometheus counter that reports the value of n.
func counter(name, help string, n *atomic.Int64) prometheus.Collector {
	value := func() float64 { return float64(n.Load()) }
	return prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, value)
}

// serverOptions returns the TLS settings, limits and buffers of the gRPC server that a relay's workers call.
func serverOptions(certificate *tls.Certificate) []grpc.ServerOption {
	config := &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*certificate}}
	pings := keepalive.ServerParameters{Time: protocol.KeepaliveTime, Timeout: protocol.KeepaliveTime}
	allowedPings := keepalive.EnforcementPolicy{MinTime: protocol.KeepaliveTime / 2, PermitWithoutStream: true}
	return []grpc.ServerOption{
		grpc.Creds(pulse.Credentials(credentials.NewTLS(config))),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxHeaderListSize(4 << 10),
		grpc.MaxConcurrentStreams(maxCallsPerConnection),
		grpc.ConnectionTimeout(10 * time.Second),
		grpc.KeepaliveParams(pings),
		grpc.KeepaliveEnforcementPolicy(allowedPings),
		grpc.StaticStreamWindowSize(2 * chunk.Size),
		grpc.WaitForHandlers(true),
		grpc.ForceServerCodecV2(chunk.Codec{}),
		experimental.BufferPool(chunk.Frames{}),
		grpc.ReadBufferSize(protocol.ReadBufferBytes),
		grpc.WriteBufferSize(protocol.WriteBufferBytes),
	}
}
