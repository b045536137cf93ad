package fleet

import (
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// isInvited reports whether the operator has vouched for a peer. A cluster without TLS knows no subnets and serves
// loopback alone, so all of its peers count as invited. The caller holds the fleet's lock.
func (s *session) isInvited() bool { return s.subnet == "" || s.record.GetInvitation() != "" }

// maySee reports whether anything of a job may be sent to a peer. The caller holds the fleet's lock.
func (s *session) maySee(j *Job) bool { return !j.InvitedOnly || s.isInvited() }

// relayFor returns the relay through which a peer may send and get a job's tensors, or nil. The caller holds the
// fleet's lock.
func (s *session) relayFor(j *Job) *session {
	relay, _ := s.relay()
	if relay == nil || !relay.maySee(j) {
		return nil
	}
	return relay
}

// HasInvitedWorker reports whether an invited worker is connected.
func (f *Fleet) HasInvitedWorker() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.sessions {
		if s.role == assayv1.Role_ROLE_WORKER && s.isInvited() {
			return true
		}
	}
	return false
}

// Grants reports whether a peer may fetch a blob of an open job. A peer that has been given a task may fetch the
// job's Files. It may fetch a shard only while it holds a task that reads the shard, and a base only while it
// loads that base at the leader's request.
func (f *Fleet) Grants(peer, jobID string, hash blob.Hash) bool {
	var held []*Task
	f.mu.Lock()
	s, j := f.sessions[peer], f.job(jobID)
	given := s != nil && j != nil && s.given[jobID]
	loads := s != nil && j != nil && s.grantsBase(j, hash)
	if given {
		for _, a := range s.assignments {
			held = append(held, a.task)
		}
	}
	f.mu.Unlock()

	switch {
	case loads:
		return true
	case !given:
		return false
	case slices.Contains(j.Files, hash):
		return true
	case s.subnet == "": // without TLS, any caller may fetch any blob as an admin
		return slices.Contains(j.Data.Blobs(), hash)
	}
	return slices.ContainsFunc(held, func(t *Task) bool { return t.Job == j && t.reads(hash) })
}

// reads reports whether the task reads a shard.
func (t *Task) reads(shard blob.Hash) bool {
	t.findShards.Do(func() { t.shards = t.Job.Shards(t.Task) })
	return t.shards[shard]
}
