// Package dashboard serves a coordinator's web page, and the owner's API as JSON over HTTP.
//
// It is a client of the gRPC services, with its visitor's token and no other. So it has their permissions and
// limits, and follows the leader as they do. It must never read the state or a blob in any other way. What the
// command line does on a user's machine, reading an upload or running a model, it does here within bounds.
package dashboard

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/limit"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/node/web"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Config describes a dashboard.
type Config struct {
	// Conn is from gate.Inside.
	Conn  *grpc.ClientConn
	Guard web.Guard
	// Secured means that the cluster asks for tokens.
	Secured bool
	// Join returns the cluster's join string, or without one, "".
	Join func() string
	// Unready says why the coordinator can serve no call, or is empty.
	Unready func() string
}

type server struct {
	Config
	engine  *kernel.Engine // of one thread, which leaves the rest to the rounds and to Raft
	chores  limit.Count    // by account
	reading *semaphore.Weighted
	running *semaphore.Weighted
	last    *trained // guarded by running
}

// services are the owner's. The others take a peer's key, which HTTP does not carry.
var services = []protoreflect.FullName{
	"assay.v1.AccountService", "assay.v1.BlobService", "assay.v1.ClusterService", "assay.v1.DatasetService",
	"assay.v1.JobService", "assay.v1.LedgerService", "assay.v1.ModelService", "assay.v1.WalletService",
}

// New returns the handler of all its routes.
func New(c Config) (http.Handler, error) {
	engine, err := kernel.Detect(1)
	s, mux := &server{Config: c, engine: engine, reading: semaphore.NewWeighted(1), running: semaphore.NewWeighted(1)}, http.NewServeMux()
	web.Page(mux, "cluster")
	web.Health(mux, c.Unready)
	web.Calls(mux, func(m protoreflect.MethodDescriptor) bool { return slices.Contains(services, m.Parent().FullName()) },
		func(r *http.Request) (context.Context, grpc.ClientConnInterface, error) {
			return visit(r, authorization(r)), c.Conn, nil
		})
	for pattern, route := range map[string]web.Route{
		"GET /api/session":                s.session,
		"POST /api/session":               s.signIn,
		"DELETE /api/session":             s.signOut,
		"GET /api/wallet/deposit.png":     s.depositCode,
		"PUT /api/datasets/{name}":        s.chore(s.addDataset),
		"PUT /api/models/{name}":          s.chore(s.addModel),
		"GET /api/previews/{hash}":        s.chore(s.preview),
		"GET /api/jobs/{id}/files/{name}": s.chore(s.download),
		"POST /api/jobs/{id}/test":        s.chore(s.test),
		"POST /api/jobs/{id}/predict":     s.chore(s.predict),
	} {
		mux.Handle(pattern, route)
	}
	return c.Guard.Wrap(mux), err
}

// visit returns the context of the calls that a request leads to.
func visit(r *http.Request, authorization string) context.Context {
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // the server has made it of one
	return gate.Visiting(r.Context(), limit.Subnet(net.TCPAddrFromAddrPort(from)), authorization)
}

func (s *server) account(ctx context.Context) (*assayv1.Account, error) {
	reply, err := assayv1.NewAccountServiceClient(s.Conn).GetAccount(ctx, &assayv1.GetAccountRequest{})
	return reply.GetAccount(), err
}

// chore is for a route that takes the coordinator's memory, disk or time. It needs an account, and few run at once.
func (s *server) chore(do func(context.Context, http.ResponseWriter, *http.Request) (any, error)) web.Route {
	const mostEach, mostInAll = 3, 12
	return func(w http.ResponseWriter, r *http.Request) (any, error) {
		ctx := visit(r, authorization(r))
		account, err := s.account(ctx)
		if err != nil {
			return nil, err
		}
		done, ok := s.chores.Take(account.GetName(), mostEach)
		if ok {
			defer done()
		}
		if !ok || s.chores.Total() > mostInAll {
			return nil, status.Error(codes.ResourceExhausted, "too many uploads, downloads and tests are under way; try again in a moment")
		}
		return do(ctx, w, r)
	}
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}
