//go:build cuda

package cuda

import (
	"errors"
	"fmt"

	"gorgonia.org/cu"

	"github.com/assay/assay/cuda/internal/driverapi"
	"github.com/assay/assay/cuda/internal/launch"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
)

// A program is a plan loaded on a GPU. Its memory and its constants are on the device from the start, and its launches
// are prepared as one CUDA graph, so a run is a single call of the driver.
type program struct {
	*device
	plan        *graph.Plan
	prepared    driverapi.Graph
	spaces      map[graph.Space]uint64
	allocations []cu.DevicePtr
	holdsBase   bool
	set         map[graph.Port]bool
	// shortLaunches is set if work is to be cut into the shortest launches, as the checks do.
	shortLaunches bool
}

// Load implements graph.Backend.
func (d *device) Load(plan *graph.Plan) (graph.Program, error) { return d.load(plan, launch.Device{}) }

// load loads a plan with the choices that target makes. It fills in the facts about the device.
func (d *device) load(plan *graph.Plan, target launch.Device) (graph.Program, error) {
	p := &program{device: d, plan: plan, spaces: map[graph.Space]uint64{}, set: map[graph.Port]bool{}}
	target.Multiprocessors, p.shortLaunches = d.multiprocessors, target.LaunchWork == 1
	compiled, err := launch.Compile(plan, target)
	if err := errors.Join(err, plan.CheckBase()); err != nil {
		return nil, fmt.Errorf("%s cannot run the model: %w", d, err)
	}
	err = d.do(func() error {
		if err := p.reserve(compiled); err != nil {
			return err
		}
		launches, pieces := compiled.Bind(p.spaces)
		p.prepared, err = d.module.NewGraph(launches)
		if err != nil {
			return err
		}
		return errors.Join(d.queue.upload(p.address(graph.Place{Space: launch.Pieces}), pieces),
			d.queue.upload(p.address(graph.Place{Space: graph.Constants}), codec.Bytes(plan.Constants)))
	})
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// reserve allocates the program's spaces, and puts its base on the device.
func (p *program) reserve(compiled *launch.Program) error {
	sizes := map[graph.Space]int{
		graph.Arena:     compiled.ArenaSize,
		graph.Result:    p.plan.ResultSize,
		graph.Constants: len(p.plan.Constants),
		launch.Pieces:   compiled.PiecesSize,
	}
	for port, size := range p.plan.PortSizes {
		sizes[graph.Space(port)] = size
	}
	need, hasBase := 0, len(p.plan.Frozen) > 0
	for _, size := range sizes {
		need += 4 * size
	}
	if hasBase {
		need += p.missingBytes(p.plan.Base)
	}
	if err := p.checkRoom(int64(need)); err != nil {
		return err
	}
	for space, size := range sizes {
		if size == 0 {
			continue
		}
		at, err := cu.MemAlloc(4 * int64(roundUp(size, 4))) // a kernel may read the last quad whole
		if err != nil {
			return err
		}
		p.spaces[space], p.allocations = uint64(at), append(p.allocations, at)
	}
	if !hasBase {
		return nil
	}
	held, err := p.holdBase(p.plan.Base)
	if err != nil {
		return err
	}
	p.holdsBase = true
	for i, offset := range held.offsets {
		p.spaces[graph.FrozenSpace(i)] = uint64(held.memory) + uint64(offset)
	}
	return nil
}

func (p *program) address(at graph.Place) cu.DevicePtr {
	return cu.DevicePtr(p.spaces[at.Space] + 4*uint64(at.Offset))
}

func (p *program) port(port graph.Port) cu.DevicePtr {
	return cu.DevicePtr(p.spaces[graph.Space(port)])
}

func (p *program) Set(port graph.Port, data []float32) error {
	if err := p.plan.CheckPort(port, data); err != nil {
		return err
	}
	err := p.do(func() error { return p.queue.upload(p.port(port), codec.Bytes(data)) })
	p.set[port] = err == nil
	return err
}

// Clear implements training.EncodingProgram.
func (p *program) Clear(port graph.Port) error {
	err := p.do(func() error {
		return cu.MemsetD32Async(p.port(port), 0, int64(p.plan.PortSizes[port]), p.queue.stream)
	})
	p.set[port] = err == nil
	return err
}

// start queues a run. room is the number of values that the caller expects the result to have.
func (p *program) start(room int) error {
	if err := p.plan.CheckRun(room, func(port graph.Port) bool { return p.set[port] }); err != nil {
		return err
	}
	return p.do(func() error { return p.prepared.Launch(p.queue.stream) })
}

func (p *program) Start() error { return p.start(p.plan.ResultSize) }

func (p *program) Read(at graph.Place, part []float32) error {
	if err := p.plan.CheckRange(at, len(part)); err != nil {
		return err
	}
	return p.do(func() error { return p.queue.download(codec.Bytes(part), p.address(at)) })
}

func (p *program) Take(port graph.Port, from graph.Program, at graph.Place) error {
	source, size := from.(*program), p.plan.PortSizes[port]
	if err := source.plan.CheckRange(at, size); err != nil || size == 0 {
		return err
	}
	err := p.do(func() error {
		return cu.MemcpyDtoDAsync(p.port(port), source.address(at), 4*int64(size), p.queue.stream)
	})
	p.set[port] = err == nil
	return err
}

func (p *program) Run(result []float32) error {
	if err := p.start(len(result)); err != nil {
		return err
	}
	return p.Read(graph.Place{Space: graph.Result}, result)
}

func (p *program) Advance(ports ...graph.Port) error {
	err, at := p.start(p.plan.Room(ports)), graph.Place{Space: graph.Result}
	for i := 0; i < len(ports) && err == nil; i++ {
		err = p.Take(ports[i], p, at)
		at.Offset += p.plan.PortSizes[ports[i]]
	}
	return err
}

func (p *program) Close() {
	_ = p.do(func() error { // an error means that the device is broken, and then there is nothing to free
		_ = p.queue.finish()
		p.prepared.Destroy()
		for _, at := range p.allocations {
			_ = cu.MemFree(at)
		}
		if p.holdsBase {
			p.releaseBase(p.plan.Base)
		}
		return nil
	})
	p.allocations, p.prepared, p.holdsBase = nil, driverapi.Graph{}, false
}
