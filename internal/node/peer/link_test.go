package peer

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
)

func TestAKeyThatIsMissingFromAUsedDirectoryIsNotReplaced(t *testing.T) {
	c := Config{DataDir: t.TempDir()}
	link, err := Open(c)
	jobtest.Check(t, err)
	link.Close()
	key := filepath.Join(c.DataDir, KeyFile)
	jobtest.Check(t, os.Mkdir(filepath.Join(c.DataDir, "shards"), 0o700))
	jobtest.Check(t, os.Remove(key))
	if _, err := Open(c); !usererr.Is(err) || !strings.Contains(err.Error(), key+" is missing") {
		t.Errorf("got %v, want a refusal that names the key", err)
	}
	if _, err := os.Stat(key); err == nil {
		t.Error("a new key was made")
	}
}

func TestCommandsFindThePeersClusterBeforeThePeerHasReachedIt(t *testing.T) {
	dir := t.TempDir()
	first, mistyped := client.Join{Addrs: []string{"127.0.0.1:1"}}, client.Join{Addrs: []string{"127.0.0.1:2"}}
	first.Authority[0], mistyped.Authority[0] = 1, 2
	for _, given := range []client.Join{first, mistyped} {
		link, err := Open(Config{DataDir: dir, Join: given.String()})
		jobtest.Check(t, err)
		link.Close()
		shared, err := OpenShared(Config{DataDir: dir})
		jobtest.Check(t, err)
		shared.Close()
		if shared.join == nil || shared.join.String() != first.String() {
			t.Errorf("after a start with %v, a command goes to %v, want %v", given, shared.join, first)
		}
	}
}

func TestAPayoutAddressMayHaveALineEnd(t *testing.T) {
	const address = "48mw3LRNgzdhk8Tr5fVSFZYbbqHq5GRsw8g2RRi1enriTLsZaMx2nyDgL9MgSE9a1YFF3vum57V2CUcSTuttzTsc8B58vga"
	c := Config{Payout: " " + address + "\r\n"}
	if err := c.resolve(); err != nil || c.Payout != address {
		t.Errorf("got %q and %v", c.Payout, err)
	}
}
