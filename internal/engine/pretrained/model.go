package pretrained

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/random"
)

// A Tuning says which part of a model is trained.
type Tuning struct {
	// LoRA, unless nil, trains an adapter and an encoder's head. Otherwise every parameter that is not frozen trains.
	LoRA *LoRA
	// Freeze lists parameters or whole modules that keep their values. In a name, * matches any text.
	Freeze []string
	// Classes is the number of classes of an encoder, and 0 for a model that generates text.
	Classes int
}

// A kind says what a parameter is to its layer.
type kind int

const (
	embedding        kind = iota // a table with a row for each token or position
	matrix                       // the weight of a linear layer, as [outputs, inputs]
	transposedMatrix             // the weight of a linear layer, as [inputs, outputs]
	bias
	gain // the weight of a norm
)

// A role says whether a checkpoint must have a parameter.
type role int

const (
	body   role = iota
	pooler      // it starts afresh, as a part of the head, if the checkpoint lacks it
	head        // it starts afresh if the checkpoint lacks it or has it for other classes, and trains beside an adapter
)

// A Parameter is one tensor of the whole model, under the name that transformers gives it.
type Parameter struct {
	Name  string
	Shape graph.Shape
	// Element is the type that the base stores the parameter in, or F32 for a new parameter.
	Element codec.Element

	kind kind
	role role
	// Each of these indices is -1 where it does not apply.
	stored  int // into the base's tensors
	trained int // into Model.Trained
	factors int // into Model.Trained, of the adapter's factor A, which B follows
}

// A Trained is one tensor of the flat vector of trained weights. With LoRA it has the name that PEFT gives it.
type Trained struct {
	Name  string
	Shape graph.Shape
	// IsFactor is true for a factor of LoRA.
	IsFactor bool

	stored int                            // the index of the base's tensor that it starts from, or -1
	fill   func(random.Stream, []float32) // sets its initial values if it is new; nil leaves zeros
}

// A Model is a base together with the part of it that is trained. It holds no tensor's values. It never changes, so
// goroutines may share it.
type Model struct {
	Base       *Manifest
	Config     *Config
	Tuning     Tuning
	Parameters []Parameter
	Trained    []Trained

	byName map[string]*Parameter
}

