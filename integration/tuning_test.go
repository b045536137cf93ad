//go:build unix

package integration

import (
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

// A tuningQuote is what assay job quote says of a job on a pretrained model.
type tuningQuote struct {
	Work   string
	Tokens int64
}

// A storedModel is what assay model add says of a pretrained model.
type storedModel struct {
	Hash       string
	Parameters int64
	BaseBytes  int64 `json:"base_bytes"`
	Public     bool
}

// tuningFile writes a job file. pretrained and rest are the members of model.pretrained and the model's other members.
func tuningFile(t *testing.T, pretrained, rest, data, settings string) string {
	const text = "model: {pretrained: {%s}, %s}\ndataset: {source: %q}\n%s"
	return jobtest.File(t, fmt.Sprintf(text, pretrained, rest, data, settings))
}

func source(folder string) string { return fmt.Sprintf("source: %q", folder) }

// sameResult checks that a download has every file of the model that assay train has saved, with the same bytes.
func sameResult(t *testing.T, trained, downloaded string) {
	t.Helper()
	var names []string
	for _, name := range modelfolder.SavedFiles {
		if _, err := os.Stat(filepath.Join(trained, name)); err == nil {
			names = append(names, name)
		}
	}
	if len(names) < 4 {
		t.Errorf("assay train has saved only %v", names)
	}
	sameFiles(t, trained, downloaded, names...)
}

// tuneBothWays runs a job on the cluster and with assay train, and checks that both give the same folder. It also
// replays the download, and returns the download's folder.
func (d *dev) tuneBothWays(t *testing.T, file string) (j job, downloaded string) {
	t.Helper()
	trained, downloaded := t.TempDir(), t.TempDir()
	want := assay[job](t, "train", file, "--out", trained)
	j = d.job("submit", file, "--wait")
	d.job("download", j.ID, "--out", downloaded, "--with-data", "--with-checkpoints")
	sameResult(t, trained, downloaded)
	replayed := assay[job](t, "replay", downloaded).ModelHash
	if j.ModelHash != want.ModelHash || replayed != want.ModelHash {
		t.Errorf("the cluster gives %s, its replay %s, and assay train %s", j.ModelHash, replayed, want.ModelHash)
	}
	return j, downloaded
}

// withTextReplaced changes a text in a file while check runs.
func withTextReplaced(t *testing.T, path, from, to string, check func()) {
	text, err := os.ReadFile(path)
	jobtest.Check(t, err)
	writeFile(t, path, "%s", strings.Replace(string(text), from, to, 1))
	check()
	writeFile(t, path, "%s", text)
}

func TestAFineTuneOnAClusterIsThatOfTrain(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	const lora, short = "lora: {rank: 2}", "slots: 2\nrounds: 4\nschedule: {constant: {}}\n"
	d := startDev(t, t.TempDir(), "--workers", "2", "--coordinators", "1", "--attack", "sign_flip:1@1")
	folder, data := modeltest.Folder(t, "llama"), modeltest.Chats(t, 200)
	file := tuningFile(t, source(folder), lora, data, short)
	first, out := d.tuneBothWays(t, file)
	if len(first.Convicted) != 1 || first.Tokens == 0 {
		t.Fatalf("the job has convicted %v, and has read %d tokens", first.Convicted, first.Tokens)
	}

	t.Run("its conviction is checked offline", func(t *testing.T) {
		evidence := t.TempDir()
		assay[struct{}](t, d.on("evidence", "export", first.Convicted[0], "--out", evidence)...)
		assay[struct{}](t, "evidence", "check", evidence)
	})

	t.Run("a replay refuses a changed file or base", func(t *testing.T) {
		for _, name := range []string{modelfolder.AdapterFile, "tokenizer.json"} {
			withAByteChanged(t, filepath.Join(out, name), func() { refused(t, 1, name, "replay", out) })
		}
		withTextReplaced(t, filepath.Join(out, modelfolder.AdapterConfigFile), `"lora_alpha": 4`, `"lora_alpha": 5`,
			func() { refused(t, 1, modelfolder.AdapterConfigFile, "replay", out) })
		withAByteChanged(t, filepath.Join(folder, modelfolder.WeightsFile), func() {
			refused(t, 2, "lacks the job's base", "replay", out)
			refused(t, 2, "is not the job's base", "replay", out, "--base", folder)
		})
		assay[job](t, "replay", out, "--dataset", data, "--from", "2")
	})

	t.Run("other jobs go on from it", func(t *testing.T) {
		d.tuneBothWays(t, tuningFile(t, source(folder), fmt.Sprintf("lora: {%s}", source(out)), data, short))
		longer := tuningFile(t, source(folder), lora, data, strings.Replace(short, "rounds: 4", "rounds: 5", 1))
		if got, want := assay[job](t, "train", longer, "--out", out, "--resume"), train(t, longer); got.ModelHash !=
			want.ModelHash {
			t.Errorf("resuming the download gives %s, want %s", got.ModelHash, want.ModelHash)
		}
	})

	t.Run("a whole model keeps its frozen tensors", func(t *testing.T) {
		_, whole := d.tuneBothWays(t, tuningFile(t, source(folder), "freeze: [layers]", data, short))
		withAByteChanged(t, filepath.Join(whole, modelfolder.WeightsFile), func() {
			refused(t, 1, "model.safetensors is not the model", "replay", whole)
		})
		refused(t, 2, "is in the way", d.on("job", "download", first.ID, "--out", folder)...)
	})

	t.Run("a stored model is named by its hash, and outlives its cluster", func(t *testing.T) {
		model := assay[storedModel](t, d.on("model", "add", folder, "--public")...)
		byHash := tuningFile(t, fmt.Sprintf("hash: %q", model.Hash), lora, data, short)
		jobtest.Check(t, os.Remove(filepath.Join(folder, modelfolder.WeightsFile)))
		fromConfig, exact := assay[tuningQuote](t, d.on("job", "quote", file)...),
			assay[tuningQuote](t, d.on("job", "quote", byHash)...)
		j := d.job("submit", byHash, "--wait")
		if fromConfig != exact || exact.Tokens != j.Tokens || !model.Public {
			t.Errorf("the quotes are %+v and %+v, for %d tokens on %+v", fromConfig, exact, j.Tokens, model)
		}
		if j.ModelHash != first.ModelHash || j.BytesData != 0 {
			t.Errorf("the job gives %s after fetching %d bytes, want %s", j.ModelHash, j.BytesData, first.ModelHash)
		}

		backup, copied, result := t.TempDir(), t.TempDir(), t.TempDir()
		assay[struct{}](t, d.on("cluster", "backup", backup)...)
		restored := restoreAlone(t, backup)
		restored.job("download", j.ID, "--out", result, "--with-data")
		refused(t, 2, "assay model download "+model.Hash, "replay", result)
		if got := assay[storedModel](t, restored.on("model", "download", model.Hash, "--out", copied)...); got.Hash !=
			model.Hash {
			t.Errorf("the downloaded model has the hash %s, want %s", got.Hash, model.Hash)
		}
		assay[job](t, "replay", result)
		restored.job("download", j.ID, "--out", result) // This time the adapter names the copy as its base.
		assay[struct{}](t, "predict", result, "cat?", "--length", "2")
		refused(t, 2, "has files in it", restored.on("model", "download", model.Hash, "--out", copied)...)
		refused(t, 2, "there is no model", restored.on("model", "download", j.ModelHash, "--out", t.TempDir())...)
	})
}

// restoreAlone starts a cluster of one coordinator from a backup.
func restoreAlone(t *testing.T, backup string) *dev {
	dir := filepath.Join(t.TempDir(), "restored")
	assay[struct{}](t, "restore", backup, "--data-dir", dir)
	return startAlone(t, dir)
}

// startAlone starts a cluster of one coordinator, named a, on a data directory that exists already.
func startAlone(t *testing.T, dir string) *dev {
	d := &dev{t: t, Coordinators: []member{{Addr: freeAddrs(t, 1)[0]}}}
	start(t, "coordinator", "--id", "a", "--listen", d.Coordinators[0].Addr, "--data-dir", dir,
		"--dashboard-listen", "off")
	jobtest.Eventually(t, "the coordinator", func() bool {
		return exec.Command(program, d.on("cluster", "status")...).Run() == nil
	})
	return d
}
