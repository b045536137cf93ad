package auditdraw

import "math/big"

// Probation is the number of tasks at the start of each job for which a worker is always audited.
const Probation = 10

// NewKeyTasks is how many tasks of an uninvited key must pass an audit before the key's updates are used unconfirmed.
// To confirm a task is to have a verifier or a referee compute it too, and to use the update only if the two agree.
const NewKeyTasks = 500

// Rate returns the probability that a worker's next task is audited. jobRate is the job's audit_rate, tasksDone counts
// the worker's tasks in the job, price is the pay for a task, and bond is the worker's deposit.
//
// A worker that fakes a task gains the price, and if caught loses both the price and its bond. At a rate of
// 2*price/(price+bond), the worker can expect to lose twice what it gains.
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
