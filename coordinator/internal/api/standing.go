package api

import (
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/job/auditdraw"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// isInvited reports whether the operator has vouched for a peer. Without TLS, every peer counts as invited.
func isInvited(record *replicapb.Peer, secured bool) bool {
	return !secured || record.GetInvitation() != ""
}

// probationTasks returns how many more of a key's tasks must pass an audit before its probation ends. Only an uninvited
// worker's key is ever on probation.
func probationTasks(record *replicapb.Peer, secured bool) uint32 {
	if isInvited(record, secured) || record.GetRegistered() != assayv1.Role_ROLE_WORKER {
		return 0
	}
	return uint32(auditdraw.NewKeyTasks - min(record.GetAuditsPassed(), auditdraw.NewKeyTasks))
}
