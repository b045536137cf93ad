package replica

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/raft"
	"google.golang.org/grpc"

	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/internal/wire/client"
)

// An addressBook holds the addresses of the coordinators, and the gRPC connections to them.
type addressBook struct {
	given map[string]string // the configured addresses by id, which override the addresses in the log
	tls   *tls.Config

	mu    sync.Mutex
	conns map[string]*grpc.ClientConn // by address
}

// ServerAddr implements raft.ServerAddressProvider. On an error, Raft takes the address in its log.
func (r *addressBook) ServerAddr(id raft.ServerID) (raft.ServerAddress, error) {
	if addr, ok := r.given[string(id)]; ok {
		return raft.ServerAddress(addr), nil
	}
	return "", fmt.Errorf("coordinator %s is not among the configured peers", id)
}

// member returns a coordinator with its gRPC connection. A configured address overrides addr.
func (r *addressBook) member(id, addr string, votes bool) (m raftgroup.Member, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m = raftgroup.Member{ID: id, Addr: cmp.Or(r.given[id], addr), Votes: votes}
	m.Conn = r.conns[m.Addr]
	if m.Conn == nil {
		m.Conn, err = client.DialDirectly(m.Addr, client.Credentials{TLS: r.tls})
		if err == nil {
			r.conns[m.Addr] = m.Conn
		}
	}
	return m, err
}

func (r *addressBook) close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		err = errors.Join(err, conn.Close())
	}
	return err
}

// firstGroup returns the Raft configuration in which each of these peers is a voter.
func firstGroup(peers map[string]string) (group raft.Configuration) {
	for _, id := range slices.Sorted(maps.Keys(peers)) {
		server := raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(peers[id])}
		group.Servers = append(group.Servers, server)
	}
	return group
}

// Members returns the group's coordinators as this node's log has them, in the order of their ids.
func (n *Node) Members() (members []raftgroup.Member) {
	for _, s := range n.raft.GetConfiguration().Configuration().Servers {
		// The error cannot happen, because only addresses that could be dialled have entered the log.
		if m, err := n.addressBook.member(string(s.ID), string(s.Address), s.Suffrage == raft.Voter); err == nil {
			members = append(members, m)
		}
	}
	slices.SortFunc(members, func(a, b raftgroup.Member) int { return strings.Compare(a.ID, b.ID) })
	return members
}

// member returns the member of the group with this id.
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
	return n.member(string(n.leaderID()))
}

// Addrs returns the addresses of the group's coordinators.
func (n *Node) Addrs() (addrs []string) {
	for _, m := range n.Members() {
		addrs = append(addrs, m.Addr)
	}
	return addrs
}

// Is reports whether m is this node.
func (n *Node) Is(m raftgroup.Member) bool { return m.ID == n.id }
