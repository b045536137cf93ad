package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/assay/assay/coordinator/internal/datadir"
	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/wait"
)

// machine is the state store as a raft.FSM.
type machine struct {
	node *Node
	// failure is why an entry could not be applied, as on a full disk. Raft has no way to refuse one, and going
	// on without it would fork the books. So nothing more is applied or saved until the node is started again.
	failure error
}

// A result is what the state machine made of a command.
type result struct {
	subject string
	err     error
	// skipped is set for an entry that the state had passed already, as when Raft replays its log after a start.
	skipped bool
}

func (m *machine) Apply(entry *raft.Log) any {
	if m.failure == nil {
		r := m.apply(entry)
		if _, rejected := errors.AsType[*state.Rejection](r.err); r.err == nil || rejected {
			return r
		}
		m.failure = fmt.Errorf("cannot apply log entry %d: %w", entry.Index, r.err)
		m.node.broken(m.failure)
	}
	return result{err: fmt.Errorf("%w: %w", raftgroup.ErrNotLeader, m.failure)} // the others will apply it
}

func (m *machine) apply(entry *raft.Log) result {
	applied, err := m.node.applied()
	if err != nil || entry.Index <= applied {
		return result{err: err, skipped: true}
	}
	command, err := datadir.CommandOf(entry)
	if err != nil {
		return result{err: err}
	}
	if string(entry.Extensions) == sumMark {
		// A caller that sees the index applied must find the sum.
		m.node.sums.applying.Lock()
		defer m.node.sums.applying.Unlock()
		defer m.node.beginSum(entry.Index)
	}
	subject, err := m.node.State.Apply(entry.Index, command)
	if segment := command.GetSeal().GetSegment(); segment != nil {
		m.node.Blobs.EndGrace(segment.GetCheckpoint(), segment.GetTranscript())
	} else if command.GetRetire() != nil {
		m.node.port.DropRetired()
	}
	return result{subject: subject, err: err}
}

// StoreConfiguration is told of each change of the group, which may bring the leader's address.
func (m *machine) StoreConfiguration(uint64, raft.Configuration) { m.node.LeaderChanged.Notify() }

func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	if m.failure != nil {
		return nil, m.failure
	}
	s, err := m.node.State.Snapshot()
	return snapshot{s}, err
}

func (m *machine) Restore(r io.ReadCloser) error {
	defer m.node.port.DropRetired()
	return m.node.State.Restore(r)
}

type snapshot struct{ *state.Snapshot }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := s.Save(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

// gapless has Raft drop the whole log when it is sent a snapshot. After a restore, what was there is of another history.
type gapless struct{ raft.LogStore }

func (gapless) IsMonotonic() bool { return true }

// patient has a term wait for a disk that is full. Raft would panic.
type patient struct {
	raft.StableStore
	lifetime context.Context
	log      *slog.Logger
}

func (p patient) SetUint64(key []byte, value uint64) error {
	for {
		err := p.StableStore.SetUint64(key, value)
		if err == nil {
			return nil
		}
		if p.log.Error("cannot write to the log, and takes no part until it can", "error", err); wait.For(p.lifetime, time.Second) != nil {
			return err
		}
	}
}

// raftLogger passes on Raft's errors as warnings. Its other lines, and the errors that
// it repeats many times a second while a peer is down, show at the debug level.
func raftLogger(log *slog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	logger.RegisterSink(raftSink{log})
	return logger
}

var raftChatter = []string{
	"heartbeat", "appendEntries", "requestVote", "pipeline", "incoming command", "flush response", "persist vote",
}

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
