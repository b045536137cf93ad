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

// startPatience is how long a node whose directory looks intact waits, after its start, for all the other coordinators.
// From then on a majority is enough, since a coordinator that is gone for good must not keep the others from
// restarting.
const startPatience = 5 * time.Second

// recoveryHint names the choice that an operator has when too few coordinators can vote.
const recoveryHint = "if too few directories are left whole, stop all, and run assay recover on the newest or " +
	"assay restore on an empty one"

// A voteGuard decides when a node may vote or stand for election.
//
// Raft is safe only if every voter remembers all that it has accepted. A node cannot be sure of that after a start, so
// it is held to stricter rules until it is settled. A node is settled once it leads, or once a leader has brought it up
// to date.
type voteGuard struct {
	self      string
	directory *datadir.Dir
	log       *slog.Logger
	// patientUntil is when a node with an intact directory stops waiting for all the other coordinators.
	patientUntil time.Time

	mu      sync.Mutex
	origin  datadir.Origin
	settled bool
	// met has the latest greeting from each coordinator that shares this node's history, by id.
	met map[string]*replicapb.Greeting
	// latest is the latest survey of the other voters, or nil before the first survey.
	latest *survey
	// overwriter is the id of a leader that has tried to replace commands which this node has applied, or "".
	overwriter string
	// reported has the time at which each recent refusal was logged.
	reported map[refusal]time.Time
}

// isEmpty reports whether the node started on an empty data directory, and has not caught up since.
func (f *voteGuard) isEmpty() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.origin == datadir.Empty
}

func (f *voteGuard) isSettled() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.settled
}

// meet records the greeting of a coordinator that shares this node's history.
func (f *voteGuard) meet(g *replicapb.Greeting) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.met[g.GetId()] = g
}

// report logs err if it is a refusal that has not been logged within the last minute. It ignores other errors.
func (f *voteGuard) report(err error) {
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

// settle lets the node vote like any Raft member from now on, and marks its data directory as intact.
func (f *voteGuard) settle() error {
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

// resist unsettles the node because a leader's log contradicts the node's state, and returns the refusal for that
// leader.
func (f *voteGuard) resist(leader string) error {
	f.mu.Lock()
	f.settled, f.overwriter = false, leader
	f.mu.Unlock()
	err := refusal(partedHistories(f.self, leader))
	f.report(err)
	return err
}

// mayFollow returns an error for a leader whose term is over. A node that has lost its data has forgotten its own term,
// so it goes by the greetings of the other coordinators.
func (f *voteGuard) mayFollow(leader string, term uint64) error {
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

// mayVote returns why this node gives no vote to a candidate whose log has this end, or nil if it may vote. The
// candidate may be this node itself.
func (f *voteGuard) mayVote(candidate string, end logEnd) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.settled:
		return nil
	case f.origin == datadir.Empty && candidate != f.self && beginsAnew(f.met[candidate]):
		return nil
	case f.latest == nil:
		return errors.New("this coordinator has yet to ask the other coordinators how far they have come")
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

// mayVoteWithAll allows a vote only if every voter has answered, and none has a newer log than the candidate. The
// caller holds f.mu.
func (f *voteGuard) mayVoteWithAll(candidate string, end logEnd) error {
	absent := f.latest.silent
	if f.origin == datadir.Copied {
		absent = slices.Concat(absent, f.latest.emptied())
	}
	if len(absent) > 0 && f.origin == datadir.Copied {
		return fmt.Errorf("this coordinator's data directory is a copy, and may be an old one, "+
			"so it has no vote until a leader has "+
			"brought it up to date or it has seen the data of %s; %s", list(absent), recoveryHint)
	} else if len(absent) > 0 {
		return fmt.Errorf("this coordinator has just started, and waits a moment for %s", list(absent))
	}
	for _, g := range f.latest.answers {
		if !g.GetEmpty() && end.before(endOf(g)) {
			return fmt.Errorf("%s has a newer log than %s", g.GetId(), candidate)
		}
	}
	return nil
}

// beginsAnew reports whether the coordinator that sent a greeting has just been restored. The operator has then chosen
// that coordinator's state, whatever the empty directories once held.
func beginsAnew(g *replicapb.Greeting) bool {
	epoch := g.GetPosition().GetEpoch()
	return epoch.GetRestored() && epoch.GetIndex() == g.GetPosition().GetApplied()
}

func list(ids []string) string { return strings.Join(ids, " and ") }

// Trouble says why this node has no vote, or why its group has no leader. It returns "" if all is well, or if the only
// trouble is that a coordinator is down.
func (n *Node) Trouble() string {
	f := n.voteGuard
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
