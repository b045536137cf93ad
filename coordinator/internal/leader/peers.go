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

// PeerRecord returns the stored record of a peer, or nil if there is none.
func (l *Leader) PeerRecord(peer string) (record *replicapb.Peer) {
	if err := l.Node.State.View(func(tx *state.Tx) { record = tx.Peer(peer) }); err != nil {
		l.Log.Error("cannot read a peer's record", "peer", peer, "error", err)
	}
	return record
}

// greeted is called when a peer connects. It holds the peer to the role for which it registered, and stores the name
// and payout address that the peer announces.
func (l *Leader) greeted(peer string, hello *assayv1.WorkRequest_Hello) error {
	if role := l.PeerRecord(peer).GetRegistered(); role != assayv1.Role_ROLE_UNSPECIFIED && role != hello.GetRole() {
		return ErrOtherRole
	}
	err := cmp.Or(l.CheckAnnouncedAddress(hello.GetPayoutAddress()), l.requirePayout(peer, hello))
	if err != nil {
		return err
	}
	const maxNameBytes = 64
	name := hello.GetName()
	name = secret.Redact(fleet.Printable(name[:min(len(name), maxNameBytes)]))
	if name != "" && name != l.PeerRecord(peer).GetName() {
		c := &replicapb.SetName{Peer: peer, Role: hello.GetRole(), Name: name}
		if _, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_SetName{SetName: c}}); err != nil {
			return err
		}
	}
	return l.NoteAnnouncedAddress(peer, hello.GetRole(), hello.GetPayoutAddress())
}

// CheckAnnouncedAddress checks the payout address that a peer announces as it registers or connects. An empty address
// passes.
func (l *Leader) CheckAnnouncedAddress(address string) error {
	if err := l.CheckPayee(address); address != "" && err != nil {
		return status.Errorf(codes.FailedPrecondition, "payout_address: %v", err)
	}
	return nil
}

// requirePayout refuses a peer that would earn real money without a payout address, since the money would be lost if
// the peer lost its key.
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

// NoteAnnouncedAddress stores the payout address that a peer announces as it registers or connects. The peer must have
// proved its key. An empty address changes nothing. Neither does the address that the peer announced last time, since
// storing it again would undo any change made in between.
func (l *Leader) NoteAnnouncedAddress(peer string, role assayv1.Role, address string) error {
	record, upgraded := l.PeerRecord(peer), l.clusterVersion() >= 2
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

// ErrOtherRole refuses a key that acts in another role than the one for which it registered.
var ErrOtherRole = status.Error(codes.FailedPrecondition,
	"this key is registered for another role; give each role a --data-dir of its own")

// CheckPayee returns an error unless the cluster can pay to this Monero address.
func (l *Leader) CheckPayee(address string) (err error) {
	failure := l.Node.State.View(func(tx *state.Tx) { err = tx.CheckPayee(address) })
	return errors.Join(failure, err)
}

// StakeChanged makes the leader read a peer's stake again. The stake decides whether the peer gets tasks, and how often
// they are audited.
func (l *Leader) StakeChanged(peer string) {
	l.Fleet.Refresh(peer)
	l.forgetStandings()
}

// missingStake returns the piconero that a worker must still stake to reach the cluster's minimum.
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
