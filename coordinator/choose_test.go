package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"os"
	"strings"

	"path/filepath"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/job/transcript"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/ops/download"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// overfitting returns a job whose validation loss is least in an early round.
func overfitting(t *testing.T, rounds int, settings string) *jobtest.Job {
	const text = "dataset: {source: %q, validation: 300}\nmodel: {mlp: {hidden: [32]}}\nslots: 3\nbatch_size: 8\n" +
		"optimizer: {adam: {lr: 0.03}}\nvalidate_every: 5\nworkers: anyone\nrounds: %d\n%s"
	return jobtest.Load(t, fmt.Sprintf(text, idxtest.NoisyLine(t), rounds, settings))
}

// replayFolder replays a job that was downloaded with its data. base is the folder of any pretrained model.
func replayFolder(t *testing.T, dir, base string) (*replay.Report, error) {
	return replay.Job(t.Context(), replay.Config{
		Dir: dir, Last: math.MaxInt, Machine: jobtest.CPU(t), Progress: func(int, int, float64) {},
		Data: func(blob.Hash, map[string][]byte) (dataset.Fetch, error) {
			return replay.Blobs(filepath.Join(dir, replay.DataDir)), nil
		},
		Base: func(*assayv1.ModelSpec_Pretrained) (*graph.Base, error) {
			model, err := modelfolder.Open(t.Context(), base, hub.Config{})
			jobtest.Check(t, err)
			t.Cleanup(model.Close)
			return model.Base(), nil
		},
	})
}

// replayed downloads a job that has ended, and checks the model hash and the kept round that its replay finds. It
// returns the download's folder.
func replayed(t *testing.T, owner *client.Cluster, job *assayv1.Job, base string) string {
	t.Helper()
	dir := t.TempDir()
	_, _, err := download.Options{Out: dir, WithData: true}.Save(t.Context(), owner, job.GetId())
	jobtest.Check(t, err)
	report, err := replayFolder(t, dir, base)
	jobtest.Check(t, err)
	if report.ModelHash.String() != job.GetModelHash() || report.Outcome.GetKeptRound() != job.GetKeptRound() {
		t.Errorf("the replay reports %+v of the job %v", report, job)
	}
	return dir
}

// forgeValidations returns a Compute that claims a loss of 0 in each validation from a round on, and counts those lies.
func forgeValidations(from int, lies *atomic.Int32) peer.Compute {
	return func(ctx context.Context, w *peer.Work) (training.Update, error) {
		update, err := peer.Honest(ctx, w)
		if err == nil && w.Task.Split == dataset.Validation && w.Task.Round >= from {
			update[0] = 0
			lies.Add(1)
		}
		return update, err
	}
}

// checkKept checks that a job has kept an earlier model, which is that of a job that stopped there.
func checkKept(t *testing.T, job *assayv1.Job, stoppedAt func(rounds int) *jobtest.Job) {
	t.Helper()
	kept := job.GetKeptRound()
	if kept == 0 || kept >= job.GetRound() {
		t.Fatalf("the job has kept round %d of %d", kept, job.GetRound())
	}
	want := stoppedAt(int(kept)).Train(t)
	if job.GetModelHash() != want.Hash || job.GetValidationLoss() != want.Metrics.Validation.Loss ||
		job.GetTestLoss() != want.Test.Loss {
		t.Errorf("got %v, and a job of %d rounds has the hash %s and %+v", job, kept, want.Hash, want.Metrics)
	}
}

func TestTheBestModelIsKeptThroughAFailoverAndAForgedValidation(t *testing.T) {
	c, g := newCluster(t, 3), newBarrier(110)
	var lies atomic.Int32
	cheat := c.worker(g.before(forgeValidations(115, &lies)))
	c.verifier()
	s := c.submit(overfitting(t, 130, "keep: best\naudit_rate: 1e-9"))
	s.await("a seal", sealed(100))
	g.await(t)
	c.leader().stop()
	g.open()
	s.await("a conviction", func(j *assayv1.Job) bool { return len(j.GetConvicted()) > 0 })
	c.worker(peer.Honest)
	job := s.succeed(cheat)
	checkKept(t, job, func(rounds int) *jobtest.Job { return overfitting(t, rounds, "") })
	if job.GetKeptRound() >= 100 {
		t.Errorf("round %d is kept, so the best weights never had to come from a checkpoint", job.GetKeptRound())
	}
	replayed(t, c.Cluster, job, "")
}

