// Package pretrained builds pretrained language models on the graph, from their config.json and the manifest of their
// tensors. Each family has one file, over shared layers, and names its tensors as transformers does.
//
// A model has two parts. The base holds the checkpoint's tensors, which never change and stay in the type that they
// came in. The trained part is a flat float32 vector: LoRA's factors, a new head, or every tensor that is not frozen.
// Only running a model needs the base's values. Configs and manifests may come from an untrusted source.
package pretrained

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/stride"
)

// These limits apply to config.json.
const (
	maxConfigBytes = 1 << 20
	maxLayers      = 256
	maxWidth       = 1 << 17
	maxHeads       = 1 << 10
	maxEntries     = 1 << 24 // of a table, whose indices must be exact in float32
)

// A family reads the settings of one model_type into a Config.
type family func(c *Config, s settings)

var families = map[string]family{
	"llama": readLlama, "mistral": readMistral, "qwen2": readQwen2, "qwen3": readQwen3,
	"gpt2": readGPT2, "bert": readBERT, "distilbert": readDistilBERT,
}

// A Config holds the settings of config.json, with the defaults of transformers filled in.
type Config struct {
	// Family is the model_type.
	Family string
	// Encoder is true for a model that classifies text, and false for one that generates it.
	Encoder bool
	// Positions is the most tokens that the model reads.
	Vocabulary, Positions, Layers, Width int
	// Element is the type that the config says the tensors have. The manifest has the last word.
	Element codec.Element

	architecture string // the class of transformers that Assay's model corresponds to
	prefix       string // the start of the names of all tensors but the head's, which some checkpoints leave out
	// forward adds the network to a graph.
	forward func(b *builder) Output

	heads, keyHeads, headWidth, innerWidth int
	activation                             string
	epsilon                                float64
	deviation                              float64 // of the weights of a new head
	padding                                int     // the token whose embedding gets no gradient, or -1
	tied                                   bool    // whether the head is the embedding

	storedNames map[string]bool // every name under which a checkpoint may hold one of the model's tensors
}

// ParseConfig reads the text of a config.json. It refuses an unknown family or setting by name.
func ParseConfig(text []byte) (*Config, error) {
	var err error
	s := settings{read: map[string]bool{}, err: &err}
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("config.json has %d bytes, and the limit is %d", len(text), maxConfigBytes)
	} else if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &s.values); err != nil {
		return nil, fmt.Errorf("config.json is not a JSON object: %w", err)
	}
	c := &Config{Family: get(s, "model_type", ""), padding: -1}
	switch {
	case c.Family == "":
		return nil, errors.New("config.json has no model_type")
	case families[c.Family] == nil:
		s.fail("model_type", "and Assay supports only %s", strings.Join(slices.Sorted(maps.Keys(families)), ", "))
	case s.has("quantization_config"):
		s.fail("quantization_config", "and Assay cannot train a quantized model; use the original")
	case s.has("auto_map"):
		s.fail("auto_map", "and Assay never runs a repository's code")
	}
	if err != nil {
		return nil, err
	}
	c.Element = map[string]codec.Element{"bfloat16": codec.BF16, "float16": codec.F16}[get(s, "dtype",
		get(s, "torch_dtype", ""))]
	if c.Element == "" {
		c.Element = codec.F32
	}
	c.deviation = s.positive("initializer_range", 0.02)
	families[c.Family](c, s)
	s.ignore(harmless...)
	s.refuseUnread()
	if err != nil {
		return nil, err
	}
	return c, c.listNames()
}

// splitHeads sets the width of a head for a family in which the heads divide the model's width. key names the setting
// that counts the heads.
func (c *Config) splitHeads(s settings, key string) {
	c.keyHeads, c.headWidth = c.heads, c.Width/c.heads
	if c.Width%c.heads != 0 || c.headWidth > stride.MaxHeadWidth {
		s.fail(key, "which must divide the width %d into heads of at most %d values", c.Width, stride.MaxHeadWidth)
	}
}

func (c *Config) listNames() error {
	parameters, err := c.parameters(2)
	c.storedNames = map[string]bool{}
	for _, p := range parameters {
		for _, name := range c.aliases(p.Name) {
			c.storedNames[name] = true
		}
	}
	return err
}

// Uses reports whether the model reads the checkpoint's tensor of this name. Checkpoints also hold buffers, the heads
// of other tasks, and copies of tied tensors.
func (c *Config) Uses(name string) bool { return c.storedNames[name] }

// aliases returns the names under which a checkpoint may hold a parameter. A checkpoint without a head lacks the
// prefix, and old ones call the tensors of a LayerNorm gamma and beta.
func (c *Config) aliases(name string) []string {
	old := strings.NewReplacer("LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta").Replace(name)
	return []string{name, strings.TrimPrefix(name, c.prefix), old, strings.TrimPrefix(old, c.prefix)}
}

// parameters lists the model's parameters, by building the network on a scratch graph.
func (c *Config) parameters(classes int) ([]Parameter, error) {
	var g graph.Graph
	one := graph.Shape{1, 1}
	b := newBuilder(&g, c, classes, Call{IDs: g.Input(0, one), Positions: g.Input(0, one),
		Ranges: g.Input(0, graph.Shape{1, 1, 2})})
	c.forward(b)
	if g.Err() != nil {
		return nil, fmt.Errorf("config.json describes a model that Assay cannot build: %w", g.Err())
	}
	var total int64
	for _, p := range b.listed {
		total += int64(p.Shape.Size())
	}
	if total > MaxParameters {
		return nil, tooManyParameters(total)
	}
	return b.listed, nil
}

// CacheValues returns how many values of keys and values a model that generates remembers for each token.
func (c *Config) CacheValues() int { return 2 * c.Layers * c.keyHeads * c.headWidth }
