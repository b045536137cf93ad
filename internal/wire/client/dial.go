// Package client reaches a cluster: it dials coordinators, finds the leader, and
// retries a call through a failover. It holds no state of any job.
package client

import (
	"context"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"net"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"

	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/identity/secret"
	"github.com/assay/assay/internal/wire/protocol"
)

// DefaultAddr is where a coordinator listens unless it is told otherwise.
const DefaultAddr = "127.0.0.1:7400"

// CheckAddr reports what is wrong with a coordinator's address.
func CheckAddr(addr string) error {
	host, port, err := net.SplitHostPort(addr)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || host == "" {
		return fmt.Errorf("%q is not an address of the form HOST:PORT, such as %s", addr, DefaultAddr)
	}
	return nil
}

// OnLoopback reports whether an address is plainly this machine's.
func OnLoopback(addr string) bool {
	host, _, _ := net.SplitHostPort(addr) // a bad address has no host
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// Credentials are how a client knows a cluster, and is known by it. The zero value is plaintext.
type Credentials struct {
	TLS   *tls.Config
	Token secret.Secret
	// Key names a peer that has no TLS to prove it by.
	Key identity.PublicKey
}

// GetRequestMetadata implements credentials.PerRPCCredentials.
func (c Credentials) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	headers := map[string]string{}
	if c.TLS != nil && c.Token.ID != "" {
		headers["authorization"] = "Bearer " + c.Token.Reveal()
	} else if c.TLS == nil && c.Key != nil {
		headers[protocol.KeyHeader] = hex.EncodeToString(c.Key)
	}
	return headers, nil
}

// RequireTransportSecurity implements credentials.PerRPCCredentials. No token is sent without TLS.
func (Credentials) RequireTransportSecurity() bool { return false }

// Dial returns a connection to one coordinator. It connects on first use, and again
// soon after a loss.
func Dial(addr string, c Credentials, more ...grpc.DialOption) (*grpc.ClientConn, error) {
	if err := CheckAddr(addr); err != nil {
		return nil, err
	}
	transport := insecure.NewCredentials()
	if c.TLS != nil {
		transport = credentials.NewTLS(c.TLS)
	} else if !OnLoopback(addr) {
		return nil, fmt.Errorf("%s is another machine, and plaintext stays on loopback; give the cluster's join string to --join", addr)
	}
	return grpc.NewClient("passthrough:///"+addr, append(more,
		grpc.WithTransportCredentials(transport), grpc.WithPerRPCCredentials(c),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: protocol.KeepaliveTime, Timeout: protocol.KeepaliveTime}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithStaticStreamWindowSize(protocol.WindowBytes), grpc.WithStaticConnWindowSize(2*protocol.WindowBytes),
		grpc.WithReadBufferSize(protocol.ReadBufferBytes), grpc.WithWriteBufferSize(protocol.WriteBufferBytes),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(chunk.Codec{})), experimental.WithBufferPool(chunk.Frames{}),
	)...)
}
