package coordinator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A diary records a coordinator's log, so that a test can search it.
type diary struct {
	mu   sync.Mutex
	text strings.Builder
}

func (d *diary) Write(line []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.text.Write(line)
}

func (d *diary) has(words string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return strings.Contains(d.text.String(), words)
}

// A group is a cluster whose coordinators a test starts one by one, on directories that it has prepared.
type group struct {
	*cluster
	diaries []*diary
}

func newGroup(t *testing.T, size int) *group {
	g, peers := &group{cluster: &cluster{t: t, addrs: reserve(t, size)}}, map[string]string{}
	for i, addr := range g.addrs {
		id, notes := fmt.Sprint("c", i), new(diary)
		peers[id] = addr
		config := &Config{ID: id, DataDir: t.TempDir(), Listen: addr, Peers: peers, Price: price}
		config.Logger = slog.New(slog.NewTextHandler(io.MultiWriter(notes, t.Output()), nil)).With("at", id)
		config.replicaTimes.StartPatience = time.Millisecond
		run := func(ctx context.Context) error { return Run(ctx, *config) }
		g.coordinators = append(g.coordinators, &process{id: id, dir: config.DataDir, config: config, t: t, run: run})
		g.diaries = append(g.diaries, notes)
	}
	var err error
	g.Cluster, err = client.New(g.addrs, client.Credentials{})
	jobtest.Check(t, err)
	t.Cleanup(g.Close)
	return g
}

func (g *group) start(members ...int) {
	for _, i := range members {
		g.coordinators[i].start()
	}
}

func (g *group) stop(members ...int) {
	for _, i := range members {
		g.coordinators[i].stop()
		jobtest.Check(g.t, g.coordinators[i].err)
	}
}

func (g *group) awaitLeader() {
	g.t.Helper()
	jobtest.Eventually(g.t, "a leader", func() bool { _, err := g.Status(g.t.Context()); return err == nil })
}

func (g *group) awaitLog(member int, words string) {
	g.t.Helper()
	what := fmt.Sprintf("c%d to log %q", member, words)
	jobtest.Eventually(g.t, what, func() bool { return g.diaries[member].has(words) })
}

// awaitRefusal waits until a coordinator has been without a leader for several elections' time and has logged
// the given words.
func (g *group) awaitRefusal(member int, words string) {
	g.t.Helper()
	g.awaitLog(member, `msg=waiting`)
	g.awaitLog(member, words)
	if g.diaries[member].has("leader elected") {
		g.t.Fatalf("c%d has followed a leader", member)
	}
}

// write submits a job that never starts, and returns its id.
func (c *cluster) write() string { return c.submit(small(c.t, "min_workers: 2")).id }

func (c *cluster) hasJob(id string) bool {
	reply := ask(c.t, c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.ListJobs,
		new(assayv1.ListJobsRequest))
	return slices.ContainsFunc(reply.GetJobs(), func(job *assayv1.Job) bool { return job.GetId() == id })
}

// checkAll returns the first check of the ledger that reaches every coordinator, and finds none still catching up.
func (c *cluster) checkAll() (books *assayv1.CheckLedgerResponse) {
	c.t.Helper()
	jobtest.Eventually(c.t, "a check of every coordinator", func() bool {
		books, _ = client.Call(c.t.Context(), c.Cluster, assayv1.NewLedgerServiceClient,
			assayv1.LedgerServiceClient.CheckLedger, new(assayv1.CheckLedgerRequest))
		problems := fmt.Sprint(books.GetProblems())
		return books != nil && len(books.GetUnchecked()) == 0 && !strings.Contains(problems, "no vote")
	})
	return books
}

func (c *cluster) wantAgreement() {
	c.t.Helper()
	if books := c.checkAll(); !books.GetBalanced() || int(books.GetAgreeingReplicas()) != len(c.addrs) {
		c.t.Errorf("the check gives %v", books)
	}
}

// wantProblem checks that the ledger's check and the cluster's status both blame a coordinator with the given words.
func (c *cluster) wantProblem(member int, words string) {
	c.t.Helper()
	books := c.checkAll()
	problems := strings.Join(books.GetProblems(), "\n")
	blamed := strings.HasPrefix(problems, fmt.Sprintf("c%d: ", member))
	if books.GetBalanced() || !blamed || !strings.Contains(problems, words) {
		c.t.Errorf("the check gives %v, want %q", books, words)
	}
	jobtest.Eventually(c.t, "the status to say "+words, func() bool {
		return strings.Contains(c.status().GetCoordinators()[member].GetTrouble(), words)
	})
}

// copyOf returns a copy of a stopped coordinator's directory, without the megabytes that bbolt sets aside.
func copyOf(t *testing.T, dir string) string {
	image := t.TempDir()
	var size int64
	path := filepath.Join(dir, "state.db")
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true})
	jobtest.Check(t, err)
	jobtest.Check(t, db.View(func(tx *bolt.Tx) error { size = tx.Size(); return nil }))
	jobtest.Check(t, errors.Join(db.Close(), os.Truncate(path, size), os.CopyFS(image, os.DirFS(dir))))
	return image
}

