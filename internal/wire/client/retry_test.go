package client

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

// overLimit returns the error with which a server tells a caller to wait.
func overLimit(t *testing.T, delay time.Duration) error {
	info := &errdetails.RetryInfo{RetryDelay: durationpb.New(delay)}
	s, err := status.New(codes.ResourceExhausted, "too many calls").WithDetails(info)
	if err != nil {
		t.Fatal(err)
	}
	return s.Err()
}

// routedCluster returns a cluster that has a route to its leader, so that Do dials nothing.
func routedCluster(reached bool) *Cluster {
	return &Cluster{preferred: new(grpc.ClientConn), reached: reached}
}

func TestDoWaitsAsItIsToldUntilItsPatienceEnds(t *testing.T) {
	for _, c := range []struct {
		reached     bool
		delay, want time.Duration
	}{
		{reached: false, delay: time.Millisecond, want: firstPatience + retryPause},
		{reached: false, delay: time.Second, want: firstPatience + time.Second},
		{reached: true, delay: time.Second, want: failoverPatience + time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			refusal, began := overLimit(t, c.delay), time.Now()
			err := routedCluster(c.reached).Do(t.Context(), func(grpc.ClientConnInterface) error { return refusal })
			if took := time.Since(began); !errors.Is(err, refusal) || took != c.want {
				t.Errorf("%+v: got %v after %v", c, err, took)
			}
		})
	}
}

func TestDoDoesNotRepeatACallThatIsRefused(t *testing.T) {
	calls := 0
	err := routedCluster(true).Do(t.Context(), func(grpc.ClientConnInterface) error {
		calls++
		return status.Error(codes.NotFound, "no such job")
	})
	if s := status.Convert(err); calls != 1 || s.Code() != codes.NotFound || s.Message() != "no such job" {
		t.Errorf("got %v after %d calls", err, calls)
	}
}

func TestRetriesEndWithTheirContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errors.New("a signal arrived"))
	refusal := overLimit(t, time.Hour)
	err := routedCluster(true).Do(ctx, func(grpc.ClientConnInterface) error { return refusal })
	if !errors.Is(err, context.Canceled) {
		t.Errorf("Do returned %v", err)
	}
	if err := Patiently(ctx, func() error { return refusal }); !errors.Is(err, refusal) {
		t.Errorf("Patiently returned %v", err)
	}
}

func TestPatientlyWaitsForAsLongAsItIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		replies, began := []error{overLimit(t, time.Hour), overLimit(t, time.Hour), nil}, time.Now()
		err := Patiently(t.Context(), func() (err error) {
			err, replies = replies[0], replies[1:]
			return err
		})
		if took := time.Since(began); err != nil || took != 2*time.Hour {
			t.Errorf("got %v after %v", err, took)
		}
	})
}
