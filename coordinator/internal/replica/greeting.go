package replica

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/port"
	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
)

// Every Raft connection begins with greetings, so coordinators of two clusters, or of two histories of one cluster,
// never exchange a vote or an entry:
//
//	caller: port.RaftMark
//	callee: port.RaftMark, Greeting
//	caller: Greeting, Verdict
//	callee: Verdict

const (
	// http2Mark is the first byte that a gRPC server sends. A coordinator of the first release does not know
	// port.RaftMark, and passes such a connection to its gRPC server.
	http2Mark = 0x00

	maxGreetingBytes = 16 << 10
	// meetingPatience bounds a connection that is made only for the greetings.
	meetingPatience = 3 * time.Second
)

// A refusal is an error that says why two coordinators will not speak Raft with each other. Trying again does not help.
type refusal string

func (r refusal) Error() string { return string(r) }

// writeMessages writes the bytes in ahead and then the messages, each after its length, in one write.
func writeMessages(w io.Writer, ahead []byte, messages ...proto.Message) error {
	for _, m := range messages {
		encoded, err := proto.Marshal(m)
		if err != nil {
			return err
		}
		ahead = append(binary.BigEndian.AppendUint32(ahead, uint32(len(encoded))), encoded...)
	}
	_, err := w.Write(ahead)
	return err
}

// readMessages reads messages that writeMessages wrote. It reads no byte beyond them, since Raft's own data follows.
func readMessages(r io.Reader, messages ...proto.Message) error {
	for _, m := range messages {
		var length uint32
		if err := binary.Read(r, binary.BigEndian, &length); err != nil {
			return err
		} else if length > maxGreetingBytes {
			return fmt.Errorf("a greeting of %d bytes is too long", length)
		}
		encoded := make([]byte, length)
		if _, err := io.ReadFull(r, encoded); err != nil {
			return err
		} else if err := proto.Unmarshal(encoded, m); err != nil {
			return err
		}
	}
	return nil
}

// A logEnd is the term and index of a log's last entry.
type logEnd struct{ term, index uint64 }

// before reports whether the log that ends at a is older than the log that ends at b, by Raft's rule for elections.
func (a logEnd) before(b logEnd) bool {
	return a.term < b.term || a.term == b.term && a.index < b.index
}

// endOf returns the end of the log of the coordinator that sent a greeting.
func endOf(g *replicapb.Greeting) logEnd { return logEnd{g.GetLastTerm(), g.GetLastIndex()} }

// logEnd returns the end of this node's log, or of its snapshot if that reaches further.
func (n *Node) logEnd() logEnd {
	stats := n.raft.Stats()
	number := func(name string) uint64 {
		value, _ := strconv.ParseUint(stats[name], 10, 64) // Raft has just formatted it
		return value
	}
	log := logEnd{number("last_log_term"), number("last_log_index")}
	snapshot := logEnd{number("last_snapshot_term"), number("last_snapshot_index")}
	if snapshot.index > log.index {
		return snapshot
	}
	return log
}

// greeting returns the greeting with which this node describes itself to another coordinator.
func (n *Node) greeting() (*replicapb.Greeting, error) {
	<-n.started
	position, err := n.State.Position()
	end := n.logEnd()
	return &replicapb.Greeting{
		Id: n.id, Position: position, Term: n.raft.CurrentTerm(), LastTerm: end.term, LastIndex: end.index,
		Empty: n.voteGuard.isEmpty(), Joining: n.joining, Peers: slices.Sorted(maps.Keys(n.addressBook.given)),
	}, err
}

// judge decides whether this node will speak Raft with the coordinator that sent a greeting. Both ends judge, because
// only the end whose state has come further can tell whether the two states share one history.
func (n *Node) judge(theirs *replicapb.Greeting) (*replicapb.Verdict, error) {
	verdict, position := new(replicapb.Verdict), theirs.GetPosition()
	err := n.State.View(func(tx *state.Tx) {
		switch ours, other := tx.ClusterID(), position.GetClusterId(); {
		case theirs.GetId() == n.id:
			verdict.Refusal = fmt.Sprintf("%s has reached a coordinator with its own id; check --peers and --id", n.id)
		case ours != "" && other != "" && ours != other:
			verdict.Refusal = fmt.Sprintf("%s belongs to cluster %s and %s to cluster %s, so they never join; "+
				"check --peers and --data-dir, or empty the directory that is not of this cluster",
				n.id, ours, theirs.GetId(), other)
		case position.GetApplied() <= tx.Applied() && !tx.Includes(position):
			verdict.Refusal = partedHistories(n.id, theirs.GetId())
		}
	})
	return verdict, err
}

// partedHistories returns the advice for two coordinators whose histories have diverged.
func partedHistories(one, other string) string {
	return fmt.Sprintf("the histories of %s and %s have parted, as after a rollback or a restore, "+
		"so one of them holds writes that the other lacks; empty the directory of the one to give up, "+
		"or if that is the majority's, stop all, run assay recover on the one to keep, and empty the others",
		min(one, other), max(one, other))
}

// conclude returns the refusal that either end of a connection has made. If neither has refused, it records the other
// end's greeting in the voteGuard.
func (n *Node) conclude(theirs *replicapb.Greeting, ourVerdict, theirVerdict *replicapb.Verdict) error {
	if why := cmp.Or(ourVerdict.GetRefusal(), theirVerdict.GetRefusal()); why != "" {
		return refusal(why)
	}
	n.voteGuard.meet(theirs)
	return nil
}

