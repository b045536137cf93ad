package coordinator

import (
	"context"
	"testing"

	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
	"github.com/assay/assay/verifier"
)

func TestAnInvitationMakesAVerifierAReferee(t *testing.T) {
	t.Parallel()
	c := newSecuredCluster(t, 1)
	join := c.invite(assayv1.InvitationKind_INVITATION_KIND_VERIFIER).GetJoin()
	p := c.join(func(ctx context.Context, config peer.Config) error {
		config.Join = join
		return verifier.Run(ctx, config)
	})
	if c.record(p).GetReferee() {
		t.Fatal("a verifier's invitation made a referee")
	}

	// The key becomes a referee, and stays one with the used invitation, with a verifier's, and with none.
	refereeJoin := c.invite(assayv1.InvitationKind_INVITATION_KIND_REFEREE).GetJoin()
	verifierJoin := c.invite(assayv1.InvitationKind_INVITATION_KIND_VERIFIER).GetJoin()
	for i, next := range []string{refereeJoin, refereeJoin, verifierJoin, c.way.String()} {
		p.stop()
		jobtest.Eventually(t, "the verifier to leave", func() bool { return !c.record(p).GetConnected() })
		join = next
		p.start()
		jobtest.Eventually(t, "the verifier to return", func() bool { return c.record(p).GetConnected() })
		if r := c.record(p); !r.GetReferee() || r.GetRole() != assayv1.Role_ROLE_VERIFIER {
			t.Fatalf("after start %d the peer is %v", i, r)
		}
	}

	c.launch(func(ctx context.Context, config peer.Config) error {
		config.Join = refereeJoin
		return verifier.Run(ctx, config)
	}).refused("ask the operator for another")
	unused := c.invite(assayv1.InvitationKind_INVITATION_KIND_REFEREE).GetJoin()
	c.launch(asWorker(peer.Honest, func(config *peer.Config) { config.Join = unused })).
		refused("is for a referee, and not for a worker")

	ask(t, c.Cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.BanPeer,
		&assayv1.BanPeerRequest{PeerId: p.id, Reason: "stolen"})
	p.refused("banned by the operator: stolen")
}

func TestOnlyAnUninvitedWorkerIsShownOnProbation(t *testing.T) {
	t.Parallel()
	c := newSecuredCluster(t, 1)
	join := c.invite(assayv1.InvitationKind_INVITATION_KIND_WORKER).GetJoin()
	stranger := c.worker(peer.Honest)
	if left := c.record(stranger).GetProbationTasks(); left != auditdraw.NewKeyTasks {
		t.Errorf("a new key has %d tasks of probation", left)
	}
	job := c.submit(small(t, "rounds: 3\nslots: 2")).succeed()
	if left := c.record(stranger).GetProbationTasks(); uint64(left) != auditdraw.NewKeyTasks-job.GetTasks() {
		t.Errorf("after %d tasks the key has %d tasks of probation", job.GetTasks(), left)
	}
	invited := c.worker(peer.Honest, func(config *peer.Config) { config.Join = join })
	local := newCluster(t, 1)
	for _, r := range []*assayv1.Peer{c.record(invited), local.record(local.worker(peer.Honest))} {
		if r.GetProbationTasks() != 0 {
			t.Errorf("an invited worker is on probation: %v", r)
		}
	}
}
