package peer

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/pow"
)

const (
	// KeyFile is the name of the key within a peer's data directory.
	KeyFile = "key.pem"
	// joinFile keeps the join string, with the coordinators' latest addresses.
	joinFile = "join.txt"

	defaultCacheMiB = 8 << 10
	// ownMiB is what the process takes of its memory, before any job.
	ownMiB = 48
)

// Config has the fields of worker.Config and verifier.Config, which explain them.
type Config struct {
	Join            string
	Coordinators    []string
	Relay           string
	DataDir         string
	Payout          string
	Threads         int
	MemoryMiB       int
	CacheMiB        int
	MinPrice        uint64
	Grace           time.Duration
	UpdateInterval  uint64
	CUDA            gpu.Config
	Name            string
	DashboardListen string
	MetricsListen   string
	Logger          *slog.Logger
}

func (c *Config) resolve() error {
	c.Threads, c.CacheMiB = cmp.Or(c.Threads, runtime.GOMAXPROCS(0)), cmp.Or(c.CacheMiB, defaultCacheMiB)
	c.UpdateInterval, c.Logger = cmp.Or(c.UpdateInterval, pow.DefaultUpdateInterval), cmp.Or(c.Logger, slog.Default())
	switch {
	case c.Threads < 1:
		return fmt.Errorf("%d is no number of threads", c.Threads)
	case c.MemoryMiB != 0 && (c.MemoryMiB <= ownMiB || c.MemoryMiB > math.MaxInt32):
		return fmt.Errorf("a memory of %d MiB is out of range; the process itself takes %d", c.MemoryMiB, ownMiB)
	case c.CacheMiB < 0 || c.CacheMiB > math.MaxInt32:
		return fmt.Errorf("a cache of %d MiB is out of range", c.CacheMiB)
	case len(c.Name) > 64 || !utf8.ValidString(c.Name):
		return errors.New("a name must be text of at most 64 bytes")
	case c.Grace < 0:
		return fmt.Errorf("a grace of %v is out of range", c.Grace)
	case c.Relay != "" && client.CheckAddr(c.Relay) != nil:
		return fmt.Errorf("the relay: %q is not an address of the form HOST:PORT", c.Relay)
	case c.Payout != "":
		if _, err := xmr.CheckAddress(c.Payout); err != nil {
			return fmt.Errorf("the payout address: %w", err)
		}
	}
	return gpu.Check(c.CUDA)
}

// A Link is a peer's key, and the cluster as that key reaches it.
type Link struct {
	Cluster *client.Cluster

	config  Config
	key     *identity.Key
	join    *client.Join // nil without TLS
	devices gpu.Devices
	release func()
	diary   diary
}

// Open claims the data directory and the GPUs, and makes a key if there is none. Close the result.
func Open(c Config) (_ *Link, err error) {
	if err := c.resolve(); err != nil {
		return nil, usererr.Wrap(err)
	}
	l := &Link{config: c, diary: diary{status: "starting", detail: "starting", activity: notConnected, counts: map[string]int{}}}
	if l.join, err = findCluster(c); err != nil {
		return nil, usererr.Wrap(err)
	}
	if l.release, err = disk.Claim(c.DataDir, "peer 1"); err != nil {
		return nil, err
	}
	if l.devices, err = gpu.Open(c.CUDA, gpu.MaxDevices); err == nil {
		err = l.dial()
	}
	if err != nil {
		l.devices.Close()
		l.release()
		return nil, err
	}
	return l, nil
}

// Visit is Open for a key that exists, and whose data directory another process may be using.
func Visit(c Config) (_ *Link, err error) {
	l := &Link{config: c, release: func() {}}
	if _, err := os.Stat(filepath.Join(c.DataDir, KeyFile)); err != nil {
		return nil, usererr.Errorf("%s holds no key; give the --data-dir of a worker or verifier that has run", c.DataDir)
	} else if l.join, err = findCluster(c); err != nil {
		return nil, usererr.Wrap(err)
	}
	return l, l.dial()
}

func (l *Link) dial() (err error) {
	if l.key, err = identity.LoadKey(filepath.Join(l.config.DataDir, KeyFile)); err != nil {
		return err
	}
	addrs, credentials := l.config.Coordinators, client.Credentials{Key: l.key.Public()}
	if l.join != nil {
		certificate, err := l.key.Certificate()
		if err != nil {
			return err
		}
		addrs, credentials.TLS = slices.Concat(addrs, l.join.Addrs), pki.Client(l.join.Authority, certificate)
	} else if len(addrs) == 0 {
		addrs = []string{client.DefaultAddr}
	}
	l.Cluster, err = client.New(addrs, credentials)
	return usererr.Wrap(err)
}

// findCluster returns the join string that was given, with the addresses that have been learned
// since; or if no cluster is named, the one from last time.
func findCluster(c Config) (*client.Join, error) {
	if c.Join == "" && len(c.Coordinators) > 0 {
		return nil, nil
	}
	path := filepath.Join(c.DataDir, joinFile)
	text, readErr := os.ReadFile(path)
	last, lastErr := client.ParseJoin(string(text))
	if c.Join == "" {
		if errors.Is(readErr, fs.ErrNotExist) {
			return nil, nil
		} else if err := cmp.Or(readErr, lastErr); err != nil {
			return nil, fmt.Errorf("%s: %w; give --join again", path, err)
		}
		return &last, nil
	}
	given, err := client.ParseJoin(c.Join)
	if err != nil {
		return nil, fmt.Errorf("--join: %w", err)
	} else if lastErr == nil && last.Authority == given.Authority {
		given.Addrs = append(given.Addrs, last.Addrs...)
	}
	return &given, nil
}

// remember keeps the coordinators' addresses for the next start, by when those that were given
// may all be gone. Those are kept too, since they may be the only ones that lead there from here.
func (l *Link) remember(addrs []string) {
	if l.join == nil {
		return
	}
	const mostAddrs = 32
	for _, given := range l.join.Addrs {
		if !slices.Contains(addrs, given) && len(addrs) < mostAddrs {
			addrs = append(slices.Clip(addrs), given)
		}
	}
	path, text := filepath.Join(l.config.DataDir, joinFile), client.Join{Addrs: addrs, Authority: l.join.Authority}.String()+"\n"
	if old, _ := os.ReadFile(path); string(old) != text {
		if err := disk.WriteFile(path, []byte(text), 0o644); err != nil {
			l.config.Logger.Warn("cannot save the coordinators' addresses", "error", err)
		}
	}
}

// ID returns the peer's.
func (l *Link) ID() string { return l.key.Public().ID() }

// Certificate returns one that holds the peer's key.
func (l *Link) Certificate() (*tls.Certificate, error) { return l.key.Certificate() }

// Close gives up the connections, the devices and the data directory.
func (l *Link) Close() {
	l.Cluster.Close()
	l.devices.Close()
	l.release()
}
