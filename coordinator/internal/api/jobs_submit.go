package api

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/coordinator/internal/pricing"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// maxSpecBytes bounds a job's spec, which keeps one request from putting much into the Raft log.
	maxSpecBytes = 16 << 10
	// pretrainedField is the field of a spec that names its pretrained model.
	pretrainedField = "model.pretrained.hash"
	baseField       = jobspec.BaseField + ".hash"
	// reconnectTime is how long workers may take to find a new leader.
	reconnectTime = 5 * time.Second
)

// SubmitJob accepts a job for the caller's account, and returns the job's status.
func (s jobService) SubmitJob(ctx context.Context, r *assayv1.SubmitJobRequest) (*assayv1.SubmitJobResponse, error) {
	id, err := s.submit(ctx, r)
	if err != nil {
		return nil, err
	}
	job, err := s.jobStatus(ctx, id)
	return &assayv1.SubmitJobResponse{Job: job}, err
}

// submit checks a job, makes its blobs durable, commits it, and returns its id. A retry gets the id of the first try.
func (s jobService) submit(ctx context.Context, r *assayv1.SubmitJobRequest) (id string, err error) {
	if answer, err := firstAnswer(ctx, r); answer != nil || err != nil {
		return answer.GetSubject(), err
	}
	l := leaderOf(ctx)
	if err := l.RequireUpgrade("a new job"); err != nil {
		return "", err
	}
	// If the upgrade has only just finished, the cluster has no terms yet, and a job keeps its price for good.
	if err := l.AdoptFirstFlags(); err != nil {
		return "", err
	}
	if err := l.Holdings.CheckRoom(ctx, gate.CallerOf(ctx)); err != nil {
		return "", err
	}
	p, err := s.plan(ctx, r, false)
	if err != nil {
		return "", err
	}
	if err := defaultWorkers(ctx, p.spec); err != nil {
		return "", err
	}
	submit, err := s.submitCommand(ctx, p)
	if err != nil {
		return "", err
	}
	if p.pretrained != nil {
		if err := keepPretrained(ctx, indexField(p.spec), p.pretrained); err != nil {
			return "", err
		}
	}
	if err := s.node.Blobs.Replicate(ctx, p.inputs...); err != nil {
		return "", err
	}
	return applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Submit{Submit: submit}})
}

// A plannedJob is a job whose spec has been checked, given its defaults, and priced. It holds neither the model nor its
// graph, since it outlasts the lease under which they were built.
type plannedJob struct {
	spec       *assayv1.JobSpec
	quote      *assayv1.QuoteJobResponse
	effort     *replicapb.Effort
	pretrained *blobs.Pretrained // nil unless the job has a base

	// These fields are set only for a submission.
	inputs         []blob.Hash // the blobs of the dataset, the model's files, and a parent's checkpoint
	warnings       []string
	baseline       *assayv1.Baseline
	firstRoundCost uint64 // the most that the first round can cost
}

// indexField returns the name of the field by which a spec names its pretrained model, or its ONNX model's base.
func indexField(spec *assayv1.JobSpec) string {
	if spec.GetModel().GetOnnx() != nil {
		return baseField
	}
	return pretrainedField
}

// plan resolves a job's spec, holds the job to the cluster's limits, and prices it. If forQuote is set, the dataset's
// shards are not read.
func (s jobService) plan(ctx context.Context, r jobRequest, forQuote bool) (p *plannedJob, err error) {
	spec, err := s.specOf(ctx, r)
	if err != nil {
		return nil, err
	}
	if err := jobspec.Check(spec); err != nil {
		return nil, err
	}
	if size := proto.Size(spec); size > maxSpecBytes {
		return nil, invalid("spec", "has %d bytes, and the limit is %d", size, maxSpecBytes)
	}
	if err := s.initFromJob(ctx, spec.GetModel().GetInit()); err != nil {
		return nil, err
	}
	err = withMemory(ctx, func(meter *memory.Meter) (err error) {
		p, err = resolveAndPrice(ctx, meter, spec, forQuote)
		return err
	})
	return p, err
}

