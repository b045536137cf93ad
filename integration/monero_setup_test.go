//go:build unix

package integration

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A setUp runs the manual's Monero set-up commands on a private chain. It replaces each of Monero's usual ports with a
// free port, in the commands and in the programs' defaults alike, so two ports that would clash still do.
type setUp struct {
	t     *testing.T
	bin   string
	ports *strings.Replacer
}

func newSetUp(t *testing.T) *setUp {
	s := &setUp{t: t, bin: t.TempDir()}
	var pairs []string
	for i, addr := range freeAddrs(t, 10) {
		_, port, err := net.SplitHostPort(addr)
		jobtest.Check(t, err)
		pairs = append(pairs, fmt.Sprint(18080+i), port)
	}
	s.ports = strings.NewReplacer(pairs...)
	for name, flags := range map[string]string{
		"monerod": "--regtest --offline --fixed-difficulty 1 --no-igd --disable-dns-checkpoints --check-updates " +
			"disabled " +
			"--p2p-bind-ip 127.0.0.1 --p2p-bind-port 18080 --rpc-bind-port 18081 --zmq-rpc-bind-port 18082",
		"monero-wallet-cli": "--no-dns --daemon-address 127.0.0.1:18081",
		"monero-wallet-rpc": "--no-dns",
	} {
		script := fmt.Sprintf("#!/bin/sh\nexec %q %s \"$@\"\n", need(t, name), s.ports.Replace(flags))
		jobtest.Check(t, os.WriteFile(filepath.Join(s.bin, name), []byte(script), 0o700))
	}
	return s
}

func (s *setUp) command(dir, line string) *exec.Cmd {
	cmd := exec.Command("sh", "-c", "exec "+s.ports.Replace(line))
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "HOME="+dir, "PATH="+s.bin+":"+filepath.Dir(program)+":"+os.Getenv("PATH"))
	return cmd
}

// serve runs a command until the test ends.
func (s *setUp) serve(dir, line string) {
	var log bytes.Buffer
	cmd := s.command(dir, line)
	cmd.Stdout, cmd.Stderr = &log, &log
	jobtest.Check(s.t, cmd.Start())
	s.t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait() // it may have ended
		if s.t.Failed() {
			s.t.Logf("%s:\n%s", line, &log)
		}
	})
}

// setUpBlocks returns the blocks of code under the manual's heading Set-up.
func setUpBlocks(t *testing.T) (blocks []string) {
	manual, err := os.ReadFile("../docs/money.md")
	jobtest.Check(t, err)
	_, section, _ := strings.Cut(string(manual), "### Set-up\n")
	section, _, _ = strings.Cut(section, "\n### ")
	for _, block := range regexp.MustCompile("(?s)```[a-z]+\n(.*?)\n```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, block[1])
	}
	if len(blocks) < 5 {
		t.Fatalf("the set-up has the blocks %q", blocks)
	}
	return blocks
}

func TestTheManualsMoneySetUpPaysOut(t *testing.T) {
	s, blocks := newSetUp(t), setUpBlocks(t)
	runDaemon, makeWallet, restoreWallet, serveWallet, settings := blocks[0], blocks[1], blocks[2], blocks[3], blocks[4]
	home, firstHost := t.TempDir(), t.TempDir()
	join := joinString.Find(output(t, s.command(home, "assay init --hosts "+freeAddrs(t, 1)[0])))
	folder := filepath.Join(home, "cluster", "coordinator-1")
	for _, dir := range []string{firstHost, folder} {
		jobtest.Check(t, os.WriteFile(filepath.Join(dir, "assay.password"), []byte("a password\n"), 0o600))
	}

	s.serve(home, runDaemon)
	endpoint, err := monero.NewEndpoint("the daemon", s.ports.Replace("127.0.0.1:18081"), "")
	jobtest.Check(t, err)
	defer endpoint.Close()
	daemon := monero.Daemon{Endpoint: endpoint}
	jobtest.Eventually(t, "the daemon", func() bool { _, err := daemon.Tip(t.Context()); return err == nil })

	// The coordinator gets the wallet that is restored from the seed of the first.
	made := regexp.MustCompile(`(?s)Generated new wallet: (\w+).*control\.\s+([a-z\s]+)\*`).
		FindStringSubmatch(string(output(t, s.command(firstHost, makeWallet))))
	if made == nil {
		t.Fatal("the new wallet has shown no address and seed")
	}
	restore := s.command(folder, strings.Replace(restoreWallet, "HEIGHT", "1", 1))
	restore.Stdin = strings.NewReader(strings.Join(strings.Fields(made[2]), " ") + "\n\n")
	output(t, restore)
	s.serve(folder, serveWallet)

	config := filepath.Join(folder, "coordinator.yaml")
	text, err := os.ReadFile(config)
	jobtest.Check(t, err)
	text = fmt.Appendf(text, "%s\nmonero_network: regtest\npayout_interval: 1ms\n", s.ports.Replace(settings))
	jobtest.Check(t, os.WriteFile(config, text, 0o600))
	s.serve(home, "assay coordinator --dashboard-listen off --config "+config)
	login := fmt.Sprintf("assay login --join %q < cluster/admin.token", join)
	jobtest.Eventually(t, "a login", func() bool { return s.command(home, login).Run() == nil })
	waitFor := func(line, want string) {
		jobtest.Eventually(t, want, func() bool {
			out, _ := s.command(home, line+" --json").Output()
			return regexp.MustCompile(want).Match(out)
		})
	}
	waitFor("assay wallet --operator", `"deposit_address":"`+made[1])

	// The rewards of the first of these blocks unlock, and are the operator's deposits.
	mine := func(blocks int) {
		params := monero.Params{"amount_of_blocks": blocks, "wallet_address": made[1]}
		jobtest.Check(t, daemon.Call(t.Context(), "generateblocks", params, nil))
	}
	mine(80)
	waitFor("assay wallet --operator", `"balance":"[1-9]`)
	output(t, s.command(home, "assay wallet withdraw 1 "+someAddress+" --operator"))
	jobtest.Eventually(t, "the payout", func() bool {
		mine(1)
		return strings.Contains(string(output(t, s.command(home, "assay payouts list --json"))), `"state":"mined"`)
	})
	waitFor("assay ledger check", `"balanced":true`)
}
