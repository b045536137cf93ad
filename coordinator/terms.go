package coordinator

import (
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/coordinator/internal/terms"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// givenTerms returns the cluster terms that this configuration sets. A setting that is zero, or equal to its default,
// counts as not set.
func (c Config) givenTerms() *assayv1.Terms {
	l, m := c.Limits, c.Monero
	all := &assayv1.Terms{
		Price:             &c.Price,
		FeeBasisPoints:    &c.FeeBasisPoints,
		PauseLimit:        durationpb.New(c.PauseLimit),
		Retention:         durationpb.New(c.Retention),
		InviteOnly:        &l.InviteOnly,
		Difficulty:        &l.Difficulty,
		SubnetWorkers:     new(uint32(l.SubnetWorkers)),
		AccountJobs:       new(uint32(l.AccountJobs)),
		AccountStorageMib: new(uint32(l.AccountMiB)),
		MaxHealWindow:     new(uint32(l.MaxHealWindow)),
		Confirmations:     new(uint32(m.Confirmations)),
		PayoutInterval:    durationpb.New(m.PayoutInterval),
		MinPayout:         &m.MinPayout,
		DailyCap:          &m.DailyCap,
		MinStake:          &m.MinStake,
		UnbondingTime:     durationpb.New(m.UnbondingTime),
	}
	return terms.Differing(terms.NonZero(all), terms.Defaults(m.network()))
}

// termsIn returns the cluster's terms in force in the given state. For a term that the cluster has not stored, this
// coordinator's own setting counts.
func (c Config) termsIn(tx *state.Tx) *assayv1.Terms {
	return terms.Overlay(terms.Defaults(c.Monero.network()), c.givenTerms(), tx.Terms())
}
