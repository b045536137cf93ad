package gate

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"
)

// visitorHeader is the dashboard's word on where a caller is. From anyone else it counts for nothing.
const visitorHeader = "assay-visitor"

// Inside returns a listener within this process, and the dashboard's connection to it. Calls that come
// that way have no privilege: they are held to the same rules and limits as any stranger's.
func Inside() (net.Listener, *grpc.ClientConn, error) {
	l := bufconn.Listen(256 << 10)
	conn, err := grpc.NewClient("passthrough:///inside", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx) }))
	return l, conn, err
}

// Visiting returns the context of a call from Inside, for a caller in this subnet who shows this
// authorization, or none.
func Visiting(ctx context.Context, subnet, authorization string) context.Context {
	headers := metadata.Pairs(visitorHeader, subnet)
	if authorization != "" {
		headers.Set(tokenHeader, authorization)
	}
	return metadata.NewOutgoingContext(ctx, headers)
}
