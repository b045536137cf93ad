// Package auditdraw decides which tasks are audited. It is pure, so that anyone who has a
// job's key can repeat the leader's draws.
package auditdraw

import (
	"encoding/binary"

	"github.com/zeebo/blake3"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// SpotCheckShare is the share of passed audits that the leader referees all the
// same, in case the verifier is the worker's accomplice.
const SpotCheckShare = 0.1

// A Key is a job's secret for drawing audits.
type Key [32]byte

// Draw says whether this attempt at a task is audited, and whether that audit is
// refereed even if it passes. Without the key, neither can be foreseen.
func (k Key) Draw(task blob.Hash, a *assayv1.Attempt, rate float64) (audited, spotChecked bool) {
	text := append([]byte("assay/v1/draw\x00"), task[:]...)
	for _, n := range []uint64{a.GetTerm(), uint64(a.GetRewinds()), uint64(a.GetRestarts()), uint64(a.GetIssue())} {
		text = binary.LittleEndian.AppendUint64(text, n)
	}
	h, err := blake3.NewKeyed(k[:])
	if err != nil {
		panic(err) // the key has the right length
	}
	_, _ = h.Write(text) // a hash never fails to write
	sum := h.Sum(nil)
	uniform := func(b []byte) float64 { return float64(binary.LittleEndian.Uint64(b)>>11) / (1 << 53) }
	return uniform(sum) < rate, uniform(sum[8:]) < SpotCheckShare
}
