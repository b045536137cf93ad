// Package audit decides which updates look suspicious, and which peers are wrong when their results differ. It sends
// nothing and stores nothing: a Panel does the computing, and the caller acts on the Verdict. Package auditdraw picks
// the random sample of tasks to audit.
package audit

import (
	"context"
	"errors"
	"slices"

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

// ChallengeOf returns the challenge that the tags in a task's receipts answer, or nil if no receipt has a tag.
func ChallengeOf(receipts []Receipt) *codec.Challenge {
	if i := slices.IndexFunc(receipts, func(c Receipt) bool { return c.TagSignature != nil }); i >= 0 {
		return new(receipts[i].Tag.Challenge)
	}
	return nil
}

// A Panel recomputes one task for an audit. If the task's receipts have tags, it computes the tag for the same
// challenge.
type Panel interface {
	// Ask has a random peer of this role, other than the excluded peers, compute the task without seeing any receipt.
	// It reports false if no such peer answers in time.
	Ask(ctx context.Context, role assayv1.Role, excluded []string) (Receipt, bool)
	// Referee computes the task on this coordinator. If second is set, it uses other kernels than the first time.
	Referee(ctx context.Context, second bool) (Digest, error)
	// OnDevice reports whether the referee's first computation runs on a GPU.
	OnDevice() bool
}

// A Verdict is the outcome of an audit. It sorts all of a task's receipts into right and wrong.
type Verdict struct {
	// Truth is the digest that the audit found to be right.
	Truth Digest
	// Refereed is set if this coordinator computed the task itself.
	Refereed     bool
	Right, Wrong []Receipt
}

// maxWitnesses bounds how many more peers are asked to compute a task in order to confirm the referee's result.
const maxWitnesses = 16

// errUnsound means that the referee contradicted itself, so nobody can be convicted.
var errUnsound = errors.New("this coordinator got two results for one task; its hardware may be faulty")

// Settle audits the receipts for one task.
//
// The receipts pass if they all agree and one of them is a verifier's; Settle asks a verifier if need be. Otherwise, or
// on a spot check, the referee decides. A receipt is wrong only against two results that agree, one of them the
// referee's. So neither a lying verifier nor one slip of the leader's hardware can convict an honest worker.
func Settle(ctx context.Context, p Panel, receipts []Receipt, spotCheck bool) (Verdict, error) {
	receipts = slices.Clone(receipts)
	ask := func(role assayv1.Role) bool {
		var signers []string
		for _, c := range receipts {
			signers = append(signers, c.Peer)
		}
		c, ok := p.Ask(ctx, role, signers)
		if ok {
			receipts = append(receipts, c)
		}
		return ok
	}
	byVerifier := func(c Receipt) bool { return c.Role == assayv1.Role_ROLE_VERIFIER }
	verified := slices.ContainsFunc(receipts, byVerifier) || ask(assayv1.Role_ROLE_VERIFIER)
	if v := judge(receipts, receipts[len(receipts)-1].Digest); verified && len(v.Wrong) == 0 && !spotCheck {
		return v, nil
	}
	truth, err := p.Referee(ctx, false)
	if err != nil {
		return Verdict{}, err
	}
	backed := func() bool { return slices.ContainsFunc(receipts, func(c Receipt) bool { return c.Digest == truth }) }
	for asked := 0; !backed() && asked < maxWitnesses; asked++ {
		if !ask(assayv1.Role_ROLE_VERIFIER) && !ask(assayv1.Role_ROLE_WORKER) {
			break
		}
	}
	// GPUs may share a fault, such as a driver's bug, so the CPU must confirm every conviction.
	if !backed() || p.OnDevice() && len(judge(receipts, truth).Wrong) > 0 {
		if again, err := p.Referee(ctx, true); err != nil {
			return Verdict{}, err
		} else if again != truth {
			return Verdict{}, errUnsound
		}
	}
	v := judge(receipts, truth)
	v.Refereed = true
	return v, nil
}

// judge sorts receipts by whether they agree with the true digest.
func judge(receipts []Receipt, truth Digest) Verdict {
	v := Verdict{Truth: truth}
	for _, c := range receipts {
		if c.Agrees(truth) {
			v.Right = append(v.Right, c)
		} else {
			v.Wrong = append(v.Wrong, c)
		}
	}
	return v
}
