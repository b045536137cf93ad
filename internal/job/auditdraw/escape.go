package auditdraw

import assayv1 "github.com/assay/assay/proto/assay/v1"

// EscapeChances returns the chances that 1, 10 and 100 wrong updates would all have escaped a job's audits. unchecked
// counts the tasks in the job's model that nobody recomputed.
//
// The chances follow from the job's audit rate, and not from the share of tasks that were recomputed. A cheat can
// foresee the audits of its first tasks, its last task and its outsized updates, and can be honest in those. It cannot
// foresee the draw. The chances are upper bounds if the verifiers are honest.
func EscapeChances(jobRate float64, unchecked uint64) (chances []*assayv1.EscapeChance) {
	for _, wrong := range []uint32{1, 10, 100} {
		c := &assayv1.EscapeChance{WrongUpdates: wrong}
		if uint64(wrong) <= unchecked {
			c.Chance = 1
			for range wrong { // math.Pow would give a replay on another machine another last bit
				c.Chance *= 1 - jobRate
			}
		}
		chances = append(chances, c)
	}
	return chances
}
