// Package localcluster runs a whole cluster on one machine.
//
// A local cluster is real processes on loopback, with no encryption and no tokens. Its money is
// play money, or that of a Monero chain of its own. It never restarts a process that dies,
// since watching the rest cope is what it is for.
package localcluster

import (
	"cmp"
	"context"
	"errors"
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

// localPrice, in XMR for 10^12 operations, makes an operation cost one piconero.
const localPrice = "1"

// Config describes a local cluster.
type Config struct {
	// Program is the path of the assay program.
	Program string
	// Dir takes a data directory and a log for each process. A cluster that ran in it
	// before is resumed.
	Dir                              string
	Coordinators, Workers, Verifiers int
	// Relays each get an even share of the workers.
	Relays int
	// Attacks makes the first workers and verifiers cheat, one for each. If a verifier
	// colludes, all of them are in one ring.
	Attacks []attack.Attack
	// AnyPorts leaves the default ports alone even if they are free.
	AnyPorts bool
	// Monero runs a regtest chain with funded wallets, which takes monerod and monero-wallet-rpc.
	Monero bool
	// Received, unless nil, is told of each payout as the payee's own wallet sees it.
	Received func(p Process, piconero uint64, txid string)
	// Exited, unless nil, is told of each process that ends before Stop.
	Exited func(p Process, lastWords string)
}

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
	Name   string // such as worker-3, which also names its directory and its log
	PID    int
	Page   string        // the URL of its web page; a relay has none
	Addr   string        // a coordinator's or relay's
	ID     string        // of all but a coordinator
	Payout string        // its address, if the cluster has a chain
	Attack attack.Attack // the zero one, if it is honest
}

// A Cluster is a running local cluster.
type Cluster struct {
	Coordinators, Workers, Verifiers, Relays []Process
	// Chain is nil with play money.
	Chain *Chain

	settlement *settlement
	config     Config
	alive      context.Context // its end stops the processes
	stop       context.CancelFunc
	children   sync.WaitGroup
	ports      loopback.Ports
}

