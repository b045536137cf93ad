package localcmd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/deploy/localcluster"
	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/jobcmd"
	"github.com/assay/assay/internal/cli/machinecmd"
	"github.com/assay/assay/internal/cli/moneycmd"
	"github.com/assay/assay/internal/cli/peercmd"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/ops/localrun"
	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
	"github.com/assay/assay/worker/attack"
)

// demoJob returns the job that the demo trains, which is the same as examples/digits.yaml.
func demoJob() *assayv1.JobSpec {
	mlp := &assayv1.ModelSpec_Mlp{Hidden: []uint32{128}}
	adam := &assayv1.OptimizerSpec_Adam{Lr: new(0.003)}
	return &assayv1.JobSpec{
		Name:        new("digits"),
		Dataset:     &assayv1.DatasetSpec{Origin: &assayv1.DatasetSpec_Name{Name: dataset.MNISTSmall}},
		Model:       &assayv1.ModelSpec{Kind: &assayv1.ModelSpec_Mlp_{Mlp: mlp}},
		Optimizer:   &assayv1.OptimizerSpec{Kind: &assayv1.OptimizerSpec_Adam_{Adam: adam}},
		Aggregation: &assayv1.AggregationSpec{Kind: new(assayv1.AggregationSpec_MultiKrum)},
	}
}

// A demo holds the state of one run of assay demo.
type demo struct {
	*app.App
	local   *localcluster.Cluster // the processes of the cluster
	cluster *client.Cluster       // a client of that cluster
	began   time.Time             // when the demo started
	keep    bool                  // the value of --keep

	killed   localcluster.Process // the leader that the demo has killed
	killedAt time.Time            // when that leader was killed, or zero before then
	failover time.Duration        // the time from the kill until a new leader had finished a round
}

// demoCommand returns the command assay demo.
func (a *commands) demoCommand() *cobra.Command {
	var keep bool
	run := func(ctx context.Context, _ []string) (err error) {
		dir, err := os.MkdirTemp("", "assay-demo-*")
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
		return (&demo{App: a.App, began: time.Now(), keep: keep}).run(ctx, dir)
	}
	cmd := a.Command("demo", "Watch a local cluster train through two cheats and a crash", run)
	cmd.Flags().BoolVar(&keep, "keep", false,
		"leave the cluster up afterwards, until interrupted, for a look at its dashboard")
	return cmd
}

// run starts a cluster in dir, trains the demo's job on it and again in this process, and compares the two models.
func (d *demo) run(ctx context.Context, dir string) (err error) {
	say := d.Progress.Note
	say("A cluster will learn to read handwritten digits, while two of its workers cheat and")
	say("its leader is killed. It must still end with the very bits that one honest process gets.")
	say("\n1. Starting 3 coordinators, 7 workers and a verifier, each a process on this machine.")
	d.local, err = startLocal(ctx, localcluster.Config{
		Dir: dir, Coordinators: 3, Workers: 7, Verifiers: 1, AnyPorts: !d.keep,
		Attacks: []attack.Attack{{Kind: "sign_flip"}, {Kind: "bit_flip", From: 100}},
	})
	if err != nil {
		return err
	}
	defer d.local.Stop()
	say("   %s will send its gradients with the sign flipped, from the start.", d.local.Workers[0].Name)
	say("   %s will be honest until round 100, and then change one bit of each.", d.local.Workers[1].Name)
	say("   The coordinators do not know this.")
	d.cluster, err = client.New(d.local.Addrs(), client.Credentials{})
	if err != nil {
		return err
	}
	defer d.cluster.Close()

	say("\n2. Training for 300 rounds. The verifier recomputes a secret sample of the work.")
	job, err := d.train(ctx)
	if err != nil {
		return err
	}
	status, err := d.cluster.Status(ctx)
	if err != nil {
		return err
	}
	books, err := moneycmd.CheckLedger(ctx, d.cluster)
	if err != nil {
		return err
	}
	if !d.keep {
		d.local.Stop()
	}

	say("\n3. Training the same job again, in this one process.")
	reference, err := d.trainAlone(ctx, rundir.Dir(filepath.Join(dir, "reference")))
	if err != nil {
		return err
	}
	say("")
	err = errors.Join(d.summarize(job, reference, status, books), d.check(job, reference, books))
	if err == nil && d.keep {
		say("\nThe cluster stays up until Ctrl-C. Its dashboard: %s/#/jobs/%s", d.dashboard(), job.GetId())
		<-ctx.Done()
	}
	return err
}

