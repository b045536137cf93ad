package leader

import (
	"cmp"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// record returns a peer's, or nil.
func (l *Leader) PeerRecord(peer string) (record *replicapb.Peer) {
	if err := l.Node.State.View(func(tx *state.Tx) { record = tx.Peer(peer) }); err != nil {
		l.Log.Error("cannot read a peer's record", "peer", peer, "error", err)
	}
	return record
}

// greeted holds a peer to the role that it has registered for, and notes its name and payout address.
func (l *Leader) greeted(peer string, hello *assayv1.WorkRequest_Hello) error {
	if role := l.PeerRecord(peer).GetRegistered(); role != assayv1.Role_ROLE_UNSPECIFIED && role != hello.GetRole() {
		return ErrOtherRole
	} else if err := cmp.Or(l.CheckAnnouncedAddress(hello.GetPayoutAddress()), l.requirePayout(peer, hello)); err != nil {
		return err
	}
	const maxNameBytes = 64
	if name := secret.Redact(fleet.Printable(hello.GetName()[:min(len(hello.GetName()), maxNameBytes)])); name != "" && name != l.PeerRecord(peer).GetName() {
		c := &replicapb.SetName{Peer: peer, Role: hello.GetRole(), Name: name}
		if _, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_SetName{SetName: c}}); err != nil {
			return err
		}
	}
	return l.NoteAnnouncedAddress(peer, hello.GetRole(), hello.GetPayoutAddress())
}

func (l *Leader) CheckAnnouncedAddress(address string) error {
	if err := l.CheckPayee(address); address != "" && err != nil {
		return status.Errorf(codes.FailedPrecondition, "payout_address: %v", err)
	}
	return nil
}

// requirePayout refuses a peer who would earn real money with no address, since that would be lost with its key.
func (l *Leader) requirePayout(peer string, hello *assayv1.WorkRequest_Hello) error {
	if hello.GetRole() == assayv1.Role_ROLE_RELAY || hello.GetPayoutAddress() != "" {
		return nil
	}
	var lacking bool
	err := l.Node.State.View(func(tx *state.Tx) {
		lacking = tx.Treasury() != nil && tx.Peer(peer).GetPayoutAddress() == ""
	})
	if err != nil || !lacking {
		return err
	}
	return status.Error(codes.FailedPrecondition, "this cluster pays in Monero, and earnings without an address "+
		"would be lost with the key; give a Monero address of yours to --payout")
}

// NoteAnnouncedAddress takes the address that a peer announces as it connects, and must be reached only by the peer's own key.
// An empty address changes nothing. Neither does the one that it announced before, which would undo any change since.
func (l *Leader) NoteAnnouncedAddress(peer string, role assayv1.Role, address string) error {
	record, upgraded := l.PeerRecord(peer), l.upgraded()
	known := record.GetPayoutAddress()
	if upgraded {
		known = record.GetAnnouncedAddress()
	}
	if address == "" || address == known {
		return nil
	}
	c := &replicapb.SetPayout{Peer: peer, Role: role, Address: address, Announced: upgraded}
	_, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_SetPayout{SetPayout: c}})
	return err
}

var ErrOtherRole = status.Error(codes.FailedPrecondition, "this key is registered for another role; give each role a --data-dir of its own")

func (l *Leader) CheckPayee(address string) (err error) {
	failure := l.Node.State.View(func(tx *state.Tx) { err = tx.CheckPayee(address) })
	return errors.Join(failure, err)
}

func (l *Leader) StakeChanged(peer string) {
	l.Fleet.Refresh(peer)
	l.eachRun(func(r *run) { delete(r.bonds, peer) })
}

// missingStake returns what a worker has yet to stake.
func (l *Leader) missingStake(peer string) (missing uint64) {
	if err := l.Node.State.View(func(tx *state.Tx) {
		if least := l.Treasurer.Terms(tx).MinStake; tx.Treasury() != nil {
			missing = least - min(least, tx.Book.Balance(state.Stake(peer)))
		}
	}); err != nil {
		l.Log.Error("cannot read a peer's stake", "peer", peer, "error", err)
	}
	return missing
}
