package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type coordinatorJSON struct {
	ID        string `json:"id"`
	Addr      string `json:"addr"`
	Reachable bool   `json:"reachable"`
	Joining   bool   `json:"joining"`
	Trouble   string `json:"trouble"`
	// ClockSkew is null if it is not known.
	ClockSkew *int64 `json:"clock_skew_seconds"`
}

func newCoordinatorJSON(c *assayv1.Coordinator) coordinatorJSON {
	entry := coordinatorJSON{c.GetId(), c.GetAddr(), c.GetReachable(), c.GetJoining(), c.GetTrouble(), nil}
	if skew := c.GetClockSkew(); skew != nil {
		entry.ClockSkew = &skew.Seconds
	}
	return entry
}

// state describes a coordinator in words, given the leader's address.
func (c coordinatorJSON) state(leader string) string {
	// Less skew than this may be only the time that an answer took.
	const leastSkew = 2 * time.Second
	state := "unreachable"
	switch {
	case c.Addr == leader:
		state = "leader"
	case c.Trouble != "":
		state = "takes no part: " + c.Trouble
	case c.Reachable:
		state = "follower"
	}
	if c.Joining {
		state += ", with no vote until assay cluster add has finished"
	}
	if c.ClockSkew == nil {
		return state
	}
	skew := time.Duration(*c.ClockSkew) * time.Second
	if skew >= leastSkew {
		state += fmt.Sprintf("; its clock is %v ahead of the leader's", skew)
	} else if skew <= -leastSkew {
		state += fmt.Sprintf("; its clock is %v behind the leader's", -skew)
	}
	return state
}

type peerJSON struct {
	ID            string        `json:"id"`
	Role          string        `json:"role"`
	Connected     bool          `json:"connected"`
	Banned        bool          `json:"banned"`
	Status        string        `json:"status"`
	Hardware      string        `json:"hardware"`
	Tasks         uint64        `json:"tasks"`
	AuditsPassed  uint64        `json:"audits_passed"`
	Verified      uint64        `json:"verified"`
	Pending       uint64        `json:"pending,string"`
	Earned        uint64        `json:"earned,string"`
	Forfeited     uint64        `json:"forfeited,string"`
	Stake         uint64        `json:"stake,string"`
	Convictions   uint32        `json:"convictions"`
	Reputation    float64       `json:"reputation"`
	Reliability   float64       `json:"reliability"`
	Drained       bool          `json:"drained"`
	PayoutAddress string        `json:"payout_address"`
	Subnet        string        `json:"subnet"`
	GPUs          []gpu.Reading `json:"gpus"`
	Relay         string        `json:"relay"`
	Name          string        `json:"name"`
}

// roleNames is by assayv1.Role.
var roleNames = []string{"", "worker", "verifier", "relay"}

func newPeerJSON(p *assayv1.Peer) peerJSON {
	role := "worker" // as is a key that was banned before it was ever seen
	if p.GetRole() > 0 && int(p.GetRole()) < len(roleNames) {
		role = roleNames[p.GetRole()]
	}
	return peerJSON{
		p.GetId(), role, p.GetConnected(), p.GetBanned(), p.GetStatus(), p.GetHardware(),
		p.GetTasks(), p.GetAuditsPassed(), p.GetVerified(), p.GetPending(), p.GetEarned(), p.GetForfeited(), p.GetStake(), p.GetConvictions(), p.GetReputation(),
		p.GetReliability(), p.GetDrained(), p.GetPayoutAddress(), p.GetSubnet(), mapped(p.GetGpus(), readingOf), p.GetRelay(), p.GetName(),
	}
}

func (a *app) clusterCommand() *cobra.Command {
	return a.withAccount(group("cluster", "Look at a cluster, change its coordinators, and back it up",
		a.clientCommand("status", "Show the leader, the coordinators, and who is connected", a.clusterStatus),
		a.clientCommand("add ID ADDRESS", "Add a coordinator that was started with --joining", a.addCoordinator),
		a.clientCommand("remove ID", "Take a coordinator out of the group", a.removeCoordinator),
		a.handOverCommand(),
		a.clientCommand("take-bucket", "Take the S3 bucket over from the cluster that this one was restored from",
			a.takeBucket),
		a.termsCommand(),
		a.clientCommand("backup DIR", "Save the state and the blobs, or bring an earlier backup up to date", a.backUp)))
}

func (a *app) clusterStatus(ctx context.Context, cluster *client.Cluster, _ []string) error {
	s, err := cluster.Status(ctx)
	if err != nil {
		return err
	}
	coordinators := mapped(s.GetCoordinators(), newCoordinatorJSON)
	peers := map[string][]peerJSON{}
	for _, p := range s.GetPeers() {
		if entry := newPeerJSON(p); p.GetConnected() {
			peers[entry.Role] = append(peers[entry.Role], entry)
		}
	}
	return a.report(map[string]any{
		"cluster_id": s.GetClusterId(), "leader": s.GetLeader(), "coordinators": coordinators,
		"bucket_trouble": s.GetBucketTrouble(),
		"workers":        orEmpty(peers["worker"]), "verifiers": orEmpty(peers["verifier"]), "relays": orEmpty(peers["relay"]),
		"play_money": s.GetTreasury().GetPlayMoney(), "treasury": newTreasuryJSON(s.GetTreasury()),
	}, func(t *table) {
		t.row("COORDINATOR\tADDRESS\tSTATE")
		for _, c := range coordinators {
			t.row("%s\t%s\t%s", c.ID, c.Addr, c.state(s.GetLeader()))
		}
		if trouble := s.GetBucketTrouble(); trouble != "" {
			t.row("\nStorage: %s.", trouble)
		}
		t.row("\nMoney: %s.", newTreasuryJSON(s.GetTreasury()))
		if len(peers) == 0 {
			flag := "--coordinator " + s.GetLeader()
			if join, _, _ := a.target.resolve(); join != nil {
				flag = "--join " + join.String()
			}
			t.row("\nNo worker is connected. Start one with: assay worker %s", flag)
			return
		}
		t.row("\nPEER\tNAME\tROLE\tHARDWARE\t%s\tSTATUS", strings.ToUpper(currency(s.GetTreasury().GetPlayMoney())))
		for _, p := range slices.Concat(peers["worker"], peers["verifier"], peers["relay"]) {
			t.row("%s\t%s\t%s\t%s\t%s\t%s", p.ID, p.Name, p.Role, p.Hardware, xmr.Format(p.Earned+p.Pending), p.Status)
		}
	})
}
