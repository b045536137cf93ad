// Package coordinator runs one of a cluster's coordinators: a Raft node, and the gRPC services of assay.v1 on the same
// port. This package has the settings and the wiring, and the packages under internal do the work.
//
// Any coordinator takes any call, and forwards it to the leader. A coordinator never opens a path or a URL that a job
// names, and never runs a job's code: a job is only data.
package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/assay/assay/coordinator/internal/api"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/inference"
	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/coordinator/internal/port"
	"github.com/assay/assay/coordinator/internal/referee"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/identity/pki"
)

// dataFormat names the format of a coordinator's data directory. It is stored in the directory, and checked at a start.
const dataFormat = "coordinator 1"

// Run runs a coordinator until ctx ends, and then returns nil. It returns an error early if the coordinator cannot
// start, or cannot write its state.
func Run(ctx context.Context, c Config) error { return run(ctx, c, rand.Reader) }

// run is Run with a given source of random bytes for job ids and audit keys, which tests make repeatable.
func run(ctx context.Context, c Config, secrets io.Reader) (err error) {
	log := cmp.Or(c.Logger, slog.Default())
	threads := cmp.Or(c.Threads, max(runtime.GOMAXPROCS(0)-1, 1))
	engine, err := kernel.Detect(threads)
	if err = errors.Join(err, c.check(ctx), c.Dashboard.check(), c.Monero.check(c.Credentials != "")); err != nil {
		return usererr.Wrap(err)
	}
	hardware, err := c.testHardware(engine)
	if err != nil {
		return err
	}
	credentials, adminToken, err := loadCredentials(c.Credentials)
	if err != nil {
		return err
	}
	listener, err := web.Listen(c.Listen, 0, loopbackRule(credentials))
	if listener == nil {
		return cmp.Or(err, usererr.Errorf("a coordinator needs an address to listen on"))
	}
	defer func() { _ = listener.Close() }() // the shared port has closed the listener, unless it never served
	if len(c.Peers) == 0 {
		c.Peers = map[string]string{c.ID: listener.Addr().String()}
	}

	if err := c.checkDataDir(); err != nil {
		return err
	}
	release, err := disk.Claim(c.DataDir, dataFormat)
	if err != nil {
		return err
	}
	defer release()
	spillDir := c.spillDir()
	if err := errors.Join(os.RemoveAll(spillDir), os.Mkdir(spillDir, 0o700)); err != nil {
		return err
	}
	baseCacheBytes := int64(cmp.Or(c.BaseCacheMiB, defaultBaseCacheMiB)) << 20
	bases, err := basecache.Open(filepath.Join(c.DataDir, "bases"), baseCacheBytes)
	if err != nil {
		return err
	}
	s3Bucket, err := c.S3.open(ctx)
	if err != nil {
		return err
	}
	defer s3Bucket.Close()

	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	sharedPort := port.New(listener, credentials, log)
	node, err := replica.Open(replica.Config{
		ID:              c.ID,
		Dir:             c.DataDir,
		Peers:           c.Peers,
		Joining:         c.Joining,
		Bucket:          s3Bucket,
		CacheBytes:      c.S3.cacheBytes(),
		Port:            sharedPort,
		ElectionTimeout: c.ElectionTimeout,
		Times:           c.replicaTimes,
		Broken:          fail,
		Log:             log,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	money, err := c.Monero.open(node.State, c.termsIn, log)
	if err != nil {
		return err
	}
	defer closeTreasury(money)

	budget := memory.New(int64(cmp.Or(c.MemoryMiB, DefaultMemoryMiB)) << 20)
	server := c.newServer(node, credentials, secrets, log)
	insideListener, insideConn, err := gate.Inside()
	if err != nil {
		return err
	}
	defer func() { _ = insideConn.Close() }() // fails only if the connection is closed already
	metricsListener, err := web.Listen(c.MetricsListen, 0, "")
	if err != nil {
		return err
	}
	pageListener, page, err := c.openDashboard(running, credentials, node, server, insideConn, budget, bases, log)
	if err != nil {
		if metricsListener != nil {
			_ = metricsListener.Close()
		}
		return err
	}

	log.Info("coordinator started",
		"id", c.ID, "addr", listener.Addr(), "tls", credentials != nil, "kernels", engine.Path(), "referee", hardware)
	var parts sync.WaitGroup
	parts.Go(func() { sharedPort.Serve(running) })
	parts.Go(func() { server.Serve(running, sharedPort.GRPC(), insideListener) })
	parts.Go(func() { web.Serve(running, metricsListener, server.Monitoring, log) })
	parts.Go(func() { web.Serve(running, pageListener, page, log) })
	parts.Go(func() { node.Blobs.Upkeep(running) })
	parts.Go(func() { pruneBases(running, bases, node.Blobs, log) })
	parts.Go(func() { money.Tend(running) })
	if credentials != nil {
		parts.Go(func() { followRenewals(running, credentials, log) })
	}
	leadWhenElected(running, server, leader.Config{
		Node:        node,
		Engine:      engine,
		Threads:     threads,
		CUDA:        c.CUDA,
		RefereeTime: cmp.Or(c.RefereeTime, defaultRefereeTime),
		Flags:       c.givenTerms(),
		Network:     c.Monero.network(),
		Treasury:    money,
		Memory:      budget,
		SpillDir:    spillDir,
		SpillBytes:  int64(cmp.Or(c.SpillMiB, defaultSpillMiB)) << 20,
		Bases:       bases,
		AdminToken:  adminToken,
		Secured:     credentials != nil,
		StallTime:   cmp.Or(c.stallTime, time.Minute),
		Log:         log,
	})
	parts.Wait()
	if ctx.Err() == nil {
		return context.Cause(running)
	}
	return nil
}

// spillDir returns the folder of the temporary files, which each start empties.
func (c Config) spillDir() string { return filepath.Join(c.DataDir, "spill") }

// ServeIfChild must be called at the start of any program that runs a coordinator. A coordinator referees and runs
// models in child processes of its own program. In such a child, ServeIfChild does that work and never returns.
func ServeIfChild(args []string) {
	if len(args) == 1 && args[0] == referee.Flag {
		referee.Serve()
	} else if len(args) == 1 && args[0] == inference.Flag {
		inference.Serve()
	}
}

// testHardware tests the CPU and any GPU on which the coordinator referees, and returns the name of that hardware.
func (c Config) testHardware(engine *kernel.Engine) (string, error) {
	devices, err := gpu.Open(c.CUDA, 1)
	if err != nil {
		return "", err
	}
	defer devices.Close()
	machine := devices.Machines(training.CPU(engine))[0]
	for _, m := range slices.Compact([]training.Machine{training.CPU(engine), machine}) {
		if err := training.SelfTest(m); err != nil {
			return "", err
		}
	}
	return machine.String(), nil
}

// newServer returns the coordinator's gRPC server, behind a gate that has the configured limits.
func (c Config) newServer(
	node *replica.Node, credentials *pki.Credentials, secrets io.Reader, log *slog.Logger,
) *api.Server {
	limits := gate.Limits{
		CallsPerSecond: cmp.Or(c.Limits.CallsPerSecond, defaultCallsPerSecond),
		SubnetWorkers:  func(tx *state.Tx) int { return int(c.termsIn(tx).GetSubnetWorkers()) },
	}
	return api.NewServer(api.Config{
		Node:          node,
		Gate:          gate.New(node.State, credentials != nil, limits),
		Credentials:   credentials,
		Flags:         c.givenTerms(),
		Secrets:       secrets,
		ChallengeLife: cmp.Or(c.challengeLife, 10*time.Minute),
		Log:           log,
	})
}

// leadWhenElected runs a leader for each term that this coordinator wins, and gives that leader to the server. It
// returns when ctx ends.
func leadWhenElected(ctx context.Context, server *api.Server, c leader.Config) {
	c.Node.Lead(ctx, func(term context.Context, number uint64) {
		l, err := leader.New(term, number, c)
		if err != nil {
			c.Log.Warn("cannot take the lead", "error", err)
			_ = wait.For(term, time.Second) // Lead notices by itself if the term has ended
			return
		}
		server.SetLeader(l)
		defer server.SetLeader(nil)
		l.Run()
	})
}
