// Package badfield names the field of a request that a server refuses, in a form that programs can act on. The field
// travels as a google.rpc.BadRequest detail of an INVALID_ARGUMENT status.
package badfield

import (
	"fmt"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/wire/identity/secret"
)

// Errorf returns a gRPC error that says what is wrong with one field of a request. The field is a path such as
// optimizer.adam.lr. Tokens and invitations that the description quotes are hidden.
func Errorf(field, format string, args ...any) error {
	violation := &errdetails.BadRequest_FieldViolation{
		Field:       field,
		Description: secret.Redact(fmt.Sprintf(format, args...)),
	}
	plain := status.New(codes.InvalidArgument, field+": "+violation.GetDescription())
	detailed, err := plain.WithDetails(&errdetails.BadRequest{
		FieldViolations: []*errdetails.BadRequest_FieldViolation{violation},
	})
	if err != nil { // Protobuf refuses a description that is not UTF-8.
		return plain.Err()
	}
	return detailed.Err()
}

// Of returns the field that a gRPC error refuses, with the description of its fault. It returns nil if the error names
// no field.
func Of(err error) *errdetails.BadRequest_FieldViolation {
	for _, detail := range status.Convert(err).Details() {
		if request, ok := detail.(*errdetails.BadRequest); ok && len(request.GetFieldViolations()) > 0 {
			return request.GetFieldViolations()[0]
		}
	}
	return nil
}
