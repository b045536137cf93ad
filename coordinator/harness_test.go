package coordinator

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
	"github.com/assay/assay/verifier"
	"github.com/assay/assay/worker/attack"
)

// These tests run whole clusters in this process, on loopback. A test steers a job by choosing what its peers compute,
// and compares the result with that of training in one process. The audit keys are fixed.

func TestMain(m *testing.M) {
	ServeIfChild(os.Args[1:])
	// The tokenizer's regular expressions keep a clock, which stops by itself some time after their last use.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/dlclark/regexp2/v2.runClock"))
}

// notShort leaves a test out of the race detector's run, where it would take long and add little.
func notShort(t *testing.T) {
	if testing.Short() {
		t.Skip("other tests run the same goroutines")
	}
}

// price is the price of the test clusters, at which an operation costs one piconero.
const price = 1e12

// A process is a coordinator or a peer, which can be stopped and started again.
type process struct {
	id, dir string
	config  *Config // a coordinator's, for its next start
	t       *testing.T
	run     func(ctx context.Context) error
	cancel  context.CancelFunc
	ended   chan struct{}
	err     error
}

func (p *process) start() *process {
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(context.Background())
	p.ended = make(chan struct{})
	go func() {
		defer close(p.ended)
		p.err = p.run(ctx)
	}()
	p.t.Cleanup(p.stop)
	return p
}

func (p *process) stop() {
	p.cancel()
	<-p.ended
}

type cluster struct {
	*client.Cluster
	t            *testing.T
	addrs        []string
	coordinators []*process
	// A cluster with TLS has a folder of files, a join string, and the credentials of its first admin.
	files string
	way   client.Join
	admin client.Credentials
}

func logger(t *testing.T, name string) *slog.Logger {
	return slog.New(slog.NewTextHandler(t.Output(), nil)).With("at", name)
}

func reserve(t *testing.T, n int) []string {
	ports, err := loopback.Reserve(n, 0)
	jobtest.Check(t, err)
	t.Cleanup(ports.Release)
	return ports.Addrs()
}

func newCluster(t *testing.T, size int, adjust ...func(*Config)) *cluster {
	return (&cluster{t: t, addrs: reserve(t, size)}).start(adjust)
}

func (c *cluster) start(adjust []func(*Config)) *cluster {
	t, peers := c.t, map[string]string{}
	for i, addr := range c.addrs {
		peers[fmt.Sprint("c", i)] = addr
	}
	for i, addr := range c.addrs {
		id := fmt.Sprint("c", i)
		config := Config{ID: id, DataDir: t.TempDir(), Listen: addr, Peers: peers, Price: price, Logger: logger(t, id)}
		if c.files != "" {
			config.Credentials = filepath.Join(c.files, fmt.Sprint("coordinator-", i+1))
			config.Limits = Limits{Difficulty: 256, CallsPerSecond: 1e6}
		}
		for _, change := range adjust {
			change(&config)
		}
		c.launchCoordinator(config)
	}
	var err error
	c.Cluster, err = client.New(c.addrs, c.admin)
	jobtest.Check(t, err)
	t.Cleanup(c.Close)
	jobtest.Eventually(t, "a leader", func() bool { _, err := c.Status(t.Context()); return err == nil })
	return c
}

func (c *cluster) launchCoordinator(config Config) *process {
	secrets := rand.NewChaCha8([32]byte{byte(len(c.coordinators))})
	p := &process{id: config.ID, dir: config.DataDir, config: &config, t: c.t, run: func(ctx context.Context) error {
		if err := run(ctx, config, secrets); err != nil {
			c.t.Errorf("%s: %v", config.ID, err)
		}
		return nil
	}}
	c.coordinators = append(c.coordinators, p)
	return p.start()
}

func (c *cluster) status() *assayv1.GetClusterResponse {
	c.t.Helper()
	s, err := c.Status(c.t.Context())
	jobtest.Check(c.t, err)
	return s
}

func (c *cluster) leader() *process {
	return c.coordinators[slices.Index(c.addrs, c.status().GetLeader())]
}

// dial returns an admin's connection to one coordinator.
func (c *cluster) dial(i int) *grpc.ClientConn { return c.dialAs(i, c.admin) }

