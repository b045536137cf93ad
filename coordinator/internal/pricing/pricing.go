// Package pricing works out what a job and its tasks cost.
package pricing

import (
	"math/big"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Tariff is what one job pays.
type Tariff struct {
	price          uint64 // of 10^12 operations
	feeBasisPoints uint32
	audited        bool
	// effort is nil for a job that has yet to store its own.
	effort *replicapb.Effort
}

func TariffOf(job *replicapb.Job) Tariff {
	s := job.GetStatus()
	return Tariff{s.GetPrice(), s.GetFeeBasisPoints(), s.GetSpec().GetAuditRate() > 0, job.GetEffort()}
}

// NewTariff returns that of a job which is submitted now.
func NewTariff(terms *assayv1.Terms, spec *assayv1.JobSpec) Tariff {
	return Tariff{price: terms.GetPrice(), feeBasisPoints: terms.GetFeeBasisPoints(), audited: spec.GetAuditRate() > 0}
}

// EffortOf returns what a job stores so that its tasks keep their prices under a release that counts differently.
func EffortOf(job *training.Job) *replicapb.Effort {
	effort := job.Effort()
	return &replicapb.Effort{TrainingTask: effort.TrainingTask, EvaluatedRow: effort.EvaluatedRow}
}

// scaled returns a times b over c, rounded down.
func scaled(a *big.Int, b, c uint64) *big.Int {
	product := new(big.Int).SetUint64(b)
	return product.Div(product.Mul(product, a), new(big.Int).SetUint64(c))
}

// exactly returns a task's pay in piconero, and the operator's fee on top.
func (t Tariff) exactly(job *training.Job, task training.Task) (pay, fee *big.Int) {
	effort := job.Effort()
	if t.effort != nil {
		effort = training.Effort{TrainingTask: t.effort.GetTrainingTask(), EvaluatedRow: t.effort.GetEvaluatedRow()}
	}
	pay = scaled(new(big.Int).SetUint64(effort.Operations(job, task)), t.price, 1e12)
	return pay, scaled(pay, uint64(t.feeBasisPoints), 100*100)
}

// TaskCost is exactly for a job that has a quote, in which all sums fit.
func (t Tariff) TaskCost(job *training.Job, task training.Task) (pay, fee uint64) {
	exactPay, exactFee := t.exactly(job, task)
	return exactPay.Uint64(), exactFee.Uint64()
}

// MaxCost returns what tasks cost if each is computed once, and verified once.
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

func (t Tariff) Quote(job *training.Job) (*assayv1.QuoteJobResponse, error) {
	work, fees := new(big.Int), new(big.Int)
	for _, task := range append(job.Round(0, 0), job.Evaluation()...) {
		pay, fee := t.exactly(job, task)
		work.Add(work, scaled(pay, uint64(job.Times(task)), 1))
		fees.Add(fees, scaled(fee, uint64(job.Times(task)), 1))
	}
	least, times := new(big.Int).Add(work, fees), uint64(1)
	if t.audited {
		times = 2
	}
	if !scaled(least, times, 1).IsUint64() {
		return nil, &jobspec.Error{Field: "rounds", Problem: "the job would cost more than the ledger can count; make it smaller"}
	}
	return &assayv1.QuoteJobResponse{
		Work: work.Uint64(), Audits: (times - 1) * work.Uint64(), Fee: times * fees.Uint64(), Total: times * least.Uint64(), Least: least.Uint64(),
		Price: t.price, FeeBasisPoints: t.feeBasisPoints,
	}, nil
}
