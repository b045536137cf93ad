package coordinator

import (
	"crypto/tls"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/deploy/clusterfiles"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestABadProofOfWorkIsRefused(t *testing.T) {
	c := newSecuredCluster(t, 1, func(c *Config) { c.Limits.Difficulty = 1 << 16 })
	k, other := c.newKey(), c.newKey()
	good := k.prove()
	altered := func(change func(*assayv1.ProofOfWork)) *assayv1.ProofOfWork {
		p := proto.CloneOf(good)
		change(p)
		return p
	}
	wantStatus(t, k.register(altered(func(p *assayv1.ProofOfWork) { p.Nonce, p.Digest = 0, make([]byte, 32) })),
		invalid, "proof: the digest is not what its nonce gives")
	wantStatus(t, k.register(altered(func(p *assayv1.ProofOfWork) { clear(p.GetChallenge()); clear(p.GetDigest()) })),
		codes.Aborted, "proof: the challenge is not from")
	wantStatus(t, k.register(altered(func(p *assayv1.ProofOfWork) { p.Challenge[10] = 0 })), codes.Aborted,
		"proof: the challenge is not from") // its difficulty
	wantStatus(t, k.register(nil), codes.Aborted, "proof: the challenge is not from")
	wantStatus(t, other.register(good), invalid, "proof: the proof was made for another key")
	wantStatus(t,
		other.register(other.solve(&assayv1.GetChallengeResponse{Challenge: good.GetChallenge(), Difficulty: 1 << 16})),
		invalid, "proof: the proof was made for another key")

	// Of three proofs that took no work, at least one is too weak, except for one time in 2^48.
	if !slices.ContainsFunc([]*key{c.newKey(), c.newKey(), c.newKey()}, func(lazy *key) bool {
		challenge, err := lazy.challenge()
		jobtest.Check(t, err)
		challenge.Difficulty = 1
		return strings.Contains(status.Convert(lazy.register(lazy.solve(challenge))).Message(),
			"does not meet the difficulty of 65536")
	}) {
		t.Error("proofs pass without work")
	}
	if c.record(&process{id: k.Public().ID()}) != nil {
		t.Error("a refused key has a record")
	}
	jobtest.Check(t, k.register(good))
	wantStatus(t, k.register(good), codes.AlreadyExists, "proof: it has been used before")
}

func TestAnExpiredProofOfWorkIsRefused(t *testing.T) {
	k := newSecuredCluster(t, 1, func(c *Config) { c.challengeLife = -time.Second }).newKey()
	wantStatus(t, k.register(k.prove()), codes.Aborted, "proof: the challenge expired at")
}

func TestProofsGetHarderInASurge(t *testing.T) {
	c := newSecuredCluster(t, 1)
	hoarder := c.newKey()
	hoarded := hoarder.prove()
	for range 20 {
		c.newKey().registered()
	}
	if challenge, err := hoarder.challenge(); err != nil || challenge.GetDifficulty() != 4*256 {
		t.Errorf("got %v, %v", challenge, err)
	}
	wantStatus(t, hoarder.register(hoarded), codes.Aborted, "proof: registrations have surged")
}

