package pretrained

import (
	"maps"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// A Call holds the arguments with which a model is added to a graph. Each row of the batch is a sequence of tokens,
// which may hold several examples.
type Call struct {
	// IDs and Positions have the shape [rows, tokens]. A position counts from the start of the token's example.
	IDs, Positions graph.Value
	// Ranges has the shape [rows, tokens, 2]: the first key that a token attends to, and the key after the last.
	Ranges graph.Value
	// Trained has a graph value for each of Model.Trained.
	Trained []graph.Value
	// Training turns on dropout, which draws random numbers from Seed and the RNG counter.
	Training bool
	Seed     uint64
	Counter  graph.Value
	// Remember, unless nil, is given each layer's keys and then its values, in the shape [rows, tokens, heads, width].
	// It returns them with those of earlier tokens in front.
	Remember func(graph.Value) graph.Value
}

// An Output holds what a model's logits are made of: they are Hidden times the transpose of Head, plus Bias.
type Output struct {
	Hidden graph.Value // one row for each token; an encoder's class is read at the first token of an example
	Head   graph.Value // one row for each token of the vocabulary, or for each class
	Bias   graph.Value // graph.None for a model that generates text
}

// Logits returns the logits of every row of Hidden.
func (o Output) Logits(g *graph.Graph) graph.Value {
	return g.Gemm(o.Hidden, o.Head, o.Bias, false, true)
}

// A builder adds the layers of transformers to a graph. Between layers, activations have one row for each token.
type builder struct {
	*graph.Graph
	*Config
	Call
	classes, rows, tokens int

	// model supplies the parameters. If it is nil, the builder only records them in listed.
	model  *Model
	listed []Parameter
	role   role // the role of the parameters that are declared next
}

func newBuilder(g *graph.Graph, c *Config, classes int, call Call) *builder {
	shape := g.Shape(call.IDs)
	return &builder{Graph: g, Config: c, Call: call, classes: classes, rows: shape[0], tokens: shape[1]}
}

// parameter declares a parameter, and returns its value.
func (b *builder) parameter(name string, k kind, shape ...int) graph.Value {
	if b.model == nil {
		b.listed = append(b.listed, Parameter{Name: name, Shape: shape, kind: k, role: b.role})
		return b.Input(0, shape)
	}
	p := b.model.byName[name]
	if p.trained >= 0 {
		return b.Trained[p.trained]
	}
	return b.FrozenInput(p.stored, p.Element, shape)
}

// lookUp returns the table's row for each token.
func (b *builder) lookUp(table, indices graph.Value) graph.Value {
	return b.Gather(table, 0, b.Reshape(indices, graph.Shape{b.rows * b.tokens}))
}

// embed returns the embeddings of the tokens, and their table. As in PyTorch, the padding token's row gets no gradient.
func (b *builder) embed(module string) (x, table graph.Value) {
	name := module + ".weight"
	table = b.parameter(name, embedding, b.Vocabulary, b.Width)
	x = b.lookUp(table, b.IDs)
	if b.padding >= 0 && b.model != nil && b.model.byName[name].trained >= 0 {
		ids := b.Reshape(b.IDs, graph.Shape{b.rows * b.tokens, 1})
		x = b.Map(graph.Where, b.Map(graph.Equal, ids, b.Constant(float64(b.padding))), b.Detach(x), x)
	}
	return x, table
}

// embedPositions returns the learnt embeddings of the tokens' positions.
func (b *builder) embedPositions(module string) graph.Value {
	return b.lookUp(b.parameter(module+".weight", embedding, b.Config.Positions, b.Width), b.Call.Positions)
}

// languageHead returns the output of a model that generates text. table is the embedding, which the head may be.
func (b *builder) languageHead(x, table graph.Value) Output {
	if !b.tied {
		table = b.parameter("lm_head.weight", embedding, b.Vocabulary, b.Width)
	}
	return Output{Hidden: x, Head: table, Bias: graph.None}
}

// classifier returns the output of an encoder.
func (b *builder) classifier(x graph.Value) Output {
	b.role = head
	return Output{
		Hidden: x,
		Head:   b.parameter("classifier.weight", matrix, b.classes, b.Width),
		Bias:   b.parameter("classifier.bias", bias, b.classes),
	}
}

// linear adds a torch.nn.Linear, with its adapter if it has one.
func (b *builder) linear(module string, x graph.Value, inputs, outputs int, biased bool) graph.Value {
	weight, shift := b.parameter(module+".weight", matrix, outputs, inputs), graph.None
	if biased {
		shift = b.parameter(module+".bias", bias, outputs)
	}
	return b.adapted(module, x, b.Gemm(x, weight, shift, false, true))
}

// adapted adds the module's LoRA branch, if it has one, to y. x and y are the module's input and output.
func (b *builder) adapted(module string, x, y graph.Value) graph.Value {
	if b.model == nil || b.model.byName[module+".weight"].factors < 0 {
		return y
	}
	lora, factors := b.model.Tuning.LoRA, b.Trained[b.model.byName[module+".weight"].factors:]
	narrow := b.Gemm(b.dropout(x, lora.Dropout), factors[0], graph.None, false, true)
	return b.Add(y, b.Gemm(b.Scale(narrow, lora.scale()), factors[1], graph.None, false, true))
}

func (b *builder) dropout(x graph.Value, chance float64) graph.Value {
	if !b.Training || chance == 0 {
		return x
	}
	kept := b.Map(graph.Less, b.Uniform(b.Seed, b.Counter, b.Shape(x)), b.Constant(1-float64(2*chance)))
	return b.Mul(x, b.Scale(kept, 1/(1-chance)))
}

// rmsNorm divides each row of x by its root mean square, and multiplies it by the module's weight.
func (b *builder) rmsNorm(module string, x graph.Value, width int) graph.Value {
	root := b.Map(graph.Sqrt, b.Add(b.Mean(b.Mul(x, x), []int{1}), b.Constant(b.epsilon)))
	inverse, weight := b.Div(b.Constant(1), root), b.parameter(module+".weight", gain, width)
	b.Cheap(func() { x = b.Mul(b.Mul(x, inverse), weight) })
	return x
}

func (b *builder) layerNorm(module string, x graph.Value) graph.Value {
	scaled := b.rmsNorm(module, b.Sub(x, b.Mean(x, []int{1})), b.Width)
	return b.Add(scaled, b.parameter(module+".bias", bias, b.Width))
}

// activations holds the activation functions, under their names in config.json.
var activations = map[string]func(g *graph.Graph, x graph.Value) graph.Value{
	"silu": silu, "swish": silu, "relu": (*graph.Graph).Relu,
	"gelu": gelu, "gelu_new": tanhGELU, "gelu_pytorch_tanh": tanhGELU,
}

// readActivation reads the name of the activation function from a key.
func (c *Config) readActivation(s settings, key, otherwise string) {
	names := slices.Sorted(maps.Keys(activations))
	others := slices.DeleteFunc(names, func(name string) bool { return name == otherwise })
	c.activation = oneOf(s, key, append([]string{otherwise}, others...)...)
}

// activate applies the activation function to x, and multiplies the result by factor unless that is graph.None.
func (b *builder) activate(x, factor graph.Value) graph.Value {
	b.Cheap(func() {
		x = activations[b.activation](b.Graph, x)
		if factor != graph.None {
			x = b.Mul(x, factor)
		}
	})
	return x
}

func silu(g *graph.Graph, x graph.Value) graph.Value { return g.Mul(x, g.Map(graph.Sigmoid, x)) }

func gelu(g *graph.Graph, x graph.Value) graph.Value {
	return gated(g, x, g.Map(graph.Erf, g.Scale(x, 1/math.Sqrt2)))
}

func tanhGELU(g *graph.Graph, x graph.Value) graph.Value {
	const cubic, rootTwoOverPi = 0.044715, math.Sqrt2 / math.SqrtPi
	factor := g.Add(g.Scale(g.Mul(x, x), cubic*rootTwoOverPi), g.Constant(rootTwoOverPi))
	return gated(g, x, g.Map(graph.Tanh, g.Mul(factor, x)))
}

// gated returns x times (1 + curve) / 2.
func gated(g *graph.Graph, x, curve graph.Value) graph.Value {
	return g.Mul(g.Scale(g.Add(curve, g.Constant(1)), 0.5), x)
}

// attend adds attention over the given ranges. Each of q, k and v holds its heads side by side for each token.
func (b *builder) attend(q, k, v, ranges graph.Value, scale float64) graph.Value {
	byHead := func(x graph.Value, heads int) graph.Value {
		return b.Reshape(x, graph.Shape{b.rows, b.tokens, heads, b.headWidth})
	}
	k, v = byHead(k, b.keyHeads), byHead(v, b.keyHeads)
	if b.Remember != nil {
		k = b.Remember(k)
		v = b.Remember(v)
	}
	mixed := b.Attention(byHead(q, b.heads), k, v, ranges, scale, !b.Encoder)
	return b.Reshape(mixed, graph.Shape{b.rows * b.tokens, b.heads * b.headWidth})
}

// usualScale returns the factor on attention's scores that most families use.
func (c *Config) usualScale() float64 { return 1 / math.Sqrt(float64(c.headWidth)) }

// window returns the call's ranges, each cut to its last keys. A size of 0 cuts nothing.
func (b *builder) window(size int) graph.Value {
	if size == 0 {
		return b.Ranges
	}
	first, end := b.Slice(b.Ranges, 2, 0, 1, 1), b.Slice(b.Ranges, 2, 1, 1, 1)
	earliest := b.Sub(end, b.Constant(float64(size)))
	return b.Concat(2, b.Map(graph.Where, b.Map(graph.Less, first, earliest), earliest, first), end)
}
