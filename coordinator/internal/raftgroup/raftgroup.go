// Package raftgroup has the terms in which other packages speak of the Raft group of coordinators, so that they need
// not import the package that runs Raft.
package raftgroup

import (
	"errors"

	"google.golang.org/grpc"
)

// ErrNotLeader means that this coordinator is not the leader, or has ceased to be. A command that fails with this
// error may or may not have been applied.
var ErrNotLeader = errors.New("the leader has changed")

// A Member is one coordinator of the Raft group.
type Member struct {
	// ID is the coordinator's id, and Addr is the host and port at which the other coordinators reach it.
	ID, Addr string
	// Votes is false while the coordinator is being added to the group.
	Votes bool
	// Conn is a shared gRPC connection to the coordinator. Callers must not close it.
	Conn *grpc.ClientConn
}

// A View is the Raft group as one coordinator sees it.
type View interface {
	// Members returns the group's coordinators in the order of their ids.
	Members() []Member
	// Leader returns the member that leads, as far as this coordinator knows.
	Leader() (leader Member, known bool)
	// Is reports whether m is this coordinator.
	Is(m Member) bool
	// Leads reports whether this coordinator believes that it is the leader.
	Leads() bool
	// VerifyLeader confirms with a majority that this coordinator is still the leader.
	VerifyLeader() error
	// UpToDate reports whether this coordinator's state is at most a moment behind the leader's.
	UpToDate() bool
}
