package leader

import (
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/coordinator/internal/terms"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// flagsInterval is how often the leader asks the coordinators which cluster terms their flags give.
const flagsInterval = 2 * time.Second

// termsInForce is the leader's copy of the cluster's terms.
type termsInForce struct {
	changing sync.Mutex // held from the check of a change until current has the change
	current  atomic.Pointer[assayv1.Terms]
}

// Terms returns the cluster's terms in force, with every field set. The caller must not change them.
func (l *Leader) Terms() *assayv1.Terms { return l.terms.current.Load() }

// rereadTerms updates the leader's copy of the cluster's terms from the replicated state.
func (l *Leader) rereadTerms() error {
	return l.Node.State.View(func(tx *state.Tx) {
		l.terms.current.Store(terms.Overlay(terms.Defaults(l.Network), l.Flags, tx.Terms()))
	})
}

// termsChanged brings a change of the cluster's stored terms into force on the leader.
func (l *Leader) termsChanged() error {
	err := l.rereadTerms()
	if l.Fleet != nil {
		l.Fleet.RefreshAll() // the minimum stake may have changed
	}
	return err
}

// FlagsByCoordinator returns the ids of all coordinators, and the cluster terms that each was started with. The terms
// are nil for a coordinator that does not answer.
func (l *Leader) FlagsByCoordinator() (ids []string, flags []*assayv1.Terms) {
	members := l.Node.Members()
	flags = make([]*assayv1.Terms, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		ids = append(ids, m.ID)
		if l.Node.Is(m) {
			flags[i] = l.Flags
			continue
		}
		asking.Go(func() {
			description, _ := l.describe(m) // a coordinator that does not answer is asked again soon
			flags[i] = description.GetFlags()
		})
	}
	asking.Wait()
	return ids, flags
}

// adoptFlags asks all coordinators for their flags, and stores the cluster terms that those flags add or change.
func (l *Leader) adoptFlags() error {
	if l.clusterVersion() < 2 {
		return nil
	}
	_, flags := l.FlagsByCoordinator()
	l.terms.changing.Lock()
	defer l.terms.changing.Unlock()
	var (
		adopted *assayv1.Terms
		first   bool
	)
	err := l.Node.State.View(func(tx *state.Tx) {
		adopted, first = terms.Adopt(tx.Terms(), tx.AdoptedTerms(), flags), tx.Terms() == nil
	})
	if err != nil || proto.Size(adopted) == 0 && !first {
		return err
	}
	if err := l.checkTerms(adopted); err != nil {
		return err
	}
	set := &replicapb.SetTerms{Terms: adopted, FromFlags: true}
	if _, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_SetTerms{SetTerms: set}}); err != nil {
		return err
	}
	if proto.Size(adopted) > 0 {
		l.Log.Info("the cluster takes terms from its coordinators' flags", "terms", adopted)
	}
	return l.termsChanged()
}

// prepareTerms loads the cluster's terms before a new leader serves any call. A lone coordinator has nobody to ask, so
// it adopts its own flags at once.
func (l *Leader) prepareTerms() error {
	if err := l.rereadTerms(); err != nil {
		return err
	}
	adopt := l.AdoptFirstFlags
	if len(l.Node.Members()) == 1 {
		adopt = l.adoptFlags
	}
	if err := adopt(); err != nil {
		l.Log.Warn("cannot take terms from the coordinators' flags", "error", err)
	}
	return nil
}

// AdoptFirstFlags takes the cluster's terms from the flags of all coordinators if no terms are stored yet, since the
// leader's own flags may lack some.
func (l *Leader) AdoptFirstFlags() error {
	var stored bool
	if err := l.Node.State.View(func(tx *state.Tx) { stored = tx.Terms() != nil }); err != nil || stored {
		return err
	}
	return l.adoptFlags()
}

// followFlags adopts the coordinators' flags at intervals until the term ends, since a coordinator may be restarted
// with other flags.
func (l *Leader) followFlags() {
	var warned string
	for {
		err := l.adoptFlags()
		if err != nil && err.Error() != warned && l.Term.Err() == nil {
			warned = err.Error()
			l.Log.Warn("cannot take terms from the coordinators' flags", "error", err)
		}
		if wait.For(l.Term, flagsInterval) != nil {
			return
		}
	}
}

// checkTerms returns an error if the cluster's terms would be invalid after this change.
func (l *Leader) checkTerms(change *assayv1.Terms) error {
	var realMoney bool
	if err := l.Node.State.View(func(tx *state.Tx) { realMoney = tx.Treasury() != nil }); err != nil {
		return err
	}
	if err := terms.Check(terms.Overlay(l.Terms(), change), realMoney, l.Secured); err != nil {
		return &jobspec.Error{Field: "terms", Problem: err.Error()}
	}
	return nil
}

// ChangeTerms checks a change to some of the cluster's terms, calls commit to store it, and brings it into force.
// Changes are made one at a time, so each is checked against the terms that it will alter.
func (l *Leader) ChangeTerms(change *assayv1.Terms, commit func() error) error {
	l.terms.changing.Lock()
	defer l.terms.changing.Unlock()
	if err := l.checkTerms(change); err != nil {
		return err
	}
	if err := commit(); err != nil {
		return err
	}
	return l.termsChanged()
}
