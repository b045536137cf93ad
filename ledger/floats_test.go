package ledger

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The code and the messages that hold money must have no floating-point type in them.
func TestNoFloatHoldsMoney(t *testing.T) {
	float := regexp.MustCompile(`[Ff]loat(32|64)|big\.Float|ParseFloat|\.Seconds\(\)|` +
		`(?m)^\s*(optional |repeated )?(float|double) `)
	for pattern := range strings.FieldsSeq(`
		ledger/*.go internal/money/xmr/*.go internal/money/monero/*.go coordinator/internal/treasury/*.go
		coordinator/internal/state/money.go coordinator/internal/state/treasury.go coordinator/internal/state/stakes.go
		coordinator/internal/state/payouts.go coordinator/internal/state/earnings.go
		coordinator/internal/pricing/*.go coordinator/internal/leader/peers.go
		coordinator/internal/jobrun/pay.go coordinator/internal/jobrun/seal.go
		coordinator/internal/api/wallet.go coordinator/internal/api/earnings.go coordinator/internal/api/ledger*.go
		coordinator/internal/api/jobs_submit.go coordinator/monero.go
		internal/cli/moneycmd/*.go internal/cli/jobcmd/job_money.go
		internal/cli/app/money.go internal/cli/app/flag_values.go
		proto/assay/v1/money.proto proto/assay/v1/wallet.proto proto/assay/v1/earnings.proto proto/assay/v1/ledger.proto
		coordinator/internal/proto/assay/replica/v1/treasury.proto
		coordinator/internal/proto/assay/replica/v1/commands.proto
	`) {
		paths, _ := filepath.Glob(filepath.Join("..", pattern))
		if len(paths) == 0 {
			t.Errorf("nothing is at %s", pattern)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil || float.Match(text) && !strings.HasSuffix(path, "_test.go") {
				t.Errorf("%s has %s; %v", path, float.Find(text), err)
			}
		}
	}
}
