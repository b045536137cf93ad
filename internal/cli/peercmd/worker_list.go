package peercmd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/machinecmd"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// PeerJSON is the record of a worker, a verifier or a relay as --json prints it. The comments of assayv1.Peer explain
// the fields.
type PeerJSON struct {
	ID             string        `json:"id"`
	Role           string        `json:"role"`
	Connected      bool          `json:"connected"`
	Banned         bool          `json:"banned"`
	Status         string        `json:"status"`
	Hardware       string        `json:"hardware"`
	Tasks          uint64        `json:"tasks"`
	AuditsPassed   uint64        `json:"audits_passed"`
	Verified       uint64        `json:"verified"`
	Pending        uint64        `json:"pending,string"`
	Earned         uint64        `json:"earned,string"`
	Forfeited      uint64        `json:"forfeited,string"`
	Stake          uint64        `json:"stake,string"`
	Convictions    uint32        `json:"convictions"`
	Reputation     float64       `json:"reputation"`
	Reliability    float64       `json:"reliability"`
	Drained        bool          `json:"drained"`
	PayoutAddress  string        `json:"payout_address"`
	Subnet         string        `json:"subnet"`
	GPUs           []gpu.Reading `json:"gpus"`
	Relay          string        `json:"relay"`
	Name           string        `json:"name"`
	Referee        bool          `json:"referee"`
	ProbationTasks uint32        `json:"probation_tasks"`
	Convicted      bool          `json:"convicted"`
	BanReason      string        `json:"ban_reason"`
}

// title returns the word by which people know a peer's role.
func (p PeerJSON) title() string {
	if p.Referee {
		return "referee"
	}
	return p.Role
}

// statusInList returns a peer's status for one line of a table, with what is left of its probation.
func (p PeerJSON) statusInList() string {
	if p.ProbationTasks == 0 || p.Banned {
		return p.Status
	}
	return fmt.Sprintf("%s; %d tasks of probation left, paid in full", p.Status, p.ProbationTasks)
}

// RoleNames has the name of each role of a peer, indexed by assayv1.Role.
var RoleNames = []string{"", "worker", "verifier", "relay"}

// NewPeerJSON converts a peer's record from the API for printing.
func NewPeerJSON(p *assayv1.Peer) PeerJSON {
	role := "worker" // a key that was banned before it ever connected has no role, and is listed as a worker
	if p.GetRole() > 0 && int(p.GetRole()) < len(RoleNames) {
		role = RoleNames[p.GetRole()]
	}
	return PeerJSON{
		ID:             p.GetId(),
		Role:           role,
		Connected:      p.GetConnected(),
		Banned:         p.GetBanned(),
		Status:         p.GetStatus(),
		Hardware:       p.GetHardware(),
		Tasks:          p.GetTasks(),
		AuditsPassed:   p.GetAuditsPassed(),
		Verified:       p.GetVerified(),
		Pending:        p.GetPending(),
		Earned:         p.GetEarned(),
		Forfeited:      p.GetForfeited(),
		Stake:          p.GetStake(),
		Convictions:    p.GetConvictions(),
		Reputation:     p.GetReputation(),
		Reliability:    p.GetReliability(),
		Drained:        p.GetDrained(),
		PayoutAddress:  p.GetPayoutAddress(),
		Subnet:         p.GetSubnet(),
		GPUs:           app.Mapped(p.GetGpus(), machinecmd.ReadingOf),
		Relay:          p.GetRelay(),
		Name:           p.GetName(),
		Referee:        p.GetReferee(),
		ProbationTasks: p.GetProbationTasks(),
		Convicted:      p.GetConvicted(),
		BanReason:      p.GetBanReason(),
	}
}

// findPeer returns the one peer whose id starts with the given text, and whether the cluster uses play money.
func findPeer(ctx context.Context, cluster *client.Cluster, id string) (_ *assayv1.Peer, playMoney bool, err error) {
	s, err := cluster.Status(ctx)
	if err != nil {
		return nil, false, err
	}
	found := slices.DeleteFunc(s.GetPeers(), func(p *assayv1.Peer) bool {
		return id == "" || !strings.HasPrefix(p.GetId(), strings.ToLower(id))
	})
	if len(found) != 1 {
		return nil, false, usererr.Errorf("%d ids start with %q, and exactly one must; assay worker list shows them",
			len(found), id)
	}
	return found[0], s.GetTreasury().GetPlayMoney(), nil
}

