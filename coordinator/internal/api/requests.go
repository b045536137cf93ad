package api

import (
	"bytes"
	"context"
	"math"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
)

const (
	// maxPageSize is the most items on one page of a list.
	maxPageSize = 1000
	// hashesPerMessage is how many blob hashes one message of a stream carries.
	hashesPerMessage = 4096
)

// A request is a message that changes the cluster's state. Its request id makes it safe to send again.
type request interface {
	proto.Message
	GetRequestId() string
}

// requestKey returns the key under which a request's answer is stored. The key includes the caller's name, so that
// the request ids of different callers cannot collide.
func requestKey(ctx context.Context, r request) string {
	return gate.CallerOf(ctx).Name() + "/" + r.GetRequestId()
}

// requestDigest returns the hash of a request's type and fields. It tells a retry from a new request with an old id.
func requestDigest(r request) ([]byte, error) {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(r)
	return blob.Sum(append(encoded, proto.MessageName(r)...)).Bytes(), err
}

// applyOnce commits the command that carries out a request, and returns the command's subject, such as a new job's
// id. If the request has taken effect before, nothing changes and the first subject is returned.
func applyOnce(ctx context.Context, r request, c *replicapb.Command) (subject string, err error) {
	const maxRequestIDBytes = 128
	if len(r.GetRequestId()) > maxRequestIDBytes {
		return "", invalid("request_id", "is over %d bytes", maxRequestIDBytes)
	}
	c.Account, c.RequestId = gate.CallerOf(ctx).Account, requestKey(ctx, r)
	c.RequestDigest, err = requestDigest(r)
	if err != nil {
		return "", err
	}
	return leaderOf(ctx).Apply(c)
}

// transferOnce commits a command that moves money, as applyOnce does, and returns the amount in piconero.
func transferOnce(ctx context.Context, r request, c *replicapb.Command) (uint64, error) {
	amount, err := applyOnce(ctx, r, c)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(amount, 10, 64)
}

// firstAnswer returns the stored answer to a request that has taken effect before, or nil for a new request. A retry
// must get that answer even if the request would be refused by now.
func firstAnswer(ctx context.Context, r request) (*replicapb.Answer, error) {
	var answer *replicapb.Answer
	err := leaderOf(ctx).Node.State.View(func(tx *state.Tx) { answer = tx.Answer(requestKey(ctx, r)) })
	if err != nil || answer == nil {
		return nil, err
	}
	digest, err := requestDigest(r)
	if err == nil && !bytes.Equal(digest, answer.GetRequestDigest()) {
		return nil, status.Error(codes.AlreadyExists, "request_id: it was used for another request")
	}
	return answer, err
}

// pageStart reads the page token of a list that runs from the newest item to the oldest. The page has the items whose
// numbers are below the result.
func pageStart(token string) (uint64, error) {
	if token == "" {
		return math.MaxUint64, nil
	}
	before, err := strconv.ParseUint(token, 10, 64)
	if err != nil {
		return 0, invalid("page_token", "is not from an earlier page")
	}
	return before, nil
}