func (g *group) images() (images []string) {
	for _, p := range g.coordinators {
		images = append(images, copyOf(g.t, p.dir))
	}
	return images
}

// putBack replaces the files in dir with copies of those in image, as cp does.
func putBack(t *testing.T, dir, image string) {
	jobtest.Check(t, os.RemoveAll(dir))
	jobtest.Check(t, os.CopyFS(dir, os.DirFS(image)))
}

// revert puts the contents of image into dir without leaving a trace, as reverting a disk to its snapshot does.
func revert(t *testing.T, dir, image string) {
	putBack(t, dir, image)
	editBolt(t, filepath.Join(dir, "raft.db"), func(tx *bolt.Tx) error {
		return tx.Bucket([]byte("conf")).Delete([]byte("assay/stamp"))
	})
}

func editBolt(t *testing.T, path string, edit func(*bolt.Tx) error) {
	db, err := bolt.Open(path, 0, &bolt.Options{NoSync: true})
	jobtest.Check(t, err)
	jobtest.Check(t, db.Update(edit))
	jobtest.Check(t, db.Close())
}

// A past holds the data directories of three coordinators, from before and after one acknowledged write.
type past struct {
	cluster, job  string
	before, after []string
	// holders are the coordinators that have the write.
	holders []int
}

func newPast(t *testing.T, holders ...int) past {
	g := newGroup(t, 3)
	g.start(0, 1, 2)
	g.wantAgreement()
	p := past{cluster: g.status().GetClusterId(), holders: holders}
	g.stop(0, 1, 2)
	p.before = g.images()
	g.start(holders...)
	p.job = g.write()
	if len(holders) == 3 {
		g.wantAgreement()
	}
	g.stop(holders...)
	p.after = g.images()
	return p
}

// These constants name the ways in which a data directory loses a write.
const emptied, putBackFromCopy, reverted = "emptied", "put back", "reverted"

// A loss is one way in which some directories lose a write, and the order in which their coordinators then start.
type loss struct {
	how        string
	hit, order []int
}

func everyLoss() (losses []loss) {
	for _, how := range []string{emptied, putBackFromCopy, reverted} {
		for _, hit := range [][]int{{0}, {1}, {2}, {0, 1}, {0, 2}, {1, 2}, {0, 1, 2}} {
			for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
				losses = append(losses, loss{how, hit, order})
			}
		}
	}
	return losses
}

func TestNoWriteIsSilentlyLostWithADirectory(t *testing.T) {
	notShort(t)
	all, oneBehind := []int{0, 1, 2}, []int{0, 1}
	for _, plan := range []struct {
		holders []int
		losses  []loss
	}{
		{oneBehind, jobtest.Size([]loss{
			{emptied, []int{0}, []int{0, 2, 1}},
			{emptied, []int{0, 1}, all},
			{emptied, all, all},
			{putBackFromCopy, []int{0}, []int{2, 0, 1}},
			{putBackFromCopy, all, all},
			{reverted, []int{0}, all},
			{reverted, []int{0}, []int{0, 2, 1}},
		}, everyLoss())},
		{all, jobtest.Size([]loss{
			{emptied, []int{0, 1}, all},
			{putBackFromCopy, []int{0, 1}, all},
			{reverted, []int{0, 1}, all},
		}, everyLoss())},
	} {
		p := newPast(t, plan.holders...)
		for _, l := range plan.losses {
			t.Run(fmt.Sprintf("held by %v, %v %s, started as %v", p.holders, l.hit, l.how, l.order),
				func(t *testing.T) {
					t.Parallel()
					p.suffer(t, l)
				})
		}
	}
}

