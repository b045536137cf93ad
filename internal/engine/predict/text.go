package predict

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/training"
)

// These are the ports of a Text's plans, beside weightsPort and inputsPort.
const (
	positionsPort = inputsPort + 1 + iota
	rangesPort
	chosenPort     // the token whose logits are wanted
	firstCachePort // each layer's keys, and then its values, have a port of their own
)

// promptTokens is the most tokens of a prompt that one run reads.
const promptTokens = 64

// A Text runs a pretrained model on one sequence of tokens at a time. It is not safe for concurrent use, and must be
// closed after use.
type Text struct {
	model   *pretrained.Model
	weights []float32
	base    *graph.Base
	machine training.Machine

	// program reads the number of tokens in size, after a cache that has the room in size.
	program graph.Program
	size    runSize
	widths  []int // how many values a token has in each port of the cache
	result  []float32
}

type runSize struct{ tokens, room int }

// NewText returns a Text for a model with the given trained weights. base may be nil if the model does not read it.
func NewText(m *pretrained.Model, weights []float32, base *graph.Base, machine training.Machine) *Text {
	return &Text{model: m, weights: weights, base: base, machine: machine}
}

// Close frees the Text's device memory.
func (t *Text) Close() {
	if t.program != nil {
		t.program.Close()
		t.program = nil
	}
}

// prepare loads the program for runs of a size. Its outputs are the new entries of each port of the cache, and then the
// logits of the chosen token.
func (t *Text) prepare(size runSize) error {
	if t.program != nil && t.size == size {
		return nil
	}
	t.Close()
	t.size, t.widths = size, nil
	var (
		g       graph.Graph
		outputs []graph.Value
	)
	row := graph.Shape{1, size.tokens}
	call := pretrained.Call{
		Trained: t.model.Declare(&g, weightsPort), IDs: g.Input(inputsPort, row),
		Positions: g.Input(positionsPort, row), Ranges: g.Input(rangesPort, graph.Shape{1, size.tokens, 2}),
	}
	if size.room > 0 {
		call.Remember = func(recent graph.Value) graph.Value {
			if recent == graph.None {
				return recent
			}
			heads := g.Shape(recent)[2:]
			earlier := g.Input(firstCachePort+graph.Port(len(outputs)), append(graph.Shape{1, size.room}, heads...))
			outputs, t.widths = append(outputs, recent), append(t.widths, heads.Size())
			return g.Concat(1, earlier, recent)
		}
	}
	out := t.model.Apply(&g, call)
	out.Hidden = g.Gather(out.Hidden, 0, g.Input(chosenPort, graph.Shape{1}))
	plan, err := g.Plan(append(outputs, out.Logits(&g))...)
	if err != nil {
		return err
	}
	program, err := t.machine.Load(plan.WithBase(t.base))
	if err != nil {
		return err
	}
	t.program, t.result = program, make([]float32, plan.ResultSize)
	if len(t.weights) == 0 && plan.PortSizes[weightsPort] == 0 {
		return nil
	}
	err = program.Set(weightsPort, t.weights)
	if err != nil {
		t.Close()
	}
	return err
}

// A cache holds the keys and the values of the tokens that a model has read.
type cache struct {
	tokens int
	ports  [][]float32
}

// last returns the entries of a port for the last room tokens. Zeros stand for the tokens before the first.
func (c *cache) last(port, width, room int) []float32 {
	if port == len(c.ports) {
		c.ports = append(c.ports, nil)
	}
	if missing := room*width - len(c.ports[port]); missing > 0 {
		c.ports[port] = append(make([]float32, missing), c.ports[port]...)
	}
	return c.ports[port][len(c.ports[port])-room*width:]
}

