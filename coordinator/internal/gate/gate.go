// Package gate decides who is calling, whether they may make that call, and how often.
//
// Limits are kept by the coordinator that is called, before it reads a request. Permission is
// checked by the one that serves the call, which for nearly all is the leader: so a token works
// once it has been made, and stops once it has been revoked. The gate must never put a secret
// into an error.
package gate

import (
	"context"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/limit"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Caller is who has made a call.
type Caller struct {
	// Account and Token are set for one who has shown a token. Without TLS there is no Token.
	Account string
	Admin   bool
	Token   *assayv1.Token
	// Key is set for one who has proved a key instead, and Peer if that has a record.
	Key  identity.PublicKey
	Peer *replicapb.Peer
	// Subnet is empty without TLS.
	Subnet string

	kind audience
}

// Name tells the caller from all others, as far as that can be done.
func (c Caller) Name() string {
	switch {
	case c.Account != "":
		return "account " + c.Account
	case c.Key != nil:
		return "key " + c.Key.ID()
	}
	return "subnet " + c.Subnet
}

// Sees reports whether the caller may know of a job.
func (c Caller) Sees(job *replicapb.Job) bool {
	return job != nil && (c.Admin || state.Owner(job) == c.Account)
}

type callerKey struct{}

// CallerOf returns the caller of a call that Authorize has passed.
func CallerOf(ctx context.Context) Caller { return ctx.Value(callerKey{}).(Caller) }

// A Gate guards one coordinator. It is safe for concurrent use.
type Gate struct {
	state *state.Store
	// secured is false without TLS. Then a key needs no registration, all others are the first
	// admin, and nothing is limited.
	secured bool
	limits  Limits
	rate    *limit.Rate
	open    limit.Count
}

// New returns a gate that knows callers from this state.
func New(s *state.Store, secured bool, limits Limits) *Gate {
	perSecond := limits.CallsPerSecond * readCost
	return &Gate{state: s, secured: secured, limits: limits, rate: limit.NewRate(perSecond, burstSeconds*perSecond)}
}

// Authorize is the auth.AuthFunc of every call.
func (g *Gate) Authorize(ctx context.Context) (context.Context, error) {
	method, _ := grpc.Method(ctx)
	allowed := rules[method].audience
	if allowed == anyone || allowed == coordinators && connOrigin(ctx).Coordinator && !Forwarded(ctx) {
		return ctx, nil
	}
	c, err := g.identify(ctx)
	if err == nil && allowed&c.kind == 0 {
		err = refusal(c, allowed)
	}
	return context.WithValue(ctx, callerKey{}, c), err
}

func refusal(c Caller, allowed audience) error {
	switch kind := c.kind; {
	case allowed == 0:
		return status.Error(codes.PermissionDenied, "this call has no rule, so nobody may make it")
	case kind == outcasts:
		return status.Error(codes.PermissionDenied, state.Shutout(c.Peer))
	case allowed == coordinators:
		return status.Error(codes.PermissionDenied, "only this cluster's coordinators may make this call")
	case kind == newKeys && allowed&peers != 0:
		return status.Error(codes.Unauthenticated, "this key is not registered; assay register does that")
	case kind == strangers && allowed&accounts != 0:
		return status.Error(codes.Unauthenticated, "this call needs a token; assay login stores one")
	case kind == strangers:
		return status.Error(codes.Unauthenticated, "this call needs a worker's or verifier's key, as the TLS client certificate")
	case allowed&accounts == 0:
		return status.Error(codes.PermissionDenied, "only a worker or verifier may make this call, with its own key and no token")
	case kind == owners:
		return status.Error(codes.PermissionDenied, "only an admin may make this call")
	}
	return status.Error(codes.PermissionDenied, "a worker's or verifier's key is not enough for this call; it needs an account's token")
}

// identify fails for a credential that is no good. Showing none is no error.
func (g *Gate) identify(ctx context.Context) (c Caller, err error) {
	origin := originOf(ctx)
	c = Caller{Subnet: origin.Subnet, kind: strangers}
	if failure := g.state.View(func(tx *state.Tx) {
		switch {
		case g.secured && len(metadata.ValueFromIncomingContext(ctx, tokenHeader)) > 0:
			err = c.showToken(ctx, tx)
		case origin.Key != nil:
			c.Key, c.Peer, c.kind = origin.Key, tx.Peer(origin.Key.ID()), peers
			if g.secured && c.Peer.GetRegistered() == assayv1.Role_ROLE_UNSPECIFIED {
				c.kind = newKeys
			}
			if state.Shutout(c.Peer) != "" {
				c.kind = outcasts
			}
		case !g.secured:
			c.Account, c.Admin, c.kind = state.FirstAdmin, true, admins
		}
	}); failure != nil {
		return c, failure
	}
	return c, err
}

func (c *Caller) showToken(ctx context.Context, tx *state.Tx) error {
	text, err := auth.AuthFromMD(ctx, "bearer")
	if err != nil {
		return status.Error(codes.Unauthenticated, `the authorization header must be "Bearer TOKEN"`)
	}
	shown, err := secret.Parse(secret.Token, text)
	if err != nil {
		return status.Errorf(codes.Unauthenticated, "the token: %v", err)
	}
	record := tx.Secret(shown.ID)
	if record.GetToken() == nil || !shown.Matches(record.GetHash()) {
		return status.Error(codes.Unauthenticated, "the token is not one of this cluster's; check that all of it was copied")
	} else if why := state.Lapsed(record, time.Now()); why != "" {
		return status.Errorf(codes.Unauthenticated, "the token %s; log in with another, which an admin can make", why)
	}
	c.Token, c.Account, c.kind = record.GetToken(), record.GetToken().GetAccount(), owners
	if c.Admin = tx.Account(c.Account).GetAdmin(); c.Admin {
		c.kind = admins
	}
	return nil
}
