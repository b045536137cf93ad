package training

import (
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/cpu"
	"github.com/assay/assay/internal/engine/kernel"
)

// A Machine is where tasks are computed. No choice of one changes a result.
type Machine struct {
	// Engine reads rows and takes steps, and without a Device runs the model too.
	Engine *kernel.Engine
	Device Device
}

// A Device is a back end other than the CPU. String names it to its owner.
type Device interface {
	graph.Backend
	String() string
}

// CPU returns the machine that has only an engine.
func CPU(e *kernel.Engine) Machine { return Machine{Engine: e} }

// Load implements graph.Backend.
func (m Machine) Load(plan *graph.Plan) (graph.Program, error) {
	if m.Device != nil {
		return m.Device.Load(plan)
	}
	return cpu.Backend{Engine: m.Engine}.Load(plan)
}

func (m Machine) String() string {
	if m.Device != nil {
		return m.Device.String()
	}
	return "the " + m.Engine.Path() + " kernels"
}

// Fallback returns a machine for a second opinion, which shares as little with m as can be.
func (m Machine) Fallback() Machine {
	if m.Device != nil {
		return CPU(m.Engine)
	}
	return CPU(m.Engine.Fallback())
}
