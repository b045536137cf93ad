package leader

import (
	"sync"

	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/state"
)

// standings holds the workers' standings that have been read since the last seal, by peer id.
type standings struct {
	mu    sync.Mutex
	known map[string]jobrun.Standing
}

// standing returns what the replicated state says of a worker.
func (l *Leader) standing(peer string, invited bool) jobrun.Standing {
	l.standings.mu.Lock()
	defer l.standings.mu.Unlock()
	s, known := l.standings.known[peer]
	if !known {
		// If the state cannot be read, the worker counts as new and without a bond, and is only audited more often.
		_ = l.Node.State.View(func(tx *state.Tx) { s = jobrun.ReadStanding(tx, peer, invited) })
		l.standings.known[peer] = s
	}
	s.Invited = invited
	return s
}

func (l *Leader) forgetStandings() {
	l.standings.mu.Lock()
	defer l.standings.mu.Unlock()
	clear(l.standings.known)
}
