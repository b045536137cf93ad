package fleet

import (
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// All in this file needs the fleet's lock.

const (
	// A relay's own delay is in the pace of a job, so without a bound it could raise its deadline for ever.
	leastRelayPatience, mostRelayPatience = 3 * time.Second, 10 * time.Second
	// A worker goes around a relay that has failed it for so long: twice as long each time, and half as long
	// for each sum that passes.
	leastBypass, mostBypass = 10 * time.Second, 10 * time.Minute
	// parcelsKept is for each job, at each relay.
	parcelsKept = 3
)

// A bypass belongs to a worker and not to its relay, because a worker may be what spoils a sum. It can then
// send only those who share its buckets the long way.
type bypass struct {
	until time.Time
	last  time.Duration
	why   string
}

func (s *session) bypassRelay(why string) {
	if now := time.Now(); now.After(s.bypass.until) {
		last := min(max(2*s.bypass.last, leastBypass), mostBypass)
		s.bypass = bypass{now.Add(last), last, why}
		s.fleet.config.Log.Warn("a worker goes around its relay", "peer", s.id, "relay", s.relayID, "for", last, "cause", why)
	}
}

// relay returns the one that a peer can use now, or else says why there is none.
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

// route reads on from a peer's activity.
func (s *session) route() string {
	if r, whyNot := s.relay(); r != nil {
		return fmt.Sprintf(", through relay %.8s", r.id)
	} else if whyNot != "" {
		return fmt.Sprintf("; around relay %.8s, since %s", s.relayID, whyNot)
	}
	return ""
}

func (f *Fleet) relayActivity(r *session) string {
	served := 0
	for _, s := range f.sessions {
		if used, _ := s.relay(); used == r {
			served++
		}
	}
	switch served {
	case 0:
		return "idle until a worker reaches it with --relay"
	case 1:
		return "relaying for 1 worker"
	}
	return fmt.Sprintf("relaying for %d workers", served)
}

// followRelays tells the board of the workers that have found a relay, or lost one.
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

func (f *Fleet) relayPatience(j *Job) time.Duration {
	return min(max(f.board.Patience(j.ID), leastRelayPatience), mostRelayPatience)
}

// pass returns a pass for something that this relay holds.
func (s *session) pass(j *Job, number uint64, secret []byte) *assayv1.Pass {
	patience := s.fleet.relayPatience(j)
	return &assayv1.Pass{Number: number, Secret: secret, PatienceMillis: uint64(patience.Milliseconds()), Relay: s.id}
}

func newSecret() []byte { return []byte(rand.Text()) }

func (s *session) drop(number uint64) {
	s.tell(&assayv1.WorkResponse{Message: &assayv1.WorkResponse_Drop_{Drop: &assayv1.WorkResponse_Drop{Number: number}}})
}

// A parcel is a shipment that a relay keeps for its workers.
type parcel struct {
	hash    blob.Hash
	changes int
	number  uint64
	secret  []byte
}

// stock sees to it that a relay has a shipment, and returns a pass for it. It returns nil for a relay that
// is too far behind, since each shipment keeps its model in memory until it is sent.
func (s *session) stock(j *Job, content shipment) *assayv1.Pass {
	f, kept := s.fleet, s.parcels[j]
	p := parcel{hash: content.Hash, changes: len(content.changes)}
	if i := slices.IndexFunc(kept, func(old parcel) bool { return old.hash == p.hash && old.changes == p.changes }); i >= 0 {
		return s.pass(j, kept[i].number, kept[i].secret)
	} else if s.unshipped >= parcelsKept {
		return nil
	} else if len(kept) == parcelsKept {
		s.drop(kept[0].number)
		kept = kept[1:]
	}
	p.number, p.secret = f.nextNumber(), newSecret()
	s.parcels[j], s.unshipped = append(kept, p), s.unshipped+1
	s.enqueue(func(out sender) error {
		defer func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			s.unshipped--
		}()
		header := &assayv1.WorkResponse_Parcel{Number: p.number, Secret: p.secret, Size: content.size()}
		return out.ship(j, &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Parcel_{Parcel: header}}, content)
	})
	return s.pass(j, p.number, p.secret)
}

// unstock drops the parcels of jobs that are not open.
func (s *session) unstock() {
	for j, kept := range s.parcels {
		if !slices.Contains(s.fleet.jobs, j) {
			for _, p := range kept {
				s.drop(p.number)
			}
			delete(s.parcels, j)
		}
	}
}