// trainAlone trains the demo's job in this process, which gives the model that the cluster must match.
func (d *demo) trainAlone(ctx context.Context, dir rundir.Dir) (*assayv1.Job, error) {
	machine, err := new(machinecmd.ComputeFlags).Open()
	if err != nil {
		return nil, err
	}
	files := new(jobinput.Files)
	defer files.Remove()
	job, err := localrun.Train(ctx, localrun.Config{
		Spec: demoJob(), Files: files, Dir: dir, Machine: machine, Note: d.Progress.Note, Progress: d.Progress.Show,
	})
	return job, errors.Join(err, ctx.Err())
}

// dashboard returns the URL of the dashboard of a coordinator that is still running. Without --keep it returns "",
// since the cluster is stopped.
func (d *demo) dashboard() string {
	if !d.keep {
		return ""
	}
	isAlive := func(p localcluster.Process) bool { return p.Name != d.killed.Name }
	alive := slices.IndexFunc(d.local.Coordinators, isAlive)
	return d.local.Coordinators[alive].Page
}

// event prints one line of the demo's story, after the number of seconds since the demo began.
func (d *demo) event(format string, args ...any) {
	d.Progress.Note("   %4.1fs  %s", time.Since(d.began).Seconds(), fmt.Sprintf(format, args...))
}

// name returns the name of the local process that has this peer id, or the id itself if no process has it.
func (d *demo) name(peer string) string {
	for _, p := range slices.Concat(d.local.Workers, d.local.Verifiers) {
		if p.ID == peer {
			return p.Name
		}
	}
	return peer
}

// train submits the demo's job to the cluster and follows it to its end. It prints each conviction, and kills the
// leader midway.
func (d *demo) train(ctx context.Context) (*assayv1.Job, error) {
	reply, err := client.Call(ctx, d.cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.SubmitJob,
		&assayv1.SubmitJobRequest{Spec: demoJob(), RequestId: rand.Text()})
	job := reply.GetJob()
	for err == nil && !jobinfo.Ended(job) {
		before := job
		err = wait.For(ctx, 20*time.Millisecond)
		if err == nil {
			job, err = jobcmd.GetJob(ctx, d.cluster, job.GetId())
		}
		if err != nil {
			break
		}
		if err := d.tellConvictions(ctx, job, job.GetConvicted()[len(before.GetConvicted()):]); err != nil {
			return job, err
		}
		d.Progress.Show(int(job.GetRound()), int(job.GetRounds()), job.GetTrainLoss())
		switch round := job.GetRound(); {
		case d.killedAt.IsZero() && (round >= 150 && len(job.GetConvicted()) == 2 || round >= 250):
			err = d.killLeader(ctx, round)
		case !d.killedAt.IsZero() && d.failover == 0 && (round > job.GetSealedRound() || jobinfo.Ended(job)):
			d.failover = time.Since(d.killedAt)
			d.event("a new leader goes on from the checkpoint of round %d, %.1fs later.",
				job.GetSealedRound(), d.failover.Seconds())
		}
	}
	if err == nil {
		d.event("round %d: the job has %s.", job.GetRound(), jobcmd.StateName(job))
	}
	return job, err
}

// tellConvictions prints a line for each of these newly convicted peers. It takes the rounds from the job's history,
// since a poll of the job may miss the rounds that a conviction has undone.
func (d *demo) tellConvictions(ctx context.Context, job *assayv1.Job, peers []string) error {
	if len(peers) == 0 {
		return nil
	}
	history, err := client.Call(ctx, d.cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.GetJobHistory,
		&assayv1.GetJobHistoryRequest{Id: job.GetId()})
	for _, incident := range history.GetIncidents() {
		if !slices.Contains(peers, incident.GetPeerId()) {
			continue
		}
		undone := ""
		if incident.BackTo != nil {
			undone = fmt.Sprintf(", and its work is undone: back to round %d", incident.GetBackTo())
		}
		d.event("round %d: an audit catches %s. It is banned%s.",
			incident.GetRound(), d.name(incident.GetPeerId()), undone)
	}
	return err
}

