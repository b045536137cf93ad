package leader

import (
	"fmt"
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

// flagsInterval is how often a leader asks the coordinators for their flags.
const flagsInterval = 2 * time.Second

// termsInForce is the leader's copy of the cluster's terms.
type termsInForce struct {
	changing sync.Mutex // held from the check of a change until the copy has it
	current  atomic.Pointer[assayv1.Terms]
}

// Terms returns the terms in force, with every field set. The caller must not change them.
func (l *Leader) Terms() *assayv1.Terms { return l.terms.current.Load() }

func (l *Leader) rereadTerms() error {
	return l.Node.State.View(func(tx *state.Tx) {
		l.terms.current.Store(terms.Overlay(terms.Defaults(l.Network), l.Flags, tx.Terms()))
	})
}

// termsChanged brings the leader into line with the terms that the state has now.
func (l *Leader) termsChanged() error {
	err := l.rereadTerms()
	if l.Fleet != nil {
		l.Fleet.RefreshAll() // the minimum stake may have changed
	}
	return err
}

// FlagsByCoordinator returns the terms that each coordinator was started with, or nil for one that does not answer.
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
			description, _ := l.describe(m) // it is asked again soon
			flags[i] = description.GetFlags()
		})
	}
	asking.Wait()
	return ids, flags
}

// adoptFlags stores the terms that the coordinators' flags add or change.
func (l *Leader) adoptFlags() error {
	if !l.upgraded() {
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

// prepareTerms runs before a leader serves anyone. A lone coordinator has nobody to ask, so it adopts its flags at once.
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

// AdoptFirstFlags asks for the flags if the cluster has stored no terms yet, since this leader may lack them.
func (l *Leader) AdoptFirstFlags() error {
	var stored bool
	if err := l.Node.State.View(func(tx *state.Tx) { stored = tx.Terms() != nil }); err != nil || stored {
		return err
	}
	return l.adoptFlags()
}

// followFlags keeps up with coordinators that are started with other flags.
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

func (l *Leader) checkTerms(change *assayv1.Terms) error {
	var realMoney bool
	if err := l.Node.State.View(func(tx *state.Tx) { realMoney = tx.Treasury() != nil }); err != nil {
		return err
	}
	if err := terms.Check(terms.Overlay(l.Terms(), change), realMoney, l.Secured); err != nil {
		return invalid("terms", "%v", err)
	}
	return nil
}

// invalid returns the error for a field of a request.
func invalid(field, format string, args ...any) error {
	return &jobspec.Error{Field: field, Problem: fmt.Sprintf(format, args...)}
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
