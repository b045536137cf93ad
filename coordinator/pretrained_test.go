package coordinator

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// tuning returns a job that tunes a tiny Llama. model has the settings beside model.pretrained.
func tuning(t *testing.T, model, settings string) *jobtest.Job {
	const text = "model: {pretrained: {source: %q}, %s}\ndataset: {source: %q}\nbatch_size: 1\n%s"
	return modeltest.Load(t, fmt.Sprintf(text, modeltest.Folder(t, "llama"), model, modeltest.Chats(t, 60), settings))
}

const lora = "lora: {rank: 2}"

// pretrainedOf returns a job's pretrained model, or nil if the job has none.
func pretrainedOf(t *testing.T, job *jobtest.Job) *blobs.Pretrained {
	index, tuned := jobinfo.PretrainedIndex(job.Spec)
	if !tuned {
		return nil
	}
	model, err := blobs.LoadPretrained(index, job.Fetch)
	jobtest.Check(t, err)
	return model
}

// addPretrained uploads some blobs of a job, and then adds the job's pretrained model to an account.
func addPretrained(t *testing.T, account *client.Cluster, job *jobtest.Job, upload []blob.Hash, public bool) error {
	return account.Do(t.Context(), func(conn grpc.ClientConnInterface) error {
		jobtest.Check(t, client.PutBlobs(t.Context(), conn, upload, job.Fetch))
		_, err := assayv1.NewModelServiceClient(conn).AddModel(t.Context(), &assayv1.AddModelRequest{
			Hash: job.Spec.GetModel().GetPretrained().GetHash(), Pretrained: true, Public: public,
		})
		return err
	})
}

func TestAFineTuneGoesThroughAFailoverAndAConviction(t *testing.T) {
	cases := []struct{ model, settings string }{
		{lora, "local: {steps: 2}\nencoding: {one_bit: {}}"},
		{lora, "bucket_size: 2"},
		{`freeze: ["model.embed_tokens"]`, "encoding: {int8: {}}"},
		{"", "encoding: {bfloat16: {}}"},
	}
	for _, each := range cases[:jobtest.Size(2, len(cases))] {
		t.Run(each.settings, func(t *testing.T) {
			c, g := newCluster(t, 3), newBarrier(4)
			behind := c.relay().option
			cheat := c.worker(g.before(flipFrom(4)), behind)
			c.worker(g.before(peer.Honest), behind)
			c.verifier()
			s := c.submit(tuning(t, each.model, "rounds: 12\nslots: 4\naudit_rate: 1\n"+each.settings))
			s.await("a seal", sealed(1))
			g.await(t)
			c.leader().stop()
			jobtest.Eventually(t, "the cheat to have slots again", func() bool {
				return c.record(cheat).GetActivity() == assayv1.PeerActivity_PEER_ACTIVITY_TRAINING
			})
			g.open()
			if job := s.succeed(cheat); job.GetRewinds() == 0 || job.GetTokensPerSecond() <= job.GetSamplesPerSecond() {
				t.Errorf("%d rewinds, and %v tokens and %v rows a second",
					job.GetRewinds(), job.GetTokensPerSecond(), job.GetSamplesPerSecond())
			}
		})
	}
}

func TestAnAdapterLearnsOverASlowLink(t *testing.T) {
	base := modeltest.Job(modeltest.Folder(t, "llama"), ", lora: {rank: 4}", modeltest.Chats(t, 200), "") +
		"slots: 2\nbatch_size: 1\n"
	untuned := modeltest.Load(t, base+"rounds: 1\noptimizer: {sgd: {lr: 0}}").Train(t).Test.Loss
	plain := modeltest.Load(t, base+"rounds: 64\noptimizer: {adam: {lr: 0.01}}")
	plainLoss, plainBytes := plain.Train(t).Test.Loss, uint64(plain.Rounds*plain.Slots*4*plain.Model.Size())

	c := newCluster(t, 1)
	c.worker(peer.Honest)
	const frugal = "rounds: 8\nlocal: {steps: 8, optimizer: {adam: {lr: 0.01}}}\nencoding: {one_bit: {}}"
	job := c.submit(modeltest.Load(t, base+frugal)).succeed()
	t.Logf("the loss goes from %.3f to %.3f with %d bytes of updates, and to %.3f with %d",
		untuned, plainLoss, plainBytes, job.GetTestLoss(), job.GetBytesUp())
	if job.GetBytesUp() > plainBytes/100 || plainLoss > 0.95*untuned ||
		untuned-job.GetTestLoss() < 0.75*(untuned-plainLoss) {
		t.Error("local steps and one bit send too much, or learn too little")
	}
}

