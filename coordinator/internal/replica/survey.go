package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/sys/wait"
)

// A survey is the greetings that the other voters of the group have sent, at about one moment.
type survey struct {
	answers []*replicapb.Greeting
	// silent has the ids of the voters that did not answer, or that refuse to speak Raft with this node.
	silent []string
	// refusal is why one of the silent voters refuses, or empty.
	refusal refusal
	// noFounding is why this node may not found a group, or nil if it may.
	noFounding error
}

// emptied returns the ids of the voters that have answered with an empty data directory.
func (s *survey) emptied() (ids []string) {
	for _, g := range s.answers {
		if g.GetEmpty() {
			ids = append(ids, g.GetId())
		}
	}
	return ids
}

// whyEmptyWaits says why a node with an empty data directory has no vote yet.
func (s *survey) whyEmptyWaits() error {
	if s.noFounding == nil {
		return errors.New("this coordinator is founding the group")
	}
	return fmt.Errorf("this coordinator's data directory was empty, and %w", s.noFounding)
}

// otherVoters returns the voters other than this node. They come from the log, or from the configured peers while the
// log names no members.
func (n *Node) otherVoters() []raftgroup.Member {
	members := n.Members()
	if len(members) == 0 {
		for _, s := range firstGroup(n.addressBook.given).Servers {
			members = append(members, raftgroup.Member{ID: string(s.ID), Addr: string(s.Address), Votes: true})
		}
	}
	return slices.DeleteFunc(members, func(m raftgroup.Member) bool { return n.Is(m) || !m.Votes })
}

// survey exchanges greetings with all the other voters at once.
func (n *Node) survey(ctx context.Context) (*survey, error) {
	others := n.otherVoters()
	greetings, failures := make([]*replicapb.Greeting, len(others)), make([]error, len(others))
	var asking sync.WaitGroup
	for i, m := range others {
		asking.Go(func() { greetings[i], failures[i] = n.meet(ctx, m) })
	}
	asking.Wait()
	s := new(survey)
	for i, m := range others {
		n.voteGuard.report(failures[i])
		if why, refused := errors.AsType[refusal](failures[i]); refused {
			s.refusal = why
		}
		switch {
		case failures[i] != nil:
			s.silent = append(s.silent, m.ID)
		case greetings[i] == nil: // the first release tells only that it is there
			s.answers = append(s.answers, &replicapb.Greeting{Id: m.ID})
		default:
			s.answers = append(s.answers, greetings[i])
		}
	}
	ours, err := n.greeting()
	s.noFounding = checkFounding(ours, s)
	return s, err
}

// checkFounding returns why a node must not found a group, or nil if it may. A group is founded only once, so each of
// its coordinators must answer, and show that it has never been part of a group.
func checkFounding(ours *replicapb.Greeting, s *survey) error {
	founders := 0
	everyone := append([]*replicapb.Greeting{ours}, s.answers...)
	for _, g := range everyone {
		// The first entry of a log is the founding itself, which any founder may have written already.
		if g.GetLastIndex() > 1 || g.GetPosition() == nil {
			return fmt.Errorf("%s is part of a group, so it has no vote until a leader has brought it up to date; "+
				"a new coordinator takes assay cluster add; %s", g.GetId(), recoveryHint)
		}
		if !g.GetJoining() {
			founders++
		}
	}
	switch {
	case ours.GetJoining():
		return errors.New("with --joining it founds no group, but waits for a leader or for assay cluster add")
	case len(s.silent) > 0:
		return fmt.Errorf("this coordinator founds a group only with all of its --peers, so it waits for %s",
			list(s.silent))
	case 2*founders <= len(everyone):
		return errors.New("too many of its peers have --joining for it to found a group")
	}
	for _, g := range s.answers {
		if !g.GetJoining() && !slices.Equal(g.GetPeers(), ours.GetPeers()) {
			return fmt.Errorf("this coordinator founds no group with %s, whose --peers are %v", g.GetId(), g.GetPeers())
		}
	}
	return nil
}

// found founds the group, by writing its members into this node's empty log.
func (n *Node) found() error {
	if err := n.voteGuard.settle(); err != nil {
		return err
	}
	n.log.Info("founding a new cluster", "coordinators", len(n.addressBook.given))
	err := n.raft.BootstrapCluster(firstGroup(n.addressBook.given)).Error()
	if errors.Is(err, raft.ErrCantBootstrap) { // the other founders have been quicker
		return nil
	}
	return err
}

// watchGroup surveys the group whenever this node is unsettled or knows no leader, until ctx ends. It founds the group
// if that is due, and logs what the node is waiting for.
func (n *Node) watchGroup(ctx context.Context) {
	const shortestPause, longestPause, quietTime = 20 * time.Millisecond, 500 * time.Millisecond, 2 * time.Second
	uneasy := func() bool {
		_, led := n.Leader()
		return !led || !n.voteGuard.isSettled()
	}
	for n.LeaderChanged.Until(ctx, uneasy) == nil && ctx.Err() == nil {
		since, logged := time.Now(), ""
		for delay := shortestPause; uneasy(); delay = min(2*delay, longestPause) {
			if err := n.surveyAndFound(ctx); err != nil && ctx.Err() == nil {
				n.broken(err)
			}
			trouble := n.Trouble()
			if trouble != "" && trouble != logged && time.Since(since) > quietTime {
				n.log.Warn("waiting", "reason", trouble)
				logged = trouble
			}
			if wait.For(ctx, delay) != nil {
				return
			}
		}
	}
}

// surveyAndFound makes one survey, and founds the group if the survey allows that.
func (n *Node) surveyAndFound(ctx context.Context) error {
	s, err := n.survey(ctx)
	if err != nil {
		return err
	}
	f := n.voteGuard
	f.mu.Lock()
	f.latest = s
	f.mu.Unlock()
	if f.isEmpty() && s.noFounding == nil {
		return n.found()
	}
	return nil
}
