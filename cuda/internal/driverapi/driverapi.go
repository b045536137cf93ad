//go:build cuda

// Package driverapi wraps the calls of NVIDIA's driver that gorgonia.org/cu lacks: launches whose argument is a struct,
// CUDA graphs, and pinned memory. Every function needs a current context on the calling thread.
package driverapi

/*
#cgo LDFLAGS: -lcuda
#include <cuda.h>
#include <stdlib.h>

typedef struct {
  CUfunction kernel;
  unsigned firstBlock, blocks, threads, sharedBytes;
} Grid;

static CUresult launchKernel(Grid g, void *description, void *stream) {
  void *arguments[] = {description, &g.firstBlock};
  return cuLaunchKernel(g.kernel, g.blocks, 1, 1, g.threads, 1, 1, g.sharedBytes, stream, arguments, NULL);
}

static CUresult addKernelNode(CUgraphNode *node, CUgraph graph, CUgraphNode *after, size_t count, Grid g,
                              void *description) {
  void *arguments[] = {description, &g.firstBlock};
  CUDA_KERNEL_NODE_PARAMS p = {g.kernel, g.blocks, 1, 1, g.threads, 1, 1, g.sharedBytes, arguments};
  return cuGraphAddKernelNode(node, graph, after, count, &p);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/assay/assay/cuda/internal/launch"
)

// ErrOutOfMemory reports that the driver could not allocate memory.
var ErrOutOfMemory = errors.New("the driver is out of memory")

func check(call string, code C.CUresult) error {
	switch code {
	case C.CUDA_SUCCESS:
		return nil
	case C.CUDA_ERROR_OUT_OF_MEMORY:
		return ErrOutOfMemory
	}
	return fmt.Errorf("%s failed with CUDA error %d", call, code)
}

// A Module is a set of kernels that the driver has compiled for a device.
type Module struct {
	handle  C.CUmodule
	kernels map[string]C.CUfunction
}

// LoadModule compiles PTX for the current device.
func LoadModule(ptx string) (Module, error) {
	text := C.CString(ptx)
	defer C.free(unsafe.Pointer(text))
	var handle C.CUmodule
	err := check("loading the kernels", C.cuModuleLoadData(&handle, unsafe.Pointer(text)))
	return Module{handle, map[string]C.CUfunction{}}, err
}

// Unload frees the module.
func (m Module) Unload() error { return check("unloading the kernels", C.cuModuleUnload(m.handle)) }

func (m Module) grid(l launch.Launch) (C.Grid, error) {
	kernel, found := m.kernels[l.Kernel]
	if !found {
		name := C.CString(l.Kernel)
		defer C.free(unsafe.Pointer(name))
		if err := check("finding the kernel "+l.Kernel, C.cuModuleGetFunction(&kernel, m.handle, name)); err != nil {
			return C.Grid{}, err
		}
		m.kernels[l.Kernel] = kernel
	}
	return C.Grid{
		kernel: kernel, firstBlock: C.uint(l.FirstBlock), blocks: C.uint(l.Blocks),
		threads: C.uint(l.Threads), sharedBytes: C.uint(l.SharedBytes),
	}, nil
}

// Launch queues one launch on a stream. If the kernel fails, only a later call reports the error.
func (m Module) Launch(l launch.Launch, stream cu.Stream) error {
	g, err := m.grid(l)
	if err != nil {
		return err
	}
	return check("launching "+l.Kernel,
		C.launchKernel(g, unsafe.Pointer(&l.Description[0]), unsafe.Pointer(stream.C())))
}

// A Graph is a set of launches that the driver has prepared, and can queue all at once. The zero Graph has none.
type Graph struct{ handle C.CUgraphExec }

// NewGraph prepares launches. Those that do not wait for each other may run at the same time.
func (m Module) NewGraph(launches []launch.Launch) (Graph, error) {
	var draft C.CUgraph
	if err := check("creating a graph", C.cuGraphCreate(&draft, 0)); err != nil {
		return Graph{}, err
	}
	defer C.cuGraphDestroy(draft)
	nodes := make([]C.CUgraphNode, len(launches))
	for i, l := range launches {
		g, err := m.grid(l)
		if err != nil {
			return Graph{}, err
		}
		var after []C.CUgraphNode
		for _, earlier := range l.After {
			after = append(after, nodes[earlier])
		}
		code := C.addKernelNode(&nodes[i], draft, unsafe.SliceData(after), C.size_t(len(after)), g,
			unsafe.Pointer(&l.Description[0]))
		if err := check("adding "+l.Kernel+" to a graph", code); err != nil {
			return Graph{}, err
		}
	}
	var ready C.CUgraphExec
	err := check("preparing a graph", C.cuGraphInstantiateWithFlags(&ready, draft, 0))
	return Graph{ready}, err
}

// Launch queues all the graph's launches on a stream.
func (g Graph) Launch(stream cu.Stream) error {
	return check("launching a graph", C.cuGraphLaunch(g.handle, C.CUstream(unsafe.Pointer(stream.C()))))
}

// Destroy frees the graph, once any run of it has ended.
func (g Graph) Destroy() {
	if g.handle != nil {
		C.cuGraphExecDestroy(g.handle) // an error means that the device is broken, and then there is nothing to free
	}
}

// AllocatePinned allocates host memory that the device can read and write directly. cu.MemFreeHost frees it.
func AllocatePinned(size int) ([]byte, error) {
	var at unsafe.Pointer
	if err := check("allocating pinned memory", C.cuMemAllocHost(&at, C.size_t(size))); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(at), size), nil
}
