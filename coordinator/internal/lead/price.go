package lead

import (
	"fmt"
	"math/big"

	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/training"
	"github.com/assay/assay/internal/xmr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// taskPrice returns a task's pay in piconero, rounded down, at a price for 10^12
// operations. It fits a uint64 in any job that has a budget.
func taskPrice(job *training.Job, t training.Task, price uint64) *big.Int {
	pay := new(big.Int).SetUint64(job.Operations(t))
	return pay.Div(pay.Mul(pay, new(big.Int).SetUint64(price)), big.NewInt(1e12))
}

// budget returns what goes into escrow for a job. The quote is the most that it can
// cost: every task computed once, and if it has audits, every task verified too.
func budget(spec *assayv1.JobSpec, job *training.Job, price uint64) (uint64, error) {
	quote := new(big.Int)
	for _, task := range append(job.Round(0), job.Evaluation()...) {
		pay := taskPrice(job, task, price)
		quote.Add(quote, pay.Mul(pay, big.NewInt(int64(job.Times(task)))))
	}
	if spec.GetAuditRate() > 0 {
		quote.Lsh(quote, 1)
	}
	if !quote.IsUint64() {
		return 0, &jobspec.Error{Field: "rounds", Problem: "the job would cost more than the ledger can count; make it smaller"}
	}
	if spec.Budget == nil {
		return quote.Uint64(), nil
	}
	offered, err := xmr.Parse(spec.GetBudget())
	if err == nil && offered < quote.Uint64() {
		err = &jobspec.Error{Field: "budget", Problem: fmt.Sprintf(
			"is %s XMR, and the job may cost up to %s; raise it, or leave it out", spec.GetBudget(), xmr.Format(quote.Uint64()))}
	}
	return offered, err
}
