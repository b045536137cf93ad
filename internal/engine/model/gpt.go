package model

import (
	"fmt"
	"math"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/onnx"
)

// GPT is a causal transformer over bytes. It is laid out and initialised as GPT-2 is, but has plain linear layers,
// exact GELU, and an output layer that is not tied to the embedding.
type GPT struct{ Layers, Heads, Width, Context int }

func (g GPT) build(b *builder, outputs int) error {
	if b.Data.Storage != dataset.Text {
		return fmt.Errorf("a GPT takes plain text, and the data is %s of shape %v", b.Data.Storage, b.Data.Shape)
	} else if b.Data.Shape[0] != g.Context {
		return fmt.Errorf("the model takes rows of shape [%d], and the data's have the shape %v; "+
			"give both one context", g.Context, b.Data.Shape)
	}
	b.tokens = true
	const deviation = 0.02
	width, usual, residual := g.Width, normal(deviation), normal(deviation/math.Sqrt(float64(2*g.Layers)))
	x := b.op("Gather", b.parameter("wte.weight", usual, outputs, width), onnx.Input)
	x = b.op("Add", x, b.parameter("wpe.weight", usual, g.Context, width))
	x = b.op("Reshape", x, b.Ints(-1, width)) // a row for each position
	blocked := b.op("Expand", b.Number(math.Inf(-1)), b.Ints(g.Context, g.Context))
	causalMask := b.op("Trilu", blocked, b.Node("Constant", attributes{"value_int", 1}))
	for layer := range g.Layers {
		name := fmt.Sprintf("h.%d.", layer)
		qkv := b.linear(name+"attn.c_attn", b.layerNorm(name+"ln_1", x, width), width, 3*width, usual, zeros)
		attended := g.attend(b, qkv, causalMask)
		x = b.op("Add", x, b.linear(name+"attn.c_proj", attended, width, width, residual, zeros))
		wide := b.linear(name+"mlp.c_fc", b.layerNorm(name+"ln_2", x, width), width, 4*width, usual, zeros)
		x = b.op("Add", x, b.linear(name+"mlp.c_proj", b.op("Gelu", wide), 4*width, width, residual, zeros))
	}
	x = b.layerNorm("ln_f", x, width)
	x = b.Node("Gemm", attributes{"transB", 1}, x, b.parameter("lm_head.weight", usual, outputs, width))
	if g.Context > 1 {
		b.op("Reshape", x, b.Ints(-1, g.Context, outputs))
	}
	return nil
}

// attend adds multi-head causal self-attention. Each row of qkv holds one position's query, key and value, side by
// side.
func (g GPT) attend(b *builder, qkv, causalMask string) string {
	size := g.Width / g.Heads
	swap := func(x string, order ...int) string { return b.Node("Transpose", attributes{"perm", order}, x) }
	byHead := func(part int) string {
		x := b.op("Slice", qkv, b.Ints(part*g.Width), b.Ints((part+1)*g.Width), b.Ints(1))
		return swap(b.op("Reshape", x, b.Ints(-1, g.Context, g.Heads, size)), 0, 2, 1, 3)
	}
	scores := b.op("MatMul", b.op("Mul", byHead(0), b.Number(1/math.Sqrt(float64(size)))), swap(byHead(1), 0, 1, 3, 2))
	mixed := b.op("MatMul", b.op("Softmax", b.op("Add", scores, causalMask)), byHead(2))
	return b.op("Reshape", swap(mixed, 0, 2, 1, 3), b.Ints(-1, g.Width))
}