func TestAForgedValidationDecidesNothingEvenWithoutAudits(t *testing.T) {
	notShort(t)
	c := newCluster(t, 1)
	var lies atomic.Int32
	c.worker(forgeValidations(80, &lies))
	s := c.submit(overfitting(t, 80, "keep: best\naudit_rate: 0\naggregation: mean"))
	jobtest.Eventually(t, "a lie", func() bool { return lies.Load() > 0 })
	c.worker(peer.Honest)
	job := s.succeed()
	checkKept(t, job, func(rounds int) *jobtest.Job { return overfitting(t, rounds, "") })
	replayed(t, c.Cluster, job, "")
}

func TestPatienceEndsAJobAndItsCost(t *testing.T) {
	notShort(t)
	c := newCluster(t, 1)
	c.worker(peer.Honest)
	for _, keep := range []string{"", "keep: last"} {
		s := c.submit(overfitting(t, 1000, "patience: 3\n"+keep))
		job, want := s.succeed(), s.Train(t)
		if int(job.GetRound()) != want.Round || int(job.GetKeptRound()) != want.KeptRound ||
			job.GetSpent() > s.Cost()/5 || keep == "" && job.GetRound() != job.GetKeptRound()+3*5+1 {
			t.Errorf("%v, want round %d and kept round %d", job, want.Round, want.KeptRound)
		}
		replayed(t, c.Cluster, job, "")
		_, err := extend(t, c.Cluster, s.id, 2000, "")
		wantStatus(t, err, codes.FailedPrecondition, "the job has run out of patience")
	}
}

