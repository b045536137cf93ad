package coordinator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/coordinator/internal/boltfile"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/deploy/clusterfiles"
	"github.com/assay/assay/internal/ops/backup"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
)

// usedDirectory returns copies of a lone coordinator's data directory from before and after it took a job, with that
// job's id.
func usedDirectory(t *testing.T) (before, after, job string) {
	g := newGroup(t, 1)
	g.start(0)
	g.awaitLeader()
	g.stop(0)
	before = g.images()[0]
	g.start(0)
	job = g.write()
	g.stop(0)
	after = g.images()[0]
	return before, after, job
}

func rewrite(t *testing.T, path string, change func(content []byte) []byte) {
	content, err := os.ReadFile(path)
	jobtest.Check(t, err)
	jobtest.Check(t, os.WriteFile(path, change(content), 0o600))
}

func TestADamagedFileIsNamedWithARemedyThatWorks(t *testing.T) {
	notShort(t)
	before, after, job := usedDirectory(t)
	_, foreign, _ := usedDirectory(t)
	page := os.Getpagesize()
	from := func(dir, file string) func([]byte) []byte {
		content, err := os.ReadFile(filepath.Join(dir, file))
		jobtest.Check(t, err)
		return func([]byte) []byte { return content }
	}
	zero := func(start, end int) func([]byte) []byte {
		return func(content []byte) []byte {
			clear(content[start:min(end, len(content))])
			return content
		}
	}
	cut := func(size int) func([]byte) []byte { return func(content []byte) []byte { return content[:size] } }
	for _, c := range []struct {
		file, harm string
		change     func([]byte) []byte
	}{
		{"raft.db", "emptied", cut(0)},
		{"raft.db", "older", from(before, "raft.db")},
		{"raft.db", "cut short", cut(3 * page)},
		{"raft.db", "cut within its header", cut(100)},
		{"raft.db", "zeroed", zero(2*page, 1<<30)},
		{"raft.db", "without a header page", zero(page, 2*page)},
		{"state.db", "foreign", from(foreign, "state.db")},
		{"state.db", "cut short", cut(3 * page)},
		{"state.db", "zeroed", zero(2*page, 1<<30)},
		{"state.db", "without its header", zero(0, 2*page)},
	} {
		t.Run(c.file+" "+c.harm, func(t *testing.T) {
			t.Parallel()
			g := newGroup(t, 1)
			p := g.coordinators[0]
			path := filepath.Join(p.dir, c.file)
			revert(t, p.dir, after)
			rewrite(t, path, c.change)
			remedy := "move that file away"
			if c.file == "raft.db" {
				remedy = "assay recover --data-dir " + p.dir
			}
			for range 2 { // a refusal must leave nothing that lets the next start through
				p.start().refused(remedy)
				if !strings.HasPrefix(fmt.Sprint(p.err), path) || usererr.Is(p.err) {
					t.Fatalf("got %v", p.err)
				}
			}
			if c.file == "raft.db" {
				jobtest.Check(t, Recover(p.dir))
			} else {
				jobtest.Check(t, os.Remove(path))
			}
			p.start()
			if later := g.write(); !g.hasJob(job) || !g.hasJob(later) {
				t.Error("a job is lost")
			}
		})
	}
}

// If a page of state.db is zeroed, then either that page was free or the coordinator reports the damage.
func TestNoZeroedPageOfTheStateGoesUnnoticed(t *testing.T) {
	notShort(t)
	_, dir, _ := usedDirectory(t)
	sums := func(path string) (string, error) {
		store, err := state.Open(path)
		if err != nil {
			return "", err
		}
		defer func() { jobtest.Check(t, store.Close()) }()
		snapshot, err := store.Snapshot()
		jobtest.Check(t, err)
		defer snapshot.Release()
		hashes, err := snapshot.Sums(t.Context())
		return fmt.Sprint(hashes), err
	}
	whole, err := os.ReadFile(filepath.Join(dir, "state.db"))
	jobtest.Check(t, err)
	want, err := sums(filepath.Join(dir, "state.db"))
	jobtest.Check(t, err)
	found, path := 0, filepath.Join(t.TempDir(), "state.db")
	for start := 0; start < len(whole); start += os.Getpagesize() {
		content := slices.Clone(whole)
		clear(content[start : start+os.Getpagesize()])
		jobtest.Check(t, os.WriteFile(path, content, 0o600))
		got, err := sums(path)
		if _, damaged := errors.AsType[*boltfile.Damage](err); damaged {
			found++
		} else if got != want {
			t.Errorf("with the page at %d zeroed, the state differs, and the error is %v", start, err)
		}
	}
	if found < 3 {
		t.Errorf("only %d pages were missed", found)
	}
}