// killLeader kills the process of the coordinator that leads. It does nothing while there is no leader.
func (d *demo) killLeader(ctx context.Context, round uint32) error {
	status, err := d.cluster.Status(ctx)
	if err != nil {
		return err
	}
	for _, p := range d.local.Coordinators {
		if p.Addr == status.GetLeader() {
			process, err := os.FindProcess(p.PID)
			if err != nil {
				return err
			}
			d.event("round %d: killing the leader, %s, with kill -9.", round, p.Name)
			d.killed, d.killedAt = p, time.Now()
			return process.Kill()
		}
	}
	return nil // an election is under way, and the next call finds the new leader
}

// summarize prints the demo's result: each peer's earnings, the accuracy, and the model hashes of the cluster's job and
// of the one-process reference.
func (d *demo) summarize(
	job, reference *assayv1.Job, status *assayv1.GetClusterResponse, books *assayv1.CheckLedgerResponse,
) error {
	type member struct {
		Attack string `json:"attack"`
		peercmd.PeerJSON
	}
	var members []member
	for _, p := range slices.Concat(d.local.Workers, d.local.Verifiers) {
		for _, peer := range status.GetPeers() {
			if peer.GetId() == p.ID {
				members = append(members, member{Attack: p.Attack.Kind, PeerJSON: peercmd.NewPeerJSON(peer)})
			}
		}
	}
	result := struct {
		jobcmd.JobJSON
		ReferenceHash   string   `json:"reference_hash"`
		KilledLeader    string   `json:"killed_leader"`
		FailoverSeconds float64  `json:"failover_seconds"`
		Peers           []member `json:"peers"`
		Dashboard       string   `json:"dashboard"`
	}{
		JobJSON:         jobcmd.NewJobJSON(job),
		ReferenceHash:   reference.GetModelHash(),
		KilledLeader:    d.killed.Addr,
		FailoverSeconds: d.failover.Seconds(),
		Peers:           members,
		Dashboard:       d.dashboard(),
	}
	return d.Report(result, func(t *app.Table) {
		t.Row("Earnings, in play money:")
		for _, m := range members {
			verdict := "honest"
			if m.Banned {
				verdict = "convicted"
			}
			t.Row("  %s\t%s\t%s play XMR", m.Name, verdict, xmr.Format(m.Earned))
		}
		t.Row("")
		t.Row("Test accuracy\t%.1f%% of 1,000 digits that it never saw; always guessing one digit gets %.1f%%",
			100*job.GetTestAccuracy(), 100*job.GetBaseline().GetTestAccuracy())
		t.Row("Audits\t%d of the %d tasks in the model were recomputed", job.GetCoverage().GetRecomputed(),
			job.GetCoverage().GetTasks())
		t.Row("Cluster's model\t%s", job.GetModelHash())
		t.Row("One process's\t%s", reference.GetModelHash())
		if d.check(job, reference, books) == nil {
			t.Row("\nThe two models are the same, bit for bit. The cheating and the crash left no trace.")
		}
	})
}

// check returns an error unless all that the demo claims is true: the job has succeeded with the reference's model,
// exactly the two cheats were convicted, a leader was killed, and the ledger balances.
func (d *demo) check(job, reference *assayv1.Job, books *assayv1.CheckLedgerResponse) error {
	cheats := []string{d.local.Workers[0].ID, d.local.Workers[1].ID}
	slices.Sort(cheats)
	switch {
	case jobcmd.Failure(job) != nil:
		return jobcmd.Failure(job)
	case job.GetModelHash() != reference.GetModelHash():
		return errors.New("the cluster's model differs from the one-process model")
	case !slices.Equal(slices.Sorted(slices.Values(job.GetConvicted())), cheats):
		return fmt.Errorf("the cheats were %v, but %v were convicted", cheats, job.GetConvicted())
	case d.killedAt.IsZero():
		return errors.New("the job ended before the leader could be killed")
	case !books.GetBalanced():
		return fmt.Errorf("the books do not balance: %v", books.GetProblems())
	}
	return nil
}
