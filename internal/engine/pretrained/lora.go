package pretrained

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/random"
)

const (
	// MaxRank is the limit on the rank of an adapter.
	MaxRank = 1 << 10
	// peftPrefix starts the name of every tensor in an adapter's file.
	peftPrefix = "base_model.model."
)

// A LoRA configures an adapter. Each target, a linear layer with the weight W, computes with W + Alpha/Rank · B A.
type LoRA struct {
	Rank  int
	Alpha float64
	// Dropout is the chance with which training drops each input of A.
	Dropout float64
	// Targets names linear layers by their whole paths, or by the ends of their paths. If it is empty, every linear
	// layer but the head is a target.
	Targets []string
}

func (l *LoRA) scale() float64 { return l.Alpha / float64(l.Rank) }

// module returns the path of the module that a parameter belongs to.
func (p *Parameter) module() string { return p.Name[:strings.LastIndex(p.Name, ".")] }

func (p *Parameter) isLinear() bool { return p.kind == matrix || p.kind == transposedMatrix }

func (p *Parameter) isAdaptable() bool { return p.isLinear() && p.role != head }

// isNamed reports whether a target names the parameter's module, by PEFT's rule.
func (p *Parameter) isNamed(target string) bool {
	rest, found := strings.CutSuffix(p.module(), target)
	return found && (rest == "" || strings.HasSuffix(rest, "."))
}

// addAdapter makes the adapter's factors and an encoder's head the trained weights.
func (m *Model) addAdapter() error {
	l := m.Tuning.LoRA
	if err := m.checkLoRA(l); err != nil {
		return err
	}
	for i := range m.Parameters {
		switch p := &m.Parameters[i]; {
		case p.role == head:
			m.train(p, peftPrefix+p.Name)
		case p.isAdaptable() && (len(l.Targets) == 0 || slices.ContainsFunc(l.Targets, p.isNamed)):
			m.addFactors(p, l.Rank)
		}
	}
	return nil
}

func (m *Model) checkLoRA(l *LoRA) error {
	switch {
	case l.Rank < 1 || l.Rank > MaxRank:
		return fmt.Errorf("the adapter's rank is %d, and must be from 1 to %d", l.Rank, MaxRank)
	case !(l.Alpha > 0 && l.Alpha <= 1e9):
		return fmt.Errorf("the adapter's alpha is %g, and must be above 0 and at most 1e9", l.Alpha)
	case !(l.Dropout >= 0 && l.Dropout < 1):
		return fmt.Errorf("the adapter's dropout is %g, and must be at least 0 and below 1", l.Dropout)
	case len(l.Targets) > len(m.Parameters):
		return fmt.Errorf("the adapter has %d targets, which is more than the model has layers", len(l.Targets))
	}
	for _, target := range l.Targets {
		if !slices.ContainsFunc(m.Parameters, func(p Parameter) bool { return p.isAdaptable() && p.isNamed(target) }) {
			return fmt.Errorf("the target %.100q names no linear layer that can take an adapter; the model has %s, "+
				"and all of them are targets by default",
				target, strings.Join(shortNames(m.modules((*Parameter).isAdaptable)), ", "))
		}
	}
	return nil
}

// addFactors gives a linear layer its factors. As in PEFT, A starts as the weight of a torch.nn.Linear and B at zero.
func (m *Model) addFactors(p *Parameter, rank int) {
	outputs, inputs := p.Shape[0], p.Shape[1]
	if p.kind == transposedMatrix {
		outputs, inputs = inputs, outputs
	}
	name := peftPrefix + p.module()
	fill := func(s random.Stream, values []float32) { s.Uniform(values, float32(1/math.Sqrt(float64(inputs)))) }
	p.factors = len(m.Trained)
	m.Trained = append(m.Trained,
		Trained{
			Name: name + ".lora_A.weight", Shape: graph.Shape{rank, inputs}, IsFactor: true, stored: -1, fill: fill,
		},
		Trained{Name: name + ".lora_B.weight", Shape: graph.Shape{outputs, rank}, IsFactor: true, stored: -1})
}

// modules returns the paths of the linear layers whose weights pass a test.
func (m *Model) modules(passes func(*Parameter) bool) (paths []string) {
	for i := range m.Parameters {
		if p := &m.Parameters[i]; p.isLinear() && passes(p) {
			paths = append(paths, p.module())
		}
	}
	return paths
}

// shortNames returns the last parts of the paths, sorted and each once.
func shortNames(paths []string) (names []string) {
	for _, path := range paths {
		names = append(names, path[strings.LastIndex(path, ".")+1:])
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// An Adapter holds the fields of PEFT's adapter_config.json that depend on the model.
type Adapter struct {
	TaskType                     string
	TargetModules, ModulesToSave []string
	FanInFanOut                  bool
}

// Adapter describes the model's adapter to PEFT. It gives the targets by short names where those select the same
// layers.
func (m *Model) Adapter() Adapter {
	a := Adapter{
		TaskType:      "CAUSAL_LM",
		TargetModules: m.modules(func(p *Parameter) bool { return p.factors >= 0 }),
		ModulesToSave: m.modules(func(p *Parameter) bool { return p.role == head }),
		FanInFanOut:   slices.ContainsFunc(m.Parameters, func(p Parameter) bool { return p.kind == transposedMatrix }),
	}
	if m.Config.Encoder {
		a.TaskType = "SEQ_CLS"
	}
	short := shortNames(a.TargetModules)
	selected := m.modules(func(p *Parameter) bool { return slices.ContainsFunc(short, p.isNamed) })
	if slices.Equal(selected, a.TargetModules) {
		a.TargetModules = short
	}
	return a
}
