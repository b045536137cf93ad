// Package coordinator runs one of a cluster's coordinators: a Raft node, and the gRPC
// services of assay.v1 on the same port.
//
// Any coordinator takes any call, and forwards it to the leader. A coordinator never
// opens a path or a URL that a job names, and never runs a job's code: a job is data.
package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/assay/assay/coordinator/internal/lead"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/disk"
	"github.com/assay/assay/internal/kernel"
	"github.com/assay/assay/internal/pause"
	"github.com/assay/assay/internal/training"
	"github.com/assay/assay/internal/usage"
)

const defaultMemoryMiB = 8 << 10

// Config describes a coordinator.
type Config struct {
	// ID names it within its group, for the life of DataDir.
	ID string
	// DataDir holds its log, state and blobs. It is locked against a second process.
	DataDir string
	// Listen is its address. Traffic is neither encrypted nor authenticated, so this
	// must be on loopback.
	Listen string
	// Peers gives every coordinator's address by its ID, this one's included. All must
	// have the same. Without peers it is a group of one.
	Peers map[string]string
	// MetricsListen, unless empty, is the address for Prometheus metrics at /metrics.
	MetricsListen string
	// Price is what jobs submitted while it leads pay for 10^12 operations, in piconero.
	Price uint64
	// MemoryMiB bounds the tensors of the jobs that it runs at once. More jobs wait, and
	// a larger one is refused. The default is 8 GiB.
	MemoryMiB int
	// Threads bounds aggregation and refereeing. The default leaves one core free.
	Threads int
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

func (c Config) check() error {
	if c.ID == "" || c.DataDir == "" {
		return errors.New("a coordinator needs an id and a data directory")
	}
	if c.MemoryMiB < 0 || c.MemoryMiB > math.MaxInt32 {
		return fmt.Errorf("%d MiB is no amount of memory", c.MemoryMiB)
	}
	if _, listed := c.Peers[c.ID]; len(c.Peers) > 0 && !listed {
		return fmt.Errorf("the peers must include this coordinator; add %s=%s", c.ID, c.Listen)
	}
	owners := map[string]string{}
	for id, addr := range c.Peers {
		if err := client.CheckAddr(addr); err != nil {
			return fmt.Errorf("peer %s: %w", id, err)
		} else if other, taken := owners[addr]; taken {
			return fmt.Errorf("the peers %s and %s have one address, %s", other, id, addr)
		}
		owners[addr] = id
	}
	return nil
}

// listen refuses an address that other machines could reach.
func listen(addr string) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, usage.Errorf("cannot listen on %q: %w", addr, err)
	}
	if !resolved.IP.IsLoopback() {
		return nil, usage.Errorf("%s is not on loopback, and traffic has no encryption or authentication; "+
			"listen on 127.0.0.1, and reach it through a tunnel", addr)
	}
	return net.ListenTCP("tcp", resolved)
}

// Run serves until ctx ends, and then returns nil.
func Run(ctx context.Context, c Config) error { return run(ctx, c, rand.Reader) }

func run(ctx context.Context, c Config, secrets io.Reader) (err error) {
	log := cmp.Or(c.Logger, slog.Default())
	engine, err := kernel.Detect(cmp.Or(c.Threads, max(runtime.GOMAXPROCS(0)-1, 1)))
	if err = errors.Join(err, c.check()); err != nil {
		return usage.Wrap(err)
	}
	if err := training.SelfTest(engine); err != nil {
		return err
	}
	listener, err := listen(c.Listen)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }() // the port has closed it, unless it never served
	release, err := disk.Claim(c.DataDir, "coordinator 1")
	if err != nil {
		return err
	}
	defer release()
	spillDir := filepath.Join(c.DataDir, "spill")
	if err := errors.Join(os.RemoveAll(spillDir), os.Mkdir(spillDir, 0o700)); err != nil {
		return err
	}
	if len(c.Peers) == 0 {
		c.Peers = map[string]string{c.ID: listener.Addr().String()}
	}
	port := replica.NewPort(listener)
	node, err := replica.Open(replica.Config{ID: c.ID, Dir: c.DataDir, Members: c.Peers, Port: port, Log: log})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()

	r := &router{node: node}
	s, err := newServer(r, c.MetricsListen, log)
	if err != nil {
		return err
	}
	log.Info("coordinator started", "id", c.ID, "addr", listener.Addr(), "kernels", engine.Path())
	var parts sync.WaitGroup
	parts.Go(func() { port.Serve(ctx) })
	parts.Go(func() { s.serve(ctx, port.GRPC()) })
	parts.Go(func() { node.Blobs.Upkeep(ctx) })
	node.Lead(ctx, func(term context.Context, number uint64) {
		l, err := lead.New(term, number, lead.Config{
			Node: node, Engine: engine, Price: c.Price, MemoryBytes: int64(cmp.Or(c.MemoryMiB, defaultMemoryMiB)) << 20,
			SpillDir: spillDir, Secrets: secrets, Log: log,
		})
		if err != nil {
			log.Warn("cannot take the lead", "error", err)
			_ = pause.For(term, time.Second) // Lead sees the term's end
			return
		}
		r.setLeader(l)
		defer r.setLeader(nil)
		l.Run()
	})
	parts.Wait()
	return nil
}