func TestEveryAttackOnAFineTuneIsConvicted(t *testing.T) {
	notShort(t)
	c := newSecuredCluster(t, 1)
	cheats := slices.Concat(c.attackers(1, "alie"), c.attackers(1, "label_flip"), c.attackers(1, "sign_flip"))
	c.worker(peer.Honest)
	s := c.submit(tuning(t, lora, "rounds: 40\nslots: 5\nworkers: anyone\nmin_workers: 1"))
	s.succeed(cheats...)
}

func TestABaseIsFetchedOnceAndMended(t *testing.T) {
	c := newCluster(t, 1)
	w, job := c.worker(peer.Honest), tuning(t, lora, "rounds: 2\nslots: 1")
	model := pretrainedOf(t, job)
	first := c.submit(job).succeed()
	adapterBytes := uint64(4 * job.Model.Size())
	if first.GetBytesData() < uint64(model.Base.Bytes()) || first.GetBytesDown() != 2*adapterBytes {
		t.Errorf("the first job moved %d bytes of data and %d of weights", first.GetBytesData(), first.GetBytesDown())
	}
	w.stop()
	w.start()
	if got := c.submit(job).succeed().GetBytesData(); got != 0 {
		t.Errorf("the second job fetched %d bytes", got)
	}

	file, err := os.OpenFile(filepath.Join(w.dir, "bases", model.Base.Hash().String()), os.O_WRONLY, 0)
	jobtest.Check(t, err)
	_, err = file.WriteAt([]byte("decay"), 0)
	jobtest.Check(t, errors.Join(err, file.Close()))
	if got, want := c.submit(job).succeed().GetBytesData(), model.Base.Tensors[0].ChunkSize(0); got != uint64(want) {
		t.Errorf("mending one chunk of %d bytes fetched %d", want, got)
	}
}

func TestAPeerGetsNoTaskUntilItHasLoadedTheBase(t *testing.T) {
	c := newSecuredCluster(t, 1)
	k := c.newKey().registered()
	p := k.work(unspoiled)
	s := c.submit(tuning(t, lora, "rounds: 2\nslots: 1\nworkers: anyone"))
	model, reason := pretrainedOf(t, s.Job), func(text string) func(*assayv1.Job) bool {
		return func(job *assayv1.Job) bool { return strings.HasSuffix(job.GetReason(), text) }
	}
	s.await("the download", reason("not counted: 1 still fetching or checking the base"))
	for _, hash := range append(model.Blobs(), s.Data.Blobs()...) {
		_, err := client.GetBlob(t.Context(), k.conn, hash, s.id)
		if granted := err == nil; granted != slices.Contains(model.Base.Blobs(), hash) {
			t.Errorf("fetching %s: %v", hash, err)
		}
	}

	var load *assayv1.WorkResponse_Load
	for load == nil {
		m, err := p.Recv()
		jobtest.Check(t, err)
		load = m.GetLoad()
	}
	full := &assayv1.WorkRequest_Loaded{Ticket: load.GetTicket(), Failure: "the disk is full", NoRoom: true}
	jobtest.Check(t, p.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Loaded_{Loaded: full}}))
	s.await("the refusal", reason("not counted: 1 without the disk for the base"))

	c.worker(peer.Honest)
	s.succeed()
	for m := new(assayv1.WorkResponse); m.GetForget() == nil; {
		var err error
		m, err = p.Recv()
		if err != nil || m.GetForget() == nil && m.GetNotice() == nil {
			t.Fatalf("a peer without the base was sent %v, %v", m, err)
		}
	}
	if got := c.record(&process{id: k.Public().ID()}).GetReliability(); got != 1 {
		t.Errorf("its reliability is %v", got)
	}
}

