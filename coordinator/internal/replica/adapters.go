package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/assay/assay/coordinator/internal/datadir"
	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/wait"
)

// A machine adapts the state store to raft.FSM.
type machine struct {
	node *Node
	// failure is why a log entry could not be applied, such as a full disk. Raft has no way to refuse an entry, and
	// going on without the entry would fork the state. So nothing more is applied or saved until the node restarts.
	failure error
}

// A result is the state machine's outcome for one command.
type result struct {
	subject string
	err     error
	// skipped is set for an entry that the state had passed already, as when Raft replays its log after a start.
	skipped bool
}

// Apply implements raft.FSM. It returns a result.
func (m *machine) Apply(entry *raft.Log) any {
	if m.failure == nil {
		r := m.apply(entry)
		if _, rejected := errors.AsType[*state.Rejection](r.err); r.err == nil || rejected {
			return r
		}
		m.failure = fmt.Errorf("cannot apply log entry %d: %w", entry.Index, r.err)
		m.node.broken(m.failure)
	}
	return result{err: fmt.Errorf("%w: %w", raftgroup.ErrNotLeader, m.failure)} // the other coordinators will apply it
}

// apply applies a log entry to the state, and tells the blob store and the port of the commands that concern them.
func (m *machine) apply(entry *raft.Log) result {
	applied, err := m.node.applied()
	if err != nil || entry.Index <= applied {
		return result{err: err, skipped: true}
	}
	command, err := datadir.CommandOf(entry)
	if err != nil {
		return result{err: err}
	}
	if string(entry.Extensions) == hashMark {
		// A caller that sees this index applied must also find the state's hash.
		m.node.stateHashes.applying.Lock()
		defer m.node.stateHashes.applying.Unlock()
		defer m.node.beginStateHash(entry.Index)
	}
	subject, err := m.node.State.Apply(entry.Index, command)
	if segment := command.GetSeal().GetSegment(); segment != nil {
		m.node.Blobs.EndGrace(segment.GetCheckpoint(), segment.GetTranscript())
	} else if command.GetRetire() != nil {
		m.node.port.DropRetired()
	}
	return result{subject: subject, err: err}
}

// StoreConfiguration implements raft.ConfigurationStore. A change of the group may reveal the leader's address.
func (m *machine) StoreConfiguration(uint64, raft.Configuration) { m.node.LeaderChanged.Notify() }

// Snapshot implements raft.FSM.
func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	if m.failure != nil {
		return nil, m.failure
	}
	s, err := m.node.State.Snapshot()
	return snapshot{s}, err
}

// Restore implements raft.FSM.
func (m *machine) Restore(r io.ReadCloser) error {
	defer m.node.port.DropRetired()
	return m.node.State.Restore(r)
}

// A snapshot adapts a snapshot of the state to raft.FSMSnapshot.
type snapshot struct{ *state.Snapshot }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := s.Save(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

// A monotonicLog is a log store that has Raft drop the whole log when it installs a snapshot. After a restore, the old
// entries belong to another history.
type monotonicLog struct{ raft.LogStore }

func (monotonicLog) IsMonotonic() bool { return true }

// A retryingStore is a raft.StableStore that retries the write of Raft's term while the disk is full. Raft would panic
// if the write failed.
type retryingStore struct {
	raft.StableStore
	lifetime context.Context
	log      *slog.Logger
}

// SetUint64 implements raft.StableStore. If the node closes before the write succeeds, SetUint64 ends the calling
// goroutine, which is Raft's main one. Raft must not go on in a term that it has not saved, and takes no error here.
func (p retryingStore) SetUint64(key []byte, value uint64) error {
	for {
		err := p.StableStore.SetUint64(key, value)
		if err == nil {
			return nil
		}
		p.log.Error("cannot write to the log, and takes no part until it can", "error", err)
		if wait.For(p.lifetime, time.Second) != nil {
			runtime.Goexit()
		}
	}
}

// raftLogger returns a logger for Raft that passes Raft's errors on to log as warnings. Raft's other lines, and the
// errors that it repeats many times a second while a coordinator is down, are logged at the debug level.
func raftLogger(log *slog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	logger.RegisterSink(raftSink{log})
	return logger
}

// raftChatter has words from the errors that Raft repeats while a coordinator is down. They decide only the log level.
var raftChatter = []string{
	"heartbeat", "appendEntries", "requestVote", "pipeline", "incoming command", "flush response", "persist vote",
}

// A raftSink writes the lines of Raft's logger to a slog.Logger.
type raftSink struct{ log *slog.Logger }

func (s raftSink) Accept(_ string, level hclog.Level, message string, args ...any) {
	for _, chatter := range raftChatter {
		if strings.Contains(message, chatter) {
			level = hclog.Debug
		}
	}
	if level >= hclog.Error {
		s.log.Warn("raft: "+message, args...)
	} else {
		s.log.Debug("raft: "+message, args...)
	}
}