// New returns the model that tunes a base. It reads no tensor.
func New(base *Manifest, t Tuning) (*Model, error) {
	c, err := ParseConfig([]byte(base.Config))
	switch {
	case err != nil:
		return nil, err
	case c.Encoder && (t.Classes < 2 || t.Classes > dataset.MaxClasses):
		return nil, fmt.Errorf("a %s model classifies text, and needs 2 to %d classes, not %d",
			c.Family, dataset.MaxClasses, t.Classes)
	case !c.Encoder && t.Classes != 0:
		return nil, fmt.Errorf("a %s model generates text, and the data has classes", c.Family)
	case t.LoRA != nil && len(t.Freeze) > 0:
		return nil, errors.New("freeze cannot stand beside lora, which freezes the whole base; choose with targets")
	}
	m := &Model{Base: base, Config: c, Tuning: t, byName: map[string]*Parameter{}}
	m.Parameters, err = c.parameters(t.Classes)
	for i := 0; i < len(m.Parameters) && err == nil; i++ {
		m.byName[m.Parameters[i].Name] = &m.Parameters[i]
		err = m.locate(&m.Parameters[i])
	}
	switch {
	case err != nil:
	case t.LoRA != nil:
		err = m.addAdapter()
	default:
		err = m.trainUnfrozen()
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// locate finds a parameter among the base's tensors.
func (m *Model) locate(p *Parameter) error {
	p.stored, p.trained, p.factors, p.Element = m.Base.find(m.Config.aliases(p.Name)), -1, -1, codec.F32
	switch {
	case p.stored >= 0 && slices.Equal(m.Base.Tensors[p.stored].Shape, p.Shape):
		p.Element = m.Base.Tensors[p.stored].Element
	case p.role == head || p.role == pooler && p.stored < 0:
		p.stored, p.role = -1, head
	case p.stored < 0:
		return fmt.Errorf("the checkpoint has no tensor %q, which config.json calls for", p.Name)
	default:
		return fmt.Errorf("the checkpoint's tensor %q has the shape %v, and config.json calls for %v",
			p.Name, m.Base.Tensors[p.stored].Shape, p.Shape)
	}
	return nil
}

// train adds a parameter to the trained weights, under the given name.
func (m *Model) train(p *Parameter, name string) {
	t := Trained{Name: name, Shape: p.Shape, stored: p.stored}
	if p.kind == matrix {
		t.fill = func(s random.Stream, values []float32) { s.AddNormal(values, float32(m.Config.deviation)) }
	}
	p.trained, m.Trained = len(m.Trained), append(m.Trained, t)
}

func (m *Model) trainUnfrozen() error {
	const maxPatterns = 1 << 10
	if len(m.Tuning.Freeze) > maxPatterns {
		return fmt.Errorf("freeze has %d entries, and the limit is %d", len(m.Tuning.Freeze), maxPatterns)
	}
	frozen := make([]bool, len(m.Parameters))
	for _, pattern := range m.Tuning.Freeze {
		if err := m.freeze(pattern, frozen); err != nil {
			return err
		}
	}
	for i := range m.Parameters {
		if p := &m.Parameters[i]; !frozen[i] {
			m.train(p, p.Name)
		} else if p.stored < 0 {
			return fmt.Errorf("%q cannot be frozen, since the checkpoint has no such tensor of the shape %v",
				p.Name, p.Shape)
		}
	}
	return nil
}

// freeze marks the parameters that a pattern names, with or without the family's prefix.
func (m *Model) freeze(pattern string, frozen []bool) error {
	quoted := strings.ReplaceAll(regexp.QuoteMeta(pattern[:min(len(pattern), maxNameBytes)]), `\*`, `.*`)
	expression, err := regexp.Compile(`^(` + regexp.QuoteMeta(m.Config.prefix) + `)?` + quoted + `($|\.)`)
	found := false
	for i := 0; i < len(frozen) && err == nil; i++ {
		if expression.MatchString(m.Parameters[i].Name) {
			frozen[i], found = true, true
		}
	}
	if !found {
		return fmt.Errorf("%.100q names no tensor; they run from %q to %q",
			pattern, m.Parameters[0].Name, m.Parameters[len(frozen)-1].Name)
	}
	return nil
}

// Architecture returns the name of the class of transformers that loads the model.
func (m *Model) Architecture() string { return m.Config.architecture }

// ReadsBase reports whether running the model needs the base's tensors. It does not if every parameter is trained.
func (m *Model) ReadsBase() bool {
	return slices.ContainsFunc(m.Parameters, func(p Parameter) bool { return p.trained < 0 })
}

// Declare declares each trained tensor as an input of the graph, on the given port.
func (m *Model) Declare(g *graph.Graph, port graph.Port) (trained []graph.Value) {
	for _, t := range m.Trained {
		trained = append(trained, g.Input(port, t.Shape))
	}
	return trained
}

// Apply adds the network to a graph. A plan of that graph needs the base if ReadsBase says so.
func (m *Model) Apply(g *graph.Graph, c Call) Output {
	if g.Err() != nil {
		return Output{graph.None, graph.None, graph.None}
	}
	b := newBuilder(g, m.Config, m.Tuning.Classes, c)
	b.model = m
	return m.Config.forward(b)
}

// Initialize sets the trained tensors, which it receives filled with zeros, to the values that training starts from. It
// fetches only the chunks of those tensors. Each new tensor draws from a stream that is numbered by its position.
func (m *Model) Initialize(parts [][]float32, seed uint64, fetch dataset.Fetch) error {
	for i, t := range m.Trained {
		if t.stored < 0 {
			if t.fill != nil {
				t.fill(random.Stream{Seed: seed, Slot: uint32(i), Purpose: random.InitialWeights}, parts[i])
			}
			continue
		}
		e := m.Base.Tensors[t.stored].Element
		err := m.Base.Tensors[t.stored].eachChunk(fetch, func(offset int, chunk []byte) {
			widen(parts[i][offset/e.Bytes():], e, chunk)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Hash returns the hash of the whole model, given the hash of its trained weights. It covers the base, which tensors
// the weights are, and the adapter's scale.
func (m *Model) Hash(weights blob.Hash) blob.Hash {
	text := slices.Concat([]byte("assay/v1/pretrained\x00"), m.Base.Hash().Bytes(), weights.Bytes())
	for _, t := range m.Trained {
		text = fmt.Appendf(text, "%s %d\n", t.Name, t.Shape.Size())
	}
	if m.Tuning.LoRA != nil {
		text = fmt.Appendf(text, "%x", math.Float32bits(float32(m.Tuning.LoRA.scale())))
	}
	return blob.Sum(text)
}
