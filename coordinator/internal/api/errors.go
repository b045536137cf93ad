package api

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/s3"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/wire/badfield"
	"github.com/assay/assay/internal/wire/identity/secret"
)

// errorCodes gives the gRPC code of each kind of error that the packages below this one return.
var errorCodes = []struct {
	kind error
	code codes.Code
}{
	{context.Canceled, codes.Canceled},
	{context.DeadlineExceeded, codes.DeadlineExceeded},
	{raftgroup.ErrNotLeader, codes.Unavailable},
	{blobs.ErrNoMajority, codes.Unavailable},
	{state.ErrNotFound, codes.NotFound},
	{state.ErrConflict, codes.AlreadyExists},
	{state.ErrLimit, codes.ResourceExhausted},
	{state.ErrDenied, codes.PermissionDenied},
	{state.ErrNotYet, codes.FailedPrecondition},
	{replica.ErrRefused, codes.FailedPrecondition},
	{s3.ErrUnavailable, codes.Unavailable},
	{blob.ErrMissing, codes.NotFound},
}

// invalid returns the error for a bad field of a request. The caller gets it with the code InvalidArgument,
// and with a google.rpc.BadRequest detail that names the field.
func invalid(field, format string, args ...any) error {
	return &jobspec.Error{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// toStatus turns a handler's error into a gRPC status, and hides any secret that the error quotes from the request.
func toStatus(err error) error {
	s := status.Convert(withCode(err))
	if message := secret.Redact(s.Message()); message != s.Message() {
		return status.Error(s.Code(), message)
	}
	return s.Err()
}

// withCode gives an error the gRPC code of its kind, unless it has a code already. An unknown kind gets Internal.
func withCode(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	if bad, ok := errors.AsType[*jobspec.Error](err); ok {
		return badfield.Errorf(bad.Field, "%s", bad.Problem)
	}
	if _, tooLarge := errors.AsType[*memory.TooLargeError](err); tooLarge {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	for _, c := range errorCodes {
		if errors.Is(err, c.kind) {
			return status.Error(c.code, err.Error())
		}
	}
	return status.Error(codes.Internal, err.Error())
}
