package jobcmd

import (
	"context"
	"encoding/hex"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/datacmd"
	"github.com/assay/assay/internal/cli/machinecmd"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/sys/usererr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// replayCommand returns the command assay replay.
func (a *commands) replayCommand() *cobra.Command {
	var (
		source      string
		base        = replayBase{app: a.App}
		first, last uint32
		compute     machinecmd.ComputeFlags
		cmd         *cobra.Command
		read        func(source string) ingest.Config
	)
	run := func(ctx context.Context, args []string) (err error) {
		c := replay.Config{Dir: args[0], First: int(first), Last: math.MaxInt, Progress: a.Progress.Show}
		if cmd.Flags().Changed("to") {
			c.Last = int(last)
		}
		if c.First > c.Last {
			return usererr.Errorf("--from is %d, which is after --to", c.First)
		}
		if _, err := os.Stat(filepath.Join(c.Dir, replay.CheckpointDir)); err != nil && c.First > 0 {
			a.Progress.Note("starting from the first round; a job downloaded --with-checkpoints can start later")
		}
		if _, err := os.Stat(filepath.Join(c.Dir, replay.TranscriptFile)); err != nil {
			return usererr.Errorf("%w; give a directory that assay job download wrote", err)
		}
		c.Machine, err = compute.Open()
		if err != nil {
			return err
		}
		defer compute.Close()
		data := &replayData{app: a.App, ctx: ctx, dir: c.Dir, source: read(source)}
		defer data.remove()
		base.ctx = ctx
		defer base.close()
		c.Data, c.Base = data.open, base.open
		report, err := replay.Job(ctx, c)
		if err != nil {
			return err
		}
		return a.reportReplay(report)
	}
	cmd = a.Command("replay DIR", "Recompute a downloaded job offline, and check its transcript", run)
	read = datacmd.SourceFlags(cmd)
	f := cmd.Flags()
	f.StringVar(&source, "dataset", "", "the job's data, as a `SOURCE`, if it is neither built in nor in DIR")
	f.StringVar(&base.source, "base", "",
		"the `folder` or name of the job's pretrained model, if this machine has not used it there before")
	f.Uint32Var(&first, "from", 0, "recompute from this `round` on, or from the last checkpoint in DIR before it")
	f.Uint32Var(&last, "to", 0, "recompute up to and with this `round` (default the last)")
	return machinecmd.WithCompute(a.App, cmd, &compute)
}

// replayData finds the dataset for a replay. It uses the source that --dataset names, or else the shards in the
// download, or else the built-in dataset.
type replayData struct {
	app *app.App
	ctx context.Context
	// dir is the directory of the downloaded job.
	dir string
	// source says how to read the source that --dataset names.
	source ingest.Config
	// local holds the shards that open has made, or is nil if it has made none.
	local *jobinput.Shards
}

// open returns a function that fetches the shards of the dataset with this hash. It fails if the data that it reads has
// another hash. model holds the small files of the job's pretrained model, or is nil.
func (d *replayData) open(hash blob.Hash, model map[string][]byte) (_ dataset.Fetch, err error) {
	if job, err := jobfile.Read(filepath.Join(d.dir, replay.SpecFile)); err == nil {
		d.source.RealLabels = ingest.ForJob(job.Spec).RealLabels
	}
	downloaded, source := filepath.Join(d.dir, replay.DataDir), d.source.Spec.GetSource()
	switch _, missing := os.Stat(downloaded); {
	case source != "" && model != nil:
		d.local, err = datacmd.ReadTokens(d.ctx, d.app, d.source, model)
	case source != "":
		d.local, err = datacmd.ReadData(d.ctx, d.app, d.source)
	case missing == nil:
		return replay.Blobs(downloaded), nil
	default:
		d.local, err = jobinput.ReadBuiltIn(d.ctx)
	}
	switch {
	case err != nil:
		return nil, err
	case d.local.Hash() == hash:
		return d.local.Store.Get, nil
	case source != "":
		return nil, fmt.Errorf("%s is not the job's data: it has the hash %s, and the job's is %s; "+
			"it takes the same options as when it was first read", source, d.local.Hash(), hash)
	}
	return nil, usererr.Errorf("%s lacks the job's data; give --dataset SOURCE, or download the job again --with-data",
		d.dir)
}

// remove deletes the temporary shards, if open has made any.
func (d *replayData) remove() {
	if d.local != nil {
		d.local.Remove()
	}
}

// reportReplay prints what a successful replay has checked.
func (a *commands) reportReplay(r *replay.Report) error {
	state := "running"
	if r.Outcome != nil {
		state = StateName(&assayv1.Job{State: r.Outcome.GetState()})
	}
	commitment := hex.EncodeToString(r.Start.GetAuditCommitment())
	result := map[string]any{
		"id": r.Start.GetJobId(), "cluster_id": r.Start.GetClusterId(), "state": state, "round": r.Rounds,
		"first_recomputed": r.First, "last_recomputed": r.Last, "signatures": r.Signatures, "audits": r.Audits,
		"draws_checked": r.Outcome != nil, "coverage": newCoverageJSON(r.Coverage),
		"model_hash": r.ModelHash, "transcript_hash": r.TranscriptHash, "audit_commitment": commitment,
	}
	kept := r.Outcome.GetKeptRound()
	if kept > 0 {
		result["kept_round"] = kept
	}
	return a.Report(result, func(t *app.Table) {
		t.Row("job\t%s, %s after %d rounds", r.Start.GetJobId(), state, r.Rounds)
		t.Row("recomputed\trounds %d to %d: every update and model is as recorded", r.First, r.Last)
		if r.Parent != nil {
			t.Row("extends\tjob %s, whose checkpoint after %d rounds is taken as given; that job's replay checks it",
				r.Parent.GetJob(), r.Parent.GetRound())
		}
		if kept > 0 {
			t.Row("kept\tthe model after %d rounds", kept)
		}
		t.Row("signatures\t%d, all valid", r.Signatures)
		if r.Outcome != nil {
			t.Row("audits\t%d, among them all that the revealed key draws", r.Audits)
		} else {
			t.Row("audits\t%d; the draws cannot be checked until the job ends, and reveals its key", r.Audits)
		}
		describeCoverage(t, r.Coverage)
		t.Row("model hash\t%s", r.ModelHash)
		t.Row("transcript hash\t%s", r.TranscriptHash)
		t.Row("audit commitment\t%s", commitment)
	})
}