// read runs the prepared program on the tokens that follow those in the cache, and adds them to it. It returns the
// logits that the model's task needs: an encoder's are at the first token, and any other model's at the last.
func (t *Text) read(ids []int32, c *cache) (logits []float32, err error) {
	tokens, room := t.size.tokens, t.size.room
	inputs, positions, ranges := make([]float32, tokens), make([]float32, tokens), make([]float32, 2*tokens)
	chosen := len(ids) - 1
	for i, id := range ids {
		end := room + i + 1
		if t.model.Config.Encoder {
			end, chosen = len(ids), 0
		}
		inputs[i], positions[i] = float32(id), float32(c.tokens+i)
		ranges[2*i], ranges[2*i+1] = float32(room-c.tokens), float32(end)
	}
	p := t.program
	err = errors.Join(p.Set(inputsPort, inputs), p.Set(positionsPort, positions), p.Set(rangesPort, ranges),
		p.Set(chosenPort, []float32{float32(chosen)}))
	for port, width := range t.widths {
		err = errors.Join(err, p.Set(firstCachePort+graph.Port(port), c.last(port, width, room)))
	}
	if err := errors.Join(err, p.Run(t.result)); err != nil {
		return nil, err
	}
	logits = t.result
	for port, width := range t.widths {
		c.ports[port], logits = append(c.ports[port], logits[:len(ids)*width]...), logits[tokens*width:]
	}
	c.tokens += len(ids)
	if !t.machine.Engine.Finite(logits) {
		return nil, errors.New("the model's output is not finite")
	}
	return slices.Clone(logits), nil
}

// extend reads more tokens of a text, and returns the logits of the token that follows them.
func (t *Text) extend(ids []int32, c *cache) (logits []float32, err error) {
	tokens := min(len(ids), promptTokens)
	for part := range slices.Chunk(ids, tokens) {
		err = t.prepare(runSize{tokens, roomFor(c.tokens)})
		if err == nil {
			logits, err = t.read(part, c)
		}
		if err != nil {
			return nil, err
		}
	}
	return logits, nil
}

// roomFor rounds a number of tokens up, so that few plans serve all lengths.
func roomFor(tokens int) int {
	room := 32
	for room < tokens {
		room *= 2
	}
	return room
}

func (t *Text) checkTokens(ids []int32) error {
	c := t.model.Config
	if len(ids) == 0 || len(ids) > c.Positions {
		return fmt.Errorf("the text has %d tokens, and the model reads 1 to %d", len(ids), c.Positions)
	}
	for _, id := range ids {
		if id < 0 || int(id) >= c.Vocabulary {
			return fmt.Errorf("the token %d is not one of the %d that the model knows", id, c.Vocabulary)
		}
	}
	return nil
}

// Logits returns an encoder's logits for the classes of a text, or any other model's logits for the next token.
func (t *Text) Logits(ids []int32) ([]float32, error) {
	if err := t.checkTokens(ids); err != nil {
		return nil, err
	} else if !t.model.Config.Encoder {
		return t.extend(ids, new(cache))
	}
	if err := t.prepare(runSize{tokens: roomFor(len(ids))}); err != nil {
		return nil, err
	}
	return t.read(ids, new(cache))
}

// Classify returns the probability of each class for a text. The model must be an encoder.
func (t *Text) Classify(ids []int32) (probabilities []float32, err error) {
	if !t.model.Config.Encoder {
		return nil, errors.New("the model generates text, and has no classes")
	}
	logits, err := t.Logits(ids)
	if err != nil {
		return nil, err
	}
	return softmax(t.machine.Engine, logits), nil
}

// Generate continues a prompt, and passes each new token to emit. It stops when emit returns false, after most tokens,
// or when the model has no position left.
func (t *Text) Generate(prompt []int32, most int, s Sampling, emit func(token int32) (more bool)) error {
	if t.model.Config.Encoder {
		return errors.New("the model classifies text, and generates none")
	} else if err := cmp.Or(s.check(), t.checkTokens(prompt)); err != nil {
		return err
	}
	var c cache
	for unread := prompt; most > 0 && c.tokens < t.model.Config.Positions; most-- {
		logits, err := t.extend(unread, &c)
		if err != nil {
			return err
		}
		unread = []int32{int32(s.choose(t.machine.Engine, logits, c.tokens))}
		if !emit(unread[0]) {
			break
		}
	}
	return nil
}
