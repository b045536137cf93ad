// Package dashboard serves a coordinator's web page, and the job owners' API as JSON over HTTP.
//
// The dashboard is a client of the gRPC services, and calls them only with its visitor's token. It therefore has the
// same permissions and limits as any client, and follows the leader in the same way. It must never read the state or a
// blob by any other route. It also does some work that the command line does on a user's machine, such as reading an
// upload or running a model, but within limits of size and time, and in the children of package inference.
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
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/node/web"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Config describes a dashboard.
type Config struct {
	// Conn is the in-process connection to this coordinator's gRPC services, from gate.Inside.
	Conn  *grpc.ClientConn
	Guard web.Guard
	// Memory is the coordinator's budget, against which models, previews and uploads are counted.
	Memory *memory.Budget
	// Bases is the coordinator's cache of bases, from which the children that run models map them.
	Bases *basecache.Cache
	// TempDir is for the files of those children. The coordinator empties it at each start.
	TempDir string
	// Secured is set if the cluster requires tokens.
	Secured bool
	// Join returns the cluster's join string, or "" if the cluster has none.
	Join func() string
	// Unready returns the reason why the coordinator cannot serve calls, or "" if it can.
	Unready func() string
}

// A server handles the dashboard's own routes, which are those that do more than forward one gRPC call.
type server struct {
	Config
	engine     *kernel.Engine      // engine has one thread, which leaves the other cores to the rounds and to Raft.
	heavyCalls limit.Count         // heavyCalls counts each account's uploads, downloads and tests under way.
	reading    *semaphore.Weighted // reading is held while an upload is parsed.
	models     *modelPool
}

// services lists the gRPC services that are offered as JSON. The peers' services are left out, because they identify a
// caller by its key, which HTTP does not carry.
var services = []protoreflect.FullName{
	"assay.v1.AccountService", "assay.v1.BlobService", "assay.v1.ClusterService", "assay.v1.DatasetService",
	"assay.v1.JobService", "assay.v1.LedgerService", "assay.v1.ModelService", "assay.v1.WalletService",
	"assay.v1.MachineService", "assay.v1.TermsService",
}

// New returns the handler for all the dashboard's routes. It keeps no model loaded once ctx has ended.
func New(ctx context.Context, c Config) (http.Handler, error) {
	engine, err := kernel.Detect(1)
	s := &server{Config: c, engine: engine, reading: semaphore.NewWeighted(1), models: newModelPool(ctx)}
	mux := http.NewServeMux()
	web.Page(mux, "cluster")
	web.Health(mux, c.Unready)
	isOffered := func(m protoreflect.MethodDescriptor) bool { return slices.Contains(services, m.Parent().FullName()) }
	web.Calls(mux, isOffered, func(r *http.Request) (context.Context, grpc.ClientConnInterface, error) {
		return visit(r, authorization(r)), c.Conn, nil
	})
	for pattern, route := range map[string]web.Route{
		"GET /api/session":                s.session,
		"POST /api/session":               s.signIn,
		"DELETE /api/session":             s.signOut,
		"GET /api/settings":               settings,
		"GET /api/wallet/deposit.png":     s.depositCode,
		"PUT /api/datasets/{name}":        s.heavy(s.addDataset),
		"PUT /api/models/{name}":          s.heavy(s.addModel),
		"GET /api/previews/{hash}":        s.heavy(s.preview),
		"GET /api/jobs/{id}/files/{name}": s.heavy(s.download),
		"POST /api/jobs/{id}/test":        s.heavy(s.test),
		"POST /api/jobs/{id}/eval":        s.heavy(s.eval),
		"POST /api/jobs/{id}/predict":     s.heavy(s.predict),
		"POST /api/jobs/{id}/chat":        s.heavy(s.chat),
	} {
		mux.Handle(pattern, route)
	}
	return c.Guard.Wrap(mux), err
}

// visit returns the context for the gRPC calls that are made on behalf of an HTTP request. The context carries the
// visitor's subnet and the given Authorization header.
func visit(r *http.Request, authorization string) context.Context {
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // net/http always sets RemoteAddr to IP:PORT.
	return gate.Visiting(r.Context(), limit.Subnet(net.TCPAddrFromAddrPort(from)), authorization)
}

func (s *server) account(ctx context.Context) (*assayv1.Account, error) {
	reply, err := assayv1.NewAccountServiceClient(s.Conn).GetAccount(ctx, &assayv1.GetAccountRequest{})
	return reply.GetAccount(), err
}

// heavy wraps a route that takes much of the coordinator's memory, disk or time. The returned route requires an
// account, and limits how many such requests run at once, both for each account and in total.
func (s *server) heavy(do func(context.Context, http.ResponseWriter, *http.Request) (any, error)) web.Route {
	const maxPerAccount, maxTotal = 3, 12
	return func(w http.ResponseWriter, r *http.Request) (any, error) {
		ctx := visit(r, authorization(r))
		account, err := s.account(ctx)
		if err != nil {
			return nil, err
		}
		done, ok := s.heavyCalls.Take(account.GetName(), maxPerAccount)
		if ok {
			defer done()
		}
		if !ok || s.heavyCalls.Total() > maxTotal {
			return nil, status.Error(codes.ResourceExhausted,
				"too many uploads, downloads and tests are under way; try again in a moment")
		}
		return do(context.WithValue(ctx, accountKey{}, account), w, r)
	}
}
