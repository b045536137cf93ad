package machinecmd

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/assay/assay/internal/sys/usererr"
)

const (
	cudaProgram = "assay-cuda"
	// handedOver is set for assay-cuda, so that a plain assay under that name does not go round for ever.
	handedOver = "ASSAY_HANDED_OVER"
)

// findCUDAProgram looks beside this program, and then on PATH.
func findCUDAProgram() (path string, err error) {
	if self, err := os.Executable(); err == nil {
		if path, err = exec.LookPath(filepath.Join(filepath.Dir(self), cudaProgram)); err == nil {
			return path, nil
		}
	}
	return exec.LookPath(cudaProgram)
}

// handOver replaces this process with assay-cuda, and returns only if it cannot.
func handOver(args []string) error {
	const remedy = "make cuda builds it from Assay's source, on Linux, with a C compiler and the headers of CUDA 12 or 13"
	path, err := findCUDAProgram()
	if err != nil {
		return usererr.Errorf("GPUs take the program %s, beside this one or on PATH; %s", cudaProgram, remedy)
	} else if os.Getenv(handedOver) != "" {
		return usererr.Errorf("%s has no CUDA back end; %s", path, remedy)
	}
	// It cannot even start without a driver and a device. Trying that first gives the error its usual form.
	// Those are no usage errors, since a driver may be ready at the next try.
	if out, err := exec.Command(path, "help").CombinedOutput(); strings.Contains(string(out), "libcuda.so") {
		return fmt.Errorf("this machine has no NVIDIA driver: %s cannot load libcuda.so.1", path)
	} else if why, said := strings.CutPrefix(strings.TrimSpace(string(out)), "assay: "); err != nil && said {
		return errors.New(why)
	} else if err != nil {
		return fmt.Errorf("%s does not start: %w %.500s", path, err, why)
	}
	return syscall.Exec(path, append([]string{path}, args...), append(os.Environ(), handedOver+"=1"))
}
