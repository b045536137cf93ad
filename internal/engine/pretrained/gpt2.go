package pretrained

import (
	"fmt"

	"github.com/assay/assay/internal/engine/graph"
)

// A gpt2 is the decoder of GPT-2.
type gpt2 struct {
	embeddingDropout, residualDropout float64
	scalesByWidth, scalesByLayer      bool // what attention's scores are divided by
}

func readGPT2(c *Config, s settings) {
	c.architecture, c.prefix = "GPT2LMHeadModel", "transformer."
	c.Vocabulary = s.count("vocab_size", 50257, maxEntries)
	c.Positions = s.count("n_positions", 1024, maxEntries)
	c.Layers = s.count("n_layer", 12, maxLayers)
	c.Width = s.count("n_embd", 768, maxWidth)
	c.innerWidth = s.count("n_inner", 4*c.Width, maxWidth)
	c.heads = s.count("n_head", 12, maxHeads)
	c.splitHeads(s, "n_head")
	c.readActivation(s, "activation_function", "gelu_new")
	c.epsilon = s.positive("layer_norm_epsilon", 1e-5)
	c.tied = get(s, "tie_word_embeddings", true)
	s.ignore("attn_pdrop", "n_ctx", "n_special", "predict_special_tokens", "reorder_and_upcast_attn", "summary_type",
		"summary_use_proj", "summary_activation", "summary_proj_to_labels", "summary_first_dropout")
	c.forward = gpt2{
		embeddingDropout: s.chance("embd_pdrop", 0.1),
		residualDropout:  s.chance("resid_pdrop", 0.1),
		scalesByWidth:    get(s, "scale_attn_weights", true),
		scalesByLayer:    get(s, "scale_attn_by_inverse_layer_idx", false),
	}.forward
}

func (g gpt2) forward(b *builder) Output {
	x, table := b.embed("transformer.wte")
	x = b.dropout(b.Add(x, b.embedPositions("transformer.wpe")), g.embeddingDropout)
	for layer := range b.Layers {
		name, width, scale := fmt.Sprintf("transformer.h.%d.", layer), b.Width, 1.0
		if g.scalesByWidth {
			scale = b.usualScale()
		}
		if g.scalesByLayer {
			scale /= float64(layer + 1)
		}
		b.Layer(func() {
			qkv := b.conv1D(name+"attn.c_attn", b.layerNorm(name+"ln_1", x), width, 3*width)
			part := func(i int) graph.Value { return b.Slice(qkv, 1, i*width, width, 1) }
			mixed := b.attend(part(0), part(1), part(2), b.Ranges, scale)
			x = b.Add(x, b.dropout(b.conv1D(name+"attn.c_proj", mixed, width, width), g.residualDropout))

			inner := b.activate(b.conv1D(name+"mlp.c_fc", b.layerNorm(name+"ln_2", x), width, b.innerWidth), graph.None)
			x = b.Add(x, b.dropout(b.conv1D(name+"mlp.c_proj", inner, b.innerWidth, width), g.residualDropout))
		})
	}
	return b.languageHead(b.layerNorm("transformer.ln_f", x), table)
}

// conv1D adds GPT-2's linear layer, whose weight is stored transposed.
func (b *builder) conv1D(module string, x graph.Value, inputs, outputs int) graph.Value {
	weight := b.parameter(module+".weight", transposedMatrix, inputs, outputs)
	return b.adapted(module, x, b.Gemm(x, weight, b.parameter(module+".bias", bias, outputs), false, false))
}