// suffer applies a loss to the directories, and checks what the cluster makes of it. It starts the third coordinator
// only once the first two have elected a leader or refused to.
func (p past) suffer(t *testing.T, l loss) {
	g := newGroup(t, 3)
	hit := func(i int) bool { return slices.Contains(l.hit, i) }
	holds := func(i int) bool { return slices.Contains(p.holders, i) && !hit(i) }
	for i, c := range g.coordinators {
		switch {
		case !hit(i):
			revert(t, c.dir, p.after[i])
		case l.how == putBackFromCopy:
			putBack(t, c.dir, p.before[i])
		case l.how == reverted:
			revert(t, c.dir, p.before[i])
		}
	}
	first, last := l.order[:2], l.order[2]
	g.start(first...)
	if i := slices.IndexFunc(first, hit); i >= 0 && l.how != reverted {
		g.awaitRefusal(first[i], "does not stand for election")
	} else {
		g.awaitLeader()
	}
	g.start(last)

	switch {
	case l.how == emptied && len(l.hit) == 3:
		g.wantAgreement()
		g.awaitLog(last, "leader elected")
		if g.status().GetClusterId() == p.cluster {
			t.Error("the new cluster passes for the old one")
		}
	case l.how == emptied && len(l.hit) == 2:
		survivor := slices.IndexFunc([]int{0, 1, 2}, func(i int) bool { return !hit(i) })
		g.awaitRefusal(survivor, "assay recover")
		g.stop(survivor)
		jobtest.Check(t, Recover(g.coordinators[survivor].dir))
		g.start(survivor)
		g.wantAgreement()
		if g.hasJob(p.job) != holds(survivor) || g.status().GetClusterId() != p.cluster {
			t.Error("the cluster does not go on from the directory that was recovered")
		}
	case l.how == reverted && !slices.ContainsFunc(first, holds) && holds(last):
		g.wantProblem(last, "have parted")
		g.awaitRefusal(last, "have parted")
		// Its directory still has the write.
		g.stop(0, 1, 2)
		for _, i := range first {
			jobtest.Check(t, os.RemoveAll(g.coordinators[i].dir))
		}
		jobtest.Check(t, Recover(g.coordinators[last].dir))
		g.start(0, 1, 2)
		fallthrough
	case slices.ContainsFunc(l.order, holds):
		g.wantAgreement()
		if !g.hasJob(p.job) {
			t.Error("the write is lost")
		}
	default: // no directory has the write, or any trace of it
		g.wantAgreement()
		for _, i := range l.hit {
			if warned := g.diaries[i].has("is a copy"); warned != (l.how == putBackFromCopy) {
				t.Errorf("c%d was %s, and has warned of a copy: %t", i, l.how, warned)
			}
		}
	}
}

func TestRevertedDirectoriesLoseNothingIfAllStartTogether(t *testing.T) {
	notShort(t)
	p, g := newPast(t, 0, 1, 2), newGroup(t, 3)
	for i, image := range []string{p.before[0], p.before[1], p.after[2]} {
		revert(t, g.coordinators[i].dir, image)
		g.coordinators[i].config.replicaTimes.StartPatience = time.Hour
	}
	g.start(0, 1)
	g.awaitRefusal(0, "waits a moment for c2")
	g.start(2)
	g.wantAgreement()
	if !g.hasJob(p.job) {
		t.Error("the write is lost")
	}
}

func TestAnEmptiedCoordinatorCatchesUpAndVotesAgain(t *testing.T) {
	g := newGroup(t, 3)
	g.start(0, 1, 2)
	job := g.write()
	g.wantAgreement()
	g.stop(0)
	jobtest.Check(t, os.RemoveAll(g.coordinators[0].dir))
	g.start(0)
	g.wantAgreement()
	jobtest.Eventually(t, "a handover", func() bool { return g.handOver("c0") == nil })
	g.stop(1)
	g.write()
	if !g.hasJob(job) {
		t.Error("the write is lost")
	}
}

func TestALoneCoordinatorBesideTwoNewOnesKeepsItsCluster(t *testing.T) {
	notShort(t)
	g := newGroup(t, 3)
	lone := g.coordinators[0].config
	trio := lone.Peers
	lone.Peers = nil
	g.start(0)
	job, id := g.write(), g.status().GetClusterId()
	g.stop(0)

	lone.Peers = trio
	g.start(1, 2)
	g.awaitRefusal(1, "waits for c0")
	g.start(0)
	g.awaitRefusal(2, "assay cluster add")
	for _, i := range []int{1, 2} {
		jobtest.Check(t, g.add(g.coordinators[i].id, g.addrs[i]))
	}
	g.wantAgreement()
	if !g.hasJob(job) || g.status().GetClusterId() != id {
		t.Error("a second cluster was founded")
	}
}

func TestADirectoryOfAnotherClusterStaysApart(t *testing.T) {
	notShort(t)
	other, g := newGroup(t, 3), newGroup(t, 3)
	for _, each := range []*group{other, g} {
		each.start(0, 1, 2)
		each.wantAgreement()
	}
	job := g.write()
	other.stop(0, 1, 2)
	g.stop(2)
	revert(t, g.coordinators[2].dir, other.coordinators[2].dir)
	g.start(2)
	g.awaitLog(2, "so they never join")
	g.wantProblem(2, "so they never join")
	wantStatus(t, g.handOver("c2"), early, "the group stays as it is: ")
	if !g.hasJob(job) {
		t.Error("the write is lost")
	}
}

func TestTheCheckComparesEachReplicasWholeState(t *testing.T) {
	notShort(t)
	g := newGroup(t, 3)
	g.start(0, 1, 2)
	g.wantAgreement()
	jobtest.Check(t, g.handOver("c0"))
	g.stop(2)
	editBolt(t, filepath.Join(g.coordinators[2].dir, "state.db"), func(tx *bolt.Tx) error {
		return tx.Bucket([]byte("accounts")).Put([]byte("intruder"), []byte{})
	})
	g.start(2)
	books := g.checkAll()
	const want = "c2: its records are not the leader's (accounts)"
	if books.GetBalanced() || books.GetAgreeingReplicas() != 2 || !strings.HasPrefix(books.GetProblems()[0], want) {
		t.Errorf("the check gives %v, want %s", books, want)
	}
}
