package api

import (
	"bytes"
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobspec"
)

// These keep a request from putting much into the log.
const maxIDBytes, maxSpecBytes = 64, 16 << 10

// invalid returns the error for a field of a request.
func invalid(field, format string, args ...any) error {
	return &jobspec.Error{Field: field, Problem: fmt.Sprintf(format, args...)}
}

type request interface {
	proto.Message
	GetRequestId() string
}

// requestKey keeps each caller's request ids apart from all others'.
func requestKey(ctx context.Context, r request) string {
	return gate.CallerOf(ctx).Name() + "/" + r.GetRequestId()
}

// fetch returns the blobs that the caller holds. All others are missing.
func (l leading) fetch(ctx context.Context) dataset.Fetch {
	return l.Holdings.Fetch(ctx, gate.CallerOf(ctx))
}

// applyOnce commits the command that a request comes to, unless that request has been
// answered before.
func (l leading) applyOnce(ctx context.Context, r request, c *replicapb.Command) (subject string, err error) {
	const maxRequestID = 128
	if len(r.GetRequestId()) > maxRequestID {
		return "", invalid("request_id", "is over %d bytes", maxRequestID)
	}
	c.Account, c.RequestId = gate.CallerOf(ctx).Account, requestKey(ctx, r)
	if c.RequestDigest, err = digestOf(r); err != nil {
		return "", err
	}
	return l.Apply(c)
}

func digestOf(r request) ([]byte, error) {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(r)
	return blob.Sum(append(encoded, proto.MessageName(r)...)).Bytes(), err
}

// firstAnswer returns the answer to a request that has taken effect before, or nil. A retry must get that answer
// even if the request would be refused by now.
func (l leading) firstAnswer(ctx context.Context, r request) (*replicapb.Answer, error) {
	var answer *replicapb.Answer
	err := l.Node.State.View(func(tx *state.Tx) { answer = tx.Answer(requestKey(ctx, r)) })
	if err != nil || answer == nil {
		return nil, err
	}
	digest, err := digestOf(r)
	if err == nil && !bytes.Equal(digest, answer.GetRequestDigest()) {
		return nil, status.Error(codes.AlreadyExists, "request_id: it was used for another request")
	}
	return answer, err
}
