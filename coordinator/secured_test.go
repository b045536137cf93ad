package coordinator

import (
	"cmp"
	"context"
	"os"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/assay/assay/deploy/clusterfiles"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/pow"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// This file is the harness for clusters with TLS, and for those who call them.

// newSecuredCluster starts a cluster with TLS. Its proof of work is easy, and no test reaches its rate limit by chance.
func newSecuredCluster(t *testing.T, size int, adjust ...func(*Config)) *cluster {
	c := &cluster{t: t, addrs: reserve(t, size), files: t.TempDir()}
	b, err := clusterfiles.Init(clusterfiles.InitConfig{Dir: c.files, Hosts: c.addrs})
	jobtest.Check(t, err)
	token, err := os.ReadFile(b.AdminTokenFile)
	jobtest.Check(t, err)
	c.way, err = client.ParseJoin(b.Join)
	jobtest.Check(t, err)
	c.admin = c.bearer(string(token))
	return c.start(adjust)
}

func (c *cluster) nobody() client.Credentials {
	if c.files == "" {
		return client.Credentials{}
	}
	return client.Credentials{TLS: pki.Client(c.way.Authority, nil)}
}

func (c *cluster) bearer(token string) client.Credentials {
	credentials := c.nobody()
	var err error
	credentials.Token, err = secret.Parse(secret.Token, token)
	jobtest.Check(c.t, err)
	return credentials
}

// ask calls an RPC and returns the reply. It fails the test if the call fails.
func ask[C, Request, Response any](t *testing.T, c *client.Cluster, service func(grpc.ClientConnInterface) C,
	method func(C, context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) Response {
	t.Helper()
	response, err := client.Call(t.Context(), c, service, method, request)
	jobtest.Check(t, err)
	return response
}

// An owner is a client that is signed in to an account which is not an admin's.
type owner struct {
	*client.Cluster
	credentials client.Credentials
}

func (c *cluster) as(credentials client.Credentials) owner {
	cluster, err := client.New(c.addrs, credentials)
	jobtest.Check(c.t, err)
	c.t.Cleanup(cluster.Close)
	return owner{cluster, credentials}
}

func (c *cluster) account(name string) owner {
	made := ask(c.t, c.Cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.CreateAccount,
		&assayv1.CreateAccountRequest{Name: name})
	return c.as(c.bearer(made.GetSecret()))
}

func (c *cluster) invite(kind assayv1.InvitationKind) *assayv1.CreateInvitationResponse {
	return ask(c.t, c.Cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.CreateInvitation,
		&assayv1.CreateInvitationRequest{Kind: kind})
}

// A key is a peer's key, with a connection that has been authenticated by that key.
type key struct {
	*identity.Key
	t    *testing.T
	conn *grpc.ClientConn
}

func (c *cluster) keyCredentials(k *identity.Key) client.Credentials {
	credentials := client.Credentials{Key: k.Public()}
	if c.files != "" {
		certificate, err := k.Certificate()
		jobtest.Check(c.t, err)
		credentials.TLS = pki.Client(c.way.Authority, certificate)
	}
	return credentials
}

func (c *cluster) newKey() *key {
	k := identity.NewKey()
	return &key{k, c.t, c.dialAs(0, c.keyCredentials(k))}
}

func (k *key) challenge() (*assayv1.GetChallengeResponse, error) {
	return assayv1.NewRegistrationServiceClient(k.conn).GetChallenge(k.t.Context(),
		&assayv1.GetChallengeRequest{Role: assayv1.Role_ROLE_WORKER})
}

func (k *key) solve(c *assayv1.GetChallengeResponse) *assayv1.ProofOfWork {
	solver := pow.Solver{Threads: 1, UpdateInterval: 1 << 20, Report: func(pow.Progress) {}}
	p, _, _ := solver.Solve(k.t.Context(), func() (pow.Puzzle, error) { // it fails only as the test ends
		return pow.NewPuzzle(c.GetChallenge(), k.Public(), c.GetDifficulty()), nil
	})
	return &assayv1.ProofOfWork{Challenge: p.Challenge, Nonce: p.Nonce, Digest: p.Digest}
}

func (k *key) prove() *assayv1.ProofOfWork {
	k.t.Helper()
	c, err := k.challenge()
	jobtest.Check(k.t, err)
	return k.solve(c)
}

func (k *key) register(proof *assayv1.ProofOfWork) error {
	_, err := assayv1.NewRegistrationServiceClient(k.conn).Register(k.t.Context(), &assayv1.RegisterRequest{
		Role:       assayv1.Role_ROLE_WORKER,
		Credential: &assayv1.RegisterRequest_Proof{Proof: cmp.Or(proof, new(assayv1.ProofOfWork))},
	})
	return err
}

func (k *key) registered() *key {
	k.t.Helper()
	jobtest.Check(k.t, k.register(k.prove()))
	return k
}

// An opaque message can receive any reply, because protobuf keeps the fields that it does not know.
type opaque = emptypb.Empty
