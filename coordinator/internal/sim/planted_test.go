package sim

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// plantedBugs are edits of the product's source, each of which the simulator must catch by the promise that it breaks.
var plantedBugs = []struct {
	name string
	jobtest.Edit
	breaks Promise
}{
	{"a seal does not wait for its rounds' audits", jobtest.Edit{
		File: "../jobrun/seal.go", Old: "return rd.openAudits > 0 })", New: "return false })",
	}, AuditedSeals},
	{"a task's pay is entered twice after a backup", jobtest.Edit{
		File: "../jobrun/pay.go", Old: "	worker.Tasks++\n",
		New: "	worker.Tasks++\n	if t.attempts > 1 && t.verdict == nil && p.audited {\n" +
			"		p.pay(t, res.Receipt)\n	}\n",
	}, PaidOnce},
	{"a verifier's word convicts a worker", jobtest.Edit{
		File: "../audit/case.go", Old: "case checked && !c.disputed && c.need == Verified:",
		New: "case checked && c.need == Verified:",
	}, HonestAreSafe},
	{"a referee is paid beyond the quote", jobtest.Edit{
		File: "../jobrun/pay.go", Old: "if p.run.spare >= t.price+t.fee {", New: "if true {",
	}, WithinQuote},
	{"a new leader forgets the last tasks", jobtest.Edit{
		File: "../jobrun/draw.go", Old: "if m.audits.recalled || ", New: "if true || ",
	}, HonestHash},
	{"a conviction keeps what a verifier has vouched for", jobtest.Edit{
		File: "../state/conviction.go", Old: " || len(s.GetVouched()) > 0 ||", New: " ||",
	}, HonestHash},
	{"a task whose only result is rejected is not posted again", jobtest.Edit{
		File: "../jobrun/round.go", Old: "if res.promised && len(", New: "if false && len(",
	}, Progress},
	{"an audit does not hold its weights", jobtest.Edit{
		File: "../jobrun/run.go", Old: "		m.emit(Retain{w.Tensor})\n", New: "",
	}, SoundEffects},
}

// The runs with planted bugs are a long test, so this short one notices when the source has moved from under a bug.
func TestEveryPlantedBugFitsTheSource(t *testing.T) {
	for _, bug := range plantedBugs {
		bug.Overlay(t)
	}
}

func TestPlantedBugsAreCaughtAndReplayed(t *testing.T) {
	jobtest.OnlyLong(t)
	found := regexp.MustCompile(`SEED=(\d+) replays this run, with the digest (\w+): (broken: .*)`)
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			program := t.TempDir() + "/sim.test"
			build := exec.Command("go", "test", "-c", "-vet=off", "-o", program, "-overlay", bug.Overlay(t))
			if out, err := build.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			run := func(test, seed string) string {
				cmd := exec.Command(program, "-test.v", "-test.run", test)
				cmd.Env = append(os.Environ(), "SEED="+seed)
				out, _ := cmd.CombinedOutput() // the test is meant to fail
				return string(out)
			}
			first := found.FindStringSubmatch(run("TestNoFaultBreaksAPromise", ""))
			if first == nil || !strings.Contains(first[3], string(bug.breaks)) {
				t.Fatalf("the simulator did not find that it is false that %s: %q", bug.breaks, first)
			}
			t.Logf("seed %s: %.200s", first[1], first[3])
			if again := run("TestOneSeed", first[1]); !strings.Contains(again, "the digest "+first[2]) ||
				!strings.Contains(again, string(bug.breaks)) {
				t.Errorf("seed %s does not replay the failure", first[1])
			}
		})
	}
}
