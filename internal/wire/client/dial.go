// Package client makes calls to a cluster. It dials the coordinators, finds the leader, and retries a call through a
// failover. It holds no state of any job.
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
	"github.com/assay/assay/internal/wire/pulse"
)

// DefaultAddr is the address on which a coordinator listens unless it is given another.
const DefaultAddr = "127.0.0.1:7400"

const (
	// connectTimeout is how long one attempt to connect may take, with its TLS handshake.
	connectTimeout = 5 * time.Second
	// minRedialDelay and maxRedialDelay bound the wait between gRPC's attempts to connect to one address.
	minRedialDelay, maxRedialDelay = 50 * time.Millisecond, 500 * time.Millisecond
)

// CheckAddr returns an error unless an address has the form HOST:PORT.
func CheckAddr(addr string) error {
	host, port, err := net.SplitHostPort(addr)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || host == "" {
		return fmt.Errorf("%q is not an address of the form HOST:PORT, such as %s", addr, DefaultAddr)
	}
	return nil
}

// OnLoopback reports whether an address's host is localhost or a loopback IP address. It resolves no names.
func OnLoopback(addr string) bool {
	host, _, _ := net.SplitHostPort(addr) // A bad address gives an empty host.
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// Credentials are the means by which a client authenticates a cluster, and authenticates itself to that cluster. The
// zero value connects in plaintext.
type Credentials struct {
	// TLS is the client's TLS configuration, or nil for plaintext.
	TLS *tls.Config
	// Token is the account's token, which is sent only under TLS.
	Token secret.Secret
	// Key is the public key by which a peer names itself when there is no TLS certificate to prove that key.
	Key identity.PublicKey
}

// GetRequestMetadata returns the headers that identify the caller in each call. It implements
// credentials.PerRPCCredentials.
func (c Credentials) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	headers := map[string]string{}
	if c.TLS != nil && c.Token.ID != "" {
		headers["authorization"] = "Bearer " + c.Token.Reveal()
	} else if c.TLS == nil && c.Key != nil {
		headers[protocol.KeyHeader] = hex.EncodeToString(c.Key)
	}
	return headers, nil
}

// RequireTransportSecurity implements credentials.PerRPCCredentials. It can report false because GetRequestMetadata
// sends no token without TLS.
func (Credentials) RequireTransportSecurity() bool { return false }

// Dial returns a connection to one coordinator or relay. The connection is made on first use, and made again soon after
// it is lost. Dial refuses to leave loopback without TLS.
func Dial(addr string, c Credentials) (*grpc.ClientConn, error) {
	return dial(addr, c, new(handshakeLog))
}

// DialDirectly is like Dial, but ignores HTTPS_PROXY. It is for the links that never leave a cluster or a site: those
// between coordinators, which Raft dials directly too, and that from a worker to its relay.
func DialDirectly(addr string, c Credentials) (*grpc.ClientConn, error) {
	return dial(addr, c, new(handshakeLog), grpc.WithNoProxy())
}

// dial returns a connection as Dial does, and records the outcomes of that connection's TLS handshakes in a log.
func dial(addr string, c Credentials, handshakes *handshakeLog, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	if err := CheckAddr(addr); err != nil {
		return nil, err
	}
	transport := insecure.NewCredentials()
	if c.TLS != nil {
		transport = loggedCredentials{TransportCredentials: credentials.NewTLS(c.TLS), log: handshakes}
	} else if !OnLoopback(addr) {
		return nil, fmt.Errorf("%s is another machine, and plaintext stays on loopback; "+
			"give the cluster's join string to --join", addr)
	}
	pings := keepalive.ClientParameters{Time: protocol.KeepaliveTime, Timeout: protocol.KeepaliveTime}
	redials := backoff.Config{BaseDelay: minRedialDelay, Multiplier: 1.6, Jitter: 0.2, MaxDelay: maxRedialDelay}
	return grpc.NewClient("passthrough:///"+addr, append(options,
		grpc.WithTransportCredentials(pulse.Credentials(transport)),
		grpc.WithPerRPCCredentials(c),
		grpc.WithKeepaliveParams(pings),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redials, MinConnectTimeout: connectTimeout}),
		grpc.WithStaticStreamWindowSize(protocol.WindowBytes),
		grpc.WithStaticConnWindowSize(2*protocol.WindowBytes),
		grpc.WithReadBufferSize(protocol.ReadBufferBytes),
		grpc.WithWriteBufferSize(protocol.WriteBufferBytes),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(chunk.Codec{})),
		experimental.WithBufferPool(chunk.Frames{}),
	)...)
}
