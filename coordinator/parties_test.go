package coordinator

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
)

// trueSlope is the slope of the line from which the example's parties have their points.
const trueSlope = 3

// partiesJob returns one of the jobs in examples/parties.
func partiesJob(t *testing.T, name string) *jobtest.Job {
	dir, err := filepath.Abs("../examples/parties")
	jobtest.Check(t, err)
	text, err := os.ReadFile(filepath.Join(dir, name+".yaml"))
	jobtest.Check(t, err)
	return jobtest.Load(t, strings.NewReplacer("source: ", "source: "+dir+"/", "path: ", "path: "+dir+"/").
		Replace(string(text)))
}

// isAsDocumented reports whether a job of the example has ended with the slope that docs/parties.md promises.
func isAsDocumented(name string, slope float32) bool {
	miss := math.Abs(float64(slope) - trueSlope)
	if name == "mean" {
		return miss > 5
	}
	return miss < 0.15
}

func TestFivePartiesFitALineWhileOneNegatesItsGradients(t *testing.T) {
	notShort(t)
	c := newCluster(t, 1)
	cheat := c.attackers(1, "sign_flip,strength=10")[0]
	c.workers(4, peer.Honest)
	for _, name := range []string{"mean", "multi-krum", "audited"} {
		s := c.submit(partiesJob(t, name))
		if name == "audited" {
			s.succeed(cheat)
		} else if s.end().GetModelHash() == s.Train(t).Hash {
			t.Errorf("%s: the cheat has had no effect", name)
		}
		reply, err := client.DownloadModel(t.Context(), c.dial(0), s.id)
		jobtest.Check(t, err)
		weights, _ := s.Model.FromSafetensors(reply.GetData())
		t.Logf("%s: the line is %v", name, weights)
		if !isAsDocumented(name, weights[0]) {
			t.Errorf("%s: the slope is %v", name, weights[0])
		}
	}
}

// A cluster's schedule decides which slot the cheat gets, so this test tries each slot in one process.
func TestTheExampleEndsAsDocumentedWhicheverPartyCheats(t *testing.T) {
	notShort(t)
	for _, name := range []string{"mean", "multi-krum"} {
		job := partiesJob(t, name)
		for cheat := range job.Slots {
			state, err := job.Start(job.Fetch)
			jobtest.Check(t, err)
			if state.Weights[0] != 60 {
				t.Fatalf("the line starts as %v", state.Weights)
			}
			solo := job.NewSolo(state, jobtest.CPU(t), job.Fetch)
			solo.Inspect = func(_ []training.Task, updates []training.Update) error {
				for i := range job.Gradient(updates[cheat]) {
					updates[cheat][i] *= -10
				}
				return nil
			}
			for job.Trains(state) {
				jobtest.Check(t, solo.Round())
			}
			solo.Close()
			t.Logf("%s, with party %d cheating: the line is %v", name, cheat+1, state.Weights)
			if !isAsDocumented(name, state.Weights[0]) {
				t.Errorf("%s, with party %d cheating: the slope is %v", name, cheat+1, state.Weights[0])
			}
		}
	}
}
