package fleet

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxPeers keeps the schedule quick, and the cluster's status within one message.
const maxPeers = 4096

// shutout returns the error for a peer that is banned, or nil.
func (f *Fleet) shutout(s *session) error {
	record := s.record
	if f.convicts[s.id] {
		record = &replicapb.Peer{Banned: true}
	}
	if why := state.Shutout(record); why != "" {
		return status.Error(codes.PermissionDenied, why)
	}
	return nil
}

// reread takes what the state has on the peer.
func (s *session) reread() {
	if s.record = s.fleet.config.Record(s.id); s.role == assayv1.Role_ROLE_WORKER {
		s.missingStake = s.fleet.config.MissingStake(s.id)
	}
}

// admit lets the newer of two streams with one key win: the older is likelier to be
// left over from a crash.
func (f *Fleet) admit(s *session) error {
	s.reread()
	if err := cmp.Or(f.shutout(s), f.roomFor(s)); err != nil {
		return err
	}
	if old := f.sessions[s.id]; old != nil {
		f.remove(old, errReplaced)
	}
	f.sessions[s.id] = s
	if f.offer(); s.role == assayv1.Role_ROLE_WORKER {
		parties := slices.DeleteFunc([]string{s.subnet, s.record.GetPayoutAddress()}, func(party string) bool { return party == "" })
		f.board.Join(schedule.Worker{
			ID: s.id, Parties: parties, Concurrency: s.concurrency, Takes: s.takes,
			Relay: func() string { return s.boardRelayID }, Honesty: func() float64 { return honesty(s.record) },
		}, time.Now())
	}
	return nil
}

// roomFor keeps strangers from crowding out others. The operator has vouched for the invited.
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
		return status.Errorf(codes.ResourceExhausted, "subnet %s has %d workers connected, which is the limit; an invitation from the operator lifts it", s.subnet, neighbours)
	} else if len(f.sessions) >= maxPeers && f.sessions[s.id] == nil {
		return status.Errorf(codes.ResourceExhausted, "the cluster has %d peers connected, which is the limit", maxPeers)
	}
	return nil
}

func (f *Fleet) remove(s *session, cause error) {
	s.end(cause)
	if f.sessions[s.id] == s {
		delete(f.sessions, s.id)
		f.offer()
		f.board.Leave(s.id, errors.Is(cause, errGoodbye), time.Now())
	}
}

// Convict shuts a peer out before its record says so, until Pardon.
func (f *Fleet) Convict(peer string) {
	f.change(func() { f.convicts[peer] = true })
	f.Refresh(peer)
}

// Pardon undoes Convict.
func (f *Fleet) Pardon(peer string) { f.change(func() { delete(f.convicts, peer) }) }

// Refresh acts on a change to a peer's record or stake.
func (f *Fleet) Refresh(peer string) {
	f.change(func() {
		s := f.sessions[peer]
		if s == nil {
			return
		}
		s.reread()
		if err := f.shutout(s); err != nil {
			f.remove(s, err)
		} else {
			f.offer()
			f.board.Rehome()
		}
	})
}

// RefreshAll acts on a change to the stake that workers need.
func (f *Fleet) RefreshAll() {
	f.change(func() {
		for _, s := range f.sessions {
			s.reread()
		}
		f.offer()
		f.board.Rehome()
	})
}
