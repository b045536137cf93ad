//go:build cuda

// Package probe starts the CUDA driver, and explains a failure. gorgonia.org/cu would end the program
// with a bare code as it is initialised; this package goes first, because its path sorts first.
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
		_ = os.Setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID") // so that numbers are nvidia-smi's
	}
	switch code := C.cuInit(0); code {
	case C.CUDA_SUCCESS:
		return
	case C.CUDA_ERROR_NO_DEVICE:
		fmt.Fprintln(os.Stderr, "assay: this machine has no CUDA device, or CUDA_VISIBLE_DEVICES hides them all")
	default:
		fmt.Fprintf(os.Stderr, "assay: NVIDIA's driver does not start (CUDA error %d); check that nvidia-smi works\n", code)
	}
	os.Exit(1) // not 2, after which a service is never restarted
}