// listPeers runs assay worker list.
func (a *commands) listPeers(ctx context.Context, cluster *client.Cluster, _ []string) error {
	s, err := cluster.Status(ctx)
	if err != nil {
		return err
	}
	peers := map[string][]PeerJSON{}
	for _, p := range s.GetPeers() {
		entry := NewPeerJSON(p)
		peers[entry.Role] = append(peers[entry.Role], entry)
	}
	return a.Report(map[string]any{
		"workers": app.OrEmpty(peers["worker"]), "verifiers": app.OrEmpty(peers["verifier"]),
		"relays": app.OrEmpty(peers["relay"]), "play_money": s.GetTreasury().GetPlayMoney(),
	}, func(t *app.Table) {
		t.Row("ID\tNAME\tROLE\tTASKS\tAUDITS PASSED\tVERIFIED\tREPUTATION\t%s\tSTATUS",
			strings.ToUpper(app.Currency(s.GetTreasury().GetPlayMoney())))
		for _, p := range slices.Concat(peers["worker"], peers["verifier"], peers["relay"]) {
			t.Row("%s\t%s\t%s\t%d\t%d\t%d\t%.3f\t%s\t%s", p.ID, p.Name, p.title(), p.Tasks, p.AuditsPassed,
				p.Verified, p.Reputation, xmr.Format(p.Earned+p.Pending), p.statusInList())
		}
	})
}

// showPeer runs assay worker show.
func (a *commands) showPeer(ctx context.Context, cluster *client.Cluster, args []string) error {
	found, play, err := findPeer(ctx, cluster, args[0])
	var evidence *assayv1.Evidence
	if found.GetConvictions() > 0 {
		evidence, err = getEvidence(ctx, cluster, found.GetId())
	}
	// Evidence from another account's job is refused, and the peer's record is then shown without it.
	if err != nil && (found == nil || status.Code(err) != codes.PermissionDenied) {
		return err
	}
	p, e := NewPeerJSON(found), newEvidenceJSON(evidence)
	return a.Report(struct {
		PeerJSON
		Evidence  *evidenceJSON `json:"evidence"`
		PlayMoney bool          `json:"play_money"`
	}{PeerJSON: p, Evidence: e, PlayMoney: play}, func(t *app.Table) {
		t.Row("%s\t%s", p.title(), strings.TrimSpace(p.ID+" "+p.Name))
		t.Row("status\t%s", p.Status)
		if p.BanReason != "" {
			t.Row("banned for\t%s", p.BanReason)
		}
		if p.Convictions > 0 && !p.Convicted {
			t.Row("pardoned\tfor its conviction at %s", app.TimeText(found.GetConvictTime()))
		}
		if p.ProbationTasks > 0 && !p.Banned {
			t.Row("probation\t%s", protocol.ProbationText(p.ProbationTasks))
		}
		if p.Hardware != "" {
			t.Row("hardware\t%s", p.Hardware)
		}
		for _, r := range p.GPUs {
			t.Row("GPU %d\t%s", r.ID, strings.Join(machinecmd.DescribeGPU(r), ", "))
		}
		t.Row("sealed work\t%d tasks, of which %d passed an audit; %d of others' verified",
			p.Tasks, p.AuditsPassed, p.Verified)
		t.Row("reputation\t%.3f; reliability: %.2f; convictions: %d", p.Reputation, p.Reliability, p.Convictions)
		if p.Subnet != "" {
			t.Row("subnet\t%s", p.Subnet)
		}
		if p.PayoutAddress != "" {
			t.Row("payout address\t%s", p.PayoutAddress)
		}
		t.Row("%s\t%s earned, %s pending, %s staked, %s forfeited", app.Currency(play),
			app.Piconero(p.Earned), app.Piconero(p.Pending), app.Piconero(p.Stake), app.Piconero(p.Forfeited))
		if e != nil {
			e.describe(t)
			t.Row("to check it\tassay evidence export %s --out DIR", p.ID)
		}
	})
}
