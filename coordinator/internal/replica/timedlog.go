package replica

import (
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// timedWrites is how many of the latest writes to the log are remembered.
const timedWrites = 15

// A timedLog is a log store that remembers how long its latest writes took, by which a slow disk is told.
type timedLog struct {
	raft.LogStore

	mu     sync.Mutex
	latest []time.Duration
}

// StoreLog implements raft.LogStore.
func (l *timedLog) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements raft.LogStore.
func (l *timedLog) StoreLogs(entries []*raft.Log) error {
	began := time.Now()
	err := l.LogStore.StoreLogs(entries)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest = append(l.latest[max(len(l.latest)-timedWrites+1, 0):], time.Since(began))
	return err
}

// WriteTime returns the median time of the latest writes to this node's Raft log, each of which syncs the disk twice.
// It returns 0 before the first write.
func (n *Node) WriteTime() time.Duration {
	l := n.timedLog
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.latest) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(l.latest))[(len(l.latest)-1)/2]
}
