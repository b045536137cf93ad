package peer

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/identity/pki"
)

const (
	// KeyFile is the name of the file that holds a peer's key, within the peer's data directory.
	KeyFile = "key.pem"
	// joinFile is the name of the file that holds the join string, with the coordinators' latest addresses.
	joinFile = "join.txt"
)

// A Link is a peer's tie to its cluster: the peer's key, its data directory, its GPUs and its connections.
type Link struct {
	// Cluster makes calls to the coordinators with the peer's key.
	Cluster *client.Cluster

	config    Config
	key       *identity.Key
	join      *client.Join // nil for a cluster without TLS
	devices   gpu.Devices
	unlockDir func()
	status    statusTracker
}

// Open locks a peer's data directory, opens its GPUs, and loads its key. It makes a key if the directory is new.
// The caller must close the Link.
func Open(c Config) (_ *Link, err error) {
	if err := c.resolve(); err != nil {
		return nil, usererr.Wrap(err)
	}
	l := &Link{config: c}
	l.status.state = connectionState{activity: notConnected, detail: "starting"}
	l.join, err = findCluster(c)
	if err != nil {
		return nil, usererr.Wrap(err)
	}
	if err := checkKeyIsKept(c.DataDir); err != nil {
		return nil, err
	}
	l.unlockDir, err = disk.Claim(c.DataDir, "peer 1")
	if err != nil {
		return nil, err
	}
	l.devices, err = gpu.Open(c.CUDA, gpu.MaxDevices)
	if err == nil {
		err = l.dial()
	}
	if err != nil {
		l.devices.Close()
		l.unlockDir()
		return nil, err
	}
	// Without a stored join string, a command that uses the peer's key would go to whatever cluster is on this machine.
	// A stored one is replaced only once the cluster answers, so that a mistyped --join loses nothing.
	if _, err := os.Stat(filepath.Join(c.DataDir, joinFile)); errors.Is(err, fs.ErrNotExist) {
		l.saveAddrs(nil)
	}
	return l, nil
}

// checkKeyIsKept refuses a data directory in which a peer has run, and whose key is gone. A new key would silently
// abandon the old key's reputation and stake.
func checkKeyIsKept(dir string) error {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return !errors.Is(err, fs.ErrNotExist)
	}
	if has(KeyFile) || !has("FORMAT") || !has(joinFile) && !has("shards") {
		return nil
	}
	return usererr.Errorf("%s is missing, though a peer has run in that directory; "+
		"restore the key from a backup, or move the directory away to start with a new identity",
		filepath.Join(dir, KeyFile))
}

// OpenShared returns the Link of a peer whose key exists already. It does not lock the data directory or open any GPU,
// so a command can use the key while the peer runs in another process.
func OpenShared(c Config) (_ *Link, err error) {
	if _, err := os.Stat(filepath.Join(c.DataDir, KeyFile)); err != nil {
		return nil, usererr.Errorf("%s holds no key; give the --data-dir of a worker or verifier that has run",
			c.DataDir)
	}
	l := &Link{config: c, unlockDir: func() {}}
	l.join, err = findCluster(c)
	if err != nil {
		return nil, usererr.Wrap(err)
	}
	return l, l.dial()
}

// dial loads the peer's key, and sets up l.Cluster to present that key to the coordinators.
func (l *Link) dial() (err error) {
	l.key, err = identity.LoadKey(filepath.Join(l.config.DataDir, KeyFile))
	if err != nil {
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

// findCluster returns the configured join string, extended by the addresses that the peer has learned for that
// cluster. If the configuration names no cluster, findCluster returns the join string that the peer used last. It
// returns nil for a cluster without TLS.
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
	}
	if lastErr == nil && last.Authority == given.Authority {
		given.Addrs = append(given.Addrs, last.Addrs...)
	}
	return &given, nil
}

// saveAddrs stores the coordinators' present addresses for the peer's next start, by when the configured addresses may
// all be gone. It stores the configured addresses too, since they may be the only ones that this machine can reach.
func (l *Link) saveAddrs(addrs []string) {
	if l.join == nil {
		return
	}
	const maxAddrs = 32
	for _, given := range l.join.Addrs {
		if !slices.Contains(addrs, given) && len(addrs) < maxAddrs {
			addrs = append(slices.Clip(addrs), given)
		}
	}
	path := filepath.Join(l.config.DataDir, joinFile)
	text := client.Join{Addrs: addrs, Authority: l.join.Authority}.String() + "\n"
	if old, _ := os.ReadFile(path); string(old) == text {
		return
	}
	if err := disk.WriteFile(path, []byte(text), 0o644); err != nil {
		l.config.Logger.Warn("cannot save the coordinators' addresses", "error", err)
	}
}

// ID returns the peer's id, which is derived from its public key.
func (l *Link) ID() string { return l.key.Public().ID() }

// NewWatchCode returns the text of a read-only credential for the peer in a cluster.
func (l *Link) NewWatchCode(cluster string, series uint32, expires time.Time) string {
	return l.key.NewWatchCode(cluster, series, expires)
}

// Certificate returns a self-signed TLS certificate that holds the peer's key.
func (l *Link) Certificate() (*tls.Certificate, error) { return l.key.Certificate() }

// Close closes the peer's connections and GPUs, and unlocks its data directory.
func (l *Link) Close() {
	l.Cluster.Close()
	l.devices.Close()
	l.unlockDir()
}