func TestAReplayChecksTheChoice(t *testing.T) {
	notShort(t)
	c := newCluster(t, 1)
	c.worker(peer.Honest)
	dir := replayed(t, c.Cluster, c.submit(overfitting(t, 1000, "patience: 3")).succeed(), "")
	path := filepath.Join(dir, replay.TranscriptFile)
	genuine, err := os.ReadFile(path)
	jobtest.Check(t, err)
	for want, forge := range map[string]func(*assayv1.TranscriptEntry){
		"the transcript ends with another": func(e *assayv1.TranscriptEntry) {
			if o := e.GetOutcome(); o != nil {
				o.KeptRound += 5
			}
		},
		"no referee recomputed it": func(e *assayv1.TranscriptEntry) {
			if r := e.GetRound(); r.GetRound() == 5 {
				r.GetTasks()[3].Refereed = false
			}
		},
	} {
		forged, reader := transcript.After(nil), transcript.ReaderAfter(nil, genuine)
		for entry, err := reader.Next(); err == nil; entry, err = reader.Next() {
			forge(entry)
			forged.Add(entry)
		}
		jobtest.Check(t, os.WriteFile(path, forged.Bytes, 0o600))
		if _, err := replayFolder(t, dir, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// extend submits the extension of a job, and returns the new job's id. requestID may be empty.
func extend(t *testing.T, owner *client.Cluster, id string, rounds uint32, requestID string) (string, error) {
	reply, err := client.Call(t.Context(), owner, assayv1.NewJobServiceClient, assayv1.JobServiceClient.SubmitJob,
		&assayv1.SubmitJobRequest{
			Extension: &assayv1.Extension{Id: id, Rounds: rounds}, RequestId: cmp.Or(requestID, rand.Text()),
		})
	return reply.GetJob().GetId(), err
}

func TestAnExtensionIsALongerJobThatPaysOnlyForItsOwnRounds(t *testing.T) {
	notShort(t)
	c := newSecuredCluster(t, 1)
	c.invitedWorker()
	alice, llama, chats := c.account("alice").Cluster, modeltest.Folder(t, "llama"), modeltest.Chats(t, 60)
	tuned := func(rounds int) *jobtest.Job {
		const text = "model: {pretrained: {source: %q}, lora: {rank: 2}}\ndataset: {source: %q, validation: 6}\n" +
			"batch_size: 1\nslots: 2\nschedule: constant\nkeep: best\nvalidate_every: 2\nrounds: %d"
		return modeltest.Load(t, fmt.Sprintf(text, llama, chats, rounds))
	}
	const compressed = "encoding: one_bit\nschedule: {step: {at: [15]}, warmup: 4}\nslot_noise: 0.01"
	for name, each := range map[string]struct {
		short, long int
		job         func(rounds int) *jobtest.Job
	}{
		"compressed": {10, 22, func(n int) *jobtest.Job { return overfitting(t, n, compressed) }},
		"keep: best": {63, 80, func(n int) *jobtest.Job { return overfitting(t, n, "keep: best") }},
		"pretrained": {3, 6, tuned},
	} {
		parent, err := c.submitBy(alice, each.job(each.short))
		jobtest.Check(t, err)
		parent.succeed()
		id, err := extend(t, alice, parent.id, uint32(each.long), name)
		jobtest.Check(t, err)
		ask(t, alice, assayv1.NewJobServiceClient, assayv1.JobServiceClient.RemoveJob,
			&assayv1.RemoveJobRequest{Id: parent.id, RequestId: parent.id})
		if again, err := extend(t, alice, parent.id, uint32(each.long), name); again != id {
			t.Errorf("%s: the retry gave %q, %v", name, again, err)
		}

		whole := &submitted{Job: each.job(each.long), c: c, id: id}
		job, cost := whole.succeed(), whole.Cost()
		for round := range each.short {
			for _, task := range whole.Round(round, 0) {
				cost -= whole.Operations(task)
			}
		}
		if job.GetSpent() != cost || job.GetBudget() != 2*cost {
			t.Errorf("%s: spent %d of %d, and the new rounds cost %d", name, job.GetSpent(), job.GetBudget(), cost)
		}
		// An account may fetch only the blobs that its records keep from being deleted.
		replayed(t, alice, job, llama)
	}
}

func TestAnExtensionIsRewoundToItsParentsCheckpoint(t *testing.T) {
	c := newCluster(t, 1)
	cheat := c.worker(flipFrom(12))
	parent := c.submit(small(t, "rounds: 10\naudit_rate: 1"))
	parent.succeed()
	id, err := extend(t, c.Cluster, parent.id, 20, "")
	jobtest.Check(t, err)
	s := &submitted{Job: small(t, "rounds: 20"), c: c, id: id}
	if job := s.await("a rewind", func(j *assayv1.Job) bool { return j.GetRewinds() > 0 }); job.GetSealedRound() < 10 {
		t.Errorf("the job is back at round %d", job.GetSealedRound())
	}
	c.worker(peer.Honest)
	replayed(t, c.Cluster, s.succeed(cheat), "")
}

func TestExtensionsThatAreRefused(t *testing.T) {
	c := newCluster(t, 1)
	waiting := c.submit(small(t, "rounds: 3"))
	_, err := extend(t, c.Cluster, waiting.id, 9, "")
	wantStatus(t, err, codes.FailedPrecondition, "job "+waiting.id+" has not ended")
	waiting.cancel()
	_, err = extend(t, c.Cluster, waiting.id, 9, "")
	wantStatus(t, err, codes.FailedPrecondition, "job "+waiting.id+" has sealed no round")

	w := c.worker(peer.Honest)
	plain, cosine := c.submit(small(t, "rounds: 3")), c.submit(small(t, "rounds: 3\nschedule: cosine"))
	plain.succeed()
	cosine.succeed()
	_, err = extend(t, c.Cluster, plain.id, 3, "")
	wantStatus(t, err, codes.InvalidArgument, "rounds: is 3, and the job has done 3 already")
	_, err = extend(t, c.Cluster, cosine.id, 9, "")
	wantStatus(t, err, codes.InvalidArgument, "rounds: cannot change from 3, since the cosine schedule spreads the "+
		"learning rate over that length; start a new job from these weights with model: {init:")

	w.stop()
	id, err := extend(t, c.Cluster, plain.id, 9, "")
	jobtest.Check(t, err)
	if job := (&submitted{c: c, id: id}).cancel(); job.GetRound() != 3 || job.GetSpent() != 0 {
		t.Errorf("an extension that never began ends as %v", job)
	}
}
