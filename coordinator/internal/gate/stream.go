package gate

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc"
)

// GuardStream is the interceptor that ends an authorized stream once its caller is no longer allowed, as after a
// revocation or a ban.
func (g *Gate) GuardStream(
	service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler,
) error {
	return handler(service, guardedStream{stream, func() error {
		_, err := g.Authorize(stream.Context())
		return err
	}})
}

// A guard checks whether a call may go on, and returns the error with which the call must otherwise end.
type guard func() error

// tokenGuard returns a guard that ends a call once its token is no longer valid. It runs on the coordinator that was
// called, and ends the calls that never reach the leader and would otherwise stay among the account's open calls.
func (g *Gate) tokenGuard(ctx context.Context) guard {
	return func() error {
		_, err := g.identify(ctx)
		return err
	}
}

// during sends or receives the message m with transfer, and runs the guard every second meanwhile and once at the end.
// After an error the handler must return, which ends the call and with it the transfer's goroutine.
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

// A guardedStream is a stream that runs a guard around each message that it sends or receives.
type guardedStream struct {
	grpc.ServerStream
	check guard
}

func (s guardedStream) SendMsg(m any) error {
	if err := s.check(); err != nil {
		return err
	}
	return s.check.during(s.ServerStream.SendMsg, m)
}

func (s guardedStream) RecvMsg(m any) error { return s.check.during(s.ServerStream.RecvMsg, m) }
