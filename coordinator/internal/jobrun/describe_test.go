package jobrun_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/schedule"
)

func place(t *jobrun.Task) string { return fmt.Sprintf("slot %d of round %d", t.Index, t.Round) }

// describe returns an effect as a line of a transcript. It leaves out the effects that every result has.
func (s *script) describe(effect jobrun.Effect) string {
	switch e := effect.(type) {
	case jobrun.Fetch, jobrun.Withdraw:
		return ""
	case jobrun.Answer:
		words := []string{"delivered", "late", "declined", "returned", "of no use"}
		return fmt.Sprintf("the result of %s is %s", s.names[e.Result.Peer], words[e.Answer])
	case jobrun.Retain:
		return fmt.Sprint("retain ", e.Tensor)
	case jobrun.Release:
		return fmt.Sprint("release ", e.Tensor)
	case jobrun.Load:
		return fmt.Sprint("load the state of round ", e.From.GetEndRound())
	case jobrun.Post:
		if len(e.Tasks) == 1 {
			return "post " + place(e.Tasks[0])
		}
		return fmt.Sprint("post round ", e.Tasks[0].Round)
	case *jobrun.Ask:
		who := map[schedule.Kind]string{
			schedule.Verifiers: "a verifier", schedule.Referees: "a referee",
			schedule.CPUReferees:                   "a referee on a CPU",
			schedule.Verifiers | schedule.Referees: "any witness",
		}[e.Request.First]
		verb := map[bool]string{false: "ask", true: "wait for"}[e.Request.Insist]
		return fmt.Sprintf("%s %s for %s", verb, who, place(e.Task))
	case *jobrun.Recompute:
		how := map[audit.Examiner]string{audit.LeaderCPU: " on the CPU", audit.LeaderAgain: " on other kernels"}
		return "recompute " + place(e.Task) + how[e.Examiner]
	case jobrun.Shutout:
		return "shut out " + s.names[e.Peers[len(e.Peers)-1]]
	case *jobrun.Convict:
		return "convict " + s.names[e.Command.GetPeer()]
	case *jobrun.Commit:
		return s.describeCommand(e.Command)
	case jobrun.Warning:
		return fmt.Sprintf("warn: %s: %v", e.Message, e.Err)
	}
	name := fmt.Sprintf("%T", effect)
	return strings.ToLower(name[strings.Index(name, ".")+1:])
}

func (s *script) describeCommand(c *replicapb.Command) string {
	seal := c.GetSeal()
	if seal == nil {
		return "dismiss " + s.names[c.GetDismiss().GetPeer()]
	}
	segment := seal.GetSegment()
	var lines []string
	for _, share := range segment.GetShares() {
		line := "  " + s.names[share.GetPeer()] + ":"
		for _, count := range []struct {
			n    uint32
			what string
		}{
			{share.GetTasks(), "tasks"}, {share.GetUnaudited(), "unaudited"},
			{uint32(len(share.GetVouched())), "vouching verifiers"},
			{uint32(len(share.GetConfirmed())), "confirming verifiers"}, {share.GetVerified(), "audits"},
			{share.GetDropped(), "paid but dropped"},
		} {
			if count.n > 0 {
				line += fmt.Sprintf(" %s=%d", strings.ReplaceAll(count.what, " ", "-"), count.n)
			}
		}
		lines = append(lines, line)
	}
	for _, next := range segment.GetNextReceipts() {
		lines = append(lines, "  with the next receipt of "+s.names[audit.WorkerReceipt(next.GetReceipt()).Peer])
	}
	slices.Sort(lines)
	head := fmt.Sprintf("seal rounds %d to %d", segment.GetFirstRound(), segment.GetEndRound())
	if o := seal.GetOutcome(); o != nil {
		head += strings.TrimSpace(fmt.Sprintf(", and end as %s %s", o.GetState(), o.GetReason()))
	}
	return strings.Join(append([]string{head}, lines...), "\n")
}
