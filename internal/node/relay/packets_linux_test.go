package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/node/relay/xdp"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/netns"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/packet"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

var farAddr = &net.TCPAddr{IP: net.ParseIP(netns.FarIP), Port: 7500}

// serveFar serves a store as a relay does, on the far host, on which it must be called. With 0 cells it has no XDP.
func serveFar(t testing.TB, s *store, cells int) (plane *xdp.Plane, err error) {
	certificate, certificateErr := identity.NewKey().Certificate()
	listener, listenErr := net.ListenTCP("tcp", farAddr)
	if err := errors.Join(certificateErr, listenErr); err != nil {
		return nil, err
	}
	relay := service{store: s, door: &door{Listener: listener, limit: maxConnections}}
	if cells > 0 {
		if plane, err = xdp.Attach(netns.FarInterface, farAddr, cells); err != nil {
			return nil, err
		}
		t.Cleanup(plane.Close)
		relay.pool = &plane.Pool
	}
	server := grpc.NewServer(serverOptions(certificate)...)
	assayv1.RegisterRelayServiceServer(server, relay)
	go func() { _ = server.Serve(relay.door) }()
	t.Cleanup(server.Stop)
	return plane, nil
}

// A site is the near host, from which gradients go to the relay on the far host.
type site struct {
	netns.Host
	relay assayv1.RelayServiceClient
}

func newSite(t testing.TB, near netns.Host) site {
	dial := func(_ context.Context, addr string) (conn net.Conn, err error) {
		err = near.Do(func() error { conn, err = net.Dial("tcp", addr); return err })
		return conn, err
	}
	conn, err := grpc.NewClient("passthrough:///"+farAddr.String(), grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})),
		grpc.WithWriteBufferSize(protocol.WriteBufferBytes),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(chunk.Codec{}), grpc.WaitForReady(true)))
	jobtest.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return site{near, assayv1.NewRelayServiceClient(conn)}
}

// The buckets of these tests have four slots, whose secrets are their numbers.
var secrets = [][]byte{{0}, {1}, {2}, {3}}

func passFor(number uint64, slot int) *assayv1.Pass {
	return &assayv1.Pass{Number: number, Secret: secrets[slot]}
}

func (s site) sendPackets(ctx context.Context, pass *assayv1.Pass, gradient []byte) error {
	return s.Do(func() error { return packet.Send(ctx, s.relay, pass, gradient, func() {}) })
}

func (s site) sendStream(ctx context.Context, pass *assayv1.Pass, gradient []byte) error {
	return packet.Stream(ctx, s.relay, pass, gradient, func() {})
}

func noise(words int) []float32 {
	gradient := make([]float32, words)
	for i := range gradient {
		codec.Integers(gradient)[i] = int32(rand.Uint32())
	}
	return gradient
}

func TestEachWordCountsOnceWhetherItComesByXDPOrByGRPC(t *testing.T) {
	const words = chunk.Size/4 + 1000
	var (
		near  = netns.New(t)
		far   = netns.Connect(near)
		ctx   = t.Context()
		s     store
		plane *xdp.Plane
	)
	jobtest.Check(t, far.Do(func() (err error) { plane, err = serveFar(t, &s, packet.Count(words)); return err }))
	workers, want := newSite(t, near), make([]float32, words)
	var gradients [][]byte
	for range secrets {
		gradient := noise(words)
		codec.AddIntegers(want, gradient)
		gradients = append(gradients, codec.Bytes(gradient))
	}
	// sendSome sends every second packet of a slot, starting with the packet first.
	sendSome := func(lane *assayv1.BeginPacketsResponse, first int) {
		jobtest.Check(t, near.Do(func() error {
			conn, err := net.Dial("udp4", farAddr.String())
			for i := first; err == nil && i < packet.Count(words); i += 2 {
				h := packet.Header{Kind: packet.AddAndAnswer, Slot: 2, Cell: uint32(i), Token: lane.GetToken()}
				if _, err = conn.Write(packet.Append(nil, h, gradients[2][4*packet.Words*i:])); err == nil {
					_, err = conn.Read(make([]byte, packet.HeaderBytes))
				}
			}
			return errors.Join(err, conn.Close())
		}))
	}
	// The second bucket has the cells of the first, and the third finds them taken.
	for number := uint64(1); number <= 3; number += 2 {
		s.add(number, newBucket(secrets, 4*words))
		s.add(number+1, newBucket(secrets, 4*words))
		jobtest.Check(t, workers.sendStream(ctx, passFor(number, 0), gradients[0]))
		if workers.sendPackets(ctx, passFor(number, 0), gradients[0]) == nil {
			t.Error("a slot that came as a stream was taken as packets too")
		}
		jobtest.Check(t, workers.sendPackets(ctx, passFor(number, 1), gradients[1]))
		jobtest.Check(t, workers.sendStream(ctx, passFor(number, 1), gradients[1]))
		err := workers.sendPackets(ctx, passFor(number+1, 0), gradients[0])
		if status.Code(err) != codes.ResourceExhausted {
			t.Errorf("a full pool gives %v", err)
		}
		lane, err := workers.relay.BeginPackets(ctx, &assayv1.BeginPacketsRequest{Pass: passFor(number, 2)})
		jobtest.Check(t, err)
		sendSome(lane, int(number)/2)
		jobtest.Check(t, workers.sendStream(ctx, passFor(number, 2), gradients[2]))
		sendSome(lane, 1-int(number)/2)
		jobtest.Check(t, workers.sendPackets(ctx, passFor(number, 3), gradients[3]))
		if due := s.takeReplies(); len(due) != 1 || !slices.Equal(codec.Bytes(due[0].sum), codec.Bytes(want)) {
			t.Fatalf("bucket %d has %d replies, or a wrong sum", number, len(due))
		}
	}
	if got := plane.Count(0); got != uint64(5*packet.Count(words)) {
		t.Errorf("the kernel summed %d packets, and a gradient has %d", got, packet.Count(words))
	}
}

func TestAnXDPProgramThatCannotBeAttachedIsExplained(t *testing.T) {
	far := netns.Connect(netns.New(t))
	attach := func(name string, addr *net.TCPAddr, before func() error) error {
		return far.Do(func() error {
			if err := before(); err != nil {
				return err
			}
			plane, err := xdp.Attach(name, addr, 1)
			if err == nil {
				t.Cleanup(plane.Close)
			}
			return err
		})
	}
	nothing := func() error { return nil }
	dropPrivileges := func() error { // of this thread alone
		return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0])
	}
	for says, err := range map[string]error{
		"no interface":    attach("absent", farAddr, nothing),
		"not an Ethernet": attach("lo", farAddr, nothing),
		"IPv4 address":    attach(netns.FarInterface, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, nothing),
		"needs root":      attach(netns.FarInterface, farAddr, dropPrivileges),
	} {
		if !usererr.Is(err) || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	jobtest.Check(t, attach(netns.FarInterface, farAddr, nothing))
	err := attach(netns.FarInterface, &net.TCPAddr{IP: net.IPv6unspecified, Port: 7501}, nothing)
	if err == nil || !strings.Contains(err.Error(), "has an XDP program already") {
		t.Errorf("a second program gives %v", err)
	}
}
