package fleet

import (
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// The caller of every method in this file holds the fleet's lock.

const (
	// leastRelayPatience and mostRelayPatience bound how long a relay may stay silent. A relay's own delay counts
	// toward the pace of a job, so without an upper bound the relay could raise its deadline for ever.
	leastRelayPatience, mostRelayPatience = 3 * time.Second, 10 * time.Second
	// leastBypass and mostBypass bound how long a worker bypasses a relay that has failed it. The time doubles with
	// each failure, and halves with each sum that is right.
	leastBypass, mostBypass = 10 * time.Second, 10 * time.Minute
	// parcelsKept is how many parcels one relay keeps for one job.
	parcelsKept = 3
)

// A bypass is a period in which a worker talks to the leader directly, and not through its relay. It belongs to the
// worker and not to the relay, because a worker may be what spoils a sum. Such a worker then slows only the workers
// that share its aggregation buckets.
type bypass struct {
	until time.Time
	last  time.Duration
	why   string
}

// bypassRelay has a worker bypass its relay for a while, unless it does so already.
func (s *session) bypassRelay(why string) {
	if now := time.Now(); now.After(s.bypass.until) {
		last := min(max(2*s.bypass.last, leastBypass), mostBypass)
		s.bypass = bypass{until: now.Add(last), last: last, why: why}
		s.fleet.config.Log.Warn("a worker goes around its relay", "peer", s.id, "relay", s.relayID,
			"for", last, "cause", why)
	}
}

// relay returns the session of the relay that a peer can use now. If the peer has a relay that it cannot use, relay
// returns nil and the reason.
func (s *session) relay() (_ *session, whyNot string) {
	switch r := s.fleet.sessions[s.relayID]; {
	case s.relayID == "":
		return nil, ""
	case r == nil || r.role != assayv1.Role_ROLE_RELAY:
		return nil, "it is not connected to this cluster"
	case r.record.GetDrained():
		return nil, "the operator has drained it"
	case time.Now().Before(s.bypass.until):
		return nil, s.bypass.why
	default:
		return r, ""
	}
}

// route returns the remark on a peer's relay that ends the peer's status, or "" if the peer has no relay.
func (s *session) route() string {
	if r, whyNot := s.relay(); r != nil {
		return fmt.Sprintf(", through relay %.8s", r.id)
	} else if whyNot != "" {
		return fmt.Sprintf("; around relay %.8s, since %s", s.relayID, whyNot)
	}
	return ""
}

// relayActivity says how many workers a relay serves, for the relay's status.
func (f *Fleet) relayActivity(r *session) (assayv1.PeerActivity, string) {
	served := 0
	for _, s := range f.sessions {
		if used, _ := s.relay(); used == r {
			served++
		}
	}
	switch served {
	case 0:
		return assayv1.PeerActivity_PEER_ACTIVITY_IDLE, "idle until a worker reaches it with --relay"
	case 1:
		return assayv1.PeerActivity_PEER_ACTIVITY_RELAYING, "relaying for 1 worker"
	}
	return assayv1.PeerActivity_PEER_ACTIVITY_RELAYING, fmt.Sprintf("relaying for %d workers", served)
}

// followRelays tells the schedule of the workers that have found or lost a relay.
func (f *Fleet) followRelays() {
	changed := false
	for _, s := range f.sessions {
		if s.relayID != s.boardRelayID && s.role == assayv1.Role_ROLE_WORKER {
			s.boardRelayID, changed = s.relayID, true
		}
	}
	if changed {
		f.board.Rehome()
	}
}

// relayPatience returns how long a relay may stay silent during a job.
func (f *Fleet) relayPatience(j *Job) time.Duration {
	return min(max(f.board.Patience(j.ID), leastRelayPatience), mostRelayPatience)
}

// pass returns the pass with which a worker reaches a parcel or an aggregation bucket that this relay holds.
func (s *session) pass(j *Job, number uint64, secret []byte) *assayv1.Pass {
	patience := s.fleet.relayPatience(j)
	return &assayv1.Pass{Number: number, Secret: secret, PatienceMillis: uint64(patience.Milliseconds()), Relay: s.id}
}

func newSecret() []byte { return []byte(rand.Text()) }

// drop tells this relay to forget the parcel or aggregation bucket with this number.
func (s *session) drop(number uint64) {
	drop := &assayv1.WorkResponse_Drop{Number: number}
	s.tell(&assayv1.WorkResponse{Message: &assayv1.WorkResponse_Drop_{Drop: drop}})
}

// A parcel is the protocol's name for weights or model deltas that a relay keeps for its workers to fetch.
type parcel struct {
	hash    blob.Hash
	changes int
	number  uint64
	secret  []byte
}

// storeParcel sends a model transfer to this relay, unless the relay has it, and returns a pass for fetching it. It
// returns nil if the relay is too far behind, since each queued transfer holds its weights.
func (s *session) storeParcel(j *Job, content modelTransfer) *assayv1.Pass {
	f, kept := s.fleet, s.parcels[j]
	p := parcel{hash: content.Hash, changes: len(content.changes)}
	same := func(old parcel) bool { return old.hash == p.hash && old.changes == p.changes }
	if i := slices.IndexFunc(kept, same); i >= 0 {
		return s.pass(j, kept[i].number, kept[i].secret)
	} else if s.unsentParcels >= parcelsKept {
		return nil
	} else if len(kept) == parcelsKept {
		s.drop(kept[0].number)
		kept = kept[1:]
	}
	p.number, p.secret = f.nextNumber(), newSecret()
	s.parcels[j], s.unsentParcels = append(kept, p), s.unsentParcels+1
	s.enqueue(content.Weights, func(out sender) error {
		defer func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			s.unsentParcels--
		}()
		header := &assayv1.WorkResponse_Parcel{Number: p.number, Secret: p.secret, Size: content.size()}
		message := &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Parcel_{Parcel: header}}
		return out.sendTransfer(j, message, content)
	})
	return s.pass(j, p.number, p.secret)
}

// dropClosedParcels has this relay drop the parcels of the jobs that have closed.
func (s *session) dropClosedParcels() {
	for j, kept := range s.parcels {
		if !slices.Contains(s.fleet.jobs, j) {
			for _, p := range kept {
				s.drop(p.number)
			}
			delete(s.parcels, j)
		}
	}
}
