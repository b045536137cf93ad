package localcmd

import (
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

	"github.com/assay/assay/deploy"
	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/money/monero/regtest"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/worker/attack"
)

func (a *commands) devCommand() *cobra.Command {
	var (
		c       deploy.LocalConfig
		attacks []string
		cmd     *cobra.Command
	)
	cmd = a.Command("dev", "Run a cluster of real processes on this machine, until interrupted", func(ctx context.Context, _ []string) (err error) {
		if c.Attacks, err = parseAttacks(attacks); err != nil {
			return usererr.Errorf("--attack: %w", err)
		}
		// A Raft group keeps the size that it was founded with.
		founded, _ := fs.Glob(os.DirFS(c.Dir), "coordinator-*/raft.db") // the pattern is sound
		if n := len(founded); n > 0 && !cmd.Flags().Changed("coordinators") {
			c.Coordinators = n
		} else if n > 0 && n != c.Coordinators {
			return usererr.Errorf("%s holds a cluster of %d coordinators; leave out --coordinators, or use another directory", c.Dir, n)
		}
		if _, err := os.Stat(filepath.Join(c.Dir, "monero")); len(founded) > 0 && c.Monero && err != nil {
			return usererr.Errorf("%s holds a cluster with play money; leave out --monero, or use another directory", c.Dir)
		} else if c.Monero = c.Monero || err == nil; c.Monero && regtest.Installed() != nil {
			return usererr.Wrap(regtest.Installed())
		}
		const maxCoordinators, maxPeers = 9, 1024
		switch {
		case c.Coordinators < 1 || c.Coordinators > maxCoordinators:
			return usererr.Errorf("--coordinators must be from 1 to %d", maxCoordinators)
		case min(c.Workers, c.Verifiers) < 0 || max(c.Workers, c.Verifiers) > maxPeers:
			return usererr.Errorf("--workers and --verifiers must be from 0 to %d", maxPeers)
		case c.Relays < 0 || c.Relays > c.Workers:
			return usererr.Errorf("--relays must be from 0 to the number of workers")
		}
		return a.dev(ctx, c)
	})
	f := cmd.Flags()
	f.StringVar(&c.Dir, "dir", "", "the `directory` for its data and logs; a cluster that ran there is resumed")
	f.IntVar(&c.Coordinators, "coordinators", 3, "how many coordinators")
	f.IntVar(&c.Workers, "workers", 7, "how many workers")
	f.IntVar(&c.Verifiers, "verifiers", 1, "how many verifiers")
	f.IntVar(&c.Relays, "relays", 0, "how many relays, each with an even share of the workers")
	f.BoolVar(&c.Monero, "monero", false, "settle on a Monero regtest chain, with funded wallets; it takes monerod and monero-wallet-rpc")
	f.StringSliceVar(&attacks, "attack", nil, "have COUNT workers or verifiers cheat from ROUND on: `KIND:COUNT[@ROUND]`[,strength=X][,probability=P]; may be repeated")
	return app.Required(cmd, "dir")
}

// parseAttacks reads what the flag has split at its commas: each KIND:COUNT[@ROUND], and
// after it its options.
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

func startLocal(ctx context.Context, c deploy.LocalConfig) (_ *deploy.Local, err error) {
	if _, err := kernel.Detect(1); err != nil { // or every child would say it
		return nil, usererr.Wrap(err)
	}
	if c.Program, err = os.Executable(); err != nil {
		return nil, err
	}
	return deploy.StartLocal(ctx, c)
}

func (a *commands) dev(ctx context.Context, c deploy.LocalConfig) error {
	release, err := disk.Claim(c.Dir, "dev 1")
	if err != nil {
		return err
	}
	defer release()
	// The file is there exactly while its processes are, so scripts can wait for it.
	path := filepath.Join(c.Dir, "cluster.json")
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	c.Exited = func(p deploy.Process, lastWords string) { a.Progress.Note("%s has exited: %s", p.Name, lastWords) }
	c.Received = func(p deploy.Process, amount uint64, txid string) {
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
	if err := a.Report(description, func(t *app.Table) {
		addrs, flag := strings.Join(local.Addrs(), ","), ""
		if a.Secured() || local.Addrs()[0] != client.DefaultAddr {
			flag = " --coordinator " + addrs
		}
		if chain := local.Chain; chain == nil {
			t.Row("The cluster is up, with play money. Ctrl-C stops it.")
		} else {
			t.Row("The cluster is up, on a regtest chain with a block a second. Its coins are worth nothing. Ctrl-C stops it.")
			t.Row("  monerod\t%s", chain.Daemon)
			t.Row("  wallets\tthe owner's at %s, the payees' at %s; log in with %s", chain.OwnerWallet, chain.PayeeWallet, chain.LoginFile)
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
	}); err != nil {
		return err
	}
	<-ctx.Done()
	return os.Remove(path)
}

// describeLocal returns the contents of cluster.json.
func describeLocal(l *deploy.Local) map[string]any {
	list := func(processes []deploy.Process, fields func(p deploy.Process) map[string]any) []map[string]any {
		entries := []map[string]any{}
		for _, p := range processes {
			entry := fields(p)
			entry["name"], entry["pid"], entry["page"] = p.Name, p.PID, p.Page
			entries = append(entries, entry)
		}
		return entries
	}
	peer := func(p deploy.Process) map[string]any {
		return map[string]any{"id": p.ID, "attack": p.Attack.Kind, "payout_address": p.Payout}
	}
	var chain map[string]string
	if c := l.Chain; c != nil {
		chain = map[string]string{"daemon": c.Daemon, "owner_wallet": c.OwnerWallet, "payee_wallet": c.PayeeWallet, "login_file": c.LoginFile, "owner_address": c.OwnerAddress}
	}
	return map[string]any{
		"coordinators": list(l.Coordinators, func(p deploy.Process) map[string]any { return map[string]any{"addr": p.Addr} }),
		"workers":      list(l.Workers, peer),
		"verifiers":    list(l.Verifiers, peer),
		"relays":       list(l.Relays, func(p deploy.Process) map[string]any { return map[string]any{"id": p.ID, "addr": p.Addr} }),
		"dashboard":    l.Coordinators[0].Page,
		"monero":       chain,
	}
}
