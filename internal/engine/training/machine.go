package training

import (
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/cpu"
	"github.com/assay/assay/internal/engine/kernel"
)

// A Machine is the hardware on which tasks are computed. Every Machine gives the same results.
type Machine struct {
	// Engine decodes rows and takes optimizer steps. If Device is nil, Engine also runs the model.
	Engine *kernel.Engine
	Device Device
	// SpareBytes is the memory that a job may take on the CPU to keep its activations instead of recomputing them.
	// If SpareBytes is 0, a task takes only the job's TaskBytes, which the leader counts on when it gives a peer a job.
	SpareBytes int64
}

// A Device is a back end other than the CPU. String returns the name that users see.
type Device interface {
	graph.Backend
	// SelfTest returns an error unless every kernel of the device gives the portable kernels' bits on known cases.
	SelfTest() error
	String() string
}

// CPU returns a Machine that computes everything on the engine e.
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

// Fallback returns a machine for a second opinion, which shares as little code and hardware with m as possible.
func (m Machine) Fallback() Machine {
	if m.Device != nil {
		return CPU(m.Engine)
	}
	return CPU(m.Engine.Fallback())
}
