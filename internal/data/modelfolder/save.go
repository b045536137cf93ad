package modelfolder

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/sys/disk"
)

// baseKey names the entry of an adapter's metadata that holds the hash of the base that the adapter was trained on.
const baseKey = "assay_base"

// SavedFiles lists every file that Tuned.Save may write.
var SavedFiles = slices.Concat([]string{WeightsFile, AdapterFile, AdapterConfigFile, ClassesFile}, modelindex.FileNames)

// Elements holds the types in which weights can be saved, by the names that config.json gives them.
var Elements = map[string]codec.Element{"float32": codec.F32, "float16": codec.F16, "bfloat16": codec.BF16}

// TypeName returns the name that config.json gives to one of Elements.
func TypeName(element codec.Element) string {
	for name, named := range Elements {
		if named == element {
			return name
		}
	}
	return string(element)
}

// A Tuned is a pretrained model together with its trained part.
type Tuned struct {
	Model *pretrained.Model
	// Weights holds the values of Model.Trained, as one flat vector.
	Weights []float32
	// Files holds the base's configuration, and the tokenizer and chat template that go with the tuned model.
	Files map[string][]byte
	// Classes holds the names of a classifier's classes.
	Classes []string
	// BaseName is the base's name on the Hub or its folder, and BaseCommit is its commit. Either may be empty.
	BaseName, BaseCommit string
}

// AsTrained returns a copy of a model's files that has the chat template with which a dataset's rows were written. The
// copy has no template if they were written without one, so that nothing serves the model in a form it was not taught.
func AsTrained(files map[string][]byte, prompts dataset.Prompts) (map[string][]byte, error) {
	files = maps.Clone(files)
	if prompts == dataset.ChatPrompts {
		return files, nil
	}
	delete(files, modelindex.TemplateFile)
	if prompts == dataset.AlpacaPrompts {
		text, err := example.ParseModel("the model", files)
		if err != nil {
			return nil, err
		}
		files[modelindex.TemplateFile] = []byte(text.AlpacaTemplate())
	}
	return files, nil
}

// Save writes a folder that from_pretrained loads: the adapter if the model has one, and otherwise the whole model.
// Trained tensors are saved exactly, as float32. fetch supplies the chunks of a whole model's frozen tensors.
func (t *Tuned) Save(dir string, fetch dataset.Fetch) error {
	if err := t.saveTokenizer(dir); err != nil {
		return err
	}
	trained, rest := map[string][]byte{}, t.Weights
	var entries []tensorfile.Entry
	for _, tensor := range t.Model.Trained {
		trained[tensor.Name], rest = codec.Bytes(rest[:tensor.Shape.Size()]), rest[tensor.Shape.Size():]
		entries = append(entries, tensorfile.Entry{Name: tensor.Name, Element: codec.F32, Shape: tensor.Shape})
	}
	if t.Model.Tuning.LoRA != nil {
		if err := t.saveAdapterConfig(dir); err != nil {
			return err
		}
		metadata := map[string]string{"format": "pt", baseKey: t.Model.Base.Hash().String()}
		data := func(i int) ([]byte, error) { return trained[entries[i].Name], nil }
		return tensorfile.Write(filepath.Join(dir, AdapterFile), entries, metadata, data)
	}
	return t.saveWhole(dir, codec.F32, func(i int) (stored []byte, _ error) {
		index, isFrozen := t.Model.Unchanged(i)
		if !isFrozen {
			return trained[t.Model.Parameters[i].Name], nil
		}
		frozen := t.Model.Base.Tensors[index]
		for _, hash := range frozen.Chunks {
			chunk, err := fetch(hash)
			if err != nil {
				return nil, err
			}
			stored = append(stored, chunk...)
		}
		return convert(frozen, stored, codec.F32), nil
	})
}

// Merge writes the whole model, with any adapter folded into it, in the given type. It holds one tensor at a time.
func (t *Tuned) Merge(ctx context.Context, dir string, base *graph.Base, element codec.Element, e *kernel.Engine,
	progress func(what string, done, total int64),
) error {
	if err := t.saveTokenizer(dir); err != nil {
		return err
	}
	return t.saveWhole(dir, element, func(i int) ([]byte, error) {
		progress("tensors written", int64(i), int64(len(t.Model.Parameters)))
		if index, isFrozen := t.Model.Unchanged(i); isFrozen {
			return convert(t.Model.Base.Tensors[index], base.Tensors[index], element), ctx.Err()
		}
		return pretrained.Narrow(element, t.Model.Merged(e, i, t.Weights, base)), ctx.Err()
	})
}

// convert returns the bytes of one of a base's tensors in another type.
func convert(t pretrained.Tensor, stored []byte, element codec.Element) []byte {
	if t.Element == element {
		return stored
	}
	tensor := tensorfile.Tensor{Entry: tensorfile.Entry{Element: t.Element, Shape: t.Shape}, Data: stored}
	return pretrained.Narrow(element, tensor.Floats())
}

