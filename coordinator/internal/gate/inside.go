package gate

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"
)

// visitorHeader is the header in which the dashboard gives the subnet of a browser. It is ignored on any connection
// other than the dashboard's.
const visitorHeader = "assay-visitor"

// Inside returns a listener within this process, and the dashboard's connection to that listener. Calls over that
// connection have no privilege: they are held to the same rules and limits as calls from outside.
func Inside() (net.Listener, *grpc.ClientConn, error) {
	l := bufconn.Listen(256 << 10)
	conn, err := grpc.NewClient("passthrough:///inside", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx) }))
	return l, conn, err
}

// Visiting returns the context in which the dashboard makes a call over the connection from Inside, on behalf of a
// browser in the given subnet. authorization is the browser's Authorization header, or "" if it has none.
func Visiting(ctx context.Context, subnet, authorization string) context.Context {
	headers := metadata.Pairs(visitorHeader, subnet)
	if authorization != "" {
		headers.Set(tokenHeader, authorization)
	}
	return metadata.NewOutgoingContext(ctx, headers)
}
