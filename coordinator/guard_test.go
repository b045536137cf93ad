package coordinator

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// Nothing that is sealed can be healed in these jobs. So a job that ends with the honest model has sealed no wrong
// update. The job outlasts several segments, and the draw is unlikely to pick any one task.
const unhealable = "\nrounds: 130\nheal_window: 0\naudit_rate: 0.01"

// A fleetShape is a way to staff a job around one cheat. Its staff function returns the cheat.
type fleetShape struct {
	name, settings string
	staff          func(c *cluster, cheat peer.Compute) *process
}

var fleetShapes = []fleetShape{
	{"7 workers", "min_workers: 6", func(c *cluster, cheat peer.Compute) *process {
		c.workers(6, peer.Honest)
		return c.worker(cheat)
	}},
	{"1 worker", "", func(c *cluster, cheat peer.Compute) *process { return c.worker(cheat) }},
	{"1 slot", "slots: 1", func(c *cluster, cheat peer.Compute) *process { return c.worker(cheat) }},
	{"buckets", "slots: 4\nbucket_size: 2", func(c *cluster, cheat peer.Compute) *process {
		c.worker(peer.Honest)
		return c.worker(cheat)
	}},
	{"buckets through a relay", "slots: 4\nbucket_size: 2", func(c *cluster, cheat peer.Compute) *process {
		behind := c.relay().option
		c.worker(peer.Honest, behind)
		return c.worker(cheat, behind)
	}},
}

// forgeOnce changes the decoded gradient and the tail of every task in one round.
func forgeOnce(round int, forge func(gradient, tail []float32)) peer.Compute {
	return func(ctx context.Context, w *peer.Work) (training.Update, error) {
		update, err := peer.Honest(ctx, w)
		if err == nil && w.Task.Round == round && w.Task.Split == dataset.Train {
			gradient := w.Job.Decode(w.Engine, w.Task, update, nil)
			forge(gradient, w.Job.Tail(update))
			w.Job.Encode(w.Engine, w.Task, update, gradient)
		}
		return update, err
	}
}

func TestAnOutsizedUpdateIsConvictedBeforeItIsSealed(t *testing.T) {
	forgeries := map[string]func(gradient, tail []float32){
		"a large gradient": func(gradient, _ []float32) {
			for i := range gradient {
				gradient[i] = 100*gradient[i] + 1
			}
		},
		"a large loss": func(_, tail []float32) { tail[len(tail)-1] *= 20 },
	}
	for _, shape := range fleetShapes {
		for name, forge := range forgeries {
			if testing.Short() && shape.name != "buckets through a relay" {
				continue
			}
			t.Run(shape.name+"/"+name, func(t *testing.T) {
				t.Parallel()
				c := newCluster(t, 1, free)
				cheat := shape.staff(c, forgeOnce(20, forge))
				s := c.submit(small(t, shape.settings+unhealable))
				s.honestRounds = 20
				s.await("the conviction", conviction)
				c.worker(peer.Honest)
				s.succeed(cheat)
			})
		}
	}
}

func TestEveryOutsizedAttackIsConvictedBeforeItIsSealed(t *testing.T) {
	notShort(t)
	shapes := map[string]struct {
		honest   int
		settings string
	}{"7 workers": {6, "min_workers: 6"}, "1 worker": {0, ""}, "buckets": {1, "slots: 4\nbucket_size: 2"}}
	for _, kind := range jobtest.Size([]string{"noise", "ipm"},
		[]string{"sign_flip", "noise", "label_flip", "alie", "ipm"}) {
		for name, shape := range shapes {
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				c, ring := newCluster(t, 1, free), ",ring="+t.TempDir()
				cheat := c.attackers(1, kind+"@20,strength=100"+ring)
				accomplice := c.attackers(1, "collude"+ring)
				c.workers(shape.honest, peer.Honest)
				s := c.submit(small(t, shape.settings+unhealable))
				s.honestRounds = 20
				s.await("the conviction", conviction)
				c.worker(peer.Honest)
				s.succeed(append(cheat, accomplice...)...)
			})
		}
	}
}

// rareClass returns a dataset in which one row of 100 is a positive, whose inputs are shifted.
func rareClass(t *testing.T) string {
	const width = 8
	dice, files := rand.New(rand.NewPCG(1, 2)), map[string][]byte{}
	for _, split := range []string{"train", "test"} {
		const rows = 4000
		inputs, labels := make([]float32, rows*width), make([]byte, rows)
		for row := 0; row < rows; row += 100 {
			labels[row] = 1
		}
		for i := range inputs {
			inputs[i] = float32(dice.NormFloat64()) + 2*float32(labels[i/width])
		}
		files[split+"-images"], files[split+"-labels"] = idxtest.Encode(inputs, rows,
			width), idxtest.Encode(labels, rows)
	}
	return idxtest.Folder(t, files)
}

func TestTheDefaultRuleFindsARareClass(t *testing.T) {
	notShort(t)
	text := fmt.Sprintf("dataset: {source: %q}\nmodel: {mlp: {hidden: [32]}}\nrounds: 1000\n", rareClass(t))
	found := func(rule string) int { return jobtest.Load(t, text+"aggregation: "+rule).Train(t).Confusion[1][1] }
	c := newCluster(t, 1, free)
	c.workers(2, peer.Honest)
	c.verifier()
	job := c.submit(jobtest.Load(t, text)).succeed()
	got, byMean, byKrum := int(job.GetConfusion().GetCounts()[3]), found("{mean: {}}"), found("{multi_krum: {}}")
	t.Logf("it found %d of 40 positives, and Multi-Krum %d, with %d audits of %d tasks",
		got, byKrum, job.GetAudits(), job.GetTasks())
	if got != byMean || got < 10+byKrum {
		t.Errorf("want the %d that the mean finds", byMean)
	}
}