func TestAStrangerGetsNoBase(t *testing.T) {
	c := newSecuredCluster(t, 1)
	stranger, k := c.worker(peer.Honest), c.newKey().registered()
	k.work(unspoiled)
	before := storedBytes(t, stranger.dir)
	c.invitedWorker()
	alice, bob := c.account("alice"), c.account("bob")
	s, err := c.submitBy(alice.Cluster, tuning(t, lora, "rounds: 2\nslots: 1"))
	jobtest.Check(t, err)
	if job := s.succeed(); job.GetSpec().GetWorkers() != jobspec.Invited {
		t.Errorf("the job records the workers %q", job.GetSpec().GetWorkers())
	}
	waiting, err := c.submitBy(alice.Cluster, tuning(t, lora, "min_workers: 2"))
	jobtest.Check(t, err)
	waiting.await("its reason", func(job *assayv1.Job) bool { return strings.Contains(job.GetReason(), "invitation") })

	model := pretrainedOf(t, s.Job)
	for _, hash := range model.Blobs() {
		_, err = client.GetBlob(t.Context(), k.conn, hash, waiting.id)
		wantStatus(t, err, hidden, "")
		_, err = bob.Fetch(t.Context())(hash)
		wantStatus(t, err, hidden, "")
	}
	if after := storedBytes(t, stranger.dir); after != before {
		t.Errorf("the stranger's disk grew from %d bytes to %d", before, after)
	}

	// An account that has the index and the manifest knows every hash, and still cannot name the chunks.
	wantStatus(t, addPretrained(t, bob.Cluster, s.Job, nil, false), invalid, "hash: the cluster lacks this model")
	err = addPretrained(t, bob.Cluster, s.Job, append(model.Index.Blobs(), s.Data.Blobs()...), false)
	wantStatus(t, err, invalid, "hash: the cluster lacks this model")
	jobs := assayv1.NewJobServiceClient(c.dialAs(0, bob.credentials))
	_, err = jobs.SubmitJob(t.Context(), &assayv1.SubmitJobRequest{Spec: s.Spec})
	wantStatus(t, err, invalid, "model.pretrained.hash: the cluster lacks this model")
	quote, err := jobs.QuoteJob(t.Context(), &assayv1.QuoteJobRequest{Spec: s.Spec})
	if err != nil || quote.GetWork() != s.Cost() || quote.GetTokens() == 0 {
		t.Errorf("the quote without the chunks is %v, %v, want %d for the work", quote, err, s.Cost())
	}
}

func TestAPublicModelIsForEveryAccountUntilItIsRemoved(t *testing.T) {
	c := newSecuredCluster(t, 1, func(c *Config) {
		c.replicaTimes.Grace, c.replicaTimes.UpkeepInterval = 2*time.Second, 20*time.Millisecond
	})
	c.invitedWorker()
	alice, job := c.account("alice"), tuning(t, lora, "rounds: 2\nslots: 1")
	model := pretrainedOf(t, job)
	storage := func() uint64 {
		return ask(t, alice.Cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.GetAccount,
			&assayv1.GetAccountRequest{}).GetStoredBytes()
	}
	wantStatus(t, addPretrained(t, alice.Cluster, job, nil, true), codes.PermissionDenied, "only an admin")
	jobtest.Check(t, addPretrained(t, c.Cluster, job, model.Blobs(), true))
	if has, err := client.HasModel(t.Context(), c.dialAs(0, alice.credentials), model.Index.Hash()); !has {
		t.Errorf("the account is not offered the model: %v", err)
	}

	// Once an unnamed upload is gone, the model's blobs are kept only by its record.
	stored := func(hash blob.Hash) bool {
		_, err := os.Stat(filepath.Join(c.coordinators[0].dir, "blobs", hash.String()))
		return err == nil
	}
	unnamed := []byte("no record names this blob")
	jobtest.Check(t, client.PutBlobs(t.Context(), c.dial(0), []blob.Hash{blob.Sum(unnamed)},
		func(blob.Hash) ([]byte, error) { return unnamed, nil }))
	jobtest.Eventually(t, "a collection", func() bool { return !stored(blob.Sum(unnamed)) })
	borrowing := *job
	borrowing.Fetch = func(hash blob.Hash) ([]byte, error) {
		if model.Base.Sizes()[hash] > 0 {
			return nil, fmt.Errorf("the public chunk %s is uploaded again", hash)
		}
		return job.Fetch(hash)
	}
	s, err := c.submitBy(alice.Cluster, &borrowing)
	jobtest.Check(t, err)
	s.Job = job
	s.succeed()

	before, remove := storage(), &assayv1.RemoveModelRequest{Hash: model.Index.Hash().String()}
	_, err = client.Call(t.Context(), alice.Cluster, assayv1.NewModelServiceClient,
		assayv1.ModelServiceClient.RemoveModel, remove)
	wantStatus(t, err, hidden, "there is no model")
	ask(t, c.Cluster, assayv1.NewModelServiceClient, assayv1.ModelServiceClient.RemoveModel, remove)
	if after := storage(); after < before+uint64(model.Base.Bytes()) {
		t.Errorf("the account stored %d bytes with a public model, and %d with its own", before, after)
	}
	ask(t, alice.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.RemoveJob,
		&assayv1.RemoveJobRequest{Id: s.id})
	jobtest.Eventually(t, "the model to be deleted", func() bool { return !slices.ContainsFunc(model.Blobs(), stored) })
}
