package app

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/secret"
)

// A MoneyRequest tracks the one RPC by which a command moves money. A cluster carries out each request id only once, so
// repeating the RPC with the same id is safe.
type MoneyRequest struct {
	// ID is the value for the request_id field of the RPC's message.
	ID string
	// uncertain is set while the cluster may have carried out the RPC although no reply has arrived.
	uncertain bool
}

// WithRequestID gives a command the flag --request-id, and fills the request's id before the command runs.
// If the command fails while the request's outcome is unknown, its error says so, and names the id.
func (a *App) WithRequestID(cmd *cobra.Command, request *MoneyRequest) *cobra.Command {
	const flag = "request-id"
	cmd.Flags().StringVar(&request.ID, flag, "", "an `id` under which the command takes effect only once, "+
		"however often it is run within 7 days (default a new one)")
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		typed := slices.Contains(a.Typed, flag)
		switch {
		case typed && request.ID == "":
			return usererr.Errorf("--request-id is empty")
		case !typed: // an id from a variable or a file would make every later command pass for a retry
			request.ID = rand.Text()
		}
		err := run(cmd, args)
		if err != nil && request.uncertain {
			return a.reportUnknownOutcome(request, err)
		}
		return err
	}
	return cmd
}

// Attempted takes the error of one attempt at the RPC, records whether the outcome is now uncertain, and returns the
// same error.
func (r *MoneyRequest) Attempted(err error) error {
	switch status.Code(err) {
	case codes.OK:
		r.uncertain = false
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied, codes.Unauthenticated,
		codes.FailedPrecondition, codes.ResourceExhausted, codes.Unimplemented:
		// This attempt was refused, which says nothing of an earlier one.
	default:
		r.uncertain = true
	}
	return err
}

// CallOnce is like client.Call, for an RPC that moves money. It records in request whether the outcome is uncertain.
// The message's request_id must be request.ID.
func CallOnce[C, Message, Response any](ctx context.Context, cluster *client.Cluster, request *MoneyRequest,
	service func(grpc.ClientConnInterface) C,
	method func(C, context.Context, Message, ...grpc.CallOption) (Response, error), message Message,
) (response Response, err error) {
	err = cluster.Do(ctx, func(conn grpc.ClientConnInterface) (err error) {
		response, err = method(service(conn), ctx, message)
		return request.Attempted(err)
	})
	return response, err
}

// reportUnknownOutcome returns the error for a request that may have taken effect. With --json it prints the id too.
func (a *App) reportUnknownOutcome(request *MoneyRequest, cause error) error {
	reason := status.Convert(cause).Message()
	if status.Code(cause) == codes.Canceled || errors.Is(cause, context.Canceled) {
		reason = "interrupted"
	}
	message := secret.Redact(fmt.Sprintf("%s; the outcome is unknown, since the cluster may have carried out the "+
		"request. A retry is safe only with --request-id %s", reason, request.ID))
	result := map[string]any{"error": message, "outcome_unknown": true, "request_id": request.ID}
	return errors.Join(errors.New(message), a.Report(result, func(*Table) {}))
}
