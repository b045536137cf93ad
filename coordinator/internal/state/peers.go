package state

import (
	"encoding/binary"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// registrationCost is what each registration by proof of work adds to a backlog that drains in real time. At one
// registration a minute, the backlog never builds up.
const registrationCost = time.Minute

// Peer returns the stored record of a worker or verifier, or nil if there is none.
func (tx *Tx) Peer(id string) *replicapb.Peer {
	return decode[replicapb.Peer](tx, tx.getRaw(peersBucket, id))
}

// Peers returns every peer that has a record.
func (tx *Tx) Peers() []*replicapb.Peer { return all[replicapb.Peer](tx, peersBucket, "") }

// Banned reports whether a peer is banned by a conviction. A ban by an admin does not count.
func (tx *Tx) Banned(id string) bool { return tx.Peer(id).GetBanned() }

// Shutout returns why a peer may not join, or "" if it may.
func Shutout(p *replicapb.Peer) string {
	switch {
	case p.GetBanned():
		return "this key is banned: it signed a result that an audit proved wrong"
	case p.GetBanReason() != "":
		return "this key is banned by the operator: " + p.GetBanReason()
	}
	return ""
}

// updatePeer changes a peer's record, and creates the record if there is none. It also sets the peer's role, unless
// role is unspecified.
func (tx *Tx) updatePeer(id string, role assayv1.Role, change func(p *replicapb.Peer)) {
	p := tx.Peer(id)
	if p == nil {
		p = &replicapb.Peer{Id: id}
	}
	if role != assayv1.Role_ROLE_UNSPECIFIED {
		p.Role = role
	}
	change(p)
	tx.put(peersBucket, id, p)
}

// MaxSurge bounds the backlog of registrations, and so the difficulty of a proof of work.
const MaxSurge = 48

// Surge returns how many recent registrations are beyond the steady rate.
func (tx *Tx) Surge(now time.Time) int { return min(int(tx.backlog(now)/registrationCost), MaxSurge) }

func (tx *Tx) backlog(now time.Time) time.Duration {
	stored := tx.getRaw(metaBucket, backlogKey)
	if stored == nil {
		return 0
	}
	backlog := max(time.Unix(0, int64(binary.BigEndian.Uint64(stored))).Sub(now), 0)
	const most = MaxSurge * registrationCost
	switch {
	case tx.Version() == 1: // version 1 had no bound
		return backlog
	case backlog > 2*most: // only a fast clock can have written such a backlog
		return 0
	}
	return min(backlog, most)
}

func (tx *Tx) applyRegister(c *replicapb.Register) {
	if c.GetInvitation() != "" {
		tx.useInvitation(c.GetInvitation())
	} else {
		drained := tx.now.Add(tx.backlog(tx.now) + registrationCost)
		tx.putRaw(metaBucket, backlogKey, binary.BigEndian.AppendUint64(nil, uint64(drained.UnixNano())))
	}
	tx.updatePeer(c.GetPeer(), c.GetRole(), func(p *replicapb.Peer) {
		p.Registered, p.Invitation, p.Referee = c.GetRole(), c.GetInvitation(), c.GetReferee()
		if c.GetProof() != nil {
			p.Proof = c.GetProof()
		}
	})
}

func (tx *Tx) applyBan(c *replicapb.Ban) {
	tx.updatePeer(c.GetPeer(), assayv1.Role_ROLE_UNSPECIFIED, func(p *replicapb.Peer) {
		switch {
		case c.GetReason() != "" || p.GetBanReason() != "":
			p.BanReason = c.GetReason()
		case p.GetBanned():
			tx.reject(ErrNotFound, "%s was banned by a conviction, and not by an admin; assay worker pardon lifts that",
				p.GetId())
		default:
			tx.reject(ErrNotFound, "there is no ban on %q; assay worker list shows them", p.GetId())
		}
	})
}

func (tx *Tx) applyDrain(c *replicapb.Drain) {
	tx.updatePeer(c.GetPeer(), assayv1.Role_ROLE_UNSPECIFIED, func(p *replicapb.Peer) { p.Drained = c.GetDrained() })
}

func (tx *Tx) applySetPayout(c *replicapb.SetPayout) {
	tx.updatePeer(c.GetPeer(), c.GetRole(), func(p *replicapb.Peer) {
		switch {
		case c.GetAnnounced():
			p.AnnouncedAddress = new(c.GetAddress())
		case tx.Version() > 1 && p.AnnouncedAddress == nil: // the peer may still announce the address that it had
			p.AnnouncedAddress = new(p.GetPayoutAddress())
		}
		p.PayoutAddress = c.GetAddress()
	})
}

func (tx *Tx) applyRevokeWatchCodes(c *replicapb.RevokeWatchCodes) {
	tx.updatePeer(c.GetPeer(), assayv1.Role_ROLE_UNSPECIFIED, func(p *replicapb.Peer) {
		if p.GetWatchSeries() == c.GetSeries() {
			p.WatchSeries++
		}
	})
}