func TestInvitations(t *testing.T) {
	c := newSecuredCluster(t, 1, func(c *Config) { c.Limits.InviteOnly = true })
	with := func(i *assayv1.CreateInvitationResponse) func(*peer.Config) {
		return func(c *peer.Config) { c.Join = i.GetJoin() }
	}
	c.launch(asWorker(peer.Honest)).refused("only by invitation")
	c.launch(asWorker(peer.Honest, with(c.invite(assayv1.InvitationKind_INVITATION_KIND_ACCOUNT)))).refused(
		"is for an account, and not for a worker")
	once, revoked := c.invite(assayv1.InvitationKind_INVITATION_KIND_WORKER), c.invite(
		assayv1.InvitationKind_INVITATION_KIND_WORKER)
	guest := c.worker(peer.Honest, with(once))
	c.launch(asWorker(peer.Honest, with(once))).refused("has been used up")
	ask(t, c.Cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.RevokeInvitation,
		&assayv1.RevokeInvitationRequest{Id: revoked.GetInvitation().GetId()})
	c.launch(asWorker(peer.Honest, with(revoked))).refused("has been revoked")

	// The same command line works again after a restart.
	guest.stop()
	guest.start()
	c.submit(small(t, "rounds: 3")).succeed()

	accounts, invitation := assayv1.NewAccountServiceClient(c.dialAs(0,
		c.nobody())), c.invite(assayv1.InvitationKind_INVITATION_KIND_ACCOUNT).GetSecret()
	_, err := accounts.CreateAccount(t.Context(),
		&assayv1.CreateAccountRequest{Name: "carol", Invitation: invitation, Admin: true})
	wantStatus(t, err, denied, "only an admin")
	_, err = accounts.CreateAccount(t.Context(), &assayv1.CreateAccountRequest{Name: "admin", Invitation: invitation})
	wantStatus(t, err, codes.AlreadyExists, "name: ")
	request := &assayv1.CreateAccountRequest{Name: "carol", Invitation: invitation, RequestId: "its reply is lost"}
	for range 2 {
		made, err := accounts.CreateAccount(t.Context(), request)
		jobtest.Check(t, err)
		ask(t, c.as(c.bearer(made.GetSecret())).Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.ListJobs,
			&assayv1.ListJobsRequest{})
	}
	_, err = accounts.CreateAccount(t.Context(), &assayv1.CreateAccountRequest{Name: "dave", Invitation: invitation})
	wantStatus(t, err, denied, "the invitation has been used up")
}

func TestAVerifierNeedsAnInvitationOnAnOpenNetworkToo(t *testing.T) {
	_, err := assayv1.NewRegistrationServiceClient(newSecuredCluster(t, 1).newKey().conn).
		GetChallenge(t.Context(), &assayv1.GetChallengeRequest{Role: assayv1.Role_ROLE_VERIFIER})
	wantStatus(t, err, denied, "a verifier needs an invitation")
}

func TestABannedKeyIsShutOutUntilItIsUnbanned(t *testing.T) {
	c := newSecuredCluster(t, 1)
	w := c.worker(peer.Honest)
	ask(t, c.Cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.BanPeer,
		&assayv1.BanPeerRequest{PeerId: w.id, Reason: "too noisy"})
	w.refused("banned by the operator: too noisy")
	w.start().refused("banned by the operator: too noisy")
	ask(t, c.Cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.UnbanPeer,
		&assayv1.UnbanPeerRequest{PeerId: w.id})
	w.start()
	c.submit(small(t, "rounds: 3")).succeed()
}

func TestARevokedTokenEndsItsOpenStreams(t *testing.T) {
	c := newSecuredCluster(t, 3)
	alice := c.account("alice")
	s, err := c.submitBy(alice.Cluster, small(t, ""))
	jobtest.Check(t, err)
	var streams []func() error
	for i := range c.addrs {
		conn := c.dialAs(i, alice.credentials)
		watch, err := assayv1.NewJobServiceClient(conn).WatchJob(t.Context(), &assayv1.WatchJobRequest{Id: s.id})
		jobtest.Check(t, err)
		_, err = watch.Recv()
		jobtest.Check(t, err)
		put, err := assayv1.NewBlobServiceClient(conn).PutBlob(t.Context())
		jobtest.Check(t, err)
		// These chunks are more than any flow-control window holds, so the server has begun to serve the call.
		for range 80 {
			jobtest.Check(t, put.Send(&assayv1.PutBlobRequest{Data: make([]byte, 512<<10)}))
		}
		streams = append(streams, func() error { return watch.RecvMsg(new(opaque)) }, func() error {
			return put.RecvMsg(new(opaque))
		})
	}
	ask(t, c.Cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.RevokeToken,
		&assayv1.RevokeTokenRequest{Id: alice.credentials.Token.ID})
	for _, receive := range streams {
		for err = nil; err == nil; {
			err = receive()
		}
		wantStatus(t, err, unknown, "the token has been revoked")
	}
	_, err = alice.Status(t.Context())
	wantStatus(t, err, unknown, "the token has been revoked")
}