func TestARestoreOverwritesNoState(t *testing.T) {
	notShort(t)
	g, saved := newGroup(t, 1), t.TempDir()
	g.start(0)
	_, _, err := backup.Save(t.Context(), g.Cluster, saved, noProgress)
	jobtest.Check(t, err)
	g.stop(0)
	jobtest.Check(t, os.Remove(filepath.Join(g.coordinators[0].dir, "raft.db")))
	if err := Restore(saved, g.coordinators[0].dir); !usererr.Is(err) {
		t.Errorf("got %v", err)
	}

	// A service has a data directory of its own, whatever the settings say.
	b, err := clusterfiles.Init(clusterfiles.InitConfig{Dir: t.TempDir(), Hosts: g.addrs})
	jobtest.Check(t, err)
	site := b.Coordinators[0]
	jobtest.Check(t, Restore(saved, filepath.Join(site.Dir, "data")))
	err = runBriefly(t, Config{ID: site.ID, Credentials: site.Dir, Listen: site.Addr, DataDir: t.TempDir()})
	if !usererr.Is(err) || !strings.Contains(err.Error(), "as after a restore") {
		t.Errorf("a service beside a restored directory gives %v", err)
	}
}

// runBriefly returns the error that keeps a coordinator from starting. A coordinator that starts is stopped at once.
func runBriefly(t *testing.T, c Config) error {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	c.Logger = logger(t, c.ID)
	return Run(ended, c)
}

func TestAWildcardIsNobodysAddress(t *testing.T) {
	for want, c := range map[string]Config{
		"add --peers a=HOST:PORT": {Listen: ":7400"},
		"[::]:7400 is no address": {Listen: "[::]:7400", Joining: true},
		"peer a: 0.0.0.0:7400":    {Listen: ":7400", Peers: map[string]string{"a": "0.0.0.0:7400"}},
	} {
		c.ID, c.DataDir, c.Credentials = "a", "data", "credentials"
		if err := c.check(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTwoSpellingsOfOneAddressAreRefused(t *testing.T) {
	for other, same := range map[string]bool{
		"127.0.0.1:7610": true, "localhost:7610": true, "127.0.0.1:07610": true, "[::ffff:127.0.0.1]:7610": true,
		"localhost:7611": false, "127.0.0.2:7610": false,
	} {
		err := Config{ID: "x", DataDir: "data", Peers: map[string]string{"x": "127.0.0.1:7610", "y": other}}.
			check(t.Context())
		refused := strings.Contains(fmt.Sprint(err), "x and y have one address")
		if refused != same || !same && err != nil {
			t.Errorf("%s: %v", other, err)
		}
	}
}

func TestARemovedCoordinatorsCertificateIsRefused(t *testing.T) {
	// The ids are those in the certificates, as assay init writes them.
	c := newSecuredCluster(t, 3, func(c *Config) {
		peers := map[string]string{}
		for i := range len(c.Peers) {
			peers[fmt.Sprint("coordinator-", i+1)] = c.Peers[fmt.Sprint("c", i)]
		}
		c.ID, c.Peers = filepath.Base(c.Credentials), peers
	})
	removed := c.coordinators[2]
	credentials, err := pki.Load(removed.config.Credentials)
	jobtest.Check(t, err)
	describe := func(service replicapb.ReplicaServiceClient) error {
		_, err := service.Describe(t.Context(), new(replicapb.DescribeRequest))
		return err
	}
	var services []replicapb.ReplicaServiceClient
	for i := range 2 {
		conn := c.dialAs(i, client.Credentials{TLS: credentials.Client()})
		services = append(services, replicapb.NewReplicaServiceClient(conn))
		jobtest.Check(t, describe(services[i]))
	}
	jobtest.Check(t, c.remove(removed.id))
	jobtest.Check(t, c.remove(removed.id))
	for _, service := range services {
		jobtest.Eventually(t, "the refusal of an open connection", func() bool {
			return strings.Contains(fmt.Sprint(describe(service)), "only this cluster's coordinators")
		})
	}
	jobtest.Eventually(t, "the removed one to learn why", func() bool {
		conn := c.dialAs(2, client.Credentials{TLS: credentials.Client()})
		d, _ := replicapb.NewReplicaServiceClient(conn).Describe(t.Context(), new(replicapb.DescribeRequest))
		_ = conn.Close()
		return strings.Contains(d.GetTrouble(), "has been removed from the group")
	})
	wantStatus(t, c.add(removed.id, c.addrs[2]), early, "the group stays as it is: coordinator-3 has been removed")
}

func TestTheStatusReportsClockSkew(t *testing.T) {
	c := newCluster(t, 2)
	jobtest.Eventually(t, "both clocks", func() bool {
		members := c.status().GetCoordinators()
		return members[0].GetClockSkew() != nil && members[1].GetClockSkew() != nil &&
			members[0].GetClockSkew().AsDuration() == 0 && members[1].GetClockSkew().AsDuration() == 0
	})
}