// resolveAndPrice is the part of plan that reads the job's blobs, and builds its model's graph.
func resolveAndPrice(
	ctx context.Context, meter *memory.Meter, spec *assayv1.JobSpec, forQuote bool,
) (*plannedJob, error) {
	fetch := callerBlobs(ctx, meter, jobinfo.ModelFiles(spec)...)
	data, err := findDataset(ctx, fetch, spec.GetDataset(), !forQuote)
	if err == nil {
		spec, err = withNamedReading(ctx, spec, data)
	}
	if err != nil {
		return nil, err
	}
	p := new(plannedJob)
	if index, named := jobinfo.PretrainedIndex(spec); named {
		p.pretrained, err = findPretrained(ctx, meter, indexField(spec), index.String())
		if err != nil {
			return nil, err
		}
	}
	resolve := jobspec.Resolve
	if forQuote {
		resolve = jobspec.ResolveForQuote
	}
	spec, job, err := resolve(spec, data, fetch)
	if err != nil {
		return nil, err
	}
	l := leaderOf(ctx)
	if err := l.CheckFits(job); err != nil {
		return nil, err
	} else if err := checkParent(ctx, job); err != nil {
		return nil, err
	}
	inForce := l.Terms()
	payAtRisk := inForce.GetPrice() > 0 && spec.GetAuditRate() > 0
	if payAtRisk && spec.GetHealWindow() > inForce.GetMaxHealWindow() && !gate.CallerOf(ctx).Admin {
		return nil, invalid("heal_window",
			"can be at most %d on this cluster, since workers' pay is at risk for so long", inForce.GetMaxHealWindow())
	}
	tariff := pricing.NewTariff(inForce, spec)
	p.spec, p.effort = spec, pricing.EffortOfNewJob(job)
	p.quote, err = tariff.Quote(job)
	if err != nil {
		return nil, err
	}
	p.effort.QuotedTotal = p.quote.GetTotal()
	if refusal := l.CheckRefereed(job); refusal != nil && (spec.GetAuditRate() > 0 || job.Chooses()) {
		p.quote.Refusal, err = refusal.Error(), refusal
	}
	if forQuote {
		return p, nil
	} else if err != nil {
		return nil, err
	}
	p.inputs, p.warnings = append(data.Blobs(), jobinfo.ModelFiles(spec)...), jobspec.Warnings(job)
	if job.First > 0 {
		p.inputs = append(p.inputs, job.Parent)
	}
	p.firstRoundCost = tariff.MaxCost(job, job.Round(job.First, 0))
	p.baseline, err = quality.Baseline(job, meteredBlobs(ctx, meter))
	return p, err
}

// initFromJob handles a model whose starting weights are those of an earlier job. It stores the earlier job's last
// sealed model as a blob of the caller's, and writes the blob's hash into init.
func (s jobService) initFromJob(ctx context.Context, init *assayv1.ModelSpec_Init) error {
	if init.GetJob() == "" || init.Hash != nil {
		return nil
	}
	var (
		job  *replicapb.Job
		last *replicapb.Segment
	)
	err := s.node.State.View(func(tx *state.Tx) {
		job = tx.Job(init.GetJob())
		last = tx.LastSegment(job)
	})
	if err != nil {
		return err
	}
	if last.GetCheckpoint() == nil || !gate.CallerOf(ctx).Sees(job) {
		return invalid("model.init.job",
			"there is no job %.64q that has sealed a round; assay job list shows them", init.GetJob())
	}
	return s.withSafetensors(ctx, job, last.GetCheckpoint(), func(file io.Reader) error {
		hash, err := leaderOf(ctx).Holdings.Put(ctx, gate.CallerOf(ctx), file)
		init.Hash = new(hash.String())
		return err
	})
}

// defaultWorkers fills in which workers may see a job, if the job's spec does not say. It refuses the job if the
// default is invited workers and none is connected, because the job would wait without its owner knowing why.
func defaultWorkers(ctx context.Context, spec *assayv1.JobSpec) error {
	if spec.Workers != nil {
		return nil
	}
	l := leaderOf(ctx)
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

// submitCommand returns the command that adds a planned job to the state. It draws the job's id and audit key, and
// writes the job's budget into its spec.
func (s jobService) submitCommand(ctx context.Context, p *plannedJob) (_ *replicapb.Submit, err error) {
	const idBytes = 8
	random := make([]byte, idBytes+len(auditdraw.Key{}))
	if _, err := io.ReadFull(s.secrets, random); err != nil {
		return nil, fmt.Errorf("cannot draw a job's id and audit key: %w", err)
	}
	c := &replicapb.Submit{
		JobId:          hex.EncodeToString(random[:idBytes]),
		AuditKey:       random[idBytes:],
		Warnings:       p.warnings,
		Baseline:       p.baseline,
		Price:          p.quote.GetPrice(),
		FeeBasisPoints: p.quote.GetFeeBasisPoints(),
		Budget:         p.quote.GetTotal(),
		Effort:         p.effort,
	}
	inForce := leaderOf(ctx).Terms()
	if !gate.CallerOf(ctx).Admin {
		c.JobLimit = inForce.GetAccountJobs()
	}
	if p.spec.Budget != nil && p.quote.GetPrice() > 0 {
		c.Budget, err = xmr.Parse(p.spec.GetBudget())
		if err != nil {
			return nil, err
		}
	}
	// Without this check, a job that can never run would cost nothing to submit.
	if c.GetBudget() < p.firstRoundCost {
		return nil, invalid("budget", "is %s XMR, and the first round alone may cost %s; raise it, or leave it out",
			p.spec.GetBudget(), xmr.Format(p.firstRoundCost))
	}
	p.spec.Budget = new(xmr.Format(c.GetBudget()))
	c.Spec, err = proto.Marshal(p.spec)
	return c, err
}
