// Package localcluster runs a whole cluster on one machine, for assay dev and assay demo.
//
// A local cluster is made of real processes on loopback, with no encryption and no tokens. It pays in play money, or in
// the coins of its own Monero regtest chain. A process that dies is never restarted, because the purpose of a local
// cluster is to watch the other processes cope.
package localcluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
	"github.com/assay/assay/worker/attack"
)

// localPrice is a local cluster's price in XMR for 10^12 operations. It makes one operation cost one piconero.
const localPrice = "1"

// Config describes a local cluster.
type Config struct {
	// Program is the path of the assay program.
	Program string
	// Dir receives a data directory and a log for each process. A cluster that ran in Dir before is resumed.
	Dir                              string
	Coordinators, Workers, Verifiers int
	// Relays is the number of relays. The workers are spread evenly over the relays.
	Relays int
	// Attacks makes the first workers and verifiers cheat, with one attack for each process. If a verifier colludes,
	// all the cheating processes join one ring.
	Attacks []attack.Attack
	// Port and DashboardPort, unless 0, are the first coordinator's ports. The others take the next ones.
	Port, DashboardPort uint16
	// AnyPorts makes the cluster listen on arbitrary free ports, even if the default ports are free.
	AnyPorts bool
	// Monero makes the cluster run a regtest chain with funded wallets, which needs monerod and monero-wallet-rpc.
	Monero bool
	// Received, unless nil, is called for each payout when the payee's own wallet sees the payout.
	Received func(p Process, piconero uint64, txid string)
	// Exited, unless nil, is called for each process that ends before Stop. lastWords is the last line of the process's
	// log if the process reported a failure, and otherwise says how the process ended.
	Exited func(p Process, lastWords string)
}

// splitAttacks separates the attacks that workers carry out from the attacks that verifiers carry out.
func (c Config) splitAttacks() (byWorkers, byVerifiers []attack.Attack) {
	collusion := slices.ContainsFunc(c.Attacks, func(a attack.Attack) bool { return a.Kind == "collude" })
	for _, a := range c.Attacks {
		if collusion {
			a.Ring = cmp.Or(a.Ring, filepath.Join(c.Dir, "ring"))
		}
		if a.ByVerifier() {
			byVerifiers = append(byVerifiers, a)
		} else {
			byWorkers = append(byWorkers, a)
		}
	}
	return byWorkers, byVerifiers
}

// A Process is one member of a local cluster.
type Process struct {
	Name   string // Name, such as worker-3, also names the process's data directory and log.
	PID    int
	Page   string        // Page is the URL of the process's web page. A relay has no page.
	Addr   string        // Addr is where a coordinator or a relay listens.
	ID     string        // ID is a peer's id. A coordinator has none.
	Payout string        // Payout is the peer's Monero address, if the cluster has a chain.
	Attack attack.Attack // Attack is the zero value for an honest process.
}

// A Cluster is a running local cluster.
type Cluster struct {
	Coordinators, Workers, Verifiers, Relays []Process
	// Chain describes the cluster's Monero chain. It is nil if the cluster uses play money.
	Chain *Chain

	settlement *settlement
	config     Config
	alive      context.Context // The processes are stopped when this context ends.
	stop       context.CancelFunc
	children   sync.WaitGroup
	ports      loopback.Ports
}

// Start launches a local cluster, and returns once every process has joined. The cluster then runs until Stop is
// called, even if ctx ends.
func Start(ctx context.Context, c Config) (*Cluster, error) {
	byWorkers, byVerifiers := c.splitAttacks()
	if len(byWorkers) > c.Workers || len(byVerifiers) > c.Verifiers {
		return nil, usererr.Errorf("the attacks take %d workers and %d verifiers, and the cluster has %d and %d",
			len(byWorkers), len(byVerifiers), c.Workers, c.Verifiers)
	}
	l := &Cluster{config: c}
	l.alive, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	timeout := time.Minute
	if c.Monero {
		timeout *= 5
	}
	tooSlow := fmt.Errorf("the cluster did not come up in %v; see the logs in %s", timeout, c.Dir)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, tooSlow)
	defer cancel()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	if err := l.launch(ctx, byWorkers, byVerifiers, abort); err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		l.Stop()
		return nil, err
	}
	return l, nil
}