func (c *cluster) dialAs(i int, credentials client.Credentials) *grpc.ClientConn {
	conn, err := client.Dial(c.addrs[i], credentials)
	jobtest.Check(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// record returns a peer's entry in the cluster's status, or nil if the peer has none.
func (c *cluster) record(p *process) *assayv1.Peer {
	for _, record := range c.status().GetPeers() {
		if record.GetId() == p.id {
			return record
		}
	}
	return nil
}

// join starts a peer, and waits until it has connected.
func (c *cluster) join(run func(context.Context, peer.Config) error) *process {
	p := c.launch(run)
	jobtest.Eventually(c.t, "a peer to join", func() bool {
		r := c.record(p)
		return r.GetConnected() || r.GetBanned()
	})
	return p
}

func (c *cluster) launch(run func(context.Context, peer.Config) error) *process {
	p := &process{dir: c.t.TempDir(), t: c.t}
	key, err := identity.LoadKey(filepath.Join(p.dir, peer.KeyFile))
	jobtest.Check(c.t, err)
	p.id = key.Public().ID()
	p.run = func(ctx context.Context) error {
		config := peer.Config{Coordinators: c.addrs, DataDir: p.dir, Threads: 1, Logger: logger(c.t, p.id[:8])}
		if c.files != "" {
			config.Join = c.way.String()
		}
		return run(ctx, config)
	}
	return p.start()
}

// asWorker returns a function for join or launch that runs a worker, whose updates come from compute.
func asWorker(compute peer.Compute, adjust ...func(*peer.Config)) func(context.Context, peer.Config) error {
	return func(ctx context.Context, config peer.Config) error {
		for _, change := range adjust {
			change(&config)
		}
		return peer.Run(ctx, config, assayv1.Role_ROLE_WORKER, compute)
	}
}

func (c *cluster) worker(compute peer.Compute, adjust ...func(*peer.Config)) *process {
	return c.join(asWorker(compute, adjust...))
}

func (c *cluster) verifier() {
	invitation := c.invite(assayv1.InvitationKind_INVITATION_KIND_VERIFIER)
	c.join(func(ctx context.Context, config peer.Config) error {
		config.Join = invitation.GetJoin()
		return verifier.Run(ctx, config)
	})
}

// refused waits until a process has ended, and checks that its error contains want.
func (p *process) refused(want string) {
	p.t.Helper()
	jobtest.Eventually(p.t, "a refusal", func() bool { return closed(p.ended) })
	if p.err == nil || !strings.Contains(p.err.Error(), want) {
		p.t.Errorf("it ended with %v, want %s", p.err, want)
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// attackers starts n workers that cheat. text names their attack, as --attack does.
func (c *cluster) attackers(n int, text string) (cheats []*process) {
	a, err := attack.Parse(text)
	jobtest.Check(c.t, err)
	for range n {
		cheats = append(cheats, c.join(func(ctx context.Context, config peer.Config) error {
			return attack.Run(ctx, config, a)
		}))
	}
	return cheats
}

func (c *cluster) workers(n int, compute peer.Compute) (workers []*process) {
	for range n {
		workers = append(workers, c.worker(compute))
	}
	return workers
}

// A submitted is a job that a test has submitted to a cluster.
type submitted struct {
	*jobtest.Job
	c  *cluster
	id string
	// honestRounds is for a job that cannot heal, and says in how many rounds its cheat is honest at first. A slow run
	// seals some of those rounds before the conviction, and the cheat's tasks in them are then marked as suspect.
	honestRounds uint64
}

// small returns a job whose tasks take almost no time, and which any worker may see. Its test set has 10 rows.
func small(t *testing.T, settings string) *jobtest.Job {
	const text = "dataset: {source: %q}\nmodel: {mlp: {hidden: [8]}}\nbatch_size: 8\nworkers: anyone\n%s"
	return jobtest.Load(t, fmt.Sprintf(text, idxtest.Noise(t, 200, 10, 12), settings))
}

func (c *cluster) submit(job *jobtest.Job) *submitted {
	c.t.Helper()
	s, err := c.submitBy(c.Cluster, job)
	jobtest.Check(c.t, err)
	return s
}

func (c *cluster) submitBy(owner *client.Cluster, job *jobtest.Job) (*submitted, error) {
	s, request := &submitted{Job: job, c: c}, &assayv1.SubmitJobRequest{
		Spec: job.Spec, RequestId: fmt.Sprint(rand.Uint64()),
	}
	inputs := append(job.Data.Blobs(), jobinfo.ModelFiles(job.Spec)...)
	if model := pretrainedOf(c.t, job); model != nil {
		inputs = append(inputs, model.Blobs()...)
	}
	return s, owner.Do(c.t.Context(), func(conn grpc.ClientConnInterface) error {
		if err := client.PutBlobs(c.t.Context(), conn, inputs, job.Fetch); err != nil {
			return err
		}
		reply, err := assayv1.NewJobServiceClient(conn).SubmitJob(c.t.Context(), request)
		s.id = reply.GetJob().GetId()
		return err
	})
}

func (s *submitted) await(what string, done func(*assayv1.Job) bool) (job *assayv1.Job) {
	t := s.c.t
	t.Helper()
	jobtest.Eventually(t, what, func() bool {
		reply, err := client.Call(t.Context(), s.c.Cluster, assayv1.NewJobServiceClient,
			assayv1.JobServiceClient.GetJob, &assayv1.GetJobRequest{Id: s.id})
		jobtest.Check(t, err)
		job = reply.GetJob()
		if jobinfo.Ended(job) && !done(job) {
			t.Fatalf("the job ended before %s: %v", what, job)
		}
		return done(job)
	})
	return job
}

// end waits for the job to end. It checks that exactly the given cheats were convicted, and that the books balance.
func (s *submitted) end(cheats ...*process) *assayv1.Job {
	t := s.c.t
	t.Helper()
	job := s.await("its end", jobinfo.Ended)
	var want []string
	for _, p := range cheats {
		want = append(want, p.id)
	}
	if got := slices.Sorted(slices.Values(job.GetConvicted())); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("convicted %v, want %v", got, want)
	}
	books, err := client.Call(t.Context(), s.c.Cluster, assayv1.NewLedgerServiceClient,
		assayv1.LedgerServiceClient.CheckLedger, &assayv1.CheckLedgerRequest{})
	if err != nil || !books.GetBalanced() {
		t.Errorf("the books: %v, %v", books, err)
	}
	return job
}

// succeed makes the checks of end, and also checks that the job gave the same model as one honest process does.
func (s *submitted) succeed(cheats ...*process) *assayv1.Job {
	t := s.c.t
	t.Helper()
	job, want := s.end(cheats...), s.Train(t)
	if job.GetState() != assayv1.JobState_JOB_STATE_SUCCEEDED || job.GetModelHash() != want.Hash {
		t.Errorf("%v (%s) with the hash %s, want %s", job.GetState(), job.GetReason(), job.GetModelHash(), want.Hash)
	}
	got := (training.Score{Loss: job.GetTestLoss(), Accuracy: job.GetTestAccuracy()})
	if got != want.Test || job.GetTrainLoss() != float64(want.Loss) {
		t.Errorf("test %+v and loss %v, want %+v and %v", got, job.GetTrainLoss(), want.Test, want.Loss)
	}
	// The tasks that a convicted verifier confirmed for others stay in the model, and are marked as suspect.
	mostSuspect := s.honestRounds * uint64(job.GetSpec().GetSlots())
	if job.GetSuspectTasks() > mostSuspect && !slices.ContainsFunc(cheats, func(p *process) bool {
		return s.c.record(p).GetRole() == assayv1.Role_ROLE_VERIFIER
	}) {
		t.Errorf("%d suspect tasks remain", job.GetSuspectTasks())
	}
	return job
}

// A barrier holds up the tasks from one round on, until it is opened.
type barrier struct {
	round           int
	reached, opened chan struct{}
	reach           func()
}

func newBarrier(round int) *barrier {
	g := &barrier{round: round, reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach = sync.OnceFunc(func() { close(g.reached) })
	return g
}

func (g *barrier) open() { close(g.opened) }

func (g *barrier) await(t *testing.T) {
	t.Helper()
	jobtest.Eventually(t, fmt.Sprint("round ", g.round), func() bool { return closed(g.reached) })
}

// before returns a Compute that waits at the barrier, and then calls compute.
func (g *barrier) before(compute peer.Compute) peer.Compute {
	return func(ctx context.Context, w *peer.Work) (training.Update, error) {
		if w.Task.Round >= g.round {
			g.reach()
			select {
			case <-g.opened:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		return compute(ctx, w)
	}
}
