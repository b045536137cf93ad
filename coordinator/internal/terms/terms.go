// Package terms works out a cluster's terms from their defaults, the coordinators' flags and an admin's changes.
// The terms are the cluster's prices and limits. This package stores nothing, and a Terms message that it is given may
// leave some of its fields unset.
package terms

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/internal/money/xmr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// leastConfirmations is the number of blocks for which Monero itself locks an output.
	leastConfirmations, mostConfirmations = 10, 1000
	// mainnetConfirmations is the default number of confirmations on mainnet, which has had a reorg of 18 blocks.
	mainnetConfirmations = 30
	// defaultDifficulty is the hashes in a proof of work, which take one core a few seconds.
	defaultDifficulty = 1 << 27
	day               = 24 * time.Hour
)

// Defaults returns the default of every term on a Monero network. The network is empty for play money.
func Defaults(network xmr.Network) *assayv1.Terms {
	confirmations := uint32(leastConfirmations)
	if network == xmr.Mainnet {
		confirmations = mainnetConfirmations
	}
	return &assayv1.Terms{
		Price: new(uint64(0)), FeeBasisPoints: new(uint32(0)),
		PauseLimit: durationpb.New(day), Retention: durationpb.New(0),
		InviteOnly: new(false), Difficulty: new(uint64(defaultDifficulty)), SubnetWorkers: new(uint32(16)),
		AccountJobs: new(uint32(16)), AccountStorageMib: new(uint32(32 << 10)), MaxHealWindow: new(uint32(1000)),
		Confirmations: &confirmations, PayoutInterval: durationpb.New(time.Hour),
		MinPayout: new(uint64(xmr.One / 100)), DailyCap: new(uint64(10 * xmr.One)),
		MinStake: new(uint64(0)), UnbondingTime: durationpb.New(day),
	}
}

type field = protoreflect.FieldDescriptor

// Overlay merges several sets of terms into a new message. Where more than one set has a term, the last set wins.
func Overlay(layers ...*assayv1.Terms) *assayv1.Terms {
	result := new(assayv1.Terms)
	for _, layer := range layers {
		layer.ProtoReflect().Range(func(f field, value protoreflect.Value) bool {
			result.ProtoReflect().Set(f, value)
			return true
		})
	}
	return result
}

// filter returns a message with only those terms of t that keep accepts.
func filter(t *assayv1.Terms, keep func(field, protoreflect.Value) bool) *assayv1.Terms {
	result := new(assayv1.Terms)
	t.ProtoReflect().Range(func(f field, value protoreflect.Value) bool {
		if keep(f, value) {
			result.ProtoReflect().Set(f, value)
		}
		return true
	})
	return result
}

// has reports whether t sets the term f to this value.
func has(t *assayv1.Terms, f field, value protoreflect.Value) bool {
	return t.ProtoReflect().Has(f) && t.ProtoReflect().Get(f).Equal(value)
}

// Differing returns the terms of t that other leaves unset, or sets to another value.
func Differing(t, other *assayv1.Terms) *assayv1.Terms {
	return filter(t, func(f field, value protoreflect.Value) bool { return !has(other, f, value) })
}

// NonZero returns the terms of t whose values are not zero or false.
func NonZero(t *assayv1.Terms) *assayv1.Terms {
	return filter(t, func(f field, value protoreflect.Value) bool { return !value.Equal(t.ProtoReflect().NewField(f)) })
}

// Adopt returns the terms that a cluster takes from its coordinators' flags.
//
// A term that the cluster has not stored is taken from any coordinator that gives it, so that no coordinator can drop
// it by lacking a flag. A stored term follows the flags only when all coordinators give the same value, and that is
// not the value which was adopted last. So an old flag never undoes an admin's change.
//
// flags has an entry for each coordinator, which is nil if that coordinator is down. Where entries differ, the
// earlier entry wins. stored has the cluster's terms, and adopted has the value that each term last took from flags.
func Adopt(stored, adopted *assayv1.Terms, flags []*assayv1.Terms) *assayv1.Terms {
	backward := slices.Clone(flags)
	slices.Reverse(backward)
	return filter(Overlay(backward...), func(f field, value protoreflect.Value) bool {
		unanimous := !slices.ContainsFunc(flags, func(t *assayv1.Terms) bool { return !has(t, f, value) })
		return !stored.ProtoReflect().Has(f) || unanimous && !has(adopted, f, value)
	})
}

// Check returns an error if a complete set of terms is invalid, or needs a wallet or TLS that the cluster lacks.
func Check(t *assayv1.Terms, realMoney, secured bool) error {
	const maxLimit = 1<<31 - 1
	limits := []uint32{t.GetSubnetWorkers(), t.GetAccountJobs(), t.GetAccountStorageMib(), t.GetMaxHealWindow()}
	switch {
	case t.GetFeeBasisPoints() > 100*100 || t.GetPauseLimit().AsDuration() <= 0:
		return errors.New("the fee must be at most 100%, and the limit on a pause above 0")
	case t.GetRetention().AsDuration() < 0:
		return errors.New("the retention must be above 0")
	case t.GetInviteOnly() && !secured:
		return errors.New("without credentials anyone can join, so it cannot be by invitation; " +
			"assay init writes a cluster with TLS and tokens")
	case t.GetDifficulty() == 0 || slices.Min(limits) == 0 || slices.Max(limits) > maxLimit:
		return fmt.Errorf("the difficulty and each limit must be 1 or more, and a limit at most %d", maxLimit)
	case t.GetMinStake() > 0 && !realMoney:
		return errors.New("a minimum stake takes a wallet, since play money cannot be staked")
	case t.GetConfirmations() < leastConfirmations || t.GetConfirmations() > mostConfirmations:
		return fmt.Errorf("the confirmations must be from %d to %d", leastConfirmations, mostConfirmations)
	case t.GetPayoutInterval().AsDuration() <= 0 || t.GetUnbondingTime().AsDuration() <= 0:
		return errors.New("the payout interval and the unbonding time must be above 0")
	case t.GetMinPayout() == 0:
		return errors.New("the smallest payout must be above 0")
	case t.GetDailyCap()/2 < t.GetMinPayout():
		return errors.New("the daily cap is under twice the smallest payout, so nobody could be paid")
	}
	return nil
}
