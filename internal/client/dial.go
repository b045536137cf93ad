// Package client reaches a cluster: it dials coordinators, finds the leader, and
// retries a call through a failover. It holds no state of any job.
package client

import (
	"fmt"
	"net"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

// DefaultAddr is where a coordinator listens unless it is told otherwise.
const DefaultAddr = "127.0.0.1:7400"

// Both ends of a connection use these.
const (
	// WindowBytes is the flow-control window: enough to keep a fast link full.
	WindowBytes = 8 << 20
	// BufferBytes is the size of the socket buffers, which saves system calls.
	BufferBytes = 128 << 10
	// A connection is pinged after KeepaliveTime of silence, and dropped after as
	// long again. Pings are answered however long a task takes.
	KeepaliveTime = 10 * time.Second
	// WorkProtocol numbers the conversation on a WorkService stream.
	WorkProtocol = 1
	// NoticeInterval is how often the leader shows a peer that it is alive.
	NoticeInterval = time.Second
)

// CheckAddr reports what is wrong with a coordinator's address.
func CheckAddr(addr string) error {
	host, port, err := net.SplitHostPort(addr)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || host == "" {
		return fmt.Errorf("%q is not an address of the form HOST:PORT, such as %s", addr, DefaultAddr)
	}
	return nil
}

// Dial returns a connection to one coordinator. It connects on first use, and again
// soon after a loss.
func Dial(addr string) (*grpc.ClientConn, error) {
	if err := CheckAddr(addr); err != nil {
		return nil, err
	}
	return grpc.NewClient("passthrough:///"+addr,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: KeepaliveTime, Timeout: KeepaliveTime}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithStaticStreamWindowSize(WindowBytes), grpc.WithStaticConnWindowSize(2*WindowBytes),
		grpc.WithReadBufferSize(BufferBytes), grpc.WithWriteBufferSize(BufferBytes),
	)
}
