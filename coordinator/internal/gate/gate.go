// Package gate authenticates the callers of a coordinator, checks their permissions, and limits their calls.
//
// The coordinator that is called enforces the limits, before it reads a request. The coordinator that serves the call,
// which is nearly always the leader, checks the permission. So a token works as soon as it has been made, and stops
// working as soon as it has been revoked. The gate must never put a secret into an error.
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

// A Caller describes who has made a call.
type Caller struct {
	// Account and Token are set for a caller that has shown a token. Without TLS, Account is set and Token is not.
	Account string
	Admin   bool
	Token   *assayv1.Token
	// Key is set for a caller that has proved a key instead. Peer is that key's stored record, if it has one.
	Key  identity.PublicKey
	Peer *replicapb.Peer
	// Subnet is the block of addresses that the call came from. It is empty without TLS.
	Subnet string

	kind audience
}

// Name identifies the caller in logs and limits: by its account, or else by its key, or else by its subnet.
func (c Caller) Name() string {
	switch {
	case c.Account != "":
		return "account " + c.Account
	case c.Key != nil:
		return "key " + c.Key.ID()
	}
	return "subnet " + c.Subnet
}

// Sees reports whether the caller may know that a job exists. Only the job's owner and the admins may.
func (c Caller) Sees(job *replicapb.Job) bool {
	return job != nil && (c.Admin || state.Owner(job) == c.Account)
}

type callerKey struct{}

// CallerOf returns the caller of a call that Authorize has let through. It panics for a call that anyone may make,
// since such a caller is never identified.
func CallerOf(ctx context.Context) Caller { return ctx.Value(callerKey{}).(Caller) }

// A Gate authenticates, authorizes and limits the calls to one coordinator. It is safe for concurrent use.
type Gate struct {
	state *state.Store
	// secured is false without TLS. Then a key needs no registration, every caller without a key counts as the first
	// admin, and nothing is limited.
	secured bool
	limits  Limits
	rate    *limit.Rate // paces each caller
	open    limit.Count // counts each caller's open calls
}

// New returns a gate that looks tokens and keys up in the given state. secured says whether the cluster has TLS.
func New(s *state.Store, secured bool, limits Limits) *Gate {
	perSecond := limits.CallsPerSecond * readCost
	return &Gate{state: s, secured: secured, limits: limits, rate: limit.NewRate(perSecond, burstSeconds*perSecond)}
}

// Authorize identifies the caller of a gRPC call, and refuses the call unless the method's rule allows that kind of
// caller. It returns a context from which CallerOf reads the caller.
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

// refusal returns the error that tells a caller why it is not among those who may make a call.
func refusal(c Caller, allowed audience) error {
	switch kind := c.kind; {
	case allowed == 0:
		return status.Error(codes.PermissionDenied, "this call has no rule, so nobody may make it")
	case kind == bannedKeys:
		return status.Error(codes.PermissionDenied, state.Shutout(c.Peer))
	case allowed == coordinators:
		return status.Error(codes.PermissionDenied, "only this cluster's coordinators may make this call")
	case kind == newKeys && allowed&peers != 0:
		return status.Error(codes.Unauthenticated,
			"this key is not registered yet; a running worker registers it, and so does assay register")
	case kind == strangers && allowed&accounts != 0:
		return status.Error(codes.Unauthenticated, "this call needs a token; assay login stores one")
	case kind == strangers:
		return status.Error(codes.Unauthenticated,
			"this call needs a worker's or verifier's key, as the TLS client certificate")
	case allowed&accounts == 0:
		return status.Error(codes.PermissionDenied,
			"only a worker or verifier may make this call, with its own key and no token")
	case kind == owners:
		return status.Error(codes.PermissionDenied, "only an admin may make this call")
	}
	return status.Error(codes.PermissionDenied,
		"a worker's or verifier's key is not enough for this call; it needs an account's token")
}

// identify finds out who has made a call. It fails for a token that is not valid. A caller that shows neither a token
// nor a key is a stranger, which is no error.
func (g *Gate) identify(ctx context.Context) (c Caller, err error) {
	origin := originOf(ctx)
	c = Caller{Subnet: origin.Subnet, kind: strangers}
	if failure := g.state.View(func(tx *state.Tx) {
		switch {
		case g.secured && len(metadata.ValueFromIncomingContext(ctx, tokenHeader)) > 0:
			err = c.readToken(ctx, tx)
		case origin.Key != nil:
			c.Key, c.Peer, c.kind = origin.Key, tx.Peer(origin.Key.ID()), peers
			if g.secured && c.Peer.GetRegistered() == assayv1.Role_ROLE_UNSPECIFIED {
				c.kind = newKeys
			}
			if state.Shutout(c.Peer) != "" {
				c.kind = bannedKeys
			}
		case !g.secured:
			c.Account, c.Admin, c.kind = state.FirstAdmin, true, admins
		}
	}); failure != nil {
		return c, failure
	}
	return c, err
}

// readToken checks the bearer token of a call, and fills in the caller's account from it.
func (c *Caller) readToken(ctx context.Context, tx *state.Tx) error {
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
		return status.Error(codes.Unauthenticated,
			"the token is not one of this cluster's; check that all of it was copied")
	} else if why := state.Lapsed(record, time.Now()); why != "" {
		return status.Errorf(codes.Unauthenticated, "the token %s; log in with another, which an admin can make", why)
	}
	c.Token, c.Account, c.kind = record.GetToken(), record.GetToken().GetAccount(), owners
	c.Admin = tx.Account(c.Account).GetAdmin()
	if c.Admin {
		c.kind = admins
	}
	return nil
}
