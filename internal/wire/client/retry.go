package client

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// retryPause is the least time that Do waits before it repeats a call.
	retryPause = 100 * time.Millisecond
	// failoverPatience is how long Do keeps trying a cluster that has answered before.
	failoverPatience = 30 * time.Second
	// firstPatience is how long Do keeps trying a cluster that has never answered, whose address is probably wrong.
	firstPatience = 3 * time.Second
)

// RetryDelay returns how long the server has told a call to wait because the call was over a limit. It returns 0 for
// any other error.
func RetryDelay(err error) time.Duration {
	return errorDetail[*errdetails.RetryInfo](err).GetRetryDelay().AsDuration()
}

// Patiently runs call, and repeats it after the server's delay whenever the server says that it is over a limit. It
// returns the error of the last call, even if ctx ends during a delay.
func Patiently(ctx context.Context, call func() error) (err error) {
	_, _ = backoff.Retry(ctx, func() (any, error) {
		err = call()
		if delay := RetryDelay(err); delay > 0 {
			return nil, &backoff.RetryAfterError{Duration: delay}
		}
		return nil, nil
	}, backoff.WithMaxElapsedTime(0))
	return err
}

// Do runs call on a connection that leads to the leader, and repeats it for as long as a failover or a rate limit may
// explain its error. A call that changes something must therefore carry a request id.
func (c *Cluster) Do(ctx context.Context, call func(conn grpc.ClientConnInterface) error) error {
	failingSince := time.Now()
	_, err := backoff.Retry(ctx, func() (any, error) {
		err := c.tryOnce(ctx, func(conn grpc.ClientConnInterface) error {
			began := time.Now()
			err := call(conn)
			if time.Since(began) > failoverPatience/2 {
				failingSince = time.Now() // A stream that has lasted so long was working until now.
			}
			return err
		})
		patience := firstPatience
		if c.wasReached() {
			patience = failoverPatience
		}
		delay := RetryDelay(err)
		switch {
		case status.Code(err) != codes.Unavailable && delay == 0, time.Since(failingSince) > patience:
			return nil, backoff.Permanent(err) // This is nil if the call has succeeded.
		case delay > retryPause:
			return nil, &backoff.RetryAfterError{Duration: delay}
		}
		return nil, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(retryPause)), backoff.WithMaxElapsedTime(0))
	if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return ctx.Err() // Retry returns the context's cause, but callers test for context.Canceled.
	}
	return err
}

// tryOnce runs call on the connection on which the last call went through, or else on a newly found route to the
// leader. If the cluster is unavailable on that connection, the next call looks for the leader again.
func (c *Cluster) tryOnce(ctx context.Context, call func(conn grpc.ClientConnInterface) error) (err error) {
	c.mu.Lock()
	conn := c.preferred
	c.mu.Unlock()
	if conn == nil {
		var route Route
		route, err = c.FindLeader(ctx)
		conn = route.Conn
	}
	if err == nil {
		err = call(conn)
	}
	if status.Code(err) == codes.Unavailable {
		conn = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.preferred = conn
	return err
}

// Call makes a unary call to the cluster, and repeats it as Cluster.Do does. newClient is the constructor of a
// generated client, such as NewJobServiceClient, and method is a method expression of that client, such as
// JobServiceClient.GetJob.
func Call[C, Request, Response any](
	ctx context.Context, c *Cluster, newClient func(grpc.ClientConnInterface) C,
	method func(C, context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (response Response, err error) {
	err = c.Do(ctx, func(conn grpc.ClientConnInterface) (err error) {
		response, err = method(newClient(conn), ctx, request)
		return err
	})
	return response, err
}