// welcome is the callee's side of the greetings, on a connection that began with mark.
func (n *Node) welcome(conn net.Conn, mark byte) error {
	if mark == port.FirstRaftMark {
		return n.admitFirstRelease("the caller")
	}
	ours, err := n.greeting()
	if err != nil {
		return err
	}
	theirs, theirVerdict := new(replicapb.Greeting), new(replicapb.Verdict)
	if err := writeMessages(conn, []byte{port.RaftMark}, ours); err != nil {
		return err
	} else if err := readMessages(conn, theirs, theirVerdict); err != nil {
		return err
	}
	ourVerdict, err := n.judge(theirs)
	if err != nil {
		return err
	}
	return cmp.Or(n.conclude(theirs, ourVerdict, theirVerdict), writeMessages(conn, nil, ourVerdict))
}

// admitFirstRelease returns a refusal for a coordinator of the first release, which cannot greet, once the cluster's
// upgrade is finished. Until then it returns nil.
func (n *Node) admitFirstRelease(who string) error {
	if n.upgraded() {
		return refusal(who + " runs an older release than this cluster does; upgrade it")
	}
	return nil
}

// errFirstRelease means that the callee runs the first release, and so cannot greet.
var errFirstRelease = errors.New("the coordinator runs the first release")

// call is the caller's side of the greetings. It returns the callee's greeting.
func (n *Node) call(conn net.Conn) (*replicapb.Greeting, error) {
	var mark [1]byte
	if _, err := io.ReadFull(conn, mark[:]); err != nil {
		return nil, err
	} else if mark[0] == http2Mark {
		return nil, errFirstRelease
	} else if mark[0] != port.RaftMark { // the port gives its reason as a line of text
		line, _ := bufio.NewReader(io.LimitReader(conn, maxGreetingBytes)).ReadString('\n')
		return nil, refusal(strings.TrimSpace(string(mark[:]) + line))
	}
	theirs, theirVerdict := new(replicapb.Greeting), new(replicapb.Verdict)
	if err := readMessages(conn, theirs); err != nil {
		return nil, err
	}
	ours, greetingErr := n.greeting()
	ourVerdict, judgeErr := n.judge(theirs)
	if err := errors.Join(greetingErr, judgeErr); err != nil {
		return nil, err
	} else if err := writeMessages(conn, nil, ours, ourVerdict); err != nil {
		return nil, err
	} else if err := readMessages(conn, theirVerdict); err != nil {
		return nil, err
	}
	return theirs, n.conclude(theirs, ourVerdict, theirVerdict)
}

// connect opens a connection to a coordinator's port, and sends mark as the first byte.
func (n *Node) connect(ctx context.Context, addr string, mark byte) (conn net.Conn, err error) {
	if n.addressBook.tls == nil {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", addr)
	} else {
		conn, err = (&tls.Dialer{Config: n.addressBook.tls}).DialContext(ctx, "tcp", addr)
	}
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write([]byte{mark}); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// dial opens a Raft connection and exchanges greetings. The callee's greeting is nil if it runs the first release.
func (n *Node) dial(ctx context.Context, addr string) (net.Conn, *replicapb.Greeting, error) {
	conn, err := n.connect(ctx, addr, port.RaftMark)
	if err != nil {
		return nil, nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	theirs, err := n.call(conn)
	if keep() && err == nil {
		return conn, theirs, nil
	}
	_ = conn.Close() // the connection has failed already
	if !errors.Is(err, errFirstRelease) {
		return nil, nil, cmp.Or(err, ctx.Err())
	} else if err := n.admitFirstRelease("the coordinator at " + addr); err != nil {
		return nil, nil, err
	}
	conn, err = n.connect(ctx, addr, port.FirstRaftMark)
	return conn, nil, err
}

// meet connects to a member only to exchange greetings. The member's greeting is nil if it runs the first release.
func (n *Node) meet(ctx context.Context, m raftgroup.Member) (*replicapb.Greeting, error) {
	ctx, cancel := context.WithTimeout(ctx, meetingPatience)
	defer cancel()
	conn, theirs, err := n.dial(ctx, m.Addr)
	if err != nil {
		return nil, err
	}
	_ = conn.Close() // all has been said
	if theirs != nil && theirs.GetId() != m.ID {
		return nil, refusal(fmt.Sprintf("the coordinator at %s is %s, not %s", m.Addr, theirs.GetId(), m.ID))
	}
	return theirs, nil
}

// Refusal says why this node and a member will not speak Raft with each other. It returns "" if they will, or if the
// member does not answer.
func (n *Node) Refusal(ctx context.Context, m raftgroup.Member) string {
	_, err := n.meet(ctx, m)
	why, _ := errors.AsType[refusal](err)
	return string(why)
}

// A raftLayer is the raft.StreamLayer that gives Raft only the connections whose greetings have passed.
type raftLayer struct {
	net.Listener
	node *Node
}

func (l raftLayer) Dial(addr raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(l.node.lifetime, timeout)
	defer cancel()
	conn, _, err := l.node.dial(ctx, string(addr))
	l.node.voteGuard.report(err)
	return conn, err
}

// A portJudge adapts a Node to port.Judge.
type portJudge struct{ node *Node }

func (j portJudge) Retired(id string) bool { return j.node.retired(id) }

func (j portJudge) Welcome(conn net.Conn, mark byte) error {
	err := j.node.welcome(conn, mark)
	j.node.voteGuard.report(err)
	return err
}
