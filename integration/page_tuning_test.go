//go:build unix

package integration

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// tuneFromThePage fine-tunes an offered base on a file of chats, and returns what the result and the base answer to a
// question. ready is called once the chats are uploaded. It checks the job and its adapter against assay train, run on
// the job file that the page shows, beside the chats.
func (v *visitor) tuneFromThePage(t *testing.T, base storedModel, chats, question string, ready func()) [2]string {
	v.press("Data")
	v.open("models/" + base.Hash)
	v.sees("offered to all")
	v.look("model")
	v.press("Fine-tune it")
	v.upload("dataset-file", chats)
	v.press("Upload the dataset")
	v.sees("are trained on, as marked")
	ready()
	v.offered()
	v.until(`/Tokens\s+[\d,]+\s+Time\s+About/.test(document.body.innerText)`)
	v.sees("Invited workers only")
	v.look("new-tuning")
	v.press("Save job.yaml")
	file := modeltest.Write(t, filepath.Dir(chats), "job.yaml", string(v.downloaded("job.yaml")))
	if shown := v.jobFile(); shown != string(v.downloaded("job.yaml")) {
		t.Errorf("the page saves another job file than\n%s", shown)
	}
	tuned, trained, unzipped := v.launch(), t.TempDir(), t.TempDir()
	v.look("job-tuning")
	want := assay[job](t, "train", file, "--out", trained)
	t.Logf("the page's job gives %s, and assay train %s, on\n%s",
		tuned.ModelHash, want.ModelHash, v.downloaded("job.yaml"))
	if tuned.ModelHash != want.ModelHash {
		t.Error("the hashes differ")
	}

	v.press("adapter.zip")
	data := v.downloaded("adapter.zip")
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	jobtest.Check(t, err)
	jobtest.Check(t, os.CopyFS(unzipped, archive))
	sameFiles(t, trained, unzipped, modelfolder.AdapterFile, "tokenizer.json", "chat_template.jinja")

	v.press("Try the model")
	v.fill("message", question+"\r")
	return v.answers(1)
}

// offer has the operator offer a pretrained model until the test ends.
func (v *visitor) offer(t *testing.T, source string) storedModel {
	base := assay[storedModel](t, v.asAdmin("model", "add", source, "--public")...)
	t.Cleanup(func() { output(t, exec.Command(program, v.asAdmin("model", "rm", base.Hash)...)) })
	return base
}

func TestAModelIsTunedAndChattedWithFromThePageAlone(t *testing.T) {
	const taught = "<i>"
	v, folder := newVisitor(t), filepath.Join(t.TempDir(), "tiny llama")
	jobtest.Check(t, os.CopyFS(folder, os.DirFS(modeltest.Folder(t, "llama"))))
	row := `{"messages": [{"role": "user", "content": "<b>é"}, {"role": "assistant", "content": "` +
		taught + `"}]}` + "\n"
	chats := modeltest.Write(t, filepath.Dir(folder), "my chats.jsonl", strings.Repeat(row, 20))
	answers := v.tuneFromThePage(t, v.offer(t, folder), chats, "<b>é", func() {
		v.until(`(e => e.textContent.includes("<b>é") && e.querySelector("mark").textContent.startsWith(%q) &&
			e.querySelectorAll("*").length === 1)(document.querySelector(".example"))`, taught)
		v.fill("rounds", "60")
		v.fill("batch_size", "1")
		v.fill("optimizer.adam.lr", "0.03")
		v.sees("lr: 0.03")
	})
	if answers[0] != taught || answers[1] == taught {
		t.Errorf("the result and its base answer %q, and only the first should be %q", answers, taught)
	}

	// A model of the account's own is for that account alone. A table of labelled texts tunes it as a classifier.
	own := assay[storedModel](t, v.on("model", "add", modeltest.Folder(t, "bert"))...)
	v.refusalsExpected.Store(true)
	v.open("new?model=pretrained:" + own.Hash)
	v.choose("dataset", "my-chats")
	v.sees("Upload its file below, for this model")
	sounds := "text,label\n" + strings.Repeat("moo,cow\nmeow,cat\n", 10)
	v.upload("dataset-file", modeltest.Write(t, t.TempDir(), "sounds.csv", sounds))
	v.press("Upload the dataset")
	v.sees("Class: c")
	v.offered()

	stranger := newVisitor(t)
	stranger.refusalsExpected.Store(true)
	stranger.open("models/" + own.Hash)
	stranger.sees("You have no such model")
	stranger.open("datasets/sounds")
	stranger.sees("You have no dataset named sounds")
	data := evaluate[string](v.browser,
		`document.querySelector(".copy pre").innerText.match(/sounds.*hash: "?(\w+)/)[1]`)
	for request, want := range map[string]int{
		fmt.Sprintf(`"datasets/a?base=%s", {method: "PUT", body: "text\na"}`, own.Hash): 400,
		fmt.Sprintf(`"previews/%s"`, data):                                              404,
		fmt.Sprintf(`"jobs/%s/files/adapter.zip"`, v.jobs()[0].ID):                      404,
	} {
		if got := evaluate[int](stranger.browser, `fetch("/api/" + %s).then(r => r.status)`, request); got != want {
			t.Errorf("a stranger's request %s gets the status %d, want %d", request, got, want)
		}
	}

	v.open("models/" + own.Hash)
	v.press("Remove")
	v.sees("tiny llama")
	v.until(`document.querySelectorAll("a[href^='#/models/']").length === 1`)
}

func TestSmolLM2IsTunedFromThePage(t *testing.T) {
	jobtest.OnlyLong(t)
	const taught = "The harbour opens at dawn."
	v := newVisitor(t)
	row := `{"messages": [{"role": "user", "content": "When can I sail?"}, {"role": "assistant", "content": "` +
		taught + `"}]}` + "\n"
	chats := modeltest.Write(t, t.TempDir(), "chats.jsonl", strings.Repeat(row, 8))
	base := v.offer(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	answers := v.tuneFromThePage(t, base, chats, "When can I sail?", func() {
		v.fill("rounds", "12")
		v.fill("batch_size", "1")
		v.fill("slots", "1")
		v.sees("slots: 1")
	})
	v.look("chat-smollm2")
	if answers[0] != taught || answers[1] == taught {
		t.Errorf("the result and its base answer %q, and only the first should be %q", answers, taught)
	}
}
