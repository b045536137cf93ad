//go:build unix

package integration

import (
	"bytes"
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"

	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/monerotest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (b *bank) dataDir(i int) string {
	return b.commands[i][slices.Index(b.commands[i], "--data-dir")+1]
}

// whileStopped stops all coordinators, lets change have each one's data directory, and starts them again.
func (b *bank) whileStopped(change func(i int, dir string)) {
	for i := range b.commands {
		cmd := b.running[i].Load()
		jobtest.Check(b.t, cmd.Process.Signal(syscall.SIGTERM))
		jobtest.Check(b.t, cmd.Wait())
	}
	for i := range b.commands {
		change(i, b.dataDir(i))
		b.startCoordinator(i)
	}
	jobtest.Eventually(b.t, "a leader", func() bool {
		return exec.Command(program, b.on("payouts", "status")...).Run() == nil
	})
}

// adviceCommand matches the command that the payouts' status advises, with its transaction id if it has one.
var adviceCommand = regexp.MustCompile(`assay (payouts [a-z]+(?: [0-9a-f]{64})?)$`)

// followAdvice runs each command that the payouts' status advises, until the ledger is reconciled with the wallet. It
// returns the commands that it ran.
func (b *bank) followAdvice() (typed []string) {
	b.t.Helper()
	b.mineUntil("the end of the status's advice", func() bool {
		status := assay[treasury](b.t, b.on("payouts", "status")...)
		if advice := adviceCommand.FindStringSubmatch(status.HoldUp); advice != nil {
			b.t.Log("the status says:", status.HoldUp)
			b.do(strings.Fields(advice[1])...)
			typed = append(typed, advice[1])
		}
		return slices.Contains(typed, "payouts resume")
	})
	return typed
}

// wantPaidOnce waits for one confirmed payout for each payee, and checks that each payee's own wallet received a tenth
// of an XMR exactly once.
func (b *bank) wantPaidOnce(payees ...monerotest.Wallet) {
	b.t.Helper()
	payouts := b.settle(len(payees))
	b.checkBooks()
	for _, payee := range payees {
		i := slices.IndexFunc(payouts, func(p payout) bool { return p.Address == payee.Primary })
		if i < 0 || len(payouts) != len(payees) {
			b.t.Fatalf("the payouts are %+v, for %d payees", payouts, len(payees))
		}
		p, got := payouts[i], payee.Received()[payee.Primary]
		if !slices.Equal(got, []uint64{uint64(p.Amount)}) || p.Amount+p.Fee != xmr.One/10 {
			b.t.Errorf("the books have %+v, and the payee's wallet %v", p, got)
		}
	}
	if left := b.wallet().Withdrawing + b.wallet("--operator").Withdrawing; left != 0 {
		b.t.Errorf("%d is still to be paid", left)
	}
}

// A replyLoser is a proxy between a command and a cluster. It forwards a withdrawal and drops the reply.
type replyLoser struct {
	assayv1.UnimplementedClusterServiceServer
	assayv1.UnimplementedWalletServiceServer
	addr    string
	cluster *client.Cluster
	passed  chan error
}

func (l *replyLoser) FindLeader(context.Context, *assayv1.FindLeaderRequest) (*assayv1.FindLeaderResponse, error) {
	return &assayv1.FindLeaderResponse{Leader: l.addr}, nil
}

func (l *replyLoser) Withdraw(ctx context.Context, r *assayv1.WithdrawRequest) (*assayv1.WithdrawResponse, error) {
	_, err := client.Call(ctx, l.cluster, assayv1.NewWalletServiceClient, assayv1.WalletServiceClient.Withdraw, r)
	l.passed <- err
	<-ctx.Done()
	return nil, ctx.Err()
}

// withdrawUnanswered runs a withdrawal that the cluster carries out, and interrupts the command before it gets a reply.
// It returns the request id that the command printed.
func (b *bank) withdrawUnanswered(args ...string) (requestID string) {
	t := b.t
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	jobtest.Check(t, err)
	loser := &replyLoser{addr: listener.Addr().String(), passed: make(chan error, 1)}
	loser.cluster, err = client.New([]string{b.leader().Addr}, client.Credentials{})
	jobtest.Check(t, err)
	defer loser.cluster.Close()
	server := grpc.NewServer()
	assayv1.RegisterClusterServiceServer(server, loser)
	assayv1.RegisterWalletServiceServer(server, loser)
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	defer server.Stop()

	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, append(args, "--json", "--coordinator", loser.addr)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	jobtest.Check(t, cmd.Start())
	jobtest.Eventually(t, "the withdrawal", func() bool { return len(loser.passed) > 0 })
	jobtest.Check(t, <-loser.passed)
	jobtest.Check(t, cmd.Process.Signal(syscall.SIGINT))
	_ = cmd.Wait() // its status is looked at below
	result := decode[struct {
		RequestID string `json:"request_id"`
	}](t, stdout.Bytes())
	if message := stderr.String(); cmd.ProcessState.ExitCode() != 1 ||
		!strings.Contains(message, "outcome is unknown") ||
		!strings.Contains(message, "--request-id "+result.RequestID+"\n") {
		t.Fatalf("%v: %s%s", cmd.ProcessState, &stdout, message)
	}
	return result.RequestID
}

func TestEachPayeeIsPaidOnceFromAnOldCopyAfterARestoreAndAfterALostReply(t *testing.T) {
	b := newBank(t)
	payees, saved := b.Wallets(4, ""), t.TempDir()
	b.deposit(monero.Destination{Address: b.wallet("--operator").DepositAddress, Amount: xmr.One})
	wantAdvice := func(got []string) {
		t.Helper()
		if want := []string{"payouts book " + b.payouts()[0].TxID, "payouts resume"}; !slices.Equal(got, want) {
			t.Errorf("the status has advised %v, want %v", got, want)
		}
	}

	t.Log("from an old copy of the directories, in which two withdrawals are due")
	b.do("payouts", "pause")
	b.do("wallet", "withdraw", "0.1", payees[0].Primary)
	b.do("wallet", "withdraw", "0.1", payees[1].Primary, "--operator")
	copyOf := func(dir string) string { return filepath.Join(saved, filepath.Base(dir)) }
	b.whileStopped(func(_ int, dir string) { output(t, exec.Command("cp", "-a", dir, copyOf(dir))) })
	b.do("payouts", "resume")
	b.wantPaidOnce(payees[:2]...)
	b.whileStopped(func(_ int, dir string) {
		jobtest.Check(t, os.RemoveAll(dir))
		jobtest.Check(t, os.Rename(copyOf(dir), dir))
	})
	b.do("payouts", "resume")
	b.refused(1, "less than is owed", "ledger", "check")
	wantAdvice(b.followAdvice())
	b.wantPaidOnce(payees[:2]...)

	t.Log("after a restore, with every data directory lost")
	backup := filepath.Join(saved, "backup")
	b.do("cluster", "backup", backup)
	b.do("wallet", "withdraw", "0.1", payees[2].Primary)
	b.wantPaidOnce(payees[:3]...)
	key := t.TempDir()
	b.do("register", "--data-dir", key)
	showStake := b.on("worker", "stake", "--data-dir", key)
	lateAddress := assay[wallet](t, showStake...).DepositAddress
	b.Send(monero.Destination{Address: lateAddress, Amount: xmr.One})
	b.Blocks(10)
	b.whileStopped(func(i int, dir string) {
		jobtest.Check(t, os.RemoveAll(dir))
		if i == 0 {
			output(t, exec.Command(program, "restore", backup, "--data-dir", dir))
		} else {
			b.commands[i] = append(b.commands[i], "--joining")
		}
	})
	b.do("wallet", "withdraw", "0.5", someAddress) // as if by a token that had been revoked
	status := string(output(t, exec.Command(program, b.on("payouts", "status")...)))
	if !strings.Contains(status, "0.5 XMR in withdrawal/owner, for "+someAddress) {
		t.Errorf("the status does not show the withdrawal:\n%s", status)
	}
	b.do("payouts", "refuse", "withdrawal/owner")
	wantAdvice(b.followAdvice())
	b.do("payouts", "assign", lateAddress, "stake/"+assay[struct{ ID string }](t, showStake...).ID)
	if stake := assay[wallet](t, showStake...).Stake; stake != xmr.One {
		t.Errorf("the deposit to an address from after the backup has made a stake of %d", stake)
	}
	b.wantPaidOnce(payees[:3]...)

	t.Log("after a lost reply")
	withdraw := []string{"wallet", "withdraw", "0.1", payees[3].Primary}
	id := b.withdrawUnanswered(withdraw...)
	b.wantPaidOnce(payees...)
	b.do(append(withdraw, "--request-id", id)...)
	b.refused(2, "used for another request", "wallet", "withdraw", "0.2", payees[3].Primary, "--request-id", id)
	b.wantPaidOnce(payees...)
	if left := b.wallet().Balance; left != 2*xmr.One-3*xmr.One/10 {
		t.Errorf("the owner has %d left", left)
	}
}
