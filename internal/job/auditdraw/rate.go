package auditdraw

import "math/big"

// Probation is how many of a worker's first tasks in each job are all audited.
const Probation = 10

// Rate returns the chance with which a worker's task is audited.
//
// A cheat that skips a task gains its price, and when caught loses that and its
// bond. At 2*price/(price+bond) it expects to lose twice what it gains.
func Rate(jobRate float64, tasksDone, price, bond uint64) float64 {
	switch {
	case jobRate == 0:
		return 0
	case tasksDone < Probation:
		return 1
	case price == 0:
		return jobRate
	}
	gain, atStake := new(big.Int).SetUint64(price), new(big.Int).SetUint64(bond)
	ratio, _ := new(big.Rat).SetFrac(gain, atStake.Add(atStake, gain)).Float64()
	return min(1, max(jobRate, 2*ratio))
}
