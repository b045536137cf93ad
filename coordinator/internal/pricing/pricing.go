// Package pricing works out what a job's tasks pay, and what the whole job costs. All amounts are piconero, and are
// computed in whole numbers.
package pricing

import (
	"math/big"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// leastPay is the piconero that each task of a new job pays at least, so that no task's pay rounds to nothing.
const leastPay = 1

// A Tariff is the set of prices that one job pays.
type Tariff struct {
	price          uint64 // the piconero for 10^12 operations
	feeBasisPoints uint32 // the operator's fee on top of the price, in hundredths of a percent
	audited        bool
	leastPay       uint64 // what a task pays however small it is, unless the price is 0
	// effort is the job's stored count of operations. While it is nil, the count of this release is used.
	effort *replicapb.Effort
}

// NewTariff returns the tariff of a job that is submitted under the given terms.
func NewTariff(terms *assayv1.Terms, spec *assayv1.JobSpec) Tariff {
	return Tariff{
		price:          terms.GetPrice(),
		feeBasisPoints: terms.GetFeeBasisPoints(),
		audited:        spec.GetAuditRate() > 0,
		leastPay:       leastPay,
	}
}

// TariffOf returns the tariff with which a stored job was submitted.
func TariffOf(job *replicapb.Job) Tariff {
	s := job.GetStatus()
	return Tariff{
		price:          s.GetPrice(),
		feeBasisPoints: s.GetFeeBasisPoints(),
		audited:        s.GetSpec().GetAuditRate() > 0,
		leastPay:       job.GetEffort().GetLeastPay(),
		effort:         job.GetEffort(),
	}
}

// EffortOf returns the count of operations that is stored with a job. Storing the count keeps the prices of the job's
// tasks the same under a later release that counts differently.
func EffortOf(job *training.Job) *replicapb.Effort {
	effort := job.Effort()
	return &replicapb.Effort{TrainingTask: effort.TrainingTask, EvaluatedRow: effort.EvaluatedRow}
}

// EffortOfNewJob is EffortOf for a job that is being submitted, and was quoted with NewTariff. A job that an earlier
// release accepted must not get the least pay, since its budget has no room for it.
func EffortOfNewJob(job *training.Job) *replicapb.Effort {
	effort := EffortOf(job)
	effort.LeastPay = leastPay
	return effort
}

// WorkLeft returns the number and the pay of the training tasks that a stored job has yet to seal, as far as the
// piconero in its escrow reach.
func WorkLeft(job *replicapb.Job, escrow uint64) (tasks, pay uint64) {
	s, perTask := job.GetStatus(), job.GetEffort().GetTrainingTask()
	tasks = uint64(s.GetRounds()-s.GetSealedRound()) * uint64(s.GetSpec().GetSlots())
	taskPay, taskFee := TariffOf(job).bigCost(perTask)
	if cost := taskPay.Uint64() + taskFee.Uint64(); cost > 0 {
		tasks = min(tasks, escrow/cost)
	}
	return tasks, tasks * taskPay.Uint64()
}

// TopUpToFinish returns a top-up with which a paused job is sure to finish, or 0 if its quote was not recorded. The
// rest of the job costs at most its quote, less the most that the training tasks of its sealed rounds could have cost.
func TopUpToFinish(job *replicapb.Job) uint64 {
	s, t, quoted := job.GetStatus(), TariffOf(job), job.GetEffort().GetQuotedTotal()
	if quoted == 0 {
		return 0
	}
	tasks := uint64(s.GetSealedRound()-jobinfo.FirstRound(s)) * uint64(s.GetSpec().GetSlots())
	pay, fee := t.bigCost(job.GetEffort().GetTrainingTask())
	done := tasks * (pay.Uint64() + fee.Uint64())
	if t.audited {
		done *= 2
	}
	needed := max(quoted-min(done, quoted), s.GetNeededEscrow())
	return needed - min(s.GetBudget()-s.GetSpent(), needed)
}

// mulDiv returns a times b divided by c, rounded down.
func mulDiv(a *big.Int, b, c uint64) *big.Int {
	product := new(big.Int).SetUint64(b)
	return product.Div(product.Mul(product, a), new(big.Int).SetUint64(c))
}

// bigTaskCost returns a task's pay and the operator's fee on top of it, as numbers that cannot overflow.
func (t Tariff) bigTaskCost(job *training.Job, task training.Task) (pay, fee *big.Int) {
	effort := job.Effort()
	if t.effort != nil {
		effort = training.Effort{TrainingTask: t.effort.GetTrainingTask(), EvaluatedRow: t.effort.GetEvaluatedRow()}
	}
	return t.bigCost(effort.Operations(job, task))
}

// bigCost returns the pay and the operator's fee for a task of so many operations.
func (t Tariff) bigCost(operations uint64) (pay, fee *big.Int) {
	pay = mulDiv(new(big.Int).SetUint64(operations), t.price, 1e12)
	if least := new(big.Int).SetUint64(t.leastPay); t.price > 0 && pay.Cmp(least) < 0 {
		pay = least
	}
	return pay, mulDiv(pay, uint64(t.feeBasisPoints), 100*100)
}

// TaskCost returns a task's pay and the operator's fee on top of it. Quote must have accepted the job, which ensures
// that every sum of these amounts fits in 64 bits.
func (t Tariff) TaskCost(job *training.Job, task training.Task) (pay, fee uint64) {
	bigPay, bigFee := t.bigTaskCost(job, task)
	return bigPay.Uint64(), bigFee.Uint64()
}

// MaxCost returns the most that some tasks can cost: each is computed once, and in an audited job verified once too.
func (t Tariff) MaxCost(job *training.Job, tasks []training.Task) (cost uint64) {
	for _, task := range tasks {
		pay, fee := t.TaskCost(job, task)
		cost += pay + fee
	}
	if t.audited {
		return 2 * cost
	}
	return cost
}

// Quote returns the least and the most that a whole job can cost. It refuses a job whose cost does not fit in 64 bits.
func (t Tariff) Quote(job *training.Job) (*assayv1.QuoteJobResponse, error) {
	work, fees := new(big.Int), new(big.Int)
	for _, task := range append(job.Round(0, 0), job.Evaluation()...) {
		pay, fee := t.bigTaskCost(job, task)
		work.Add(work, mulDiv(pay, uint64(job.Times(task)), 1))
		fees.Add(fees, mulDiv(fee, uint64(job.Times(task)), 1))
	}
	least, timesPaid := new(big.Int).Add(work, fees), uint64(1)
	if t.audited {
		timesPaid = 2
	}
	if !mulDiv(least, timesPaid, 1).IsUint64() {
		const problem = "the job would cost more than the ledger can count; make it smaller"
		return nil, &jobspec.Error{Field: "rounds", Problem: problem}
	}
	return &assayv1.QuoteJobResponse{
		Work:           work.Uint64(),
		Audits:         (timesPaid - 1) * work.Uint64(),
		Fee:            timesPaid * fees.Uint64(),
		Total:          timesPaid * least.Uint64(),
		Least:          least.Uint64(),
		Price:          t.price,
		FeeBasisPoints: t.feeBasisPoints,
		Tokens:         job.Tokens(),
	}, nil
}
