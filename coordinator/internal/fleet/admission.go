package fleet

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxPeers bounds the connected peers, so that scheduling stays quick and the cluster's status fits in one message.
const maxPeers = 4096

// checkBanned returns the error to send to a peer that is banned or has just been convicted, or nil.
func (f *Fleet) checkBanned(s *session) error {
	if why := state.Shutout(s.record); why != "" {
		return status.Error(codes.PermissionDenied, why)
	} else if f.convicts[s.id] {
		// The ban is lost if this leader fails before it is committed, so the peer must not exit yet.
		return status.Error(codes.Unavailable, "an audit disputes a result that this key signed")
	}
	return nil
}

// reread loads the peer's record and its missing stake from the state.
func (s *session) reread() {
	s.record = s.fleet.config.Record(s.id)
	if s.role == assayv1.Role_ROLE_WORKER {
		s.missingStake = s.fleet.config.MissingStake(s.id)
	}
}

// admit adds a peer's session to the fleet, unless the peer is banned or the fleet is full. Of two streams with the
// same key the newer wins, since the older is likely to be left over from a crash.
func (f *Fleet) admit(s *session) error {
	s.reread()
	if err := cmp.Or(f.checkBanned(s), f.roomFor(s)); err != nil {
		return err
	}
	if old := f.sessions[s.id]; old != nil && old.opened > s.opened {
		// A slow link delivered the hello of a stream that the peer has since given up for a new one.
		return errReplaced
	} else if old != nil {
		f.remove(old, errReplaced)
	}
	f.sessions[s.id], s.referee = s, s.record.GetReferee() && s.role == assayv1.Role_ROLE_VERIFIER
	f.offer()
	if kind := s.examinerKind(); kind != 0 {
		f.docket.Join(schedule.Examiner{ID: s.id, Kind: kind, Concurrency: s.concurrency, Takes: s.takes})
	}
	if s.role == assayv1.Role_ROLE_WORKER {
		parties := []string{s.subnet, s.record.GetPayoutAddress()}
		parties = slices.DeleteFunc(parties, func(party string) bool { return party == "" })
		f.board.Join(schedule.Worker{
			ID: s.id, Parties: parties, Concurrency: s.concurrency, Takes: s.takes,
			Relay: func() string { return s.boardRelayID }, Honesty: func() float64 { return honesty(s.record) },
		}, time.Now())
	}
	return nil
}

// roomFor returns an error if the fleet or the peer's subnet has no room for the peer, so that strangers cannot crowd
// out others. Invited peers are always admitted, since the operator has vouched for them.
func (f *Fleet) roomFor(s *session) error {
	if s.isInvited() {
		return nil
	}
	neighbours := 0
	for id, other := range f.sessions {
		if id != s.id && other.subnet == s.subnet && !other.isInvited() {
			neighbours++
		}
	}
	if neighbours >= f.config.SubnetWorkers() {
		return status.Errorf(codes.ResourceExhausted,
			"subnet %s has %d workers connected, which is the limit; an invitation from the operator lifts it",
			s.subnet, neighbours)
	} else if len(f.sessions) >= maxPeers && f.sessions[s.id] == nil {
		return status.Errorf(codes.ResourceExhausted,
			"the cluster has %d peers connected, which is the limit", maxPeers)
	}
	return nil
}

// remove ends a peer's session for this cause, and gives the peer's tasks and slots to other workers.
func (f *Fleet) remove(s *session, cause error) {
	s.end(cause)
	if f.sessions[s.id] == s {
		delete(f.sessions, s.id)
		f.offer()
		f.board.Leave(s.id, errors.Is(cause, errGoodbye), time.Now())
		f.docket.Leave(s.id)
	}
}

// Convict disconnects a peer and refuses it until Pardon is called, without waiting for its ban to be committed.
func (f *Fleet) Convict(peer string) {
	f.change(func() { f.convicts[peer] = true })
	f.Refresh(peer)
}

// Pardon lets a peer connect again after Convict.
func (f *Fleet) Pardon(peer string) { f.change(func() { delete(f.convicts, peer) }) }

// Refresh rereads a peer's record and stake after a change, and disconnects the peer if it is now banned.
func (f *Fleet) Refresh(peer string) {
	f.change(func() {
		s := f.sessions[peer]
		if s == nil {
			return
		}
		s.reread()
		if err := f.checkBanned(s); err != nil {
			f.remove(s, err)
		} else {
			f.offer()
			f.board.Rehome()
		}
	})
}

// RefreshAll rereads the record and stake of every peer. Call it when the minimum stake has changed.
func (f *Fleet) RefreshAll() {
	f.change(func() {
		for _, s := range f.sessions {
			s.reread()
		}
		f.offer()
		f.board.Rehome()
	})
}
