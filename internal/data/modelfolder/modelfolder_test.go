package modelfolder_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

func open(t *testing.T, folder string) *modelfolder.Model {
	t.Helper()
	m, err := modelfolder.Open(t.Context(), folder, hub.Config{})
	jobtest.Check(t, err)
	t.Cleanup(m.Close)
	return m
}

// replace changes the first occurrence of old in one of a folder's files.
func replace(t *testing.T, folder, name, old, replacement string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(folder, name))
	if err != nil || !strings.Contains(string(text), old) {
		t.Fatalf("%s lacks %q: %v", name, old, err)
	}
	modeltest.Write(t, folder, name, strings.Replace(string(text), old, replacement, 1))
}

// shard replaces a folder's weights by two files and their index, and adds a buffer that the model does not use.
func shard(t *testing.T, folder string) {
	whole, err := tensorfile.Open(filepath.Join(folder, modelfolder.WeightsFile))
	jobtest.Check(t, err)
	buffer := tensorfile.Entry{Name: "model.rotary_emb.inv_freq", Element: codec.F32, Shape: graph.Shape{1}}
	tensors := append(slices.Clone(whole.Tensors), tensorfile.Tensor{Entry: buffer, Data: make([]byte, 4)})
	files := map[string]string{}
	for name, part := range map[string][]tensorfile.Tensor{"b.safetensors": tensors[:5], "a.safetensors": tensors[5:]} {
		var entries []tensorfile.Entry
		for _, tensor := range part {
			entries, files[tensor.Name] = append(entries, tensor.Entry), name
		}
		data := func(i int) ([]byte, error) { return part[i].Data, nil }
		jobtest.Check(t, tensorfile.Write(filepath.Join(folder, name), entries, nil, data))
	}
	whole.Close()
	jobtest.Check(t, os.Remove(whole.Path))
	index, err := json.Marshal(map[string]any{"weight_map": files})
	jobtest.Check(t, err)
	modeltest.Write(t, folder, "model.safetensors.index.json", string(index))
}

// saveAdapter saves an adapter with made-up factors, and returns its folder.
func saveAdapter(t *testing.T, base *modelfolder.Model, tuning pretrained.Tuning) (string, *modelfolder.Tuned) {
	model, err := pretrained.New(base.Manifest, tuning)
	jobtest.Check(t, err)
	tuned := &modelfolder.Tuned{Model: model, Files: base.Files, BaseName: base.Folder}
	for _, tensor := range model.Trained {
		for range tensor.Shape.Size() {
			tuned.Weights = append(tuned.Weights, float32(len(tuned.Weights)%7)/100)
		}
	}
	for i := range tuning.Classes {
		tuned.Classes = append(tuned.Classes, fmt.Sprint("class ", i))
	}
	dir := t.TempDir()
	jobtest.Check(t, tuned.Save(dir, base.Fetch))
	return dir, tuned
}

func TestAModelsHashDependsOnItsContentsAndNotOnItsSharding(t *testing.T) {
	whole, folder := open(t, modeltest.Folder(t, "llama")), modeltest.Folder(t, "llama")
	shard(t, folder)
	sharded := open(t, folder)
	if sharded.Index.Hash() != whole.Index.Hash() || len(sharded.Paths()) != 2 {
		t.Errorf("the files %v give %s, want %s", sharded.Paths(), sharded.Index.Hash(), whole.Index.Hash())
	}
	for _, hash := range sharded.Hashes() {
		_, err := sharded.Fetch(hash)
		jobtest.Check(t, err)
	}
	replace(t, folder, "tokenizer_config.json", "assistant", "helper")
	if changed := open(t, folder).Index; changed.Hash() == whole.Index.Hash() || changed.Base != whole.Index.Base {
		t.Error("another chat template must change the model's hash, and not that of its weights")
	}
}

