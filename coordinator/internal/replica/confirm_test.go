package replica

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func TestOnlyRequestsSentAfterAReadConfirmTheLeader(t *testing.T) {
	servers := []raft.Server{{ID: "a"}, {ID: "b"}, {ID: "c"}, {ID: "learner", Suffrage: raft.Nonvoter}}
	read := time.Now()
	var c confirmations
	for _, step := range []struct {
		follower  raft.ServerID
		sent      time.Duration // after the read
		confirmed bool
	}{
		{"b", -time.Second, false},
		{"c", -time.Nanosecond, false},
		{"learner", time.Second, false},
		{"c", time.Second, true},
		{"c", -time.Second, true}, // a late answer to an older request takes nothing back
	} {
		c.record(step.follower, read.Add(step.sent))
		if got := c.majoritySince(read, "a", servers); got != step.confirmed {
			t.Errorf("after %s accepted a request sent at %v, confirmed is %v", step.follower, step.sent, got)
		}
	}
}
