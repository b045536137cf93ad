package state

import "github.com/assay/assay/coordinator/internal/replicapb"

// Answer returns the stored result of the command with this request id, or nil if no such command has taken effect.
func (tx *Tx) Answer(requestID string) *replicapb.Answer {
	return decode[replicapb.Answer](tx, tx.getRaw(answersBucket, requestID))
}
