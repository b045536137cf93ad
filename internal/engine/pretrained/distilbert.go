package pretrained

import (
	"fmt"

	"github.com/assay/assay/internal/engine/graph"
)

// A distilBERT is the encoder of DistilBERT, with the head that classifies a text.
type distilBERT struct{ dropout, headDropout float64 }

func readDistilBERT(c *Config, s settings) {
	c.architecture, c.prefix = "DistilBertForSequenceClassification", "distilbert."
	c.readEncoder(s)
	c.Layers = s.count("n_layers", 6, maxLayers)
	c.Width = s.count("dim", 768, maxWidth)
	c.innerWidth = s.count("hidden_dim", 3072, maxWidth)
	c.heads = s.count("n_heads", 12, maxHeads)
	c.splitHeads(s, "n_heads")
	c.readActivation(s, "activation", "gelu")
	c.epsilon = 1e-12
	oneOf(s, "sinusoidal_pos_embds", false)
	s.ignore("attention_dropout", "qa_dropout")
	c.forward = distilBERT{s.chance("dropout", 0.1), s.chance("seq_classif_dropout", 0.2)}.forward
}

func (e distilBERT) forward(b *builder) Output {
	x, _ := b.embed("distilbert.embeddings.word_embeddings")
	x = b.Add(x, b.embedPositions("distilbert.embeddings.position_embeddings"))
	x = b.dropout(b.layerNorm("distilbert.embeddings.LayerNorm", x), e.dropout)
	for layer := range b.Layers {
		name := fmt.Sprintf("distilbert.transformer.layer.%d.", layer)
		b.Layer(func() {
			mixed := b.selfAttend(name+"attention.", x, "q_lin", "k_lin", "v_lin")
			mixed = b.linear(name+"attention.out_lin", mixed, b.Width, b.Width, true)
			x = b.layerNorm(name+"sa_layer_norm", b.Add(mixed, x))

			inner := b.activate(b.linear(name+"ffn.lin1", x, b.Width, b.innerWidth, true), graph.None)
			outer := b.dropout(b.linear(name+"ffn.lin2", inner, b.innerWidth, b.Width, true), e.dropout)
			x = b.layerNorm(name+"output_layer_norm", b.Add(outer, x))
		})
	}
	b.role = head
	pooled := b.Relu(b.linear("pre_classifier", x, b.Width, b.Width, true))
	return b.classifier(b.dropout(pooled, e.headDropout))
}
