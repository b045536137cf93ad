//go:build cuda

package cuda

import (
	_ "embed"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/assay/assay/cuda/internal/launch"
	_ "github.com/assay/assay/cuda/internal/probe" // starts the driver first, and explains a failure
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

	mu      sync.Mutex
	module  cu.Module
	kernels map[string]cu.Function // nil once the device is closed
}

func (driver) Open(id int, config gpu.Config) (gpu.Device, error) {
	c, err := findCard(id)
	if err != nil {
		return nil, err
	}
	d := &device{card: c, config: config, kernels: map[string]cu.Function{}}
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
	loadKernels := func() (err error) {
		d.module, err = cu.LoadData(ptx)
		return err
	}
	if err := d.do(loadKernels); err != nil {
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
		d.kernels = nil
		return errors.Join(d.module.Unload(), d.handle.ReleasePrimaryCtx())
	})
}

// explain adds the device's name to a driver error, and classifies the error as gpu.ErrMemory or gpu.ErrDevice.
func (d *device) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, gpu.ErrMemory):
		return fmt.Errorf("%s: %w", d, err)
	case errors.Is(err, cu.OutOfMemory):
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
	if d.kernels == nil {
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

// launch queues a kernel to run after all earlier launches. If the kernel fails, the error may only be reported by
// the next copyOut.
func (d *device) launch(l launch.Launch, descriptions cu.DevicePtr) (err error) {
	kernel, found := d.kernels[l.Kernel]
	if !found {
		kernel, err = d.module.Function(l.Kernel)
		if err != nil {
			return err
		}
		d.kernels[l.Kernel] = kernel
	}
	address := uint64(descriptions) + uint64(l.Description)
	arguments := []unsafe.Pointer{unsafe.Pointer(&address)}
	return kernel.Launch(l.Blocks, 1, 1, l.Threads, 1, 1, l.SharedBytes, cu.Stream{}, arguments)
}

func copyIn(to cu.DevicePtr, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	return cu.MemcpyHtoD(to, unsafe.Pointer(&data[0]), int64(len(data)))
}

// copyOut copies device memory to the host. It first waits for all queued launches, and fails if any of them failed.
func copyOut(data []byte, from cu.DevicePtr) error {
	return cu.MemcpyDtoH(unsafe.Pointer(unsafe.SliceData(data)), from, int64(len(data)))
}