// saveWhole writes config.json and then the weights. data returns the bytes of each of the model's Parameters.
func (t *Tuned) saveWhole(dir string, element codec.Element, data func(i int) ([]byte, error)) error {
	changes := map[string]any{"architectures": []string{t.Model.Architecture()}, "auto_map": nil, "_name_or_path": nil}
	// Version 5 of transformers reads dtype, and version 4 reads torch_dtype.
	changes["dtype"], changes["torch_dtype"] = TypeName(element), TypeName(element)
	if t.Classes != nil {
		numbers := map[string]int{}
		for i, class := range t.Classes {
			numbers[class] = i
		}
		changes["id2label"], changes["label2id"], changes["num_labels"] = t.classesByNumber(), numbers, nil
		changes["problem_type"] = "single_label_classification"
	}
	if err := t.saveEdited(dir, modelindex.ConfigFile, changes); err != nil {
		return err
	}
	var entries []tensorfile.Entry
	for _, p := range t.Model.Parameters {
		entries = append(entries, tensorfile.Entry{Name: p.Name, Element: element, Shape: p.Shape})
	}
	return tensorfile.Write(filepath.Join(dir, WeightsFile), entries, map[string]string{"format": "pt"}, data)
}

func (t *Tuned) classesByNumber() map[string]string {
	names := map[string]string{}
	for i, class := range t.Classes {
		names[strconv.Itoa(i)] = class
	}
	return names
}

func (t *Tuned) saveAdapterConfig(dir string) error {
	lora, adapter := t.Model.Tuning.LoRA, t.Model.Adapter()
	config := adapterConfig{
		Type: "LORA", Task: adapter.TaskType, Rank: lora.Rank, Alpha: lora.Alpha, Dropout: lora.Dropout,
		Targets: adapter.TargetModules, ModulesToSave: adapter.ModulesToSave, FanInFanOut: adapter.FanInFanOut,
		Bias: "none", InferenceMode: true,
	}
	if t.BaseName != "" {
		config.Base = &t.BaseName
	}
	if t.BaseCommit != "" {
		config.Revision = &t.BaseCommit
	}
	if t.Classes != nil {
		if err := saveJSON(dir, ClassesFile, t.classesByNumber()); err != nil {
			return err
		}
	}
	return saveJSON(dir, AdapterConfigFile, config)
}

// saveTokenizer writes the tokenizer and the chat template. It also writes the settings for generating, so that they
// stop at every token with which training ended an answer.
func (t *Tuned) saveTokenizer(dir string) error {
	for _, name := range []string{
		modelindex.TokenizerFile, modelindex.SpecialTokensFile, modelindex.SentencePieceFile, modelindex.TemplateFile,
	} {
		if data, found := t.Files[name]; found {
			if err := disk.WriteFile(filepath.Join(dir, name), data, 0o644); err != nil {
				return err
			}
		}
	}
	// Older programs look for the template only among the tokenizer's settings.
	settings := map[string]any{"chat_template": nil, "auto_map": nil}
	if template, found := t.Files[modelindex.TemplateFile]; found {
		settings["chat_template"] = string(template)
	}
	// An adapter's folder has no config.json, from which the tokenizer's class could be inferred.
	if t.Model.Tuning.LoRA != nil && !t.namesTokenizerClass() {
		settings["tokenizer_class"] = cmp.Or(tokenizerClasses[t.Model.Config.Family], "PreTrainedTokenizerFast")
	}
	if err := t.saveEdited(dir, modelindex.TokenizerConfigFile, settings); err != nil || t.Model.Config.Encoder {
		return err
	}
	text, err := example.ParseModel("the model", t.Files)
	if err != nil {
		return err
	}
	// With _from_model_config, transformers may rebuild the settings from config.json.
	changes := map[string]any{"eos_token_id": text.StopTokens(), "_from_model_config": nil}
	return t.saveEdited(dir, modelindex.GenerationFile, changes)
}

// tokenizerClasses holds the classes of transformers for those families whose old checkpoints name none.
var tokenizerClasses = map[string]string{
	"gpt2": "GPT2Tokenizer", "bert": "BertTokenizer", "distilbert": "DistilBertTokenizer",
}

func (t *Tuned) namesTokenizerClass() bool {
	return bytes.Contains(t.Files[modelindex.TokenizerConfigFile], []byte(`"tokenizer_class"`))
}

// saveEdited writes one of the model's JSON files with some members changed. A nil value removes its member.
func (t *Tuned) saveEdited(dir, name string, changes map[string]any) error {
	members := map[string]any{}
	if text, found := t.Files[name]; found {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber() // Python tells 10000.0 from 10000.
		if err := decoder.Decode(&members); err != nil || members == nil {
			return fmt.Errorf("the model's %s is not a JSON object", name)
		}
	}
	for member, value := range changes {
		members[member] = value
		if value == nil {
			delete(members, member)
		}
	}
	return saveJSON(dir, name, members)
}

func saveJSON(dir, name string, value any) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return disk.WriteFile(filepath.Join(dir, name), text.Bytes(), 0o644)
}