// launch starts the chain, the coordinators and the peers in that order, and waits until they have joined. abort is
// called if an honest process exits.
func (l *Cluster) launch(ctx context.Context, byWorkers, byVerifiers []attack.Attack, abort func(error)) error {
	c := l.config
	if c.Monero {
		if err := l.startChain(ctx); err != nil {
			return err
		}
	}
	if err := l.startCoordinators(abort); err != nil {
		return err
	}
	cluster, err := client.New(l.Addrs(), client.Credentials{})
	if err != nil {
		return err
	}
	defer cluster.Close()
	before, err := await(ctx, cluster, coordinatorsAreUp)
	if err != nil {
		return err
	}
	l.Relays, err = l.startPeers(ctx, "relay", c.Relays, nil, before, abort)
	if err != nil {
		return err
	}
	l.Workers, err = l.startPeers(ctx, "worker", c.Workers, byWorkers, before, abort)
	if err != nil {
		return err
	}
	l.Verifiers, err = l.startPeers(ctx, "verifier", c.Verifiers, byVerifiers, before, abort)
	if err != nil {
		return err
	}
	if _, err := await(ctx, cluster, l.peersHaveJoined); err != nil || !c.Monero {
		return err
	}
	if err := l.settlement.fund(ctx, cluster); err != nil {
		return err
	}
	l.settle()
	return nil
}

// A clusterStatus is the leader's description of the coordinators and peers.
type clusterStatus = assayv1.GetClusterResponse

func coordinatorsAreUp(s *clusterStatus) bool {
	return !slices.ContainsFunc(s.GetCoordinators(), func(c *assayv1.Coordinator) bool { return !c.GetReachable() })
}

// peersHaveJoined reports whether every peer that was started is connected, or has already been banned for cheating.
func (l *Cluster) peersHaveJoined(s *clusterStatus) bool {
	return !slices.ContainsFunc(slices.Concat(l.Workers, l.Verifiers, l.Relays), func(p Process) bool {
		found := findPeer(s, p.ID)
		return !found.GetConnected() && !found.GetBanned()
	})
}

