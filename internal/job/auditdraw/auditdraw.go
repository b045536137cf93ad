// Package auditdraw decides which tasks are audited. The decision is a pure function, so anyone who has a job's audit
// key can repeat the leader's draws.
package auditdraw

import (
	"encoding/binary"

	"github.com/zeebo/blake3"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// SpotCheckShare is the fraction of passed audits that the leader recomputes itself anyway, in case the verifier is the
// worker's accomplice.
const SpotCheckShare = 0.1

// A Key is the secret from which a job's audits are drawn. The key is revealed when the job ends.
type Key [32]byte

// Draw decides whether one attempt at a task is audited, which happens with the probability rate. spotChecked says that
// the leader recomputes the task even if that audit passes. Nobody can predict either result without the key.
func (k Key) Draw(task blob.Hash, a *assayv1.Attempt, rate float64) (audited, spotChecked bool) {
	text := append([]byte("assay/v1/draw\x00"), task[:]...)
	for _, n := range []uint64{a.GetTerm(), uint64(a.GetRewinds()), uint64(a.GetRestarts()), uint64(a.GetIssue())} {
		text = binary.LittleEndian.AppendUint64(text, n)
	}
	h, err := blake3.NewKeyed(k[:])
	if err != nil {
		panic(err) // NewKeyed fails only for a key of another length.
	}
	_, _ = h.Write(text) // Writing to a hash never fails.
	sum := h.Sum(nil)
	uniform := func(b []byte) float64 { return float64(binary.LittleEndian.Uint64(b)>>11) / (1 << 53) }
	return uniform(sum) < rate, uniform(sum[8:]) < SpotCheckShare
}
