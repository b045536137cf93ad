//go:build cuda

package cuda

import (
	_ "embed"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"gorgonia.org/cu"

	"github.com/assay/assay/cuda/internal/driverapi"
	_ "github.com/assay/assay/cuda/internal/probe" // starts the driver first, and explains a failure
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/node/gpu"
)

//go:embed kernels.ptx
var ptx string

// leastCapability and leastDriver are the oldest card and driver that can load the PTX: compute capability 7.5, and
// CUDA 12.0.
const leastCapability, leastDriver = 75, 12000

type driver struct{}

func init() { gpu.Register(driver{}) }

func (driver) List() (readings []gpu.Reading, err error) {
	count, err := cu.NumDevices()
	for id := 0; id < count && err == nil; id++ {
		var c card
		c, err = findCard(id)
		readings = append(readings, c.Read())
	}
	return readings, err
}

// A device is an open GPU: a card with a CUDA context in which the kernels are loaded.
type device struct {
	card
	config          gpu.Config
	multiprocessors int
	context         cu.CUContext

	mu     sync.Mutex
	closed bool
	module driverapi.Module
	queue  *queue
	bases  map[blob.Hash]*base
}

func (driver) Open(id int, config gpu.Config) (gpu.Device, error) {
	c, err := findCard(id)
	if err != nil {
		return nil, err
	}
	d := &device{card: c, config: config, bases: map[blob.Hash]*base{}}
	major, majorErr := c.handle.Attribute(cu.ComputeCapabilityMajor)
	minor, minorErr := c.handle.Attribute(cu.ComputeCapabilityMinor)
	d.multiprocessors, err = c.handle.Attribute(cu.MultiprocessorCount)
	err = errors.Join(majorErr, minorErr, err)
	switch {
	case err != nil:
		return nil, d.explain(err)
	case 10*major+minor < leastCapability:
		return nil, fmt.Errorf("%s has compute capability %d.%d, and the kernels need 7.5", d, major, minor)
	case cu.Version() < leastDriver:
		return nil, fmt.Errorf("NVIDIA's driver is for CUDA %d, and the kernels need one for 12 or later",
			cu.Version()/1000)
	}
	d.context, err = c.handle.RetainPrimaryCtx()
	if err != nil {
		return nil, d.explain(err)
	}
	prepare := func() (err error) {
		d.module, err = driverapi.LoadModule(ptx)
		if err == nil {
			d.queue, err = newQueue()
		}
		return err
	}
	if err := d.do(prepare); err != nil {
		_ = c.handle.ReleasePrimaryCtx()
		return nil, err
	}
	return d, nil
}

func (d *device) String() string { return fmt.Sprintf("GPU %d (%s)", d.id, d.model) }

// Close unloads the kernels and releases the CUDA context. A kernel cannot be interrupted, so a device that is still
// computing stays open until the process ends.
func (d *device) Close() {
	if !d.mu.TryLock() {
		return
	}
	d.mu.Unlock()
	_ = d.do(func() error { // an error means that the device is broken, and then there is nothing to release
		d.closed = true
		return errors.Join(d.queue.close(), d.module.Unload(), d.handle.ReleasePrimaryCtx())
	})
}

// explain adds the device's name to a driver error, and classifies the error as gpu.ErrMemory or gpu.ErrDevice.
func (d *device) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, gpu.ErrMemory):
		return fmt.Errorf("%s: %w", d, err)
	case errors.Is(err, cu.OutOfMemory), errors.Is(err, driverapi.ErrOutOfMemory):
		return fmt.Errorf("%s: %w", d, gpu.ErrMemory)
	default:
		return fmt.Errorf("%s: %w: %w", d, gpu.ErrDevice, err)
	}
}

// do runs calls with the device locked and its CUDA context current. It pins the goroutine to its thread meanwhile,
// because the driver keeps the current context for each thread.
func (d *device) do(calls func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return d.explain(errors.New("the device has been closed"))
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cu.SetCurrentContext(d.context)
	if err == nil {
		err = calls()
	}
	return d.explain(err)
}
