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
	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/port"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/sys/wait"
)

// dataFormat is that of a data directory.
const dataFormat = "coordinator 1"

// Run serves until ctx ends, and then returns nil. It ends early if it cannot write its state.
func Run(ctx context.Context, c Config) error { return run(ctx, c, rand.Reader) }

func run(ctx context.Context, c Config, secrets io.Reader) (err error) {
	log := cmp.Or(c.Logger, slog.Default())
	engine, err := kernel.Detect(cmp.Or(c.Threads, max(runtime.GOMAXPROCS(0)-1, 1)))
	if err = errors.Join(err, c.check(), c.Dashboard.check(), c.Monero.check(c.Credentials != "")); err != nil {
		return usererr.Wrap(err)
	}
	devices, err := gpu.Open(c.CUDA, 1)
	if err != nil {
		return err
	}
	defer devices.Close()
	referee := devices.Machines(training.CPU(engine))[0]
	for _, m := range slices.Compact([]training.Machine{training.CPU(engine), referee}) {
		if err := training.SelfTest(m); err != nil {
			return err
		}
	}
	credentials, adminToken, err := loadCredentials(c.Credentials)
	if err != nil {
		return err
	}
	listener, err := web.Listen(c.Listen, 0, loopbackRule(credentials))
	if listener == nil {
		return cmp.Or(err, usererr.Errorf("a coordinator needs an address to listen on"))
	}
	defer func() { _ = listener.Close() }() // the port has closed it, unless it never served
	if err := c.checkDataDir(); err != nil {
		return err
	}
	release, err := disk.Claim(c.DataDir, dataFormat)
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
	bucket, err := c.S3.open(ctx)
	if err != nil {
		return err
	}
	defer bucket.Close()
	asked := ctx
	ctx, broken := context.WithCancelCause(ctx)
	defer broken(nil)
	sharedPort := port.New(listener, credentials, log)
	node, err := replica.Open(replica.Config{
		ID: c.ID, Dir: c.DataDir, Peers: c.Peers, Joining: c.Joining, Port: sharedPort, Broken: broken, Log: log,
		Bucket: bucket, CacheBytes: c.S3.cacheBytes(), Times: c.replicaTimes,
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

	g := gate.New(node.State, credentials != nil, gate.Limits{
		CallsPerSecond: cmp.Or(c.Limits.CallsPerSecond, defaultCallsPerSecond),
		SubnetWorkers:  func(tx *state.Tx) int { return int(c.termsIn(tx).GetSubnetWorkers()) },
	})
	inside, conn, err := gate.Inside()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // fails only if closed already
	monitors, err := web.Listen(c.MetricsListen, 0, "")
	if err != nil {
		return err
	}
	s := api.NewServer(node, g, credentials, c.givenTerms(), log)
	visitors, page, err := c.openDashboard(credentials, node, s, conn, log)
	if err != nil {
		if monitors != nil {
			_ = monitors.Close()
		}
		return err
	}
	log.Info("coordinator started", "id", c.ID, "addr", listener.Addr(), "tls", credentials != nil, "kernels", engine.Path(), "referee", referee)
	var parts sync.WaitGroup
	parts.Go(func() { sharedPort.Serve(ctx) })
	parts.Go(func() { s.Serve(ctx, sharedPort.GRPC(), inside) })
	parts.Go(func() { web.Serve(ctx, monitors, s.Monitoring, log) })
	parts.Go(func() { web.Serve(ctx, visitors, page, log) })
	parts.Go(func() { node.Blobs.Upkeep(ctx) })
	parts.Go(func() { money.Tend(ctx) })
	if credentials != nil {
		parts.Go(func() { followRenewals(ctx, credentials, log) })
	}
	node.Lead(ctx, func(term context.Context, number uint64) {
		l, err := leader.New(term, number, leader.Config{
			Node: node, Machine: referee, MemoryBytes: int64(cmp.Or(c.MemoryMiB, defaultMemoryMiB)) << 20,
			Flags: c.givenTerms(), Network: c.Monero.network(), Treasury: money, SpillDir: spillDir,
			Secrets: secrets, AdminToken: adminToken, Secured: credentials != nil, Log: log,
			ChallengeLife: cmp.Or(c.challengeLife, 10*time.Minute), StallTime: cmp.Or(c.stallTime, time.Minute),
		})
		if err != nil {
			log.Warn("cannot take the lead", "error", err)
			_ = wait.For(term, time.Second) // Lead sees the term's end
			return
		}
		s.SetLeader(l)
		defer s.SetLeader(nil)
		l.Run()
	})
	if parts.Wait(); asked.Err() == nil {
		return context.Cause(ctx)
	}
	return nil
}
