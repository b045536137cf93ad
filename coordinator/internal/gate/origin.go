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
	// subnetHeader and protocol.KeyHeader are a coordinator's word on a caller that it forwards. From
	// anyone else they count for nothing.
	subnetHeader = "assay-forwarded-for"
)

// Transport returns what tells gRPC of the handshakes that a port.Port has done.
func Transport() credentials.TransportCredentials { return transport{insecure.NewCredentials()} }

type transport struct {
	credentials.TransportCredentials
}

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

func connOrigin(ctx context.Context) port.Origin {
	p, _ := peer.FromContext(ctx)
	info := p.AuthInfo.(authInfo)
	if info.inside {
		return port.Origin{Subnet: header(ctx, visitorHeader)}
	}
	return info.Origin
}

func header(ctx context.Context, name string) string {
	if values := metadata.ValueFromIncomingContext(ctx, name); len(values) > 0 {
		return values[0]
	}
	return ""
}

// originOf returns where a call first came from.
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

// Forwarding returns the context with which to pass a call on, as its caller's.
func Forwarding(ctx context.Context) context.Context {
	origin := originOf(ctx)
	headers := metadata.Pairs(subnetHeader, origin.Subnet, protocol.KeyHeader, hex.EncodeToString(origin.Key))
	headers.Set(tokenHeader, metadata.ValueFromIncomingContext(ctx, tokenHeader)...)
	return metadata.NewOutgoingContext(ctx, headers)
}
