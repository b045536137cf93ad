package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/identity/pki"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	probeTimeout = 2 * time.Second
	retryPause   = 100 * time.Millisecond
	// Do gives up on a cluster that has answered before after failoverPatience, and on
	// one that never has, which is likelier a wrong address, after firstPatience.
	failoverPatience = 30 * time.Second
	firstPatience    = 3 * time.Second
)

// A Cluster is the coordinators that a client was given or has since learned of. It
// is safe for concurrent use.
type Cluster struct {
	given       []string
	credentials Credentials

	mu      sync.Mutex
	id      string // as the given coordinators tell it
	conns   map[string]*grpc.ClientConn
	route   *grpc.ClientConn // where calls last went through
	reached bool
}

// New returns the cluster that has coordinators at these addresses.
func New(addrs []string, credentials Credentials) (*Cluster, error) {
	if len(addrs) == 0 {
		return nil, errors.New("no coordinator is given")
	}
	c := &Cluster{credentials: credentials, conns: map[string]*grpc.ClientConn{}}
	for _, addr := range addrs {
		addr = strings.TrimSpace(addr)
		c.given = append(c.given, addr)
		if _, err := c.conn(addr); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

// Close closes all connections.
func (c *Cluster) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_ = conn.Close() // fails only if closed already
	}
}

func (c *Cluster) conn(addr string) (*grpc.ClientConn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conns[addr] == nil {
		conn, err := Dial(addr, c.credentials)
		if err != nil {
			return nil, err
		}
		c.conns[addr] = conn
	}
	return c.conns[addr], nil
}

// A Route is a way to the leader.
type Route struct {
	Conn   *grpc.ClientConn // to the leader itself, or to a coordinator that forwards
	Leader string
	// Coordinators is all their addresses, as the one at the end of Conn has them.
	Coordinators []string
}

// FindLeader asks every coordinator at once. It prefers the leader's own answer, so
// that tensors take no detour, and falls back on one that can forward.
func (c *Cluster) FindLeader(ctx context.Context) (Route, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	var probes sync.WaitGroup
	defer probes.Wait()
	defer cancel()

	type reply struct {
		addr string
		conn *grpc.ClientConn
		err  error
		*assayv1.FindLeaderResponse
	}
	replies, asked := make(chan reply), map[string]bool{}
	ask := func(addrs []string) {
		for _, addr := range addrs {
			if conn, err := c.conn(addr); err == nil && !asked[addr] {
				asked[addr] = true
				probes.Go(func() {
					answer, err := assayv1.NewClusterServiceClient(conn).FindLeader(ctx, &assayv1.FindLeaderRequest{})
					select {
					case replies <- reply{addr, conn, err, answer}:
					case <-ctx.Done():
					}
				})
			}
		}
	}
	c.mu.Lock()
	known := slices.Sorted(maps.Keys(c.conns))
	c.mu.Unlock()
	ask(known)

	var detour Route
	var err error
	failures := map[string]error{}
	for answered := 0; answered < len(asked) && ctx.Err() == nil; answered++ {
		var r reply
		select {
		case r = <-replies:
		case <-ctx.Done():
		}
		if failures[r.addr] = r.err; r.FindLeaderResponse == nil || !c.recognize(r.addr, r.GetClusterId()) {
			continue
		}
		ask(r.GetCoordinators())
		if r.GetLeader() == r.addr {
			return Route{r.conn, r.addr, r.GetCoordinators()}, nil
		} else if r.GetLeader() != "" {
			detour = Route{r.conn, r.GetLeader(), r.GetCoordinators()}
		}
		err = fmt.Errorf("the cluster has no leader; a majority of %s must be up", strings.Join(r.GetCoordinators(), ", "))
	}
	if detour.Conn != nil {
		return detour, nil
	} else if err == nil {
		return Route{}, c.explain(known, failures)
	}
	return Route{}, status.Error(codes.Unavailable, err.Error())
}

// explain says why no coordinator has answered. gRPC gives a handshake's error only as text.
func (c *Cluster) explain(addrs []string, failures map[string]error) error {
	message, strangers := "no coordinator answers at "+strings.Join(addrs, " or "), 0
	why := ""
	for _, addr := range addrs {
		s := status.Convert(failures[addr])
		_, handshake, failed := strings.Cut(strings.TrimSuffix(s.Message(), `"`), "authentication handshake failed: ")
		switch {
		case strings.Contains(handshake, pki.ErrWrongAuthority.Error()):
			strangers++
			why = fmt.Sprintf("%s is refused: %s; check the join string", addr, handshake)
		case why != "":
		case failed:
			why = fmt.Sprintf("TLS fails with %s: %s", addr, handshake)
		case s.Code() == codes.ResourceExhausted:
			why = s.Message()
		case c.credentials.TLS == nil && strings.Contains(s.Message(), "server preface"):
			why = addr + " hangs up, and may want TLS; give its join string to --join, or run assay login"
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if strangers == len(addrs) && !c.reached { // a cluster that was there before may be back
		return status.Error(codes.FailedPrecondition, why)
	}
	return status.Error(codes.Unavailable, strings.TrimSuffix(message+": "+why, ": "))
}

// RetryDelay returns how long a call that was over a limit has been told to wait, or 0.
func RetryDelay(err error) time.Duration {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration()
		}
	}
	return 0
}

// recognize reports whether an answer is from this cluster. An address that was only
// learned may lead to another one, as it does from the far end of a tunnel.
func (c *Cluster) recognize(addr, id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.given, addr) {
		c.id, c.reached = cmp.Or(id, c.id), true
		return true
	}
	return id == c.id && id != ""
}

// Do runs call, and runs it again for as long as a failover or a rate limit may explain its error.
// A call that changes something must carry a request id.
func (c *Cluster) Do(ctx context.Context, call func(conn grpc.ClientConnInterface) error) error {
	for since := time.Now(); ; {
		c.mu.Lock()
		conn := c.route
		c.mu.Unlock()
		var err error
		if conn == nil {
			var route Route
			route, err = c.FindLeader(ctx)
			conn = route.Conn
		}
		if err == nil {
			began := time.Now()
			if err = call(conn); time.Since(began) > failoverPatience/2 {
				since = time.Now() // a stream that lasted so long was working
			}
		}
		unavailable, patience := status.Code(err) == codes.Unavailable, firstPatience
		c.mu.Lock()
		if c.route = conn; unavailable {
			c.route = nil
		}
		if c.reached {
			patience = failoverPatience
		}
		c.mu.Unlock()
		if !unavailable && RetryDelay(err) == 0 || time.Since(since) > patience {
			return err
		}
		if err := wait.For(ctx, max(retryPause, RetryDelay(err))); err != nil {
			return err
		}
	}
}

// Call makes a unary call through Do. method is a method expression of a generated
// client, and service that client's constructor.
func Call[C, Request, Response any](ctx context.Context, c *Cluster, service func(grpc.ClientConnInterface) C,
	method func(C, context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (response Response, err error) {
	err = c.Do(ctx, func(conn grpc.ClientConnInterface) (err error) {
		response, err = method(service(conn), ctx, request)
		return err
	})
	return response, err
}
