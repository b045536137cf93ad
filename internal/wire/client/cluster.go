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

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// probeTimeout is how long FindLeader waits for the coordinators to answer.
const probeTimeout = 2 * time.Second

// A Cluster is a client's connections to the coordinators that it was given or has since learned of. It is safe for
// concurrent use.
type Cluster struct {
	given       []string // the addresses that New was given
	credentials Credentials

	mu        sync.Mutex
	id        string               // the cluster's id, as the coordinators at the given addresses report it
	endpoints map[string]*endpoint // by address
	preferred *grpc.ClientConn     // the connection on which the last call went through, or nil
	reached   bool                 // whether a coordinator at a given address has ever answered
}

// An endpoint is the connection to one coordinator's address.
type endpoint struct {
	conn       *grpc.ClientConn
	handshakes handshakeLog
}

// New returns a client of the cluster that has coordinators at these addresses. It connects on first use.
func New(addrs []string, credentials Credentials) (*Cluster, error) {
	if len(addrs) == 0 {
		return nil, errors.New("no coordinator is given")
	}
	c := &Cluster{credentials: credentials, endpoints: map[string]*endpoint{}}
	for _, addr := range addrs {
		addr = strings.TrimSpace(addr)
		c.given = append(c.given, addr)
		if _, err := c.endpoint(addr); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

// Close closes the connections to all coordinators.
func (c *Cluster) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.endpoints {
		_ = e.conn.Close() // Close fails only if the connection is closed already.
	}
}

// endpoint returns the connection to a coordinator's address. It adds the address to the cluster if it is new.
func (c *Cluster) endpoint(addr string) (_ *endpoint, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.endpoints[addr] == nil {
		e := new(endpoint)
		e.conn, err = dial(addr, c.credentials, &e.handshakes)
		if err != nil {
			return nil, err
		}
		c.endpoints[addr] = e
	}
	return c.endpoints[addr], nil
}

// A Route is a way to reach the leader.
type Route struct {
	// Conn leads to the leader itself, or to a coordinator that forwards calls to the leader.
	Conn *grpc.ClientConn
	// Leader is the leader's address.
	Leader string
	// Coordinators has the addresses of all coordinators, as the coordinator at the other end of Conn knows them.
	Coordinators []string
}

// A probe is the outcome of asking one coordinator which coordinator leads.
type probe struct {
	addr     string
	endpoint *endpoint
	answer   *assayv1.FindLeaderResponse
	err      error
}

// FindLeader asks all known coordinators at once which of them leads, and returns a route to the leader. It prefers a
// direct connection, so that tensors take no detour, and falls back on a coordinator that can forward calls.
func (c *Cluster) FindLeader(ctx context.Context) (Route, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	var probing sync.WaitGroup
	defer probing.Wait()
	defer cancel()

	probes, asked := make(chan probe), map[string]bool{}
	ask := func(addrs []string) {
		for _, addr := range addrs {
			e, err := c.endpoint(addr)
			if err != nil || asked[addr] {
				continue
			}
			asked[addr] = true
			probing.Go(func() {
				answer, err := assayv1.NewClusterServiceClient(e.conn).FindLeader(ctx, &assayv1.FindLeaderRequest{})
				select {
				case probes <- probe{addr: addr, endpoint: e, answer: answer, err: err}:
				case <-ctx.Done():
				}
			})
		}
	}
	c.mu.Lock()
	known := slices.Sorted(maps.Keys(c.endpoints))
	c.mu.Unlock()
	ask(known)

	var (
		detour   Route
		noLeader string // the error's message, if a coordinator of this cluster has answered
		failures = map[string]probe{}
	)
	for answered := 0; answered < len(asked) && ctx.Err() == nil; answered++ {
		var p probe
		select {
		case p = <-probes:
		case <-ctx.Done():
			continue
		}
		if p.err != nil {
			failures[p.addr] = p
			continue
		} else if !c.recognize(p.addr, p.answer.GetClusterId()) {
			continue
		}
		route := Route{Conn: p.endpoint.conn, Leader: p.answer.GetLeader(), Coordinators: p.answer.GetCoordinators()}
		ask(route.Coordinators)
		if route.Leader == p.addr {
			return route, nil
		} else if route.Leader != "" {
			detour = route
		}
		noLeader = fmt.Sprintf("the cluster has no leader; a majority of %s must be up",
			strings.Join(route.Coordinators, ", "))
	}
	switch {
	case detour.Conn != nil:
		return detour, nil
	case noLeader != "":
		return Route{}, status.Error(codes.Unavailable, noLeader)
	}
	return Route{}, c.unreachableError(known, failures)
}

// recognize reports whether an answer with this cluster id, from this address, comes from the client's own cluster. The
// addresses that the client was given are trusted, and their answers set the id. An address that was only learned may
// lead to another cluster, as it can when the client is at the far end of a tunnel.
func (c *Cluster) recognize(addr, id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.given, addr) {
		c.id, c.reached = cmp.Or(id, c.id), true
		return true
	}
	return id == c.id && id != ""
}

// wasReached reports whether a coordinator at one of the given addresses has ever answered the client.
func (c *Cluster) wasReached() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reached
}
