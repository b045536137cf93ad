// Package audit decides which updates look suspicious, and what follows when hashes
// differ. It sends nothing and stores nothing: a Panel does the computing, and the
// caller acts on the Verdict. Package draw has the random sample.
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

// A Digest is what a task comes to: its update's hash, and if there is a challenge, its tag.
type Digest struct {
	Hash blob.Hash
	Tag  training.Tag
}

// A Receipt is a receipt whose signatures have been checked.
type Receipt struct {
	Digest
	Peer      string
	Role      assayv1.Role
	Key       identity.PublicKey
	Signature []byte
	// TagSignature is nil for one that has no tag.
	TagSignature []byte
}

// Agrees reports whether all that the claim says is so in r.
func (c Receipt) Agrees(r Digest) bool {
	return c.Hash == r.Hash && (c.TagSignature == nil || c.Tag == r.Tag)
}

// Receipt returns the claim as the API spells it.
func (c Receipt) Proto() *assayv1.Receipt {
	r := &assayv1.Receipt{PublicKey: c.Key, UpdateHash: c.Hash.Bytes(), Signature: c.Signature}
	if c.TagSignature != nil {
		r.Tag = jobproto.TagMessage(c.Tag)
		r.Tag.Signature = c.TagSignature
	}
	return r
}

// ChallengeOf returns the one that the tags among a task's claims answer, or nil.
func ChallengeOf(claims []Receipt) *codec.Challenge {
	if i := slices.IndexFunc(claims, func(c Receipt) bool { return c.TagSignature != nil }); i >= 0 {
		return new(claims[i].Tag.Challenge)
	}
	return nil
}

// A Panel recomputes one task, with the tag for any challenge of its claims.
type Panel interface {
	// Ask has a random peer of this role, not one of those excluded, compute the task
	// without seeing any claim. It reports false if none is left to answer in time.
	Ask(ctx context.Context, role assayv1.Role, excluded []string) (Receipt, bool)
	// Referee computes the task on this coordinator: a second time on other kernels.
	Referee(ctx context.Context, second bool) (Digest, error)
	// OnDevice reports whether the first time is on a GPU.
	OnDevice() bool
}

// A Verdict sorts every claim that was made about a task.
type Verdict struct {
	Truth        Digest
	Refereed     bool
	Right, Wrong []Receipt
}

// maxWitnesses bounds the peers that are asked to back the referee.
const maxWitnesses = 16

// ErrUnsound means that the referee contradicted itself, so nobody can be convicted.
var ErrUnsound = errors.New("this coordinator got two results for one task; its hardware may be faulty")

// Settle audits the claims about one task.
//
// They pass if they all agree, and one is a verifier's; it asks one if need be. Otherwise, or on a spot check, the
// referee decides. A claim is wrong only against two results that agree, one of them
// the referee's: so neither a lying verifier nor one slip of the leader's hardware
// can convict an honest worker.
func Settle(ctx context.Context, p Panel, claims []Receipt, spotCheck bool) (Verdict, error) {
	claims = slices.Clone(claims)
	ask := func(role assayv1.Role) bool {
		var signers []string
		for _, c := range claims {
			signers = append(signers, c.Peer)
		}
		c, ok := p.Ask(ctx, role, signers)
		if ok {
			claims = append(claims, c)
		}
		return ok
	}
	verified := slices.ContainsFunc(claims, func(c Receipt) bool { return c.Role == assayv1.Role_ROLE_VERIFIER }) || ask(assayv1.Role_ROLE_VERIFIER)
	if v := judge(claims, claims[len(claims)-1].Digest); verified && len(v.Wrong) == 0 && !spotCheck {
		return v, nil
	}
	truth, err := p.Referee(ctx, false)
	if err != nil {
		return Verdict{}, err
	}
	backed := func() bool { return slices.ContainsFunc(claims, func(c Receipt) bool { return c.Digest == truth }) }
	for asked := 0; !backed() && asked < maxWitnesses; asked++ {
		if !ask(assayv1.Role_ROLE_VERIFIER) && !ask(assayv1.Role_ROLE_WORKER) {
			break
		}
	}
	// GPUs may share a fault, as of a driver, so the CPU has a say in every conviction.
	if !backed() || p.OnDevice() && len(judge(claims, truth).Wrong) > 0 {
		if again, err := p.Referee(ctx, true); err != nil {
			return Verdict{}, err
		} else if again != truth {
			return Verdict{}, ErrUnsound
		}
	}
	v := judge(claims, truth)
	v.Refereed = true
	return v, nil
}

func judge(claims []Receipt, truth Digest) Verdict {
	v := Verdict{Truth: truth}
	for _, c := range claims {
		if c.Agrees(truth) {
			v.Right = append(v.Right, c)
		} else {
			v.Wrong = append(v.Wrong, c)
		}
	}
	return v
}
