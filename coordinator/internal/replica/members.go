package replica

import (
	"cmp"
	"crypto/tls"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/raft"
	"google.golang.org/grpc"

	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/internal/wire/client"
)

// A roster knows how to reach coordinators.
type roster struct {
	given map[string]string // by id; these override the addresses in the log
	tls   *tls.Config

	mu    sync.Mutex
	conns map[string]*grpc.ClientConn // by address
}

// ServerAddr implements raft.ServerAddressProvider. On an error, Raft takes the address in its log.
func (r *roster) ServerAddr(id raft.ServerID) (raft.ServerAddress, error) {
	if addr, ok := r.given[string(id)]; ok {
		return raft.ServerAddress(addr), nil
	}
	return "", errors.New("it is not among the peers")
}

func (r *roster) member(id, addr string, votes bool) (m raftgroup.Member, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m = raftgroup.Member{ID: id, Addr: cmp.Or(r.given[id], addr), Votes: votes}
	if m.Conn = r.conns[m.Addr]; m.Conn == nil {
		if m.Conn, err = client.Dial(m.Addr, client.Credentials{TLS: r.tls}); err == nil {
			r.conns[m.Addr] = m.Conn
		}
	}
	return m, err
}

func (r *roster) close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		err = errors.Join(err, conn.Close())
	}
	return err
}

func firstGroup(peers map[string]string) (group raft.Configuration) {
	for _, id := range slices.Sorted(maps.Keys(peers)) {
		group.Servers = append(group.Servers, raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(peers[id])})
	}
	return group
}

// Members returns the group as this node's log has it, in the order of their ids.
func (n *Node) Members() (members []raftgroup.Member) {
	for _, s := range n.raft.GetConfiguration().Configuration().Servers {
		// Only an address that could be dialled has come into the log.
		if m, err := n.roster.member(string(s.ID), string(s.Address), s.Suffrage == raft.Voter); err == nil {
			members = append(members, m)
		}
	}
	slices.SortFunc(members, func(a, b raftgroup.Member) int { return strings.Compare(a.ID, b.ID) })
	return members
}

func (n *Node) member(id string) (m raftgroup.Member, found bool) {
	for _, m := range n.Members() {
		if m.ID == id {
			return m, true
		}
	}
	return raftgroup.Member{}, false
}

// Leader returns the member that leads, as far as this node knows.
func (n *Node) Leader() (leader raftgroup.Member, known bool) {
	_, id := n.raft.LeaderWithID()
	return n.member(string(id))
}

// Addrs returns the members' addresses.
func (n *Node) Addrs() (addrs []string) {
	for _, m := range n.Members() {
		addrs = append(addrs, m.Addr)
	}
	return addrs
}

// Is reports whether m is this node.
func (n *Node) Is(m raftgroup.Member) bool { return m.ID == n.id }
