package localcmd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/deploy/localcluster"
	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/money/monero/regtest"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/worker/attack"
)

// devCommand returns the command assay dev.
func (a *commands) devCommand() *cobra.Command {
	var (
		c       localcluster.Config
		attacks []string
		cmd     *cobra.Command
	)
	run := func(ctx context.Context, _ []string) (err error) {
		c.Attacks, err = parseAttacks(attacks)
		if err != nil {
			return usererr.Errorf("--attack: %w", err)
		}
		if err := adoptEarlierCluster(&c, cmd.Flags().Changed("coordinators")); err != nil {
			return err
		}
		if err := checkLocalConfig(c); err != nil {
			return err
		}
		return a.dev(ctx, c)
	}
	cmd = a.Command("dev", "Run a cluster of real processes on this machine, until interrupted", run)
	f := cmd.Flags()
	f.StringVar(&c.Dir, "dir", "", "the `directory` for its data and logs; a cluster that ran there is resumed")
	f.IntVar(&c.Coordinators, "coordinators", 3, "how many coordinators")
	f.IntVar(&c.Workers, "workers", 7, "how many workers")
	f.IntVar(&c.Verifiers, "verifiers", 1, "how many verifiers")
	f.IntVar(&c.Relays, "relays", 0, "how many relays, each with an even share of the workers")
	f.Uint16Var(&c.Port, "port", 0,
		"the first coordinator's `port`; the others take the next ones (default 7400, or any if that is taken)")
	f.Uint16Var(&c.DashboardPort, "dashboard-port", 0,
		"the first dashboard's `port`; the others take the next ones (default 3000, or any if that is taken)")
	f.BoolVar(&c.Monero, "monero", false,
		"settle on a Monero regtest chain, with funded wallets; it takes monerod and monero-wallet-rpc")
	f.StringSliceVar(&attacks, "attack", nil, "have COUNT workers or verifiers cheat from ROUND on: "+
		"`KIND:COUNT[@ROUND]`[,strength=X][,probability=P]; may be repeated")
	return app.Required(cmd, "dir")
}

// adoptEarlierCluster makes c match the cluster that has run in c.Dir before, if there is one. A Raft group keeps the
// size that it was founded with, and a ledger keeps its kind of money, so a flag that asks for another size or kind is
// an error. sizeGiven says whether --coordinators was given.
func adoptEarlierCluster(c *localcluster.Config, sizeGiven bool) error {
	founded, _ := fs.Glob(os.DirFS(c.Dir), "coordinator-*/raft.db") // Glob fails only on a bad pattern
	size := len(founded)
	if size > 0 && sizeGiven && size != c.Coordinators {
		return usererr.Errorf("%s holds a cluster of %d coordinators; "+
			"leave out --coordinators, or use another directory", c.Dir, size)
	}
	_, err := os.Stat(filepath.Join(c.Dir, "monero"))
	hasChain := err == nil
	if size > 0 && c.Monero && !hasChain {
		return usererr.Errorf("%s holds a cluster with play money; leave out --monero, or use another directory", c.Dir)
	}
	c.Coordinators, c.Monero = cmp.Or(size, c.Coordinators), c.Monero || hasChain
	return nil
}

// checkLocalConfig returns an error if a number of processes is out of range, or if the cluster needs Monero's programs
// and they are not installed.
func checkLocalConfig(c localcluster.Config) error {
	const maxCoordinators, maxPeers = 9, 1024
	switch {
	case c.Monero && regtest.Installed() != nil:
		return usererr.Wrap(regtest.Installed())
	case c.Coordinators < 1 || c.Coordinators > maxCoordinators:
		return usererr.Errorf("--coordinators must be from 1 to %d", maxCoordinators)
	case min(c.Workers, c.Verifiers) < 0 || max(c.Workers, c.Verifiers) > maxPeers:
		return usererr.Errorf("--workers and --verifiers must be from 0 to %d", maxPeers)
	case c.Relays < 0 || c.Relays > c.Workers:
		return usererr.Errorf("--relays must be from 0 to the number of workers")
	}
	return nil
}

// parseAttacks parses the value of --attack, which the flag has already split at its commas. Each KIND:COUNT[@ROUND]
// may be followed by options such as strength=2. The result has one attack for each peer that is to cheat.
func parseAttacks(parts []string) (attacks []attack.Attack, err error) {
	for len(parts) > 0 {
		kind, rest, _ := strings.Cut(parts[0], ":")
		countText, round, timed := strings.Cut(rest, "@")
		count, err := strconv.ParseUint(countText, 10, 16)
		if err != nil {
			return nil, fmt.Errorf("%q is not of the form KIND:COUNT[@ROUND], such as sign_flip:2@100", parts[0])
		}
		if timed {
			kind += "@" + round
		}
		for parts = parts[1:]; len(parts) > 0 && strings.Contains(parts[0], "="); parts = parts[1:] {
			kind += "," + parts[0]
		}
		a, err := attack.Parse(kind)
		if err != nil {
			return nil, err
		}
		attacks = append(attacks, slices.Repeat([]attack.Attack{a}, int(count))...)
	}
	return attacks, nil
}

