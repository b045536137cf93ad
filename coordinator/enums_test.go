package coordinator

import (
	"strings"
	"testing"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestAProgramNeedNotReadAPeersStatusOrAnEntrysKind(t *testing.T) {
	c, barrier, page := newCluster(t, 1), newBarrier(1), reserve(t, 1)[0]
	worker := c.worker(barrier.before(peer.Honest), func(c *peer.Config) { c.DashboardListen = page })
	awaitActivity := func(want assayv1.PeerActivity) {
		jobtest.Eventually(t, want.String(), func() bool { return c.record(worker).GetActivity() == want })
	}
	awaitActivity(assayv1.PeerActivity_PEER_ACTIVITY_IDLE)
	job := c.submit(small(t, "rounds: 2"))
	awaitActivity(assayv1.PeerActivity_PEER_ACTIVITY_TRAINING)
	owner := visitor{t: t, url: "http://" + page}
	jobtest.Eventually(t, "the worker's page to show its activity", func() bool {
		_, status := owner.ask("GET /api/status", "", 200, "")
		return strings.Contains(status, `"activity":"PEER_ACTIVITY_TRAINING"`)
	})
	owner.ask("GET /api/status", "", 200, `"leader":"`+c.addrs[0]+`"`)
	barrier.open()
	job.succeed()
	worker.stop()
	awaitActivity(assayv1.PeerActivity_PEER_ACTIVITY_NOT_CONNECTED)

	history, err := client.Call(t.Context(), c.Cluster, assayv1.NewWalletServiceClient,
		assayv1.WalletServiceClient.ListEntries, &assayv1.ListEntriesRequest{})
	jobtest.Check(t, err)
	codes := map[string]assayv1.EntryKind{}
	for _, entry := range history.GetEntries() {
		codes[entry.GetKind()] = entry.GetKindCode()
	}
	if codes["mint"] != assayv1.EntryKind_ENTRY_KIND_MINT || codes["escrow"] != assayv1.EntryKind_ENTRY_KIND_ESCROW {
		t.Errorf("the entries have the kinds %v", codes)
	}
}
