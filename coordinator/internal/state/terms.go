package state

import (
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/terms"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// termsKey and adoptedTermsKey are keys in the meta bucket.
const termsKey, adoptedTermsKey = "terms/set", "terms/adopted"

// Terms returns the terms that have been set, by an admin or from the coordinators' flags.
func (tx *Tx) Terms() *assayv1.Terms {
	return decode[assayv1.Terms](tx, tx.getRaw(metaBucket, termsKey))
}

// AdoptedTerms returns the last value that each term took from the coordinators' flags.
func (tx *Tx) AdoptedTerms() *assayv1.Terms {
	return decode[assayv1.Terms](tx, tx.getRaw(metaBucket, adoptedTermsKey))
}

func (tx *Tx) applySetTerms(c *replicapb.SetTerms) {
	tx.put(metaBucket, termsKey, terms.Overlay(tx.Terms(), c.GetTerms()))
	if c.GetFromFlags() {
		tx.put(metaBucket, adoptedTermsKey, terms.Overlay(tx.AdoptedTerms(), c.GetTerms()))
	}
}
