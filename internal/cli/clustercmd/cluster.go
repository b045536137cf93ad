package clustercmd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/moneycmd"
	"github.com/assay/assay/internal/cli/peercmd"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// coordinatorJSON is a coordinator as assay cluster status --json prints it.
type coordinatorJSON struct {
	ID        string `json:"id"`
	Addr      string `json:"addr"`
	Reachable bool   `json:"reachable"`
	Joining   bool   `json:"joining"`
	Trouble   string `json:"trouble"`
	// ClockSkew is how many seconds the coordinator's clock is ahead of the leader's, or nil if that is not known.
	ClockSkew *int64 `json:"clock_skew_seconds"`
	// WriteSeconds is how long a write to the coordinator's Raft log takes, or nil if that is not known.
	WriteSeconds *float64 `json:"write_seconds"`
}

// newCoordinatorJSON converts a coordinator from the API for printing.
func newCoordinatorJSON(c *assayv1.Coordinator) coordinatorJSON {
	entry := coordinatorJSON{
		ID: c.GetId(), Addr: c.GetAddr(), Reachable: c.GetReachable(), Joining: c.GetJoining(), Trouble: c.GetTrouble(),
	}
	if skew := c.GetClockSkew(); skew != nil {
		entry.ClockSkew = &skew.Seconds
	}
	if took := c.GetWriteTime().AsDuration(); took > 0 {
		entry.WriteSeconds = new(took.Seconds())
	}
	return entry
}

// state describes a coordinator in words, given the leader's address.
func (c coordinatorJSON) state(leader string) string {
	// Less skew than this may be only the time that an answer took.
	const leastSkew = 2 * time.Second
	// Every change to the cluster waits for two such writes, one after the other.
	const slowWrite = 100 * time.Millisecond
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
	if c.WriteSeconds != nil && *c.WriteSeconds >= slowWrite.Seconds() {
		state += fmt.Sprintf(", with a slow disk: a write to its log takes %.0f ms", 1000**c.WriteSeconds)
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

// clusterCommand returns the command assay cluster, with its subcommands.
func (a *commands) clusterCommand() *cobra.Command {
	return a.WithAccount(app.Group("cluster", "Look at a cluster, change its coordinators, and back it up",
		a.ClientCommand("status", "Show the leader, the coordinators, and who is connected", a.clusterStatus),
		a.ClientCommand("add ID ADDRESS", "Add a coordinator that was started with --joining", a.addCoordinator),
		a.ClientCommand("remove ID", "Take a coordinator out of the group", a.removeCoordinator),
		a.handOverCommand(),
		a.ClientCommand("take-bucket", "Take the S3 bucket over from the cluster that this one was restored from",
			a.takeBucket),
		a.termsCommand(),
		a.ClientCommand("backup DIR", "Save the state and the blobs, or bring an earlier backup up to date", a.backUp)))
}

// clusterStatus runs assay cluster status.
func (a *commands) clusterStatus(ctx context.Context, cluster *client.Cluster, _ []string) error {
	s, err := cluster.Status(ctx)
	if err != nil {
		return err
	}
	coordinators := app.Mapped(s.GetCoordinators(), newCoordinatorJSON)
	peers := map[string][]peercmd.PeerJSON{}
	for _, p := range s.GetPeers() {
		if entry := peercmd.NewPeerJSON(p); p.GetConnected() {
			peers[entry.Role] = append(peers[entry.Role], entry)
		}
	}
	result := map[string]any{
		"cluster_id":       s.GetClusterId(),
		"leader":           s.GetLeader(),
		"coordinators":     coordinators,
		"bucket_trouble":   s.GetBucketTrouble(),
		"last_backup_time": app.TimeText(s.GetLastBackupTime()),
		"workers":          app.OrEmpty(peers["worker"]),
		"verifiers":        app.OrEmpty(peers["verifier"]),
		"relays":           app.OrEmpty(peers["relay"]),
		"play_money":       s.GetTreasury().GetPlayMoney(),
		"treasury":         moneycmd.NewTreasuryJSON(s.GetTreasury()),
	}
	return a.Report(result, func(t *app.Table) {
		t.Row("COORDINATOR\tADDRESS\tSTATE")
		for _, c := range coordinators {
			t.Row("%s\t%s\t%s", c.ID, c.Addr, c.state(s.GetLeader()))
		}
		if last := s.GetLastBackupTime(); last != nil {
			t.Row("\nThe last backup is of %s.", app.TimeText(last))
		}
		if trouble := s.GetBucketTrouble(); trouble != "" {
			t.Row("\nStorage: %s.", trouble)
		}
		t.Row("\nMoney: %s.", moneycmd.NewTreasuryJSON(s.GetTreasury()))
		if len(peers) == 0 {
			flag := "--coordinator " + s.GetLeader()
			if join, _, _ := a.Target.Resolve(); join != nil {
				flag = "--join " + join.String()
			}
			t.Row("\nNo worker is connected. Start one with: assay worker %s", flag)
			return
		}
		t.Row("\nPEER\tNAME\tROLE\tHARDWARE\t%s\tSTATUS", strings.ToUpper(app.Currency(s.GetTreasury().GetPlayMoney())))
		for _, p := range slices.Concat(peers["worker"], peers["verifier"], peers["relay"]) {
			t.Row("%s\t%s\t%s\t%s\t%s\t%s", p.ID, p.Name, p.Role, p.Hardware, xmr.Format(p.Earned+p.Pending), p.Status)
		}
	})
}
