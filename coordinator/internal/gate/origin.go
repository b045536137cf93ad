package gate

import (
	"context"
	"encoding/hex"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/assay/assay/coordinator/internal/port"
	"github.com/assay/assay/internal/wire/protocol"
)

const (
	tokenHeader = "authorization"
	// subnetHeader carries the caller's subnet when a coordinator forwards a call, and protocol.KeyHeader carries the
	// caller's key. Both headers are ignored unless they come from a coordinator.
	subnetHeader = "assay-forwarded-for"
)

// Transport returns the gRPC transport credentials of a coordinator's server. They do no handshake, and only pass on
// what a port.Port has learned in its own TLS handshake.
func Transport() credentials.TransportCredentials { return transport{insecure.NewCredentials()} }

type transport struct {
	credentials.TransportCredentials
}

// An authInfo tells a call's handler where the call's connection comes from. inside is set for the dashboard's
// connection.
type authInfo struct {
	port.Origin
	inside bool
}

func (authInfo) AuthType() string { return "assay" }

func (transport) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if outer, fromPort := conn.(*port.Conn); fromPort {
		return conn, authInfo{Origin: outer.Origin}, nil
	}
	return conn, authInfo{inside: true}, nil
}

// connOrigin returns the other end of a call's connection, which for a forwarded call is a coordinator. For a call from
// the dashboard, it returns the browser's subnet.
func connOrigin(ctx context.Context) port.Origin {
	p, _ := peer.FromContext(ctx)
	info := p.AuthInfo.(authInfo)
	if info.inside {
		return port.Origin{Subnet: header(ctx, visitorHeader)}
	}
	return info.Origin
}

// header returns the first value of one of a call's headers, or "" if the call lacks that header.
func header(ctx context.Context, name string) string {
	if values := metadata.ValueFromIncomingContext(ctx, name); len(values) > 0 {
		return values[0]
	}
	return ""
}

// originOf returns the subnet and key of a call's original caller, even if a coordinator has forwarded the call.
func originOf(ctx context.Context) port.Origin {
	origin := connOrigin(ctx)
	if !origin.Coordinator {
		return origin
	}
	origin = port.Origin{Subnet: header(ctx, subnetHeader)}
	if key, err := hex.DecodeString(header(ctx, protocol.KeyHeader)); err == nil && len(key) > 0 {
		origin.Key = key
	}
	return origin
}

// Forwarded reports whether a call has come through another coordinator.
func Forwarded(ctx context.Context) bool {
	return connOrigin(ctx).Coordinator && len(metadata.ValueFromIncomingContext(ctx, subnetHeader)) > 0
}

// Forwarding returns the context in which to pass a call on to the leader. The context carries the original caller's
// subnet, key and token.
func Forwarding(ctx context.Context) context.Context {
	origin := originOf(ctx)
	headers := metadata.Pairs(subnetHeader, origin.Subnet, protocol.KeyHeader, hex.EncodeToString(origin.Key))
	headers.Set(tokenHeader, metadata.ValueFromIncomingContext(ctx, tokenHeader)...)
	return metadata.NewOutgoingContext(ctx, headers)
}
