package peer

import (
	"context"
	"time"

	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// probationInterval is how often a worker that is on probation asks the leader how much of it is left.
const probationInterval = 10 * time.Second

// A standing says how far the cluster trusts a peer's key.
type standing struct {
	known            bool // whether the leader has given the other fields yet
	referee, invited bool
	probationTasks   uint32 // how many more of the key's tasks must pass an audit
}

// watchStanding keeps the peer's standing up to date until ctx ends. It returns early once the leader has said that the
// key is not on probation, since the standing of such a key does not change while the peer runs.
func (p *peer) watchStanding(ctx context.Context) {
	for pause := time.Duration(0); wait.For(ctx, pause) == nil; {
		pause = protocol.NoticeInterval / 10
		if !p.status.connection().connected() {
			continue
		}
		pause = probationInterval
		reply, err := client.Call(ctx, p.Cluster, assayv1.NewEarningsServiceClient,
			assayv1.EarningsServiceClient.GetEarnings, new(assayv1.GetEarningsRequest))
		if err != nil {
			p.log.Debug("cannot read the key's standing", "error", err)
			continue
		}
		now := standing{
			known: true, referee: reply.GetReferee(), invited: reply.GetInvited(),
			probationTasks: reply.GetProbationTasks(),
		}
		if news := now.newsSince(p.status.swapStanding(now)); news != "" {
			p.log.Info(news)
		}
		if now.probationTasks == 0 {
			return
		}
	}
}

// newsSince returns the line that a peer logs when its standing has changed, or "" if there is nothing to say. Progress
// through probation is logged once in a hundred tasks.
func (s standing) newsSince(before standing) string {
	hundreds := func(s standing) uint32 { return (s.probationTasks + 99) / 100 }
	switch {
	case s.referee && !before.referee:
		return "this verifier is one of the operator's referees, so its results settle disputes"
	case hundreds(s) == hundreds(before):
		return ""
	case s.probationTasks == 0:
		return "the key's probation is over"
	}
	return "the key is on probation: " + protocol.ProbationText(s.probationTasks)
}

// swapStanding records the peer's standing, and returns the standing that it had before.
func (t *statusTracker) swapStanding(now standing) (before standing) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before, t.standing = t.standing, now
	return before
}

// lastStanding returns the peer's standing as the leader last gave it.
func (t *statusTracker) lastStanding() standing {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.standing
}
