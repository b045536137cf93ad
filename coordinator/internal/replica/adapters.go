package replica

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
)

// machine is the state store as a raft.FSM.
type machine struct{ node *Node }

type result struct {
	subject string
	err     error
}

func (m machine) Apply(entry *raft.Log) any {
	var (
		c replicapb.Command
		r result
	)
	if r.err = proto.Unmarshal(entry.Data, &c); r.err == nil {
		r.subject, r.err = m.node.State.Apply(entry.Index, &c)
	}
	if _, rejected := errors.AsType[*state.Rejection](r.err); r.err != nil && !rejected {
		// Raft has no way to refuse an entry, and going on without it would fork the books.
		panic(fmt.Sprintf("cannot apply log entry %d: %v", entry.Index, r.err))
	}
	if segment := c.GetSeal().GetSegment(); segment != nil {
		m.node.Blobs.endGrace(segment.GetCheckpoint(), segment.GetTranscript())
	}
	return r
}

func (m machine) Snapshot() (raft.FSMSnapshot, error) {
	s, err := m.node.State.Snapshot()
	return snapshot{s}, err
}

func (m machine) Restore(r io.ReadCloser) error { return m.node.State.Restore(r) }

type snapshot struct{ *state.Snapshot }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := s.Save(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

// addressBook lets today's addresses override those that the log was begun with.
type addressBook map[string]string

func (b addressBook) ServerAddr(id raft.ServerID) (raft.ServerAddress, error) {
	if addr, ok := b[string(id)]; ok {
		return raft.ServerAddress(addr), nil
	}
	return "", fmt.Errorf("coordinator %s is not among the peers", id)
}

// raftLogger passes on Raft's errors as warnings. Its other lines, and the errors that
// it repeats many times a second while a peer is down, show at the debug level.
func raftLogger(log *slog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	logger.RegisterSink(raftSink{log})
	return logger
}

type raftSink struct{ log *slog.Logger }

func (s raftSink) Accept(_ string, level hclog.Level, message string, args ...any) {
	for _, chatter := range []string{"heartbeat", "appendEntries", "requestVote", "pipeline", "incoming command", "flush response"} {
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
