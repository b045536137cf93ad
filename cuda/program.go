//go:build cuda

package cuda

import (
	"fmt"

	"gorgonia.org/cu"

	"github.com/assay/assay/cuda/internal/launch"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/node/gpu"
)

// A program is a plan loaded on a GPU. Its memory, its constants and the descriptions of its launches are on the
// device from the start, so a run consists only of launches and one copy back to the host.
type program struct {
	*device
	plan         *graph.Plan
	launches     []launch.Launch
	spaces       map[graph.Space]uint64
	descriptions cu.DevicePtr
	allocations  []cu.DevicePtr
	set          map[graph.Port]bool
}

// Load implements graph.Backend.
func (d *device) Load(plan *graph.Plan) (graph.Program, error) {
	p := &program{device: d, plan: plan, spaces: map[graph.Space]uint64{}, set: map[graph.Port]bool{}}
	target := launch.Device{Multiprocessors: d.multiprocessors, Spaces: p.spaces}
	draft, err := launch.Compile(plan, target)
	if err != nil {
		return nil, fmt.Errorf("%s cannot run the model: %w", d, err)
	}
	sizes := map[graph.Space]int{
		graph.Arena:      plan.ArenaSize,
		graph.Result:     plan.ResultSize,
		graph.Constants:  len(plan.Constants),
		launch.Workspace: draft.WorkspaceSize,
	}
	for port, size := range plan.PortSizes {
		sizes[graph.Space(port)] = size
	}
	err = d.do(func() error {
		if err := p.reserve(sizes, len(draft.Descriptions)); err != nil {
			return err
		}
		compiled, _ := launch.Compile(plan, target) // this cannot fail, because the draft compiled
		p.launches = compiled.Launches
		if err := copyIn(p.descriptions, compiled.Descriptions); err != nil {
			return err
		}
		return copyIn(cu.DevicePtr(p.spaces[graph.Constants]), codec.Bytes(plan.Constants))
	})
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *program) reserve(sizes map[graph.Space]int, descriptionBytes int) error {
	free, _, err := cu.MemInfo()
	if err != nil {
		return err
	}
	need, why := int64(descriptionBytes), ""
	for _, size := range sizes {
		need += 4 * int64(size)
	}
	// The memory limit is checked against the same reading that pauses the worker. slackBytes allows for the rounding
	// of each allocation.
	const slackBytes = 32 << 20
	if used := p.Read().UsedBytes; p.config.MaxMemoryMiB > 0 && used != nil {
		if allowed := max(int64(p.config.MaxMemoryMiB)<<20-int64(*used)-slackBytes, 0); allowed < free {
			free, why = allowed, " under --cuda.max-memory"
		}
	}
	if need > free {
		return fmt.Errorf("%w: the task takes %d MiB, and %d are free%s",
			gpu.ErrMemory, (need+1<<20-1)>>20, free>>20, why)
	}
	allocate := func(bytes int) (at cu.DevicePtr) {
		if bytes > 0 && err == nil {
			at, err = cu.MemAlloc(int64(bytes))
			if err == nil {
				p.allocations = append(p.allocations, at)
			}
		}
		return at
	}
	for space, size := range sizes {
		p.spaces[space] = uint64(allocate(4 * size))
	}
	p.descriptions = allocate(descriptionBytes)
	return err
}

func (p *program) Set(port graph.Port, data []float32) error {
	if err := p.plan.CheckPort(port, data); err != nil {
		return err
	}
	err := p.do(func() error { return copyIn(cu.DevicePtr(p.spaces[graph.Space(port)]), codec.Bytes(data)) })
	p.set[port] = err == nil
	return err
}

// run queues all the program's launches, and then calls take with the device address of the result. room is the
// number of values that take expects.
func (p *program) run(room int, take func(result cu.DevicePtr) error) error {
	if err := p.plan.CheckRun(room, func(port graph.Port) bool { return p.set[port] }); err != nil {
		return err
	}
	return p.do(func() error {
		for _, l := range p.launches {
			if err := p.launch(l, p.descriptions); err != nil {
				return err
			}
		}
		return take(cu.DevicePtr(p.spaces[graph.Result]))
	})
}

func (p *program) Run(result []float32) error {
	return p.run(len(result), func(from cu.DevicePtr) error { return copyOut(codec.Bytes(result), from) })
}

func (p *program) Advance(ports ...graph.Port) error {
	return p.run(p.plan.Room(ports), func(from cu.DevicePtr) error {
		for _, port := range ports {
			bytes := 4 * p.plan.PortSizes[port]
			if err := cu.MemcpyDtoD(cu.DevicePtr(p.spaces[graph.Space(port)]), from, int64(bytes)); err != nil {
				return err
			}
			from += cu.DevicePtr(bytes)
		}
		return nil
	})
}

func (p *program) Close() {
	_ = p.do(func() error {
		for _, at := range p.allocations {
			_ = cu.MemFree(at) // an error means that the device is broken, and then there is nothing to free
		}
		return nil
	})
	p.allocations, p.launches = nil, nil
}
