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
		call:  call{e: b.Engine},
		plan:  plan,
		ports: make([][]float32, len(plan.PortSizes)),
		arena: make([]float32, plan.ArenaSize),
	}, nil
}

type program struct {
	call  call
	plan  *graph.Plan
	ports [][]float32
	arena []float32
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
	c := &p.call
	for i := range p.plan.Steps {
		c.Step, c.in = &p.plan.Steps[i], c.in[:0]
		for _, operand := range c.In {
			c.in = append(c.in, p.locate(operand, result))
		}
		c.out = p.locate(c.Out, result)
		operators[c.Op](c)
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

func (p *program) Close() { p.arena, p.ports, p.call = nil, nil, call{} }