// startLocal starts a cluster on this machine, in which every process runs this same program.
func startLocal(ctx context.Context, c localcluster.Config) (_ *localcluster.Cluster, err error) {
	if _, err := kernel.Detect(1); err != nil { // a bad ASSAY_KERNELS is reported once, and not by every process
		return nil, usererr.Wrap(err)
	}
	c.Program, err = os.Executable()
	if err != nil {
		return nil, err
	}
	return localcluster.Start(ctx, c)
}

// dev starts a cluster in c.Dir, describes it in cluster.json and on standard output, and stops it when ctx ends.
func (a *commands) dev(ctx context.Context, c localcluster.Config) error {
	release, err := disk.Claim(c.Dir, "dev 1")
	if err != nil {
		return err
	}
	defer release()
	// The file exists only while the cluster is up, so that scripts can wait for it.
	path := filepath.Join(c.Dir, "cluster.json")
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	c.Exited = func(p localcluster.Process, lastWords string) {
		a.Progress.Note("%s has exited: %s", p.Name, lastWords)
	}
	c.Received = func(p localcluster.Process, amount uint64, txid string) {
		a.Progress.Note("%s's wallet has received %s XMR, in %s", p.Name, app.Piconero(amount), txid)
	}
	if c.Monero {
		a.Progress.Note("starting a Monero chain and its wallets, which takes half a minute")
	}
	local, err := startLocal(ctx, c)
	if ctx.Err() != nil && err != nil {
		return nil
	} else if err != nil {
		return err
	}
	defer local.Stop()
	description := describeLocal(local)
	text, err := json.MarshalIndent(description, "", "  ")
	if err != nil {
		return err
	}
	if err := disk.WriteFile(path, append(text, '\n'), 0o644); err != nil {
		return err
	}
	if err := a.Report(description, func(t *app.Table) { a.describeCluster(t, c, local) }); err != nil {
		return err
	}
	<-ctx.Done()
	return os.Remove(path)
}

// describeCluster writes how to reach and use a local cluster that has just started.
func (a *commands) describeCluster(t *app.Table, c localcluster.Config, local *localcluster.Cluster) {
	addrs, flag := strings.Join(local.Addrs(), ","), ""
	if a.Secured() || local.Addrs()[0] != client.DefaultAddr {
		flag = " --coordinator " + addrs
	}
	if chain := local.Chain; chain == nil {
		t.Row("The cluster is up, with play money. Ctrl-C stops it.")
	} else {
		t.Row("The cluster is up, on a regtest chain with a block a second. Its coins are worth nothing. " +
			"Ctrl-C stops it.")
		t.Row("  monerod\t%s", chain.Daemon)
		t.Row("  wallets\tthe owner's at %s, the payees' at %s; log in with %s",
			chain.OwnerWallet, chain.PayeeWallet, chain.LoginFile)
		t.Row("  owner's address\t%s", chain.OwnerAddress)
	}
	t.Row("  dashboard\t%s", local.Coordinators[0].Page)
	t.Row("  coordinators\t%s", addrs)
	t.Row("  workers\t%d", c.Workers)
	t.Row("  verifiers\t%d", c.Verifiers)
	if c.Relays > 0 {
		t.Row("  relays\t%d", c.Relays)
	}
	for _, p := range slices.Concat(local.Workers, local.Verifiers) {
		if p.Attack.Kind != "" {
			t.Row("  %s\tattacks: %s", p.Name, p.Attack)
		}
	}
	t.Row("  logs\t%s", filepath.Join(c.Dir, "*.log"))
	t.Row("  try\tassay job submit examples/digits.yaml --wait%s", flag)
}

// describeLocal returns the contents of cluster.json, which lists the processes of a local cluster with their
// addresses, ids and pids.
func describeLocal(l *localcluster.Cluster) map[string]any {
	list := func(processes []localcluster.Process, fields func(localcluster.Process) map[string]any) []map[string]any {
		entries := []map[string]any{}
		for _, p := range processes {
			entry := fields(p)
			entry["name"], entry["pid"], entry["page"] = p.Name, p.PID, p.Page
			entries = append(entries, entry)
		}
		return entries
	}
	peer := func(p localcluster.Process) map[string]any {
		return map[string]any{"id": p.ID, "attack": p.Attack.Kind, "payout_address": p.Payout}
	}
	coordinator := func(p localcluster.Process) map[string]any { return map[string]any{"addr": p.Addr} }
	relay := func(p localcluster.Process) map[string]any { return map[string]any{"id": p.ID, "addr": p.Addr} }
	var chain map[string]string
	if c := l.Chain; c != nil {
		chain = map[string]string{
			"daemon": c.Daemon, "owner_wallet": c.OwnerWallet, "payee_wallet": c.PayeeWallet, "login_file": c.LoginFile,
			"owner_address": c.OwnerAddress,
		}
	}
	return map[string]any{
		"coordinators": list(l.Coordinators, coordinator),
		"workers":      list(l.Workers, peer),
		"verifiers":    list(l.Verifiers, peer),
		"relays":       list(l.Relays, relay),
		"dashboard":    l.Coordinators[0].Page,
		"monero":       chain,
	}
}