func TestAStolenTokenCannotLockItsAccountOut(t *testing.T) {
	c := newSecuredCluster(t, 1)
	alice := c.account("alice")
	stolen := ask(t, alice.Cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.CreateToken,
		&assayv1.CreateTokenRequest{})
	conn, ended := c.dialAs(0, c.bearer(stolen.GetSecret())), make(chan error, 33)
	for i := range cap(ended) { // calls whose requests never come
		stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true},
			[]string{assayv1.JobService_WatchJob_FullMethodName, assayv1.JobService_GetJob_FullMethodName}[i%2])
		jobtest.Check(t, err)
		go func() { ended <- stream.RecvMsg(new(opaque)) }()
	}
	wantStatus(t, <-ended, codes.ResourceExhausted, "account alice has 32 calls open")
	ask(t, alice.Cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.RevokeToken,
		&assayv1.RevokeTokenRequest{Id: stolen.GetToken().GetId()})
	for range 32 {
		wantStatus(t, <-ended, unknown, "the token has been revoked")
	}
	ask(t, alice.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.ListJobs, &assayv1.ListJobsRequest{})
}

func TestTokensExpireAndCannotBeGuessed(t *testing.T) {
	c := newSecuredCluster(t, 1)
	create := func(by *client.Cluster, life *durationpb.Duration) *assayv1.CreateTokenResponse {
		return ask(t, by, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.CreateToken,
			&assayv1.CreateTokenRequest{Lifetime: life})
	}
	_, err := c.as(c.bearer(create(c.Cluster, durationpb.New(1)).GetSecret())).Status(t.Context())
	wantStatus(t, err, unknown, "the token expired at")

	parent := create(c.Cluster, durationpb.New(time.Hour))
	child := create(c.as(c.bearer(parent.GetSecret())).Cluster, nil)
	if !proto.Equal(child.GetToken().GetExpireTime(), parent.GetToken().GetExpireTime()) {
		t.Errorf("%v outlasts %v", child.GetToken(), parent.GetToken())
	}
	made := ask(t, c.as(c.bearer(parent.GetSecret())).Cluster, assayv1.NewAccountServiceClient,
		assayv1.AccountServiceClient.CreateAccount, &assayv1.CreateAccountRequest{Name: "heir", Admin: true})
	if made.GetToken().GetExpireTime() == nil {
		t.Error("a token that expires has made an admin that does not")
	}
	guess := secret.New(secret.Token)
	guess.ID = c.admin.Token.ID
	_, err = c.as(c.bearer(guess.Reveal())).Status(t.Context())
	wantStatus(t, err, unknown, "the token is not one of this cluster's")
}

// otherAuthority returns the files of a second cluster at the same addresses, with an authority of its own.
func (c *cluster) otherAuthority() *clusterfiles.Blueprint {
	b, err := clusterfiles.Init(clusterfiles.InitConfig{Dir: c.t.TempDir(), Hosts: c.addrs})
	jobtest.Check(c.t, err)
	return b
}

func TestAWrongAuthorityIsRefused(t *testing.T) {
	c := newSecuredCluster(t, 1)
	wrong := c.otherAuthority().Join
	c.launch(asWorker(peer.Honest, func(c *peer.Config) { c.Join = wrong })).refused(
		"not from this cluster's certificate authority; check the join string")
}

