//go:build linux

package chaos

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/assay/assay/deploy/clusterfiles"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/sys/proc"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/shaper"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"

	"google.golang.org/grpc"
)

const coordinators, honestWorkers = 3, 3

// A process is a coordinator or peer that the campaign can stop and start again. At most one fault acts on a process at
// a time.
type process struct {
	name, dir, id string
	command       []string
	cmd           *exec.Cmd
	ended         chan struct{}

	mu  sync.Mutex
	log bytes.Buffer // not a file, which a full disk would cut off
}

func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(text)
}

func (p *process) logged() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
}

func (p *process) start() {
	cmd, ended := exec.Command(p.command[0], p.command[1:]...), make(chan struct{})
	cmd.Stderr, cmd.SysProcAttr = p, proc.Attributes()
	if err := cmd.Start(); err != nil {
		panic(err) // the program has just been built
	}
	p.cmd, p.ended = cmd, ended
	go func() { _ = cmd.Wait(); close(ended) }()
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	<-p.ended
}

func (p *process) gone() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// A cluster is the set of processes under test. It has TLS, accounts and prices, and every connection to a coordinator
// passes through a proxy that can slow or cut it.
type cluster struct {
	t            *testing.T
	program, dir string
	join         client.Join
	admin        *client.Cluster
	// invited is a join string with an invitation for workers.
	invited string

	coordinators, peers, cheats []*process
	// wires[i][j] is the proxy for the connections that coordinator i dials to coordinator j. Peers and job owners
	// reach coordinator i through wires[i][i].
	wires [coordinators][coordinators]*shaper.Wire
	// direct holds the coordinators' own addresses, which bypass the proxies, so no partition cuts them off.
	direct []string

	mu         sync.Mutex
	violations map[promise][]string
}

func startCluster(t *testing.T, program string) *cluster {
	ports, err := loopback.Reserve(coordinators*(coordinators+1), 0)
	jobtest.Check(t, err)
	t.Cleanup(ports.Release)
	c := &cluster{t: t, program: program, dir: t.TempDir(), violations: map[promise][]string{},
		direct: ports.Addrs()[coordinators*coordinators:]}
	way := func(from, to int) string { return ports.Addrs()[from*coordinators+to] }
	b, err := clusterfiles.Init(clusterfiles.InitConfig{Dir: filepath.Join(c.dir, "files"),
		Hosts: []string{way(0, 0), way(1, 1), way(2, 2)}})
	jobtest.Check(t, err)
	c.join, err = client.ParseJoin(b.Join)
	jobtest.Check(t, err)
	for i, site := range b.Coordinators {
		var peers []string
		for j, other := range b.Coordinators {
			c.wires[i][j], err = shaper.Open(way(i, j), c.direct[j])
			jobtest.Check(t, err)
			t.Cleanup(c.wires[i][j].Close)
			peers = append(peers, other.ID+"="+way(i, j))
		}
		c.coordinators = append(c.coordinators, c.launch(site.ID, "coordinator", "--config", site.SettingsFile,
			"--listen", c.direct[i], "--peers", strings.Join(peers, ","),
			"--price", "1", "--difficulty", "16", "--rate", "100000", "--subnet-workers", "1000"))
	}
	token, err := os.ReadFile(b.AdminTokenFile)
	jobtest.Check(t, err)
	c.admin = c.client(string(token))
	c.leader()
	for i := range honestWorkers {
		c.peers = append(c.peers, c.launch(fmt.Sprint("worker-", i+1), "worker", "--join", b.Join))
	}
	invitation, err := client.Call(t.Context(), c.admin, assayv1.NewAccountServiceClient,
		assayv1.AccountServiceClient.CreateInvitation,
		&assayv1.CreateInvitationRequest{Kind: assayv1.InvitationKind_INVITATION_KIND_VERIFIER})
	jobtest.Check(t, err)
	c.peers = append(c.peers, c.launch("verifier", "verifier", "--join", invitation.GetJoin()))
	invitation, err = client.Call(t.Context(), c.admin, assayv1.NewAccountServiceClient,
		assayv1.AccountServiceClient.CreateInvitation,
		&assayv1.CreateInvitationRequest{Kind: assayv1.InvitationKind_INVITATION_KIND_WORKER, Uses: 1000})
	jobtest.Check(t, err)
	c.invited = invitation.GetJoin()
	return c
}

func (c *cluster) launch(name string, args ...string) *process {
	p := &process{name: name, dir: filepath.Join(c.dir, name)}
	if args[0] != "coordinator" {
		jobtest.Check(c.t, os.Mkdir(p.dir, 0o700))
		key, err := identity.LoadKey(filepath.Join(p.dir, peer.KeyFile))
		jobtest.Check(c.t, err)
		p.id = key.Public().ID()
	}
	p.command = append(append([]string{c.program}, args...), "--data-dir", p.dir, "--threads", "1",
		"--dashboard-listen", "off")
	p.start()
	c.t.Cleanup(func() {
		p.kill()
		if os.Getenv("CHAOS_LOGS") != "" {
			path := filepath.Join(os.Getenv("CHAOS_LOGS"), filepath.Base(c.t.Name())+"-"+name+".log")
			jobtest.Check(c.t, os.WriteFile(path, []byte(p.logged()), 0o600))
		}
	})
	return p
}

func (c *cluster) credentials(token string) client.Credentials {
	parsed, err := secret.Parse(secret.Token, token)
	jobtest.Check(c.t, err)
	return client.Credentials{TLS: pki.Client(c.join.Authority, nil), Token: parsed}
}

func (c *cluster) client(token string) *client.Cluster {
	cluster, err := client.New(c.direct, c.credentials(token))
	jobtest.Check(c.t, err)
	c.t.Cleanup(cluster.Close)
	return cluster
}

// account creates an account with the given name, and returns a connection to each coordinator as that account.
func (c *cluster) account(name string) (conns []*grpc.ClientConn) {
	made, err := client.Call(c.t.Context(), c.admin, assayv1.NewAccountServiceClient,
		assayv1.AccountServiceClient.CreateAccount, &assayv1.CreateAccountRequest{Name: name})
	jobtest.Check(c.t, err)
	for _, addr := range c.direct {
		conn, err := client.Dial(addr, c.credentials(made.GetSecret()))
		jobtest.Check(c.t, err)
		c.t.Cleanup(func() { _ = conn.Close() })
		conns = append(conns, conn)
	}
	return conns
}

// leader waits until the cluster has a leader, and returns the cluster's status.
func (c *cluster) leader() (status *assayv1.GetClusterResponse) {
	jobtest.Eventually(c.t, "a leader", func() bool {
		status, _ = c.admin.Status(c.t.Context())
		return status != nil
	})
	return status
}

// lastElected returns the index of the coordinator that most recently logged its election. It reads the logs because a
// call to the cluster would block until the faults were over.
func (c *cluster) lastElected() (index int) {
	latest := ""
	for i, p := range c.coordinators {
		log := p.logged()
		if at := strings.LastIndex(log, `msg="leader elected" leader=`+p.name); at >= 0 {
			if when := log[strings.LastIndex(log[:at], "time="):at]; when > latest {
				index, latest = i, when
			}
		}
	}
	return index
}

// elections returns how many elections the coordinators have logged as won.
func (c *cluster) elections() (count int) {
	for _, p := range c.coordinators {
		count += strings.Count(p.logged(), `msg="leader elected" leader=`+p.name)
	}
	return count
}