func TestAFolderThatCannotBeTrainedIsRefusedWithItsCause(t *testing.T) {
	rename := func(dir, from, to string) {
		jobtest.Check(t, os.Rename(filepath.Join(dir, from), filepath.Join(dir, to)))
	}
	const index = "model.safetensors.index.json"
	for says, spoil := range map[string]func(dir string){
		"never loads a pickle": func(dir string) { rename(dir, modelfolder.WeightsFile, "pytorch_model.bin") },
		"is an adapter":        func(dir string) { rename(dir, "config.json", modelfolder.AdapterConfigFile) },
		"AutoTokenizer":        func(dir string) { rename(dir, "tokenizer.json", "vocab.json") },
		`"mamba"`:              func(dir string) { replace(t, dir, "config.json", `"llama"`, `"mamba"`) },
		"a.safetensors":        func(dir string) { shard(t, dir); rename(dir, "a.safetensors", "a.part") },
		"no weight_map":        func(dir string) { shard(t, dir); replace(t, dir, index, "weight_map", "weights") },
		"../a.safetensors":     func(dir string) { shard(t, dir); replace(t, dir, index, `"a.safe`, `"../a.safe`) },
		"in two of its files": func(dir string) {
			shard(t, dir)
			jobtest.Check(t, os.Link(filepath.Join(dir, "a.safetensors"), filepath.Join(dir, "c.safetensors")))
			replace(t, dir, index, "a.safetensors", "c.safetensors")
		},
	} {
		dir := modeltest.Folder(t, "llama")
		spoil(dir)
		if _, err := modelfolder.Open(t.Context(), dir, hub.Config{}); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func TestASavedAdapterLoadsAsItWas(t *testing.T) {
	for family, tuning := range map[string]pretrained.Tuning{
		"llama": {LoRA: &pretrained.LoRA{Rank: 2, Alpha: 3, Targets: []string{"layers.1.self_attn.q_proj"}}},
		"gpt2":  {LoRA: &pretrained.LoRA{Rank: 3, Alpha: 1, Targets: []string{"mlp.c_proj"}}},
		"bert":  {LoRA: &pretrained.LoRA{Rank: 1, Alpha: 2}, Classes: 11},
	} {
		dir, saved := saveAdapter(t, open(t, modeltest.Folder(t, family)), tuning)
		loaded, base, err := modelfolder.Load(t.Context(), dir, "", hub.Config{})
		jobtest.Check(t, err)
		// A model's hash covers its base, the names and sizes of its trained tensors, and the adapter's scale.
		if loaded.Model.Hash(blob.Hash{}) != saved.Model.Hash(blob.Hash{}) ||
			!slices.Equal(loaded.Weights, saved.Weights) || !slices.Equal(loaded.Classes, saved.Classes) {
			t.Errorf("%s: got %+v and the classes %q", family, loaded.Model.Tuning.LoRA, loaded.Classes)
		}
		base.Close()
	}
}

func TestAnAdapterThatIsNotPlainLoRAIsRefusedByName(t *testing.T) {
	base := open(t, modeltest.Folder(t, "llama"))
	for setting, says := range map[string]string{
		`"use_dora": true`:                      "use_dora",
		`"use_rslora": true`:                    "use_rslora",
		`"alpha_pattern": {"q_proj": 1}`:        "alpha_pattern",
		`"init_lora_weights": "pissa"`:          "init_lora_weights",
		`"bias": "all"`:                         "bias",
		`"peft_type": "IA3"`:                    "peft_type",
		`"r": 4`:                                "does not fit the model",
		`"use_dora": false, "loftq_config": {}`: "<nil>",
	} {
		dir, _ := saveAdapter(t, base, pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 2, Alpha: 4}})
		replace(t, dir, modelfolder.AdapterConfigFile, `"inference_mode": true`, setting)
		_, opened, err := modelfolder.Load(t.Context(), dir, "", hub.Config{})
		if !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%s: got %v, want %q", setting, err, says)
		}
		if err == nil {
			opened.Close()
		}
	}
}
