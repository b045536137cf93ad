// Package audit decides which updates look suspicious, and which peers are wrong when their results differ. It sends
// nothing and stores nothing: a Case says who must compute a task next, and the caller acts on its Verdict. Package
// auditdraw picks the random sample of tasks to audit.
package audit

import (
	"time"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Digest is what an audit compares of a task's result: the update's hash and, if there is a challenge, its tag.
type Digest struct {
	Hash blob.Hash
	Tag  training.Tag
}

// A Receipt is a peer's signed statement of the digest that it got for a task. Its signatures have been checked.
type Receipt struct {
	Digest
	Peer      string
	Role      assayv1.Role
	Key       identity.PublicKey
	Signature []byte
	// TagSignature is the peer's signature of the tag, or nil if the receipt has no tag.
	TagSignature []byte
	// Referee says that the peer is a referee, and OnCPU that this referee computes on its CPU.
	Referee, OnCPU bool
	// Asked says that the peer computed the task for an audit, and not as its worker.
	Asked bool
	// Received is when the receipt reached the leader.
	Received time.Time
}

// WorkerReceipt is the inverse of Proto, for a worker's receipt that was checked before it was stored.
func WorkerReceipt(m *assayv1.Receipt) Receipt {
	key := identity.PublicKey(m.GetPublicKey())
	r := Receipt{
		Digest: Digest{Hash: blob.Hash(m.GetUpdateHash())},
		Peer:   key.ID(), Role: assayv1.Role_ROLE_WORKER, Key: key, Signature: m.GetSignature(),
	}
	if tag := m.GetTag(); tag != nil {
		r.TagSignature = tag.GetSignature()
		r.Tag = training.Tag{
			Challenge: codec.Challenge(tag.GetChallenge()), Product: tag.GetProduct(),
			Tail: blob.Hash(tag.GetTailHash()),
		}
	}
	return r
}

// Agrees reports whether the receipt has the hash in d and, if the receipt has a tag, also the tag in d.
func (c Receipt) Agrees(d Digest) bool {
	return c.Hash == d.Hash && (c.TagSignature == nil || c.Tag == d.Tag)
}

// Proto returns the receipt as a message of the API.
func (c Receipt) Proto() *assayv1.Receipt {
	r := &assayv1.Receipt{PublicKey: c.Key, UpdateHash: c.Hash.Bytes(), Signature: c.Signature}
	if c.TagSignature != nil {
		r.Tag = jobproto.TagMessage(c.Tag)
		r.Tag.Signature = c.TagSignature
	}
	return r
}
