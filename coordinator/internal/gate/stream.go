package gate

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc"
)

// GuardStream is the interceptor that ends an authorized stream once its credential is no good.
func (g *Gate) GuardStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return handler(service, guarded{stream, func() error {
		_, err := g.Authorize(stream.Context())
		return err
	}})
}

// A guard says why a call must end, or is nil.
type guard func() error

// tokenGuard is for the coordinator that was called, which has let a token in. It ends a call that
// has got no further than there, and would hold one of the account's places.
func (g *Gate) tokenGuard(ctx context.Context) guard {
	return func() error {
		_, err := g.identify(ctx)
		return err
	}
}

// during runs a transfer, and checks while it waits too. After an error the handler returns, which
// ends the call and with it the goroutine.
func (check guard) during(transfer func(any) error, m any) error {
	done := make(chan error, 1)
	go func() { done <- transfer(m) }()
	for {
		select {
		case err := <-done:
			return cmp.Or(check(), err)
		case <-time.After(time.Second):
			if err := check(); err != nil {
				return err
			}
		}
	}
}

type guarded struct {
	grpc.ServerStream
	check guard
}

func (s guarded) SendMsg(m any) error {
	if err := s.check(); err != nil {
		return err
	}
	return s.check.during(s.ServerStream.SendMsg, m)
}

func (s guarded) RecvMsg(m any) error { return s.check.during(s.ServerStream.RecvMsg, m) }
