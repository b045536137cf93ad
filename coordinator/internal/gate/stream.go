package gate

import (
	"cmp"
	"time"

	"google.golang.org/grpc"
)

// GuardStream is the interceptor that ends an authorized stream once its credential is no good.
func (g *Gate) GuardStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return handler(service, guarded{stream, g})
}

type guarded struct {
	grpc.ServerStream
	gate *Gate
}

func (s guarded) check() error {
	_, err := s.gate.Authorize(s.Context())
	return err
}

func (s guarded) SendMsg(m any) error {
	if err := s.check(); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(m)
}

// RecvMsg checks while it waits, too. After an error the handler returns, which ends the stream
// and with it the goroutine.
func (s guarded) RecvMsg(m any) error {
	received := make(chan error, 1)
	go func() { received <- s.ServerStream.RecvMsg(m) }()
	for {
		select {
		case err := <-received:
			return cmp.Or(s.check(), err)
		case <-time.After(time.Second):
			if err := s.check(); err != nil {
				return err
			}
		}
	}
}
