package coordinator

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/ops/backup"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestOnlyAGoodWatchCodeShowsAMachine(t *testing.T) {
	c := newSecuredCluster(t, 1)
	w, other := c.worker(peer.Honest), c.worker(peer.Honest)
	link, err := peer.OpenShared(peer.Config{DataDir: w.dir})
	jobtest.Check(t, err)
	defer link.Close()
	stranger, cluster, later := c.as(c.nobody()), c.status().GetClusterId(), time.Now().Add(time.Hour)
	get := func(code string) *assayv1.GetMachinesResponse {
		return ask(t, stranger.Cluster, assayv1.NewMachineServiceClient, assayv1.MachineServiceClient.GetMachines,
			&assayv1.GetMachinesRequest{Codes: []string{code}})
	}
	first, second := link.NewWatchCode(cluster, 0, later), link.NewWatchCode(cluster, 1, later)
	if m := get(first).GetMachines()[0]; m.GetPeer().GetId() != w.id || m.GetPeer().GetProbationTasks() == 0 {
		t.Errorf("the code shows %v", m)
	}
	for range 2 { // A retry must not end the next series too.
		ask(t, link.Cluster, assayv1.NewEarningsServiceClient, assayv1.EarningsServiceClient.RevokeWatchCodes,
			&assayv1.RevokeWatchCodesRequest{Series: 0})
	}
	if m := get(second).GetMachines()[0]; m.GetRefusal() != "" {
		t.Errorf("a code of the next series is refused: %s", m.GetRefusal())
	}
	const termsStart = len("assay_watch_0123456789ab_") + 32*8/5 // where the text has the series and the expiry
	for code, says := range map[string]string{
		first: "revoked",
		first[:termsStart] + second[termsStart:termsStart+19] + first[termsStart+19:]: "has been changed",
		strings.Replace(second, w.id[:12], other.id[:12], 1):                          "no watch code",
		link.NewWatchCode(cluster, 1, time.Now().Add(-time.Second)):                   "expired",
		link.NewWatchCode("another", 1, later):                                        "another cluster",
		identity.NewKey().NewWatchCode(cluster, 0, later):                             "never joined",
		second[:len(second)-1]:                                                        "no watch code",
		w.id:                                                                          "no watch code",
	} {
		reply := get(code)
		if m := reply.GetMachines()[0]; !strings.Contains(m.GetRefusal(), says) ||
			m.GetPeer() != nil || m.GetBalances() != nil || reply.GetTreasury() != nil {
			t.Errorf("a code that should be refused as %q shows %v", says, reply)
		}
	}
	tooMany := &assayv1.GetMachinesRequest{Codes: slices.Repeat([]string{second}, 101)}
	_, err = client.Call(t.Context(), stranger.Cluster, assayv1.NewMachineServiceClient,
		assayv1.MachineServiceClient.GetMachines, tooMany)
	wantStatus(t, err, codes.InvalidArgument, "codes: has 101")
}

func TestOnlyAnAdminSeesTheLastBackupAndItOutlastsItsLeader(t *testing.T) {
	c := newSecuredCluster(t, 3)
	if last := c.status().GetLastBackupTime(); last != nil {
		t.Errorf("a new cluster has a backup of %v", last)
	}
	saved, _, err := backup.Save(t.Context(), c.Cluster, t.TempDir(), func(string, int64, int64) {})
	jobtest.Check(t, err)
	c.leader().stop()
	if last := c.status().GetLastBackupTime().AsTime(); last.Before(saved.Time) || last.After(time.Now()) {
		t.Errorf("the backup is of %v, and the cluster says %v", saved.Time, last)
	}
	seen, err := c.account("alice").Status(t.Context())
	if err != nil || seen.GetLastBackupTime() != nil {
		t.Errorf("an owner sees %v, %v", seen, err)
	}
}