// await polls the cluster's status until ready accepts the status, and returns that status.
func await(ctx context.Context, cluster *client.Cluster, ready func(*clusterStatus) bool) (*clusterStatus, error) {
	for {
		if status, err := cluster.Status(ctx); err == nil && ready(status) {
			return status, nil
		}
		if err := wait.For(ctx, 25*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

func findPeer(s *clusterStatus, id string) *assayv1.Peer {
	for _, p := range s.GetPeers() {
		if p.GetId() == id {
			return p
		}
	}
	return nil
}

// reserve returns n free addresses on loopback, which stay reserved until Stop. It prefers the ports from usual
// upwards, unless usual is 0 or Config.AnyPorts is set.
func (l *Cluster) reserve(n int, usual uint16) ([]string, error) {
	if l.config.AnyPorts {
		usual = 0
	}
	ports, err := loopback.Reserve(n, usual)
	l.ports = append(l.ports, ports...)
	return ports.Addrs(), err
}

// coordinatorAddrs reserves an address for each coordinator, from exactly the port that the user has chosen with the
// named flag. If chosen is 0, it prefers the usual port.
func (l *Cluster) coordinatorAddrs(flag string, chosen, usual uint16) ([]string, error) {
	if chosen == 0 {
		return l.reserve(l.config.Coordinators, usual)
	}
	ports, err := loopback.ReserveAt(l.config.Coordinators, chosen)
	if err != nil {
		return nil, usererr.Errorf("%s: %w", flag, err)
	}
	l.ports = append(l.ports, ports...)
	return ports.Addrs(), nil
}

func (l *Cluster) startCoordinators(failed func(error)) error {
	addrs, err := l.coordinatorAddrs("--port", l.config.Port, 7400)
	if err != nil {
		return err
	}
	pages, err := l.coordinatorAddrs("--dashboard-port", l.config.DashboardPort, 3000)
	if err != nil {
		return err
	}
	var peers []string
	for i, addr := range addrs {
		name := fmt.Sprintf("coordinator-%d", i+1)
		l.Coordinators = append(l.Coordinators, Process{Name: name, Addr: addr, Page: "http://" + pages[i]})
		peers = append(peers, name+"="+addr)
	}
	for i, p := range l.Coordinators {
		args := []string{
			"coordinator", "--id", p.Name, "--listen", p.Addr, "--peers", strings.Join(peers, ","),
			"--price", localPrice, "--dashboard-listen", pages[i],
		}
		args = append(args, l.settlement.coordinatorFlags(i)...)
		if err := l.start(&l.Coordinators[i], failed, args...); err != nil {
			return err
		}
	}
	return nil
}

// startPeers starts count peers of one role, of which the first carry out the attacks. before is the cluster's status
// from before any peer started, and shows which keys are banned.
func (l *Cluster) startPeers(
	ctx context.Context, role string, count int, attacks []attack.Attack, before *clusterStatus, failed func(error),
) ([]Process, error) {
	addrs, err := l.reserve(count, 0)
	if err != nil {
		return nil, err
	}
	peers := make([]Process, count)
	for i := range peers {
		p := &peers[i]
		p.Name = fmt.Sprintf("%s-%d", role, i+1)
		args := []string{role, "--coordinator", strings.Join(l.Addrs(), ","), "--name", p.Name}
		if role == "relay" {
			p.Addr = addrs[i]
			args = append(args, "--listen", addrs[i])
		} else {
			p.Page = "http://" + addrs[i]
			args = append(args, "--grace", "0", "--dashboard-listen", addrs[i])
		}
		if role == "worker" && len(l.Relays) > 0 {
			args = append(args, "--relay", l.Relays[i*len(l.Relays)/count].Addr)
		}
		onExit := failed
		if i < len(attacks) {
			p.Attack = attacks[i]
			args = append(args, "--attack", attacks[i].String())
			// A cheating peer may be convicted and exit before the others have joined, which is not a failure.
			onExit = func(error) {}
		}
		p.ID, err = unbannedKey(filepath.Join(l.config.Dir, p.Name), before)
		if err != nil {
			return nil, err
		}
		if l.settlement != nil && role != "relay" {
			p.Payout, err = l.settlement.payees.Address(ctx, payeeIndex(role, i))
			if err != nil {
				return nil, err
			}
			args = append(args, "--payout", p.Payout)
		}
		if err := l.start(p, onExit, args...); err != nil {
			return nil, err
		}
	}
	return peers, nil
}

// unbannedKey returns the peer id of the key in dir. It makes a new key if dir has none, or if the key in dir was
// banned in an earlier run of the cluster.
func unbannedKey(dir string, status *clusterStatus) (string, error) {
	path := filepath.Join(dir, peer.KeyFile)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	key, err := identity.LoadKey(path)
	if err != nil {
		return "", err
	}
	id := key.Public().ID()
	if !findPeer(status, id).GetBanned() {
		return id, nil
	}
	if err := os.Rename(path, filepath.Join(dir, "banned-"+id+".pem")); err != nil {
		return "", fmt.Errorf("cannot move the key of the banned peer %s aside: %w", id, err)
	}
	return unbannedKey(dir, status)
}

// Addrs returns the coordinators' addresses.
func (l *Cluster) Addrs() []string { return l.ports.Addrs()[:len(l.Coordinators)] }

// Stop ends every process of the cluster, and returns when all of them have exited.
func (l *Cluster) Stop() {
	l.stop()
	l.children.Wait()
	if l.settlement != nil {
		l.settlement.chain.Stop()
	}
	l.ports.Release()
}
