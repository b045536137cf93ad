package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pow"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Attend has one conversation with the leader after another, and registers the key when it must. It returns
// nil when ctx ends, and an error if it is turned away for good.
func (l *Link) Attend(ctx context.Context, role assayv1.Role, converse func(context.Context, client.Route) error) error {
	// The first retries are quick, since a failover holds up every job.
	const leastWait, mostWait, fullWait = 50 * time.Millisecond, 500 * time.Millisecond, 5 * time.Second
	// An invitation is used even by a key that is registered, since it lifts limits.
	register := l.invited()
	for delay := leastWait; ; delay = min(delay+delay/8, mostWait) {
		route, err := l.Cluster.FindLeader(ctx)
		if err == nil && register {
			err = l.register(ctx, role)
			register = err != nil
		}
		if err == nil {
			l.remember(route.Coordinators)
			began := time.Now()
			if err = converse(ctx, route); time.Since(began) > mostWait {
				delay = leastWait
			}
		}
		switch s := status.Convert(err); {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, gpu.ErrDevice):
			return fmt.Errorf("%w; start again, or leave that card out of --cuda.dev-id", err)
		case s.Code() == codes.PermissionDenied, s.Code() == codes.AlreadyExists, s.Code() == codes.FailedPrecondition:
			return errors.New(s.Message())
		case s.Code() == codes.Unauthenticated:
			register = true
		case s.Code() == codes.ResourceExhausted:
			delay = cmp.Or(client.RetryDelay(err), fullWait)
			fallthrough
		default:
			l.say("not connected, and trying again: "+s.Message(), client.Route{}, notConnected)
		}
		_ = wait.For(ctx, delay/2+rand.N(delay)) // the next turn sees ctx end
	}
}

func (l *Link) register(ctx context.Context, role assayv1.Role) error {
	l.say("registering the key", client.Route{}, notConnected)
	sometimes := rate.Sometimes{Interval: 5 * time.Second}
	done, err := l.Register(ctx, role, func(progress pow.Progress) { sometimes.Do(func() { l.config.Logger.Info(progress.String()) }) })
	if err == nil {
		l.config.Logger.Info("the key " + done.String())
	}
	return err
}
