// Package cpu is the graph.Backend that runs on the kernel package. Its device
// memory is the host's, so ports and results are used where they lie.
package cpu

import (
	"fmt"

	"github.com/assay/assay/internal/graph"
	"github.com/assay/assay/internal/kernel"
)

// Backend runs plans on an engine.
type Backend struct{ Engine *kernel.Engine }

// Load implements graph.Backend.
func (b Backend) Load(plan *graph.Plan) (graph.Program, error) {
	for _, step := range plan.Steps {
		if operators[step.Op] == nil {
			return nil, fmt.Errorf("the CPU back end has no operator %s", step.Op)
		}
	}
	return &program{
		engine: b.Engine,
		plan:   plan,
		ports:  make([][]float32, len(plan.PortSizes)),
		arena:  make([]float32, plan.ArenaSize),
	}, nil
}

type program struct {
	engine *kernel.Engine
	plan   *graph.Plan
	ports  [][]float32
	arena  []float32
}

func (p *program) Set(port graph.Port, data []float32) error {
	if want := p.plan.PortSizes[port]; len(data) != want {
		return fmt.Errorf("port %d takes %d values, not %d", port, want, len(data))
	}
	p.ports[port] = data
	return nil
}

func (p *program) Run(result []float32) error {
	if len(result) != p.plan.ResultSize {
		return fmt.Errorf("the result has %d values, not %d", p.plan.ResultSize, len(result))
	}
	for port, data := range p.ports {
		if len(data) != p.plan.PortSizes[port] {
			return fmt.Errorf("port %d was never set", port)
		}
	}
	var in [][]float32
	for i := range p.plan.Steps {
		step := &p.plan.Steps[i]
		in = in[:0]
		for _, operand := range step.In {
			in = append(in, p.locate(operand, result))
		}
		operators[step.Op](p.engine, step, p.locate(step.Out, result), in)
	}
	return nil
}

func (p *program) locate(o graph.Operand, result []float32) []float32 {
	space := result
	if o.Space == graph.Arena {
		space = p.arena
	} else if o.Space != graph.Result {
		space = p.ports[o.Space]
	}
	return space[o.Offset:][:o.Shape.Size()]
}

func (p *program) Close() { p.arena, p.ports = nil, nil }
