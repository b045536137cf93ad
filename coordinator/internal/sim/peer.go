package sim

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An act is what a peer does with one task.
type act int

const (
	computes act = iota
	fakes        // signs a wrong hash without computing
	flips        // computes, and signs a wrong hash
	mistags      // computes, signs the right hash, and gives its relay a wrong gradient with a tag to match
)

// A conduct chooses a peer's act for each task.
type conduct func(p *peer, j *job, t *jobrun.Task) act

func honest(*peer, *job, *jobrun.Task) act { return computes }

// A peer is a worker, a verifier or a referee.
type peer struct {
	name, id string
	key      identity.PublicKey
	kind     schedule.Kind
	invited  bool
	relayed  bool // whether the worker is behind the relay
	// inRing makes a worker tell its accomplices what it fakes, and makes a verifier bear that out.
	inRing   bool
	slowness float64
	conduct  conduct
	// convicted, unless nil, is called when the peer is convicted.
	convicted func()

	session *session // nil unless the peer is connected
	retired bool     // set once the peer will never connect again
	lied    bool
	// These count the tasks that the peer has been given as a worker, and all the tasks that it has computed.
	given, computed int
}

// addPeer makes a new key, and connects it.
func (w *world) addPeer(name string, kind schedule.Kind, adjust func(*peer)) *peer {
	p := &peer{name: fmt.Sprint(name, len(w.peers)), kind: kind, invited: true, slowness: 1, conduct: honest}
	p.key = blob.Sum([]byte(p.name)).Bytes()
	p.id = p.key.ID()
	if adjust != nil {
		adjust(p)
	}
	w.peers, w.byID[p.id] = append(w.peers, p), p
	w.connect(p)
	return p
}

func (w *world) connect(p *peer) {
	if w.leader != nil && p.session == nil && !p.retired {
		w.leader.admit(p)
	}
}

// retire has a peer leave for good.
func (w *world) retire(p *peer) {
	p.retired = true
	if p.session != nil {
		p.session.end()
	}
}

// decide returns what a peer does with a task, and the hash that it signs.
func (w *world) decide(p *peer, j *job, t *jobrun.Task) (act, blob.Hash) {
	a, signer := p.conduct(p, j, t), p.name
	if p.inRing {
		signer = "the ring"
		if p.kind == schedule.Verifiers && w.ring[t.ID] {
			a = fakes
		} else if a == fakes || a == flips {
			w.ring[t.ID] = true
		}
	}
	if a == computes || a == mistags {
		return a, rightUpdate(t.ID)
	}
	p.lied = true
	return a, blob.Sum(slices.Concat(t.ID[:], []byte(signer)))
}

func (p *peer) receipt(update blob.Hash) audit.Receipt {
	r := audit.Receipt{
		Digest: audit.Digest{Hash: update}, Peer: p.id, Key: p.key, Role: assayv1.Role_ROLE_VERIFIER,
		Referee: p.kind&schedule.Referees != 0, OnCPU: p.kind == schedule.CPUReferees,
	}
	if p.kind == schedule.Workers {
		r.Role = assayv1.Role_ROLE_WORKER
	}
	return r
}

// tagOf stands in for the tag of an update.
func tagOf(update blob.Hash, c codec.Challenge) training.Tag {
	mixed := blob.Sum(slices.Concat(update[:], c[:]))
	return training.Tag{Challenge: c, Product: binary.LittleEndian.Uint64(mixed[:])}
}

func tagged(r audit.Receipt, update blob.Hash, c *codec.Challenge) audit.Receipt {
	if c != nil {
		r.Tag, r.TagSignature = tagOf(update, *c), []byte{1}
	}
	return r
}

// taskTime returns how long a peer takes over a task of a job.
func (w *world) taskTime(p *peer, j *job) time.Duration {
	return time.Duration(p.slowness * float64(w.between(j.taskTime*3/4, j.taskTime*5/4)))
}
