//go:build cuda

// Package probe starts the CUDA driver, and explains a failure. Without it, gorgonia.org/cu would end the program
// with a bare error code during its own initialisation. This package is initialised first, because its import path
// sorts first.
package probe

/*
#cgo LDFLAGS: -lcuda
#include <cuda.h>
*/
import "C"

import (
	"fmt"
	"os"
)

func init() {
	if os.Getenv("CUDA_DEVICE_ORDER") == "" {
		_ = os.Setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID") // number the cards as nvidia-smi does
	}
	switch code := C.cuInit(0); code {
	case C.CUDA_SUCCESS:
		return
	case C.CUDA_ERROR_NO_DEVICE:
		fmt.Fprintln(os.Stderr, "assay: this machine has no CUDA device, or CUDA_VISIBLE_DEVICES hides them all")
	default:
		fmt.Fprintf(os.Stderr,
			"assay: NVIDIA's driver does not start (CUDA error %d); check that nvidia-smi works\n", code)
	}
	os.Exit(1) // status 2 would tell the service manager never to restart the program
}
