package fleet

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Shortage says why a job cannot run for lack of workers. It returns "" if the job has enough workers.
func (f *Fleet) Shortage(j *Job) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.isStaffed(j) {
		return ""
	}
	declining := map[refusal]int{}
	for _, s := range f.sessions {
		if why := s.refusals[j.ID]; why != "" && s.role == assayv1.Role_ROLE_WORKER {
			declining[why]++
		}
	}
	reason := fmt.Sprintf("waiting for workers: %d connected, and min_workers is %d",
		f.board.Workers(j.ID), j.MinWorkers)
	for _, why := range slices.Sorted(maps.Keys(declining)) {
		reason += fmt.Sprintf("; not counted: %d %s", declining[why], why)
	}
	return reason
}

// IsStaffed reports whether enough workers take a job for its tasks to go out.
func (f *Fleet) IsStaffed(j *Job) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.isStaffed(j)
}

func (f *Fleet) isStaffed(j *Job) bool { return f.board.Workers(j.ID) >= j.MinWorkers }

// honesty estimates the chance that a peer passes its next audit, by Laplace's rule of succession.
func honesty(p *replicapb.Peer) float64 {
	passed := float64(p.GetAuditsPassed() + p.GetVerified())
	return (passed + 1) / (passed + float64(p.GetConvictions()) + 2)
}

// maxGPUsShown bounds the GPUs that the cluster's status lists. The peers share it equally, so that the status of a
// full cluster fits in one message.
const maxGPUsShown = 2 * maxPeers

// Peers returns, by peer id, the status of every connected peer and of every peer in records.
func (f *Fleet) Peers(records []*replicapb.Peer) map[string]*assayv1.Peer {
	f.mu.Lock()
	defer f.mu.Unlock()
	peers, now := map[string]*assayv1.Peer{}, time.Now()
	describe := func(id string, r *replicapb.Peer) {
		peers[id] = f.describe(id, r, now)
		if len(peers[id].GetGpus()) > max(maxGPUsShown/max(len(f.sessions), 1), 1) {
			peers[id].Gpus = nil
		}
	}
	for id, s := range f.sessions {
		describe(id, s.record)
	}
	for _, r := range records {
		describe(r.GetId(), r)
	}
	return peers
}

// describe returns the status of the peer with this id and record. The caller holds the lock.
func (f *Fleet) describe(id string, r *replicapb.Peer, now time.Time) *assayv1.Peer {
	p := &assayv1.Peer{
		Id: id, Role: r.GetRole(), Name: r.GetName(),
		Activity: assayv1.PeerActivity_PEER_ACTIVITY_NOT_CONNECTED, Status: "not connected",
		Banned: state.Shutout(r) != "", Convicted: r.GetBanned(), BanReason: r.GetBanReason(),
		Drained: r.GetDrained(), PayoutAddress: r.GetPayoutAddress(),
		Tasks: r.GetTasks(), AuditsPassed: r.GetAuditsPassed(), Verified: r.GetVerified(),
		Convictions: r.GetConvictions(), ConvictTime: r.GetConvictTime(),
		Reliability: f.board.Reliability(id, now),
	}
	if s := f.sessions[id]; s != nil {
		p.Role, p.Connected, p.Hardware, p.Subnet, p.Gpus = s.role, true, s.hardware, s.subnet, s.heartbeat.GetGpus()
		p.Activity, p.Status = f.activity(s)
		if r, _ := s.relay(); r != nil {
			p.Relay = r.id
		}
	}
	if p.GetBanned() {
		p.Activity, p.Status = assayv1.PeerActivity_PEER_ACTIVITY_BANNED, "banned"
	} else {
		p.Reputation = honesty(r) * p.GetReliability()
	}
	return p
}

// A departure says when and why a peer's last stream ended.
type departure struct {
	time  time.Time
	cause string
}

// DescribeMachine fills in a machine with the status of the peer that has this record, and with its last departure.
func (f *Fleet) DescribeMachine(m *assayv1.Machine, r *replicapb.Peer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m.Peer = f.describe(r.GetId(), r, time.Now())
	if left, known := f.departures.Peek(r.GetId()); known && !m.GetPeer().GetConnected() {
		m.LeaveTime, m.LeaveCause = timestamppb.New(left.time), left.cause
	}
}

