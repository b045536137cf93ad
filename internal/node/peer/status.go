package peer

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const notConnected = assayv1.PeerActivity_PEER_ACTIVITY_NOT_CONNECTED

// A connectionState says whether a peer is connected to the leader, and what the peer is doing.
type connectionState struct {
	route    client.Route // the zero Route unless the leader has admitted the peer
	activity assayv1.PeerActivity
	detail   string // the activity in words, or why the peer is not connected
	stopped  bool   // whether the peer has given up for good
}

func (c connectionState) connected() bool { return c.route.Conn != nil }

// String returns the state as the line that the peer logs.
func (c connectionState) String() string {
	if c.connected() {
		return "connected to " + c.route.Leader + ": " + c.detail
	}
	return c.detail
}

// taskStats sums up the assignments that a peer has answered since it started.
type taskStats struct {
	done, declined int
	busy           time.Duration
	recent         []recentTask // the newest first
	// operations counts the operations of the tasks that the peer has computed, and computeTime is how long they took.
	operations  float64
	computeTime time.Duration
}

// A recentTask is an answered assignment, as the peer's page lists it.
type recentTask struct {
	Time    time.Time `json:"time"`
	Job     string    `json:"job"`
	Split   string    `json:"split"`
	Round   uint32    `json:"round"`
	Index   uint32    `json:"index"`
	Seconds float64   `json:"seconds"`
	Refusal string    `json:"refusal"` // why the peer declined the assignment, or empty
}

// A statusTracker holds what a peer shows of itself in its log, its metrics and its page. It is safe for concurrent
// use.
type statusTracker struct {
	mu       sync.Mutex
	state    connectionState
	tasks    taskStats
	standing standing
	// watched is when the peer's page last asked for its status, in Unix milliseconds.
	watched atomic.Int64
}

// setState records the peer's connection state, and logs the state if its words have changed.
func (l *Link) setState(state connectionState) {
	l.status.mu.Lock()
	defer l.status.mu.Unlock()
	if line := state.String(); line != l.status.state.String() {
		l.config.Logger.Info(line)
	}
	l.status.state = state
}

// setDisconnected records that the peer has no stream to the leader. detail says what the peer is doing about that.
func (l *Link) setDisconnected(detail string) {
	l.setState(connectionState{activity: notConnected, detail: detail})
}

// recordTask counts an assignment that the peer has just answered. refusal is why the peer declined the assignment, or
// empty if the peer computed it.
func (t *statusTracker) recordTask(task *assayv1.Task, began time.Time, refusal string) {
	const maxRecent = 12
	took := time.Since(began)
	t.mu.Lock()
	defer t.mu.Unlock()
	if refusal == "" {
		t.tasks.done++
	} else {
		t.tasks.declined++
	}
	t.tasks.busy += took
	kept := t.tasks.recent[:min(len(t.tasks.recent), maxRecent-1)]
	t.tasks.recent = slices.Insert(kept, 0, recentTask{
		Time:    began,
		Job:     task.GetJobId(),
		Split:   strings.ToLower(strings.TrimPrefix(task.GetSplit().String(), "SPLIT_")),
		Round:   task.GetRound(),
		Index:   task.GetIndex(),
		Seconds: took.Seconds(),
		Refusal: refusal,
	})
}

// connection returns the peer's present connection state.
func (t *statusTracker) connection() connectionState {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state
}

// stats returns a copy of the peer's task statistics. The list of recent tasks is never nil, so it is an array in JSON.
func (t *statusTracker) stats() taskStats {
	t.mu.Lock()
	defer t.mu.Unlock()
	stats := t.tasks
	stats.recent = append([]recentTask{}, stats.recent...)
	return stats
}

// whyNotReady says why the peer is not connected to the leader. It returns "" if the peer is connected.
func (t *statusTracker) whyNotReady() string {
	if state := t.connection(); !state.connected() {
		return state.detail
	}
	return ""
}
