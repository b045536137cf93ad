package api

import (
	"context"
	"encoding/hex"
	"io"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/pricing"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// plan resolves a job, and prices it.
func (l leading) plan(ctx context.Context, given *assayv1.JobSpec, whole bool) (*assayv1.JobSpec, *training.Job, *assayv1.QuoteJobResponse, error) {
	if err := jobspec.Check(given); err != nil {
		return nil, nil, nil, err
	} else if size := proto.Size(given); size > maxSpecBytes {
		return nil, nil, nil, invalid("spec", "has %d bytes, and the limit is %d", size, maxSpecBytes)
	}
	data, err := l.findDataset(ctx, given.GetDataset(), whole)
	if err != nil {
		return nil, nil, nil, err
	}
	spec := proto.CloneOf(given) // a retry must see the request as it came
	if err := l.takeFromJob(ctx, spec.GetModel().GetInit()); err != nil {
		return nil, nil, nil, err
	}
	resolve := jobspec.Resolve
	if !whole {
		resolve = jobspec.ResolveForQuote
	}
	spec, job, err := resolve(spec, data, l.fetch(ctx))
	if err != nil {
		return nil, nil, nil, err
	}
	if need := leader.MemoryOf(job); need > l.MemoryBytes {
		return nil, nil, nil, invalid("model", "takes %d MiB on the leader with %d slots, and the coordinators' --memory is %d; make it smaller, or raise that",
			need>>20, job.Slots, l.MemoryBytes>>20)
	}
	longest := l.Terms().GetMaxHealWindow()
	if l.Terms().GetPrice() > 0 && spec.GetAuditRate() > 0 && spec.GetHealWindow() > longest && !gate.CallerOf(ctx).Admin {
		return nil, nil, nil, invalid("heal_window", "can be at most %d on this cluster, since workers' pay is at risk for so long", longest)
	}
	quote, err := pricing.NewTariff(l.Terms(), spec).Quote(job)
	return spec, job, quote, err
}

// Quote says what a job would cost.
func (l leading) Quote(ctx context.Context, spec *assayv1.JobSpec) (*assayv1.QuoteJobResponse, error) {
	_, _, quote, err := l.plan(ctx, spec, false)
	if err != nil {
		return nil, err
	}
	return quote, l.Node.State.View(func(tx *state.Tx) {
		quote.Balance, quote.PlayMoney = tx.Book.Balance(state.Funds(gate.CallerOf(ctx).Account)), tx.Treasury() == nil
	})
}

// Submit accepts a job, and returns its id.
func (l leading) Submit(ctx context.Context, r *assayv1.SubmitJobRequest) (string, error) {
	if answer, err := l.firstAnswer(ctx, r); answer != nil || err != nil {
		return answer.GetSubject(), err
	}
	if err := l.RequireUpgrade("a new job"); err != nil {
		return "", err
	}
	// The upgrade may have ended this moment, and a job keeps its price for good.
	if err := l.AdoptFirstFlags(); err != nil {
		return "", err
	}
	if err := l.Holdings.CheckRoom(ctx, gate.CallerOf(ctx)); err != nil {
		return "", err
	}
	spec, job, quote, err := l.plan(ctx, r.GetSpec(), true)
	if err != nil {
		return "", err
	}
	if err := l.chooseWorkers(ctx, spec); err != nil {
		return "", err
	}
	const idBytes = 8
	secret := make([]byte, idBytes+len(auditdraw.Key{}))
	if _, err := io.ReadFull(l.Secrets, secret); err != nil {
		return "", err
	}
	c := &replicapb.Submit{JobId: hex.EncodeToString(secret[:idBytes]), AuditKey: secret[idBytes:], Warnings: jobspec.Warnings(job)}
	c.Price, c.FeeBasisPoints, c.Budget = quote.GetPrice(), quote.GetFeeBasisPoints(), quote.GetTotal()
	c.Effort = pricing.EffortOf(job)
	if !gate.CallerOf(ctx).Admin {
		c.JobLimit = l.Terms().GetAccountJobs()
	}
	if spec.Budget != nil && quote.GetPrice() > 0 {
		if c.Budget, err = xmr.Parse(spec.GetBudget()); err != nil {
			return "", err
		}
	}
	// Or else jobs that can never run would cost nothing.
	if least := pricing.NewTariff(l.Terms(), spec).MaxCost(job, job.Round(0, 0)); c.GetBudget() < least {
		return "", invalid("budget", "is %s XMR, and the first round alone may cost %s; raise it, or leave it out", spec.GetBudget(), xmr.Format(least))
	}
	c.Baseline, err = quality.Baseline(job, l.Node.Blobs.Fetch(ctx))
	if err != nil {
		return "", err
	}
	spec.Budget = new(xmr.Format(c.GetBudget()))
	if c.Spec, err = proto.Marshal(spec); err != nil {
		return "", err
	}
	if err := l.Node.Blobs.Replicate(ctx, append(job.Data.Blobs(), jobinfo.ModelFiles(spec)...)...); err != nil {
		return "", err
	}
	return l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Submit{Submit: c}})
}

// reconnectTime is how long workers may take to find a new leader.
const reconnectTime = 5 * time.Second

// chooseWorkers records who may see a job that does not say. If that is invited workers and none is connected, the
// job would wait without its owner knowing why, so the owner must choose.
func (l leading) chooseWorkers(ctx context.Context, spec *assayv1.JobSpec) error {
	if spec.Workers != nil {
		return nil
	}
	spec.Workers = new(jobspec.DefaultWorkers(spec))
	if spec.GetWorkers() == jobspec.Anyone || !l.Secured {
		return nil
	}
	for !l.Fleet.HasInvitedWorker() {
		if time.Since(l.Began) > reconnectTime {
			return invalid("workers", "the job has data or a model of your own, so only invited workers may see it, "+
				"and none is connected; have the operator invite one with assay invite worker, "+
				"or add \"workers: invited\" to wait for one, or add \"workers: anyone\" to show it to strangers")
		}
		if err := wait.For(ctx, reconnectTime/50); err != nil {
			return err
		}
	}
	return nil
}
