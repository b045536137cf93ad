package pretrained

import (
	"fmt"

	"github.com/assay/assay/internal/engine/graph"
)

// A bert is the encoder of BERT, with the head that classifies a text.
type bert struct {
	tokenTypes           int
	dropout, headDropout float64
}

func readBERT(c *Config, s settings) {
	c.architecture, c.prefix = "BertForSequenceClassification", "bert."
	c.readEncoder(s)
	c.Layers = s.count("num_hidden_layers", 12, maxLayers)
	c.Width = s.count("hidden_size", 768, maxWidth)
	c.innerWidth = s.count("intermediate_size", 3072, maxWidth)
	c.heads = s.count("num_attention_heads", 12, maxHeads)
	c.splitHeads(s, "num_attention_heads")
	c.readActivation(s, "hidden_act", "gelu")
	c.epsilon = s.positive("layer_norm_eps", 1e-12)
	oneOf(s, "position_embedding_type", "absolute")
	s.ignore("attention_probs_dropout_prob", "directionality", "pooler_fc_size", "pooler_num_attention_heads",
		"pooler_num_fc_layers", "pooler_size_per_head", "pooler_type")
	dropout := s.chance("hidden_dropout_prob", 0.1)
	c.forward = bert{
		tokenTypes: s.count("type_vocab_size", 2, maxEntries),
		dropout:    dropout, headDropout: s.chance("classifier_dropout", dropout),
	}.forward
}

// readEncoder reads the settings that BERT and DistilBERT share.
func (c *Config) readEncoder(s settings) {
	c.Encoder = true
	c.Vocabulary = s.count("vocab_size", 30522, maxEntries)
	c.Positions = s.count("max_position_embeddings", 512, maxEntries)
	if !s.isNull("pad_token_id") {
		c.padding = get(s, "pad_token_id", 0)
	}
	s.ignore("tie_word_embeddings", "problem_type") // Both describe the head that the checkpoint was trained with.
}

func (e bert) forward(b *builder) Output {
	x, _ := b.embed("bert.embeddings.word_embeddings")
	types := b.parameter("bert.embeddings.token_type_embeddings.weight", embedding, e.tokenTypes, b.Width)
	x = b.Add(b.Add(x, b.Slice(types, 0, 0, 1, 1)), b.embedPositions("bert.embeddings.position_embeddings"))
	x = b.dropout(b.layerNorm("bert.embeddings.LayerNorm", x), e.dropout)
	for layer := range b.Layers {
		name := fmt.Sprintf("bert.encoder.layer.%d.", layer)
		b.Layer(func() {
			mixed := b.selfAttend(name+"attention.self.", x, "query", "key", "value")
			x = e.output(b, name+"attention.output.", x, mixed, b.Width)
			inner := b.activate(b.linear(name+"intermediate.dense", x, b.Width, b.innerWidth, true), graph.None)
			x = e.output(b, name+"output.", x, inner, b.innerWidth)
		})
	}
	b.role = pooler
	pooled := b.Map(graph.Tanh, b.linear("bert.pooler.dense", x, b.Width, b.Width, true))
	return b.classifier(b.dropout(pooled, e.headDropout))
}

// output ends half a layer: it projects y, adds the result to x, and normalizes the sum.
func (e bert) output(b *builder, prefix string, x, y graph.Value, inputs int) graph.Value {
	y = b.dropout(b.linear(prefix+"dense", y, inputs, b.Width, true), e.dropout)
	return b.layerNorm(prefix+"LayerNorm", b.Add(y, x))
}

// selfAttend adds an encoder's attention, given the names of its three projections.
func (b *builder) selfAttend(prefix string, x graph.Value, query, key, value string) graph.Value {
	project := func(name string) graph.Value { return b.linear(prefix+name, x, b.Width, b.Width, true) }
	return b.attend(project(query), project(key), project(value), b.Ranges, b.usualScale())
}