// activity returns what a peer is doing, as a code for programs and as a status for people. The status of an idle peer
// says why it is idle and what would change that.
func (f *Fleet) activity(s *session) (assayv1.PeerActivity, string) {
	activity, status := f.occupation(s)
	return activity, status + s.route()
}

// occupation is a peer's activity without the remark on its relay.
func (f *Fleet) occupation(s *session) (assayv1.PeerActivity, string) {
	const idle = assayv1.PeerActivity_PEER_ACTIVITY_IDLE
	taken := slices.DeleteFunc(slices.Clone(f.jobs), func(j *Job) bool { return !s.takes(j.ID) })
	switch homes := f.board.Homes(s.id); {
	case s.record.GetDrained() && len(s.assignments) > 0:
		return assayv1.PeerActivity_PEER_ACTIVITY_DRAINING, "draining: it finishes the tasks that it holds"
	case s.record.GetDrained():
		return assayv1.PeerActivity_PEER_ACTIVITY_DRAINED, "drained by the operator, and idle until that is undone"
	case s.role == assayv1.Role_ROLE_RELAY:
		return f.relayActivity(s)
	case s.paused != "":
		return assayv1.PeerActivity_PEER_ACTIVITY_PAUSED, "paused: " + s.paused
	case s.missingStake > 0:
		return idle, fmt.Sprintf("idle until it has staked %s XMR more; assay worker stake shows how",
			xmr.Format(s.missingStake))
	case len(f.jobs) == 0:
		return idle, "idle until a job is submitted"
	case len(taken) == 0 && slices.Contains(slices.Collect(maps.Values(s.refusals)), loading):
		return assayv1.PeerActivity_PEER_ACTIVITY_LOADING, "fetching or checking the base of a job's pretrained model"
	case len(taken) == 0 && s.refusals[f.jobs[0].ID] == unasked:
		return idle, "idle until a job needs it to fetch the base of a pretrained model"
	case len(taken) == 0 && slices.Contains([]refusal{noRoom, loadFailed}, s.refusals[f.jobs[0].ID]):
		return idle, "idle, and declining a job whose base it cannot load: " + s.loads[f.jobs[0].ID].failure
	case len(taken) == 0 && s.refusals[f.jobs[0].ID] == uninvited:
		return idle, "idle, since a job is only for workers that joined with an invitation"
	case len(taken) == 0 && s.refusals[f.jobs[0].ID] == dismissed:
		return idle, "idle, and shut out of a job since a referee got another result; check this machine's hardware"
	case len(taken) == 0 && s.refusals[f.jobs[0].ID] == tooCheap:
		return idle, fmt.Sprintf("idle, and declining a job that pays %s for 10^12 operations, "+
			"which is under its --min-price", xmr.Format(f.jobs[0].Price))
	case len(taken) == 0:
		jobMiB := (s.memoryFor(f.jobs[0], nil)*uint64(s.concurrency) + 1<<20 - 1) >> 20
		return idle, fmt.Sprintf("idle, and declining a job that takes %d MiB with the process's own %d, "+
			"which is over its --memory", jobMiB+protocol.ProcessMiB, protocol.ProcessMiB)
	case !slices.ContainsFunc(taken, f.isStaffed):
		return idle, "idle until more workers join, since every job asks for more"
	case s.role == assayv1.Role_ROLE_VERIFIER:
		return assayv1.PeerActivity_PEER_ACTIVITY_AUDITING, "auditing"
	case homes == 0:
		return assayv1.PeerActivity_PEER_ACTIVITY_STANDING_BY, "standing by for backup tasks until a slot comes free"
	case homes == 1:
		return assayv1.PeerActivity_PEER_ACTIVITY_TRAINING, "training 1 slot"
	default:
		return assayv1.PeerActivity_PEER_ACTIVITY_TRAINING, fmt.Sprintf("training %d slots", homes)
	}
}
