//go:build unix

package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// answers waits for the chat's turn with this number to end, and returns what the result and its base have said.
func (b *browser) answers(turn int) [2]string {
	b.t.Helper()
	b.until(`(all => all.length === %d && !all.at(-1).ariaBusy)([...document.querySelectorAll(".turn")])`, turn)
	return evaluate[[2]string](b, `[...document.querySelectorAll(".turn:last-child .text")].map(e => e.textContent)`)
}

func TestTheChatPageStreamsTheResultBesideItsBase(t *testing.T) {
	const taught = "<b>hi</b>"
	v, base, out := newVisitor(t), modeltest.Folder(t, "llama"), t.TempDir()
	row := `{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "` + taught + `"}]}` + "\n"
	rows := modeltest.Write(t, t.TempDir(), "chats.jsonl", strings.Repeat(row, 20))
	settings := fmt.Sprintf("name: %q\nrounds: 40\nslots: 1\nbatch_size: 1\noptimizer: {adam: {lr: 0.03}}", markup)
	id := v.job("submit", jobtest.File(t, modeltest.Job(base, "", rows, "")+settings), "--wait").ID
	v.job("download", id, "--out", out)
	local := func(model string) string {
		return assay[struct{ Text string }](t, "predict", model, "a", "--length", "16").Text
	}

	v.open("jobs/" + id + "/chat")
	v.press("Settings")
	v.fill("length", "0")
	v.fill("message", "a\r")
	v.sees("It must be a whole number from 1 to 1024")
	v.fill("length", "16")
	v.until(`!new MutationObserver(() => window.growths = (window.growths ?? new Set())
		.add(document.querySelector(".tuned .text")?.textContent))
		.observe(document.body, {subtree: true, childList: true})`)
	v.fill("message", "a\r")
	if got := v.answers(1); got != [2]string{taught, local(base)} || local(out) != taught {
		t.Errorf("the page says %q, and assay predict says %q and %q", got, local(out), local(base))
	}
	v.until(`!document.querySelector(".turn b") && growths.has(%q) && growths.size > 1`, taught)
	v.fill("message", markup+"\r")
	v.answers(2)
	v.look("chat")

	v.refusalsExpected.Store(true)
	v.fill("message", strings.Repeat("x", 60)+"\r")
	v.sees("Start a new chat to go on")
	release := v.hold("/chat")
	v.fill("message", "b\r")
	v.press("Stop")
	release()
	v.sees("Stopped. The model will not remember this turn.")
	v.press("New chat")
	v.fill("message", "a\r")
	if got := v.answers(1); got[0] != taught {
		t.Errorf("a new chat begins with %q", got)
	}

	classes := modeltest.Job(modeltest.Folder(t, "bert"), "", modeltest.Labelled(t, 20), "") + "rounds: 1\nslots: 1"
	v.open("jobs/" + v.job("submit", jobtest.File(t, classes), "--wait").ID + "/chat")
	v.fill("prompt", "moo")
	v.press("Classify")
	v.sees("From the model of round 1.")
	v.look("chat-classifier")

	stranger := newVisitor(t)
	stranger.refusalsExpected.Store(true)
	stranger.open("jobs/" + id + "/chat")
	stranger.sees("There is no job")
}
