package pretrained

import (
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/stride"
)

// A llama is the decoder of Llama and SmolLM2, with the options by which Mistral and Qwen differ from it.
type llama struct {
	frequencies                  []float64
	windows                      []int // the size of each layer's sliding window, or 0 where a layer has none
	qkvBias, outputBias, mlpBias bool
	normalizesHeads              bool // whether each head of the queries and the keys has an RMS norm
}

// llamaDefaults holds the defaults in which the relatives of Llama differ. A 0 is derived from other settings.
type llamaDefaults struct{ vocabulary, positions, innerWidth, keyHeads, headWidth int }

func readLlama(c *Config, s settings) {
	l := newLlama(c, s, "LlamaForCausalLM", llamaDefaults{vocabulary: 32000, positions: 2048, innerWidth: 11008})
	l.qkvBias, l.mlpBias = get(s, "attention_bias", false), get(s, "mlp_bias", false)
	l.outputBias = l.qkvBias
}

func readMistral(c *Config, s settings) {
	l := newLlama(c, s, "MistralForCausalLM",
		llamaDefaults{vocabulary: 32000, positions: 131072, innerWidth: 14336, keyHeads: 8})
	l.windows = slices.Repeat([]int{readWindow(s)}, c.Layers)
}

// readWindow returns the size of the sliding window, or 0 if it is switched off.
func readWindow(s settings) int {
	if s.isNull("sliding_window") {
		return 0
	}
	return s.count("sliding_window", 4096, maxEntries)
}

// newLlama reads the settings that Llama and its relatives share.
func newLlama(c *Config, s settings, architecture string, d llamaDefaults) *llama {
	c.architecture, c.prefix = architecture, "model."
	c.Vocabulary = s.count("vocab_size", d.vocabulary, maxEntries)
	c.Positions = s.count("max_position_embeddings", d.positions, maxEntries)
	c.Layers = s.count("num_hidden_layers", 32, maxLayers)
	c.Width = s.count("hidden_size", 4096, maxWidth)
	c.innerWidth = s.count("intermediate_size", d.innerWidth, maxWidth)
	c.heads = s.count("num_attention_heads", 32, maxHeads)
	if d.keyHeads == 0 || s.isNull("num_key_value_heads") {
		d.keyHeads = c.heads
	}
	if d.headWidth == 0 {
		d.headWidth = c.Width / c.heads
	}
	c.keyHeads = s.count("num_key_value_heads", d.keyHeads, maxHeads)
	c.headWidth = s.count("head_dim", d.headWidth, stride.MaxHeadWidth)
	if c.heads%c.keyHeads != 0 {
		s.fail("num_attention_heads", "which is no multiple of num_key_value_heads (%d)", c.keyHeads)
	} else if c.headWidth%2 != 0 || c.headWidth == 0 || c.headWidth > stride.MaxHeadWidth {
		s.fail("num_attention_heads", "so a head has %d values, and it must have an even number up to %d",
			c.headWidth, stride.MaxHeadWidth)
	}
	c.readActivation(s, "hidden_act", "silu")
	c.epsilon = s.positive("rms_norm_eps", 1e-6)
	c.padding, c.tied = get(s, "pad_token_id", -1), get(s, "tie_word_embeddings", false)
	s.ignore("attention_dropout")
	l := &llama{frequencies: readRotary(s, c.headWidth), windows: make([]int, c.Layers)}
	c.forward = l.forward
	return l
}

func (l *llama) forward(b *builder) Output {
	x, table := b.embed("model.embed_tokens")
	queries, keys := b.rotations(l.frequencies)
	windowed := b.window(slices.Max(l.windows))
	for layer, window := range l.windows {
		name, ranges := fmt.Sprintf("model.layers.%d.", layer), b.Ranges
		if window > 0 {
			ranges = windowed
		}
		b.Layer(func() {
			normed := b.rmsNorm(name+"input_layernorm", x, b.Width)
			q := b.rotate(l.project(b, name+"self_attn.q_", normed, b.heads), queries)
			k := b.rotate(l.project(b, name+"self_attn.k_", normed, b.keyHeads), keys)
			v := b.linear(name+"self_attn.v_proj", normed, b.Width, b.keyHeads*b.headWidth, l.qkvBias)
			mixed := b.attend(q, k, v, ranges, b.usualScale())
			x = b.Add(x, b.linear(name+"self_attn.o_proj", mixed, b.heads*b.headWidth, b.Width, l.outputBias))

			normed = b.rmsNorm(name+"post_attention_layernorm", x, b.Width)
			gate := b.linear(name+"mlp.gate_proj", normed, b.Width, b.innerWidth, l.mlpBias)
			up := b.linear(name+"mlp.up_proj", normed, b.Width, b.innerWidth, l.mlpBias)
			x = b.Add(x, b.linear(name+"mlp.down_proj", b.activate(gate, up), b.innerWidth, b.Width, l.mlpBias))
		})
	}
	return b.languageHead(b.rmsNorm("model.norm", x, b.Width), table)
}

// project returns the queries or the keys, before they are rotated. Their modules' names start with prefix.
func (l *llama) project(b *builder, prefix string, x graph.Value, heads int) graph.Value {
	y := b.linear(prefix+"proj", x, b.Width, heads*b.headWidth, l.qkvBias)
	if !l.normalizesHeads {
		return y
	}
	return b.rmsNorm(prefix+"norm", b.Reshape(y, graph.Shape{b.rows * b.tokens * heads, b.headWidth}), b.headWidth)
}
