package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/assay/assay/coordinator/internal/datadir"
	"github.com/assay/assay/coordinator/internal/replicapb"
)

// startPatience is how long a node whose directory looks intact waits for all the others after its start. From then on
// a majority is enough, since a coordinator that is gone for good must not keep the others from restarting.
const startPatience = 5 * time.Second

// recoveryHint names the choice that an operator has when too few coordinators can vote.
const recoveryHint = "if too few directories are left whole, stop all, and run assay recover on the newest or " +
	"assay restore on an empty one"

// A franchise decides when a node may vote or stand for election.
//
// Raft is safe only if every voter remembers all that it has accepted. A node cannot be sure of that after a start, so
// it is held to stricter rules until it is settled, which is when a leader has brought it up to date or it leads.
type franchise struct {
	self      string
	directory *datadir.Dir
	log       *slog.Logger
	// patientUntil is when an intact node stops waiting for all the others.
	patientUntil time.Time

	mu      sync.Mutex
	origin  datadir.Origin
	settled bool
	// met has the latest greeting from each coordinator of this node's own history.
	met map[string]*replicapb.Greeting
	// latest is nil until the first survey.
	latest *survey
	// overwriter is a leader that has tried to replace commands which this node has applied.
	overwriter string
	// reported has the refusals that have been logged, each with the time.
	reported map[refusal]time.Time
}

func (f *franchise) isEmpty() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.origin == datadir.Empty
}

func (f *franchise) isSettled() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.settled
}

func (f *franchise) meet(g *replicapb.Greeting) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.met[g.GetId()] = g
}

// report logs a refusal, unless it has done so lately. It ignores other errors.
func (f *franchise) report(err error) {
	why, refused := errors.AsType[refusal](err)
	if !refused {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.reported, func(_ refusal, when time.Time) bool { return time.Since(when) > time.Minute })
	if _, logged := f.reported[why]; !logged {
		f.reported[why] = time.Now()
		f.log.Error("two coordinators stay apart", "reason", string(why))
	}
}

// settle gives the node the vote of any Raft member, and stores that.
func (f *franchise) settle() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.origin != datadir.Intact {
		if err := f.directory.MarkIntact(); err != nil {
			return err
		}
	}
	f.origin, f.settled, f.overwriter = datadir.Intact, true, ""
	return nil
}

// resist notes a leader whose log contradicts this node's state.
func (f *franchise) resist(leader string) error {
	f.mu.Lock()
	f.settled, f.overwriter = false, leader
	f.mu.Unlock()
	err := refusal(partedHistories(f.self, leader))
	f.report(err)
	return err
}

// mayFollow refuses a leader that has been deposed, which a node that has forgotten its term cannot see for itself.
func (f *franchise) mayFollow(leader string, term uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.origin == datadir.Intact {
		return nil
	}
	cluster := f.met[leader].GetPosition().GetClusterId()
	for id, g := range f.met {
		if g.GetPosition().GetClusterId() == cluster && g.GetTerm() > term {
			return fmt.Errorf("%s has reached term %d, so term %d is over", id, g.GetTerm(), term)
		}
	}
	return nil
}

// mayVote says why this node gives no vote to a candidate with this log, or returns nil. It may be the candidate.
func (f *franchise) mayVote(candidate string, end logEnd) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.settled:
		return nil
	case f.origin == datadir.Empty && candidate != f.self && beginsAnew(f.met[candidate]):
		return nil
	case f.latest == nil:
		return errors.New("it has yet to ask the other coordinators how far they have come")
	case f.origin == datadir.Empty:
		return f.latest.whyEmptyWaits()
	}
	for _, id := range slices.Sorted(maps.Keys(f.met)) {
		if applied := f.met[id].GetPosition().GetApplied(); applied > end.index {
			return fmt.Errorf("%s has applied log entry %d, which %s lacks, so it waits for a leader that has it",
				id, applied, candidate)
		}
	}
	if f.origin == datadir.Intact && time.Now().After(f.patientUntil) {
		return nil
	}
	return f.mayVoteWithAll(candidate, end)
}

// mayVoteWithAll passes only the candidate with the newest log of the whole group. It is called with the lock held.
func (f *franchise) mayVoteWithAll(candidate string, end logEnd) error {
	absent := f.latest.silent
	if f.origin == datadir.Copied {
		absent = slices.Concat(absent, f.latest.emptied())
	}
	if len(absent) > 0 && f.origin == datadir.Copied {
		return fmt.Errorf("its data directory is a copy, and may be an old one, so it has no vote until a leader has "+
			"brought it up to date or it has seen the data of %s; %s", list(absent), recoveryHint)
	} else if len(absent) > 0 {
		return fmt.Errorf("it has just started, and waits a moment for %s", list(absent))
	}
	for _, g := range f.latest.answers {
		if !g.GetEmpty() && end.before(endOf(g)) {
			return fmt.Errorf("%s has a newer log than %s", g.GetId(), candidate)
		}
	}
	return nil
}

// beginsAnew reports whether a coordinator has just been restored. The operator has then chosen its state, whatever
// the empty directories once held.
func beginsAnew(g *replicapb.Greeting) bool {
	epoch := g.GetPosition().GetEpoch()
	return epoch.GetRestored() && epoch.GetIndex() == g.GetPosition().GetApplied()
}

func list(ids []string) string { return strings.Join(ids, " and ") }

// Trouble says why this node has no vote, or why its group has no leader, as far as that is more than a coordinator
// being down. It is empty while all is well.
func (n *Node) Trouble() string {
	f := n.franchise
	_, led := n.Leader()
	noVote := f.mayVote(n.id, n.logEnd())
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.overwriter != "":
		return partedHistories(n.id, f.overwriter)
	case led && f.origin != datadir.Intact && !n.Leads():
		return fmt.Sprintf("the data directory of %s was %s, so it has no vote until it has caught up", n.id, f.origin)
	case led || f.latest == nil:
		return ""
	case f.latest.refusal != "":
		return string(f.latest.refusal)
	case noVote != nil:
		return fmt.Sprintf("%s does not stand for election: %v", n.id, noVote)
	case len(f.latest.emptied()) > 0:
		return fmt.Sprintf("%s started with an empty data directory, which gives no vote until it has caught up; %s",
			list(f.latest.emptied()), recoveryHint)
	}
	return ""
}
