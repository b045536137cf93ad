package pulse

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/assay/assay/internal/wire/protocol"
)

// A slowConn carries 0.2 Mbit/s in each direction.
type slowConn struct{ net.Conn }

const kibibyteTime = 40 * time.Millisecond

// elapse lets simulated time pass, which takes no real time.
func elapse(d time.Duration) { <-time.After(d) }

func (c slowConn) Read(p []byte) (int, error) {
	elapse(kibibyteTime)
	return c.Conn.Read(p[:min(len(p), 1024)])
}

func (c slowConn) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, 1024) {
		elapse(kibibyteTime)
		n, err := c.Conn.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// transfer makes one call over a slow link with the product's settings, which sends and receives so many bytes.
func transfer(t *testing.T, secured credentials.TransportCredentials, up, down int) error {
	const patience = protocol.KeepaliveTime
	listener := bufconn.Listen(1 << 20)
	server := grpc.NewServer(grpc.Creds(secured), grpc.WriteBufferSize(protocol.WriteBufferBytes),
		grpc.StaticStreamWindowSize(protocol.WindowBytes), grpc.StaticConnWindowSize(2*protocol.WindowBytes),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: patience, Timeout: patience}),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			return errors.Join(stream.RecvMsg(new(wrapperspb.BytesValue)),
				stream.SendMsg(wrapperspb.Bytes(make([]byte, down))))
		}))
	go func() { _ = server.Serve(listener) }()
	defer elapse(time.Minute) // The link's last transfers must end within the test.
	defer server.Stop()
	conn, err := grpc.NewClient("passthrough:///slow", grpc.WithTransportCredentials(secured),
		grpc.WithWriteBufferSize(protocol.WriteBufferBytes), grpc.WithStaticStreamWindowSize(protocol.WindowBytes),
		grpc.WithStaticConnWindowSize(2*protocol.WindowBytes),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: patience, Timeout: patience}),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			raw, err := listener.DialContext(ctx)
			return slowConn{raw}, err
		}))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return conn.Invoke(t.Context(), "/any/Call", wrapperspb.Bytes(make([]byte, up)), new(wrapperspb.BytesValue))
}

func TestALargeTransferCrossesASlowLinkOnlyWithPulses(t *testing.T) {
	for name, sizes := range map[string][2]int{"up": {3 << 20, 0}, "down": {0, 3 << 20}} {
		synctest.Test(t, func(t *testing.T) {
			if transfer(t, insecure.NewCredentials(), sizes[0], sizes[1]) == nil {
				t.Errorf("%s: the transfer succeeds without pulses, so they may no longer be needed", name)
			}
			if err := transfer(t, Credentials(insecure.NewCredentials()), sizes[0], sizes[1]); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
}

func TestAPulseNeverSplitsAFrameOrABlockOfHeaders(t *testing.T) {
	stream := bytes.NewBufferString(http2.ClientPreface)
	framer := http2.NewFramer(stream, nil)
	var want []int
	mark := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
		want = append(want, stream.Len())
	}
	mark(framer.WriteSettings())
	mark(errors.Join(framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte("a")}),
		framer.WriteContinuation(1, false, []byte("b")), framer.WriteContinuation(1, true, []byte("c"))))
	mark(framer.WriteData(1, false, []byte(strings.Repeat("d", 300))))
	for end := range stream.Len() + 1 {
		for _, step := range []int{1, 7, 1000} {
			p := position{bodyLeft: len(http2.ClientPreface)}
			for piece := range slices.Chunk(stream.Bytes()[:end], step) {
				p.advance(piece)
			}
			if got := p.mayInterrupt(); got != slices.Contains(want, end) {
				t.Fatalf("after %d bytes in writes of %d, mayInterrupt is %v", end, step, got)
			}
		}
	}
}
