package jobrun_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Each file in testdata is a transcript. It has one event on each line, and under the dashes the effects that follow.
// Run go test with -rewrite to record the effects anew.
//
//	job rounds=N slots=N [audit-all] [large]   submits a job, and opens it
//	result PEER SLOT [wrong] [empty]        a worker delivers a task of the present round
//	assigned PEER SLOT                      a task goes out to a worker
//	answer PEER [wrong], answer nobody      a peer answers the oldest Ask
//	done [fails|lost|panics]                 the oldest of the other effects ends
//	tick TIME [unstaffed|referees-away|no-referees]   time passes
//	status                                  shows what holds the job up
//	leave PEER, cancel, wanted, failover    are what they say
//
// Peers are named for what they are: worker1, stranger1, verifier1, referee1. A referee computes on a GPU.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{t: t, now: time.Unix(1e9, 0), names: map[string]string{}}
		datadriven.RunTest(t, path, func(_ *testing.T, d *datadriven.TestData) string {
			s.out.Reset()
			s.do(d)
			return cmp.Or(s.out.String(), "nothing\n")
		})
	})
}

// A script gives a machine the events of a transcript, over a real replicated state.
type script struct {
	t     *testing.T
	now   time.Time
	out   strings.Builder
	store *state.Store
	index uint64
	names map[string]string // by peer id

	plan    *jobrun.Plan
	machine *jobrun.Machine
	round   int
	tasks   map[int]*jobrun.Task // the last that was posted for each slot
	asks    []*jobrun.Ask
	pending []jobrun.Effect
}

func (s *script) do(d *datadriven.TestData) {
	arg := func(i int) string { return d.CmdArgs[i].Key }
	task := func() *jobrun.Task { return s.tasks[int(arg(1)[0]-'0')] }
	switch d.Cmd {
	case "job":
		s.submit(d)
	case "failover":
		s.elect()
	case "assigned":
		s.step(jobrun.Assigned{Task: task(), Peer: s.id(arg(0)), Standing: standing(arg(0))})
	case "result":
		r := &jobrun.Result{Task: task(), Receipt: s.receipt(arg(0), task(), d), Standing: standing(arg(0))}
		if s.step(jobrun.Received{Result: r}); r.Handle != nil {
			s.step(jobrun.Uploaded{Result: r, Update: "an update", SquaredNorm: 1, Empty: d.HasArg("empty")})
		}
	case "answer":
		e := jobrun.Answered{Ask: s.asks[0]}
		if arg(0) != "nobody" {
			e.Receipt = new(s.receipt(arg(0), e.Ask.Task, d))
		}
		s.asks = s.asks[1:]
		s.step(e)
	case "done":
		s.finish(d)
	case "tick":
		passed, err := time.ParseDuration(arg(0))
		jobtest.Check(s.t, err)
		s.now = s.now.Add(passed)
		tick := jobrun.Tick{Staffed: !d.HasArg("unstaffed")}
		if d.HasArg("referees-away") {
			tick.Referees = jobrun.RefereesAway
		} else if d.HasArg("no-referees") {
			tick.Referees = jobrun.NoReferees
		}
		s.step(tick)
	case "leave":
		s.step(jobrun.Left{Peer: s.id(arg(0))})
	case "wanted":
		s.step(jobrun.Wanted{})
	case "cancel":
		cancel := &replicapb.Cancel{JobId: "job"}
		jobtest.Check(s.t, s.apply(&replicapb.Command{Kind: &replicapb.Command_Cancel{Cancel: cancel}}))
		s.follow()
	case "status":
		v := s.machine.View(s.record().Job.GetStatus().GetRewinds())
		fmt.Fprintln(&s.out, cmp.Or(v.Trouble, v.HoldUp, "no trouble"))
	default:
		d.Fatalf(s.t, "there is no event %q", d.Cmd)
	}
}

func standing(name string) jobrun.Standing {
	return jobrun.Standing{Invited: !strings.HasPrefix(name, "stranger")}
}

func keyOf(name string) identity.PublicKey { return blob.Sum([]byte(name)).Bytes() }

func (s *script) id(name string) string {
	s.names[keyOf(name).ID()] = name
	return keyOf(name).ID()
}

func (s *script) receipt(name string, t *jobrun.Task, d *datadriven.TestData) audit.Receipt {
	r := audit.Receipt{
		Digest: audit.Digest{Hash: t.ID}, Peer: s.id(name), Key: keyOf(name), Role: assayv1.Role_ROLE_WORKER,
		Referee: strings.HasPrefix(name, "referee"),
	}
	if d.HasArg("wrong") || d.HasArg("empty") {
		r.Hash[0]++
	}
	if r.Referee || strings.HasPrefix(name, "verifier") {
		r.Role = assayv1.Role_ROLE_VERIFIER
	}
	return r
}

func (s *script) apply(c *replicapb.Command) error {
	c = proto.CloneOf(c)
	s.index++
	c.Time = timestamppb.New(s.now)
	_, err := s.store.Apply(s.index, c)
	return err
}

func (s *script) record() (r jobrun.Record) {
	jobtest.Check(s.t, s.store.View(func(tx *state.Tx) { r = jobrun.ReadRecord(tx, tx.Job("job")) }))
	return r
}

func (s *script) follow() { s.step(s.record()) }

