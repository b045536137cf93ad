package state

import (
	"math/rand/v2"
	"strings"
	"testing"

	assayv1 "github.com/assay/assay/proto/assay/v1"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/wire/jobinfo"
)

func (m *machine) pardon(peer string) {
	m.t.Helper()
	m.do(&replicapb.Command{Kind: &replicapb.Command_Pardon{Pardon: &replicapb.Pardon{Peer: peer}}})
}

func TestAPardonGivesBackWhatCompensationLeaves(t *testing.T) {
	m := newMachine(t)
	for _, id := range []string{"ended", "running"} {
		m.submit(id, 30, 500)
		m.seal(id, checked("cheat", 100))
		m.seal(id, unchecked("a", 30), unchecked("cheat", 5))
	}
	m.convict("cheat")
	m.seal("ended")
	m.seal("ended")
	m.pardon("cheat")
	m.wantBalances(balances{
		"earned/a": 30, "earned/cheat": 70, "owner": 900, "escrow/running": 900, "forfeit/cheat/running": 100,
	})
	m.seal("running", unchecked("cheat", 1))
	m.seal("running")
	m.wantBalances(balances{"earned/a": 60, "earned/cheat": 141, "owner": 1799})
}

// Whatever a ring of accomplices brings about, the owner pays for each segment once, and
// the ring holds no more than the pay for its work that stands.
func TestNoSequenceOfRewindsCreatesPay(t *testing.T) {
	const segments, pay = 8, 7
	peers, jobs := []string{"ring1", "ring2", "ring3", "a", "b"}, []string{"x", "y"}
	rewinds := 0
	for seed := range uint64(150) {
		m, rng := newMachine(t), rand.New(rand.NewPCG(seed, 0))
		for _, id := range jobs {
			m.submit(id, 10*segments, uint32(rng.IntN(100)))
		}
		banned := func(peer string) bool { return view(m, func(tx *Tx) bool { return tx.Banned(peer) }) }
		for len(view(m, (*Tx).ActiveJobs)) > 0 {
			id, member := jobs[rng.IntN(2)], peers[rng.IntN(3)]
			switch job, event := m.job(id), rng.IntN(20); {
			case jobinfo.Ended(job.GetStatus()):
			case event == 0:
				rerun := &replicapb.Rerun{JobId: id, Rewinds: job.GetStatus().GetRewinds()}
				m.do(&replicapb.Command{Kind: &replicapb.Command_Rerun{Rerun: rerun}})
			case event < 3 && banned(member):
				m.pardon(member)
			case event < 3:
				m.convict(member, id)
			default:
				var shares []*replicapb.Share
				for _, i := range rng.Perm(len(peers)) {
					if len(shares) < 2 && !banned(peers[i]) {
						share := []func(string, uint64) *replicapb.Share{checked, unchecked}[rng.IntN(2)]
						shares = append(shares, share(peers[i], pay))
					}
				}
				m.seal(id, shares...)
			}
		}

		var ringWorked, ringHolds uint64
		for _, id := range jobs {
			job := m.job(id)
			rewinds += int(job.GetStatus().GetRewinds())
			if job.GetStatus().GetSpent() != 2*pay*segments {
				t.Fatalf("seed %d: job %s cost %d", seed, id, job.GetStatus().GetSpent())
			}
			for position := range uint32(segments) {
				segment := view(m, func(tx *Tx) *replicapb.Segment { return tx.Segment(job, position) })
				for _, s := range segment.GetShares() {
					if strings.HasPrefix(s.GetPeer(), "ring") {
						ringWorked += s.GetPay()
					}
				}
			}
		}
		all := m.balances()
		for account, amount := range all {
			if kind, _, _ := strings.Cut(account, "/"); kind != "owner" && kind != "earned" && kind != "forfeited" {
				t.Fatalf("seed %d: %d is stranded in %s", seed, amount, account)
			} else if strings.Contains(account, "/ring") {
				ringHolds += amount
			}
		}
		if ringHolds > ringWorked || all["owner"] != 2*(budget-2*pay*segments) {
			t.Fatalf("seed %d: the ring worked for %d, and the balances are %v", seed, ringWorked, all)
		}
	}
	if rewinds < 300 {
		t.Errorf("only %d rewinds were tried", rewinds)
	}
}

func TestARewindAndACancellationDoNotMakeWorkFree(t *testing.T) {
	m := newMachine(t)
	m.submit("j", 100, 500)
	for range 3 {
		m.seal("j", unchecked("a", 200), unchecked("b", 100))
	}
	m.do(&replicapb.Command{Kind: &replicapb.Command_Rerun{Rerun: &replicapb.Rerun{JobId: "j"}}})
	last := m.nextSeal("j", unchecked("c", 300))
	last.GetSeal().Outcome = &assayv1.Outcome{State: assayv1.JobState_JOB_STATE_CANCELLED}
	m.do(last)
	// Each of the three segments is paid for once.
	m.wantBalances(balances{"earned/a": 400, "earned/b": 200, "earned/c": 300, "owner": 100})
	if m.job("j").GetStatus().GetSpent() != 900 {
		t.Errorf("spent %d", m.job("j").GetStatus().GetSpent())
	}
}