func TestAStrangerOnTheRaftPortIsRefused(t *testing.T) {
	c := newSecuredCluster(t, 1)
	foreign, err := pki.Load(c.otherAuthority().Coordinators[0].Dir)
	jobtest.Check(t, err)
	own, err := pki.Load(filepath.Join(c.files, "coordinator-1"))
	jobtest.Check(t, err)
	// The forged certificate's chain ends in the right authority, but that authority has not signed the certificate.
	forged, _ := foreign.Client().GetClientCertificate(nil)
	genuine, _ := own.Client().GetClientCertificate(nil)
	forgery := &tls.Certificate{
		Certificate: [][]byte{forged.Certificate[0], genuine.Certificate[1]}, PrivateKey: forged.PrivateKey,
	}

	const wrongAuthority = "the certificate is not from this cluster's"
	for name, stranger := range map[string]struct {
		tls  *tls.Config
		want string
	}{
		"nobody":                {c.nobody().TLS, "the other side has shown no certificate"},
		"a worker":              {c.keyCredentials(identity.NewKey()).TLS, wrongAuthority},
		"a foreign coordinator": {pki.Client(c.way.Authority, forged), wrongAuthority},
		"a forger":              {pki.Client(c.way.Authority, forgery), wrongAuthority},
	} {
		conn, err := tls.Dial("tcp", c.addrs[0], stranger.tls)
		jobtest.Check(t, err)
		_, err = conn.Write([]byte{1})
		jobtest.Check(t, err)
		answer, _ := io.ReadAll(conn)
		_ = conn.Close()
		if !strings.HasPrefix(string(answer), "only this cluster's coordinators may speak Raft, and "+stranger.want) {
			t.Errorf("%s is told %q", name, answer)
		}
	}
	old := &tls.Config{MaxVersion: tls.VersionTLS12, InsecureSkipVerify: true}
	if _, err := tls.Dial("tcp", c.addrs[0], old); err == nil || !strings.Contains(err.Error(), "protocol version") {
		t.Errorf("TLS 1.2: %v", err)
	}
}

func TestAResultForAnotherWorkersTaskIsRefused(t *testing.T) {
	c := newSecuredCluster(t, 1)
	assigned := c.newKey().registered().work(unspoiled)
	s := c.submit(small(t, "rounds: 3\nslots: 1"))
	result, _, _ := assigned.firstResult(s)
	intruder := c.newKey().registered().work(unspoiled)
	jobtest.Check(t, intruder.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Result_{Result: result}}))
	wantStatus(t, intruder.ending(), invalid,
		"got something other than the answer to the oldest assignment, "+
			"such as a result for a task that was not assigned")
	c.worker(peer.Honest)
	s.succeed()
}

func TestOfTwoConnectionsWithOneKeyTheNewerWins(t *testing.T) {
	c := newSecuredCluster(t, 3)
	k := c.newKey().registered()
	older := k.work(unspoiled)
	_, err := older.Recv()
	jobtest.Check(t, err)
	newer := (&key{k.Key, t, c.dialAs(1, c.keyCredentials(k.Key))}).work(unspoiled)
	wantStatus(t, older.ending(), codes.AlreadyExists, "this key has connected from another process")
	newer.firstResult(c.submit(small(t, "")))
}

func TestALateHelloOnAnOlderStreamDoesNotReplaceTheNewer(t *testing.T) {
	c := newSecuredCluster(t, 1)
	k := c.newKey().registered()
	var newer *rawPeer
	older := k.work(func(*assayv1.WorkRequest_Hello) {
		newer = k.work(unspoiled)
		_, err := newer.Recv()
		jobtest.Check(t, err)
	})
	wantStatus(t, older.ending(), codes.AlreadyExists, "this key has connected from another process")
	newer.firstResult(c.submit(small(t, "")))
}

func TestPlaintextStaysOnLoopback(t *testing.T) {
	for _, config := range []Config{
		{Listen: "0.0.0.0:0"},
		{Listen: ":0"},
		{Listen: "127.0.0.1:0", Peers: map[string]string{"a": "127.0.0.1:1", "b": "192.0.2.1:7400"}},
	} {
		config.ID, config.DataDir = "a", t.TempDir()
		if err := Run(t.Context(), config); err == nil || !strings.Contains(err.Error(), "is not on loopback") {
			t.Errorf("%+v: %v", config, err)
		}
	}
	_, err := client.New([]string{"192.0.2.1:7400"}, client.Credentials{})
	if err == nil || !strings.Contains(err.Error(), "plaintext stays on loopback") {
		t.Errorf("a client: %v", err)
	}
}
