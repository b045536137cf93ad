package modelfolder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/pretrained"
)

// These are the files of an adapter's folder, beside those of its tokenizer.
const (
	AdapterConfigFile = "adapter_config.json"
	AdapterFile       = "adapter_model.safetensors"
	// ClassesFile holds the names of a classifier's classes, by their numbers. PEFT's format has no place for them.
	ClassesFile = "id2label.json"
)

// adapterConfig holds the members of adapter_config.json that Assay reads and writes.
type adapterConfig struct {
	Type          string   `json:"peft_type"`
	Task          string   `json:"task_type"`
	Base          *string  `json:"base_model_name_or_path"`
	Revision      *string  `json:"revision"`
	Rank          int      `json:"r"`
	Alpha         float64  `json:"lora_alpha"`
	Dropout       float64  `json:"lora_dropout"`
	Targets       any      `json:"target_modules"` // a list of names, or one regular expression
	ModulesToSave []string `json:"modules_to_save"`
	FanInFanOut   bool     `json:"fan_in_fan_out"`
	Bias          string   `json:"bias"`
	InferenceMode bool     `json:"inference_mode"`
}

// understoodOptions lists the members of adapter_config.json that may have any value. Each is either in adapterConfig,
// or shows in the names of the adapter's tensors, or has no effect without another member.
var understoodOptions = strings.Fields(`task_type base_model_name_or_path revision r lora_alpha lora_dropout
	target_modules modules_to_save fan_in_fan_out inference_mode auto_mapping peft_version layers_to_transform
	layers_pattern exclude_modules megatron_core qalora_group_size`)

// plainValues lists the values with which some members of adapter_config.json still describe plain LoRA. The other
// ways to initialize the factors also change the base.
var plainValues = map[string][]string{
	"peft_type": {`"LORA"`}, "bias": {`"none"`}, "init_lora_weights": {"true", `"gaussian"`},
}

// checkAdapterOptions refuses by name every option of adapter_config.json that is turned on and that Assay lacks.
func checkAdapterOptions(options map[string]any) error {
	for _, name := range slices.Sorted(maps.Keys(options)) {
		value, _ := json.Marshal(options[name]) // The value was decoded from JSON.
		isOff := slices.Contains([]string{"null", "false", "{}", "[]"}, string(value))
		if !isOff && !slices.Contains(understoodOptions, name) && !slices.Contains(plainValues[name], string(value)) {
			return fmt.Errorf("sets %.40s to %.60s, and Assay builds only plain LoRA", name, value)
		}
	}
	return nil
}

// An Adapter is a LoRA adapter in PEFT's format. Close it after use.
type Adapter struct {
	// File holds the adapter's tensors.
	File *tensorfile.File
	// Classes holds the names of a classifier's classes, if the folder has them.
	Classes []string

	config adapterConfig
	files  *hub.Model
}

// OpenAdapter opens the adapter in a folder, or the adapter that has this name on the Hub.
func OpenAdapter(ctx context.Context, source string, c hub.Config) (*Adapter, error) {
	files, err := hub.Open(ctx, source, c)
	if err != nil {
		return nil, err
	}
	text, err := example.ReadFile(ctx, files, AdapterConfigFile)
	if err != nil {
		return nil, err
	}
	a, options := &Adapter{files: files, config: adapterConfig{Rank: 8, Alpha: 8}}, map[string]any{} // PEFT's defaults
	if err := json.Unmarshal(text, &options); err != nil {
		return nil, fmt.Errorf("%s of %s is malformed: %w", AdapterConfigFile, source, err)
	} else if err := checkAdapterOptions(options); err != nil {
		return nil, fmt.Errorf("%s of %s %w", AdapterConfigFile, source, err)
	} else if err := json.Unmarshal(text, &a.config); err != nil {
		return nil, fmt.Errorf("%s of %s is malformed: %w", AdapterConfigFile, source, err)
	}
	text, err = example.ReadFile(ctx, files, ClassesFile)
	if err == nil {
		a.Classes, err = classesIn(text)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s of %s: %w", ClassesFile, source, err)
	}
	path, err := files.Path(ctx, AdapterFile)
	if errors.Is(err, fs.ErrNotExist) && !errors.Is(err, hub.ErrNotCached) {
		return nil, fmt.Errorf("%w; Assay never loads a pickle such as adapter_model.bin, "+
			"so save the adapter again with save_pretrained", err)
	} else if err != nil {
		return nil, err
	}
	a.File, err = tensorfile.Open(path)
	if err != nil {
		return nil, err
	}
	return a, nil
}

// Close unmaps the adapter's tensors.
func (a *Adapter) Close() { a.File.Close() }

// classesIn decodes a map from the numbers of classes to their names, as id2label is written.
func classesIn(text []byte) ([]string, error) {
	var names map[string]string
	if err := json.Unmarshal(text, &names); err != nil {
		return nil, err
	}
	classes := make([]string, len(names))
	for i := range classes {
		name, found := names[strconv.Itoa(i)]
		if !found {
			return nil, fmt.Errorf("there are %d classes, and none has the number %d", len(names), i)
		}
		classes[i] = name
	}
	return classes, nil
}

// headClasses returns the number of classes that the adapter's own head has, or 0 if it has no head.
func (a *Adapter) headClasses() int {
	for _, t := range a.File.Tensors {
		if strings.HasSuffix(t.Name, ".classifier.weight") && len(t.Shape) == 2 {
			return t.Shape[0]
		}
	}
	return 0
}

// Fit returns the model that has exactly the adapter's tensors as its trained part, on the given base.
func (a *Adapter) Fit(base *pretrained.Manifest) (*pretrained.Model, error) {
	// The tensors show which layers are adapted, whichever of PEFT's many options chose them.
	var paths, shortNames []string
	for _, t := range a.File.Tensors {
		if path, isFactor := strings.CutSuffix(t.Name, ".lora_A.weight"); isFactor {
			paths = append(paths, strings.TrimPrefix(path, "base_model.model."))
			shortNames = append(shortNames, path[strings.LastIndex(path, ".")+1:])
		}
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no factors of LoRA", a.File.Path)
	}
	slices.Sort(shortNames)
	model, err := a.fitTargets(base, slices.Compact(shortNames))
	if err != nil {
		model, err = a.fitTargets(base, paths)
	}
	if err != nil {
		return nil, fmt.Errorf("the adapter %s does not fit the model: %w", a.files.Source, err)
	}
	return model, nil
}

func (a *Adapter) fitTargets(base *pretrained.Manifest, targets []string) (*pretrained.Model, error) {
	lora := &pretrained.LoRA{Rank: a.config.Rank, Alpha: a.config.Alpha, Dropout: a.config.Dropout, Targets: targets}
	model, err := pretrained.New(base, pretrained.Tuning{LoRA: lora, Classes: a.headClasses()})
	if err != nil {
		return nil, err
	}
	for _, t := range a.File.Tensors {
		if !slices.ContainsFunc(model.Trained, func(own pretrained.Trained) bool { return own.Name == t.Name }) {
			return nil, fmt.Errorf("it has %.200q, which is neither a factor of a linear layer nor a classifier's head",
				t.Name)
		}
	}
	_, err = trainedIn(a.File, model)
	return model, err
}
