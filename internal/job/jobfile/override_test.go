package jobfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

const overridden = "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [8]}}\n"

func TestAnOverrideGivesTheJobThatAnEditWould(t *testing.T) {
	for _, c := range []struct{ file, overrides, want string }{
		{"", "optimizer.adam.lr=1e-2", "optimizer: {adam: {lr: 0.01}}"},
		{"optimizer: adam", "optimizer.adam.lr= 0.01", "optimizer: {adam: {lr: 0.01}}"},
		{"optimizer: {sgd: {lr: 1, momentum: 0.5}}", "optimizer.sgd.lr=2", "optimizer: {sgd: {lr: 2, momentum: 0.5}}"},
		{"optimizer: {adam: {lr: 1}}", "optimizer.sgd.lr=2", "optimizer: {sgd: {lr: 2}}"},
		{"optimizer: {adam: {lr: 1}}", "optimizer={sgd: {lr: 2}}", "optimizer: {sgd: {lr: 2}}"},
		{"optimizer: {adam: {lr: 1}}", "optimizer.sgd.lr=null", "optimizer: {adam: {lr: 1}}"},
		{"rounds: 5", "epochs=2", "epochs: 2"},
		{"batchSize: 5\nseed: 2", "batch_size=6|batchSize=010|seed=null", "batch_size: 10"},
		{"", "encoding=int8|tags=a,b", "encoding: {int8: {}}\ntags: [a, b]"},
		{"", `tags=["a,b"]|name=007 = a: #b`, "tags: ['a,b']\nname: '007 = a: #b'"},
		{
			"optimizer: &o {sgd: {lr: 1}}\nlocal: {optimizer: *o}", "optimizer.sgd.lr=2",
			"optimizer: {sgd: {lr: 2}}\nlocal: {optimizer: {sgd: {lr: 1}}}",
		},
	} {
		got, err := Parse(strings.NewReader(overridden+c.file), strings.Split(c.overrides, "|")...)
		want, wantErr := Parse(strings.NewReader(overridden + c.want))
		if err != nil || wantErr != nil {
			t.Errorf("%s: %v, %v", c.overrides, err, wantErr)
		} else if !proto.Equal(got.Spec, want.Spec) {
			t.Errorf("%s on %q gives %v", c.overrides, c.file, got.Spec)
		}
	}
}

func TestABadOverrideIsNamed(t *testing.T) {
	for text, says := range map[string]string{
		"rounds": "KEY=VALUE", "=3": "KEY=VALUE", "a..b=3": "KEY=VALUE", "rounds=": "has no value",
		"optimiser.adam.lr=1": `did you mean "optimizer"`, "optimizer.adam.lr=0,01": "must be a number",
		"model.mlp.hidden.0=3": "has no keys", "model.mlp.hidden=[3": "is not YAML", "slots=0": "must be from 1",
		"optimizer={adam: {rl: 1}}": "unknown key", "name=\xff": "UTF-8", `tags=[""]`: "one line", "sede=null": "seed",
	} {
		_, err := Parse(strings.NewReader(overridden), text)
		if err == nil || !strings.HasPrefix(err.Error(), "--set ") || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gives %v, want %q", text, err, says)
		}
	}
}

func TestAnOverridesPathStartsFromTheWorkingDirectory(t *testing.T) {
	path, here := filepath.Join(t.TempDir(), "job.yaml"), t.TempDir()
	if err := os.WriteFile(path, []byte("dataset: {source: a.csv}\nmodel: {linear: {}}"), 0o644); err != nil {
		t.Fatal(err)
	}
	t.Chdir(here)
	for text, want := range map[string]string{
		"dataset.source=b.csv": filepath.Join(here, "b.csv"), "dataset={source: c.csv}": filepath.Join(here, "c.csv"),
		"dataset.label=y": filepath.Join(filepath.Dir(path), "a.csv"),
	} {
		if f, err := Read(path, text); err != nil || f.Spec.GetDataset().GetSource() != want {
			t.Errorf("%s gives %v and %v, want %s", text, f, err, want)
		}
	}
}
