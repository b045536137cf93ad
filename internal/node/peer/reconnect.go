package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pow"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// minReconnectDelay and maxReconnectDelay bound the mean wait between a peer's attempts to reach the leader. The
	// waits are short, since a failover holds up every job.
	minReconnectDelay, maxReconnectDelay = 50 * time.Millisecond, 500 * time.Millisecond
	// fullClusterDelay is the mean wait after a leader has refused a peer for lack of room, without saying how long to
	// wait.
	fullClusterDelay = 5 * time.Second
)

// errDisconnected tells backoff.Retry that a peer has lost its leader, or not reached it, and must try again.
var errDisconnected = errors.New("the peer is not connected to the leader")

// StayConnected finds the leader and calls runSession with the route to it, again and again. It registers the peer's
// key when the leader requires that. StayConnected returns nil when ctx ends, and an error if the cluster turns the
// peer away for good or a GPU breaks.
func (l *Link) StayConnected(
	ctx context.Context, role assayv1.Role, runSession func(context.Context, client.Route) error,
) error {
	delays := &backoff.ExponentialBackOff{
		InitialInterval:     minReconnectDelay,
		MaxInterval:         maxReconnectDelay,
		Multiplier:          1.125,
		RandomizationFactor: 0.5,
	}
	restartDelays := func(from time.Duration) {
		delays.InitialInterval = from
		delays.Reset()
	}
	// Even a key that is registered presents its invitation, since an invitation lifts some limits.
	mustRegister := l.invited()
	connect := func() error {
		route, err := l.Cluster.FindLeader(ctx)
		if err != nil {
			return err
		}
		if mustRegister {
			if err := l.registerAndLog(ctx, role); err != nil {
				return err
			}
			mustRegister = false
		}
		l.saveAddrs(route.Coordinators)
		began := time.Now()
		err = runSession(ctx, route)
		if time.Since(began) > maxReconnectDelay {
			restartDelays(minReconnectDelay)
		}
		return err
	}

	_, err := backoff.Retry(ctx, func() (any, error) {
		err := connect()
		switch s := status.Convert(err); {
		case ctx.Err() != nil:
			return nil, nil
		case errors.Is(err, gpu.ErrDevice):
			return nil, backoff.Permanent(fmt.Errorf("%w; start again, or leave that card out of --cuda.dev-id", err))
		case s.Code() == codes.PermissionDenied, s.Code() == codes.AlreadyExists, s.Code() == codes.FailedPrecondition:
			return nil, backoff.Permanent(errors.New(s.Message()))
		case s.Code() == codes.Unauthenticated:
			mustRegister = true
		case s.Code() == codes.ResourceExhausted:
			restartDelays(cmp.Or(client.RetryDelay(err), fullClusterDelay))
			fallthrough
		default:
			l.setDisconnected("not connected, and trying again: " + s.Message())
		}
		return nil, errDisconnected
	}, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(0))
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// registerAndLog registers the peer's key, and logs the progress of any proof of work.
func (l *Link) registerAndLog(ctx context.Context, role assayv1.Role) error {
	l.setDisconnected("registering the key")
	sometimes := rate.Sometimes{Interval: 5 * time.Second}
	registration, err := l.Register(ctx, role, func(progress pow.Progress) {
		sometimes.Do(func() { l.config.Logger.Info(progress.String()) })
	})
	if err == nil {
		l.config.Logger.Info("the key " + registration.String())
	}
	return err
}