// submit commits a free job, whose workers are past their first ten tasks. By default the draw picks no task.
func (s *script) submit(d *datadriven.TestData) {
	config, rate := training.Config{BatchSize: 1, Optimizer: training.SGD{}, Rule: aggregate.Mean{}}, 1e-12
	d.ScanArgs(s.t, "rounds", &config.Rounds)
	d.ScanArgs(s.t, "slots", &config.Slots)
	if d.HasArg("audit-all") {
		rate = 1
	}
	job, _, err := training.Synthetic(config, model.MLP{}, []int{1, 2, 2}, 2, 1)
	jobtest.Check(s.t, err)
	large := d.HasArg("large")
	s.plan = &jobrun.Plan{Job: job, MostAwaited: 2, LeaderReferees: !large, Small: !large}
	spec, err := proto.Marshal(&assayv1.JobSpec{
		Length: &assayv1.JobSpec_Rounds{Rounds: uint32(config.Rounds)}, AuditRate: &rate, HealWindow: new(uint32(100)),
	})
	jobtest.Check(s.t, err)
	s.store, err = state.OpenScratch(filepath.Join(s.t.TempDir(), "state.db"))
	jobtest.Check(s.t, err)
	store := s.store
	s.t.Cleanup(func() { jobtest.Check(s.t, store.Close()) })
	submit := &replicapb.Submit{JobId: "job", Spec: spec, AuditKey: make([]byte, 32)}
	earlier := new(replicapb.Segment)
	for _, name := range []string{"worker1", "worker2", "worker3"} {
		earlier.Shares = append(earlier.Shares, &replicapb.Share{Peer: s.id(name), Tasks: 10})
	}
	for _, c := range []*replicapb.Command{
		{Kind: &replicapb.Command_RaiseVersion{RaiseVersion: &replicapb.RaiseVersion{Version: state.Version}}},
		{Kind: &replicapb.Command_Submit{Submit: submit}},
		{Kind: &replicapb.Command_Seal{Seal: &replicapb.Seal{JobId: "job", Segment: earlier}}},
	} {
		jobtest.Check(s.t, s.apply(c))
	}
	s.elect()
}

// elect starts a machine, and takes it up to its first round.
func (s *script) elect() {
	s.machine = jobrun.New(jobrun.Config{Dice: rand.New(rand.NewPCG(1, 1)), NewKeyTasks: 2})
	s.tasks, s.asks, s.pending = map[int]*jobrun.Task{}, nil, nil
	s.follow()
	s.finish(new(datadriven.TestData))
	s.step(jobrun.Tick{Staffed: true})
	s.finish(new(datadriven.TestData))
	s.finish(new(datadriven.TestData))
}

func (s *script) progress() jobrun.Progress {
	weights := jobrun.Weights{Hash: blob.Hash{byte(s.round)}, Tensor: fmt.Sprint("the weights of round ", s.round)}
	return jobrun.Progress{Round: s.round, Weights: weights}
}

// finish ends the oldest effect that is under way.
func (s *script) finish(d *datadriven.TestData) {
	var err error
	if d.HasArg("fails") {
		err = errors.New("a failure")
	}
	effect := s.pending[0]
	s.pending = s.pending[1:]
	commit := func(e jobrun.Retried, c *replicapb.Command) {
		if err == nil {
			err = s.apply(c)
		}
		if d.HasArg("lost") {
			err = errors.New("no answer")
		} else {
			s.follow()
		}
		s.step(jobrun.Done{Of: e, Err: err})
	}
	switch e := effect.(type) {
	case jobrun.Open:
		s.step(jobrun.Opened{Plan: s.plan})
	case jobrun.Reserve:
		s.step(jobrun.Reserved{})
	case jobrun.Load:
		s.round = int(e.From.GetEndRound())
		s.step(jobrun.Loaded{Progress: s.progress()})
	case jobrun.Step:
		if d.HasArg("panics") {
			s.step(jobrun.Stepped{Err: &jobrun.BugError{Panic: "index out of range"}})
			return
		}
		s.round++
		s.step(jobrun.Stepped{Progress: s.progress()})
	case jobrun.Evaluate:
		s.step(jobrun.Evaluated{Outcome: &assayv1.Outcome{State: assayv1.JobState_JOB_STATE_SUCCEEDED}})
	case jobrun.Checkpoint:
		s.step(jobrun.Checkpointed{Checkpoint: "a checkpoint"})
	case *jobrun.Recompute:
		s.step(jobrun.Recomputed{Recompute: e, Digest: audit.Digest{Hash: e.Task.ID}, OnCPU: true, Err: err})
	case *jobrun.Store:
		s.step(jobrun.Done{Of: e, Err: err})
	case *jobrun.Commit:
		commit(e, e.Command)
	case *jobrun.Convict:
		c := proto.CloneOf(e.Command)
		if s.machine.Touched(c.GetPeer()) {
			c.TouchedJobs = append(c.TouchedJobs, "job")
		}
		commit(e, &replicapb.Command{Kind: &replicapb.Command_Convict{Convict: c}})
	}
}

// step gives the machine an event, writes its effects down, and remembers those that need an answer.
func (s *script) step(event jobrun.Event) {
	for _, effect := range s.machine.Step(s.now, event) {
		if line := s.describe(effect); line != "" {
			fmt.Fprintln(&s.out, line)
		}
		switch e := effect.(type) {
		case jobrun.Post:
			for _, t := range e.Tasks {
				s.tasks[t.Index] = t
			}
		case jobrun.Fetch:
			e.Result.Handle = "wanted"
		case *jobrun.Ask:
			s.asks = append(s.asks, e)
		case jobrun.Recuse:
			s.asks = slices.DeleteFunc(s.asks, func(ask *jobrun.Ask) bool { return ask == e.Of })
		case jobrun.Open, jobrun.Reserve, jobrun.Load, jobrun.Step, jobrun.Evaluate, jobrun.Checkpoint,
			*jobrun.Recompute, jobrun.Retried:
			s.pending = append(s.pending, e)
		}
	}
}
