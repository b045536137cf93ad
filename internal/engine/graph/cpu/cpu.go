// Package cpu is the graph.Backend that runs on the kernel package. Its device
// memory is the host's, so ports and results are used where they lie.
package cpu

import (
	"fmt"
	"maps"
	"slices"
	"unsafe"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
)

// Backend runs plans on a kernel.Engine.
type Backend struct{ Engine *kernel.Engine }

// Operators lists the operators that this back end accepts in a plan's steps.
func Operators() []graph.Op { return slices.Collect(maps.Keys(operators)) }

// Load implements graph.Backend.
func (b Backend) Load(plan *graph.Plan) (graph.Program, error) {
	for _, step := range plan.Steps {
		if operators[step.Op] == nil {
			return nil, fmt.Errorf("the CPU back end has no operator %s", step.Op)
		}
	}
	if err := plan.CheckBase(); err != nil {
		return nil, err
	}
	return &program{
		e:     b.Engine,
		plan:  plan,
		ports: make([][]float32, len(plan.PortSizes)),
		taken: map[graph.Port][]float32{},
		arena: kernel.NewValues(plan.ArenaSize),
	}, nil
}

type program struct {
	e             *kernel.Engine
	plan          *graph.Plan
	ports         [][]float32
	arena, result []float32
	turns         [2][]float32 // two buffers that Advance writes in turn; the ports may point into the second
	kept          []float32    // the outputs of the last Start
	taken         map[graph.Port][]float32
}

func (p *program) Set(port graph.Port, data []float32) error {
	if err := p.plan.CheckPort(port, data); err != nil {
		return err
	}
	p.ports[port] = data
	return nil
}

func (p *program) Run(result []float32) error {
	if err := p.plan.CheckRun(len(result), func(port graph.Port) bool { return p.ports[port] != nil }); err != nil {
		return err
	}
	p.result = result
	for i := range p.plan.Steps {
		step := &p.plan.Steps[i]
		operators[step.Op](call{step, p})
	}
	p.result = nil
	return nil
}

func (p *program) Advance(ports ...graph.Port) error {
	if p.turns[0] == nil {
		p.turns[0] = kernel.NewValues(p.plan.Room(ports))
	}
	result := p.turns[0]
	if err := p.Run(result); err != nil {
		return err
	}
	p.turns[0], p.turns[1] = p.turns[1], result
	for _, port := range ports {
		size := p.plan.PortSizes[port]
		p.ports[port], result = result[:size], result[size:]
	}
	return nil
}

func (p *program) Start() error {
	if p.kept == nil {
		p.kept = kernel.NewValues(p.plan.ResultSize)
	}
	return p.Run(p.kept)
}

func (p *program) Read(at graph.Place, part []float32) error {
	if err := p.plan.CheckRange(at, len(part)); err != nil {
		return err
	}
	from := p.kept
	if at.Space != graph.Result {
		from = p.ports[at.Space]
	}
	copy(part, from[at.Offset:])
	return nil
}

func (p *program) Take(port graph.Port, from graph.Program, at graph.Place) error {
	if p.taken[port] == nil {
		p.taken[port] = kernel.NewValues(p.plan.PortSizes[port])
	}
	p.ports[port] = p.taken[port]
	return from.Read(at, p.taken[port])
}

// narrow returns the frozen tensor that holds a place, and reports whether the place is in a tensor of a 16-bit type.
func (p *program) narrow(at graph.Place) (tensor kernel.Narrow, ok bool) {
	element := p.plan.Element(at)
	if element == codec.F32 {
		return tensor, false
	}
	index, _ := at.Space.Frozen()
	return kernel.Narrow{Bits: numbers[uint16](p.plan.Base.Tensors[index]), Bfloat: element == codec.BF16}, true
}

// numbers views little-endian bytes as numbers.
func numbers[T uint16 | float32](data []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(T(0))))
}

func (p *program) space(at graph.Place) []float32 {
	if index, frozen := at.Space.Frozen(); frozen {
		return numbers[float32](p.plan.Base.Tensors[index])
	}
	switch at.Space {
	case graph.Arena:
		return p.arena
	case graph.Result:
		return p.result
	case graph.Constants:
		return p.plan.Constants
	default:
		return p.ports[at.Space]
	}
}

// at returns the program's memory from a place to the end of that place's space.
func (p *program) at(place graph.Place) []float32 { return p.space(place)[place.Offset:] }

func (p *program) Close() { *p = program{e: p.e, plan: p.plan} }