// Start returns once every process has joined. The cluster then runs until Stop,
// whatever becomes of ctx.
func Start(ctx context.Context, c Config) (_ *Cluster, err error) {
	byWorkers, byVerifiers := c.splitAttacks()
	if len(byWorkers) > c.Workers || len(byVerifiers) > c.Verifiers {
		return nil, usererr.Errorf("the attacks take %d workers and %d verifiers, and the cluster has %d and %d", len(byWorkers), len(byVerifiers), c.Workers, c.Verifiers)
	}
	l := &Cluster{config: c}
	l.alive, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	patience := time.Minute
	if c.Monero {
		patience *= 5
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the cluster did not come up in %v; see the logs in %s", patience, c.Dir))
	defer cancel()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	defer func() {
		if err != nil {
			if cause := context.Cause(ctx); cause != nil {
				err = cause
			}
			l.Stop()
		}
	}()

	if c.Monero {
		if err := l.startChain(ctx); err != nil {
			return nil, err
		}
	}
	if err := l.startCoordinators(abort); err != nil {
		return nil, err
	}
	cluster, err := client.New(l.Addrs(), client.Credentials{})
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	before, err := await(ctx, cluster, func(s *assayv1.GetClusterResponse) bool {
		return !slices.ContainsFunc(s.GetCoordinators(), func(c *assayv1.Coordinator) bool { return !c.GetReachable() })
	})
	if err != nil {
		return nil, err
	}
	if l.Relays, err = l.startPeers(ctx, "relay", c.Relays, nil, before, abort); err != nil {
		return nil, err
	}
	if l.Workers, err = l.startPeers(ctx, "worker", c.Workers, byWorkers, before, abort); err != nil {
		return nil, err
	}
	if l.Verifiers, err = l.startPeers(ctx, "verifier", c.Verifiers, byVerifiers, before, abort); err != nil {
		return nil, err
	}
	_, err = await(ctx, cluster, func(s *assayv1.GetClusterResponse) bool {
		return !slices.ContainsFunc(slices.Concat(l.Workers, l.Verifiers, l.Relays), func(p Process) bool {
			found := findPeer(s, p.ID)
			return !found.GetConnected() && !found.GetBanned()
		})
	})
	if err == nil && c.Monero {
		if err = l.settlement.fund(ctx, cluster); err == nil {
			l.settle()
		}
	}
	return l, err
}

func await(ctx context.Context, cluster *client.Cluster, ready func(*assayv1.GetClusterResponse) bool) (*assayv1.GetClusterResponse, error) {
	for {
		if status, err := cluster.Status(ctx); err == nil && ready(status) {
			return status, nil
		}
		if err := wait.For(ctx, 25*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

func findPeer(s *assayv1.GetClusterResponse, id string) *assayv1.Peer {
	for _, p := range s.GetPeers() {
		if p.GetId() == id {
			return p
		}
	}
	return nil
}

func (l *Cluster) reserve(n int, usual uint16) ([]string, error) {
	if l.config.AnyPorts {
		usual = 0
	}
	ports, err := loopback.Reserve(n, usual)
	l.ports = append(l.ports, ports...)
	return ports.Addrs(), err
}

func (l *Cluster) startCoordinators(failed func(error)) (err error) {
	addrs, err := l.reserve(l.config.Coordinators, 7400)
	pages, pagesErr := l.reserve(l.config.Coordinators, 3000)
	if err = errors.Join(err, pagesErr); err != nil {
		return err
	}
	var peers []string
	for i, addr := range addrs {
		name := fmt.Sprintf("coordinator-%d", i+1)
		l.Coordinators, peers = append(l.Coordinators, Process{Name: name, Addr: addr, Page: "http://" + pages[i]}), append(peers, name+"="+addr)
	}
	for i, p := range l.Coordinators {
		args := []string{"coordinator", "--id", p.Name, "--listen", p.Addr, "--peers", strings.Join(peers, ","), "--price", localPrice, "--dashboard-listen", pages[i]}
		if err := l.start(&l.Coordinators[i], failed, append(args, l.settlement.coordinatorFlags(i)...)...); err != nil {
			return err
		}
	}
	return nil
}

func (l *Cluster) startPeers(ctx context.Context, role string, count int, attacks []attack.Attack, before *assayv1.GetClusterResponse, failed func(error)) ([]Process, error) {
	addrs, err := l.reserve(count, 0)
	if err != nil {
		return nil, err
	}
	peers := make([]Process, count)
	for i := range peers {
		p, args := &peers[i], []string{role, "--coordinator", strings.Join(l.Addrs(), ",")}
		p.Name = fmt.Sprintf("%s-%d", role, i+1)
		if args = append(args, "--name", p.Name); role == "relay" {
			p.Addr, args = addrs[i], append(args, "--listen", addrs[i])
		} else {
			p.Page, args = "http://"+addrs[i], append(args, "--grace", "0", "--dashboard-listen", addrs[i])
		}
		if role == "worker" && len(l.Relays) > 0 {
			args = append(args, "--relay", l.Relays[i*len(l.Relays)/count].Addr)
		}
		onExit := failed
		if i < len(attacks) {
			// A cheat may be convicted, and exit, before the rest have joined.
			p.Attack, args, onExit = attacks[i], append(args, "--attack", attacks[i].String()), func(error) {}
		}
		if p.ID, err = unbannedKey(filepath.Join(l.config.Dir, p.Name), before); err != nil {
			return nil, err
		}
		if l.settlement != nil && role != "relay" {
			if p.Payout, err = l.settlement.payees.Address(ctx, payeeIndex(role, i)); err != nil {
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

// unbannedKey returns the id of the key in dir. It makes a new key if there is none,
// or if an earlier drill got that one banned.
func unbannedKey(dir string, status *assayv1.GetClusterResponse) (string, error) {
	path := filepath.Join(dir, peer.KeyFile)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	key, err := identity.LoadKey(path)
	if err != nil {
		return "", err
	}
	if id := key.Public().ID(); !findPeer(status, id).GetBanned() {
		return id, nil
	} else if err := os.Rename(path, filepath.Join(dir, "banned-"+id+".pem")); err != nil {
		return "", errors.Join(errors.New("cannot put a banned key aside"), err)
	}
	return unbannedKey(dir, status)
}

// Addrs returns the coordinators' addresses.
func (l *Cluster) Addrs() []string { return l.ports.Addrs()[:len(l.Coordinators)] }

// Stop ends every process, and returns when all are gone.
func (l *Cluster) Stop() {
	l.stop()
	if l.children.Wait(); l.settlement != nil {
		l.settlement.chain.Stop()
	}
	l.ports.Release()
}
