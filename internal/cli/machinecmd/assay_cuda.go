package machinecmd

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/sys/usererr"
)

const (
	// cudaProgram is the name of the build of Assay that has the CUDA back end linked in.
	cudaProgram = "assay-cuda"
	// handedOver is the environment variable that handOver sets for assay-cuda. It stops an endless loop if the program
	// of that name is really a plain assay.
	handedOver = "ASSAY_HANDED_OVER"
)

// findCUDAProgram returns the path of assay-cuda, which it looks for beside this program and then on PATH.
func findCUDAProgram() (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), cudaProgram)); err == nil {
			return path, nil
		}
	}
	return exec.LookPath(cudaProgram)
}

// handOver replaces this process with assay-cuda, which gets the same arguments and must be of the same version. It
// returns only if that fails.
func handOver(args []string) error {
	const remedy = "make cuda builds it from Assay's source, on Linux, " +
		"with a C compiler and the headers of CUDA 12 or 13"
	path, err := findCUDAProgram()
	if err != nil {
		return usererr.Errorf("GPUs take the program %s, beside this one or on PATH; %s", cudaProgram, remedy)
	} else if os.Getenv(handedOver) != "" {
		return usererr.Errorf("%s has no CUDA back end; %s", path, remedy)
	}
	// assay-cuda cannot even start without a driver and a device, so a trial run lets this program report that.
	// Such a failure is not a usage error, since the driver may be ready at the next attempt.
	out, err := exec.Command(path, "version", "--json").CombinedOutput()
	why, fromAssay := strings.CutPrefix(strings.TrimSpace(string(out)), "assay: ")
	switch {
	case strings.Contains(why, "libcuda.so"): // the dynamic loader names the library that it cannot find
		return fmt.Errorf("this machine has no NVIDIA driver: %s cannot load libcuda.so.1", path)
	case err != nil && fromAssay:
		return errors.New(why)
	case err != nil:
		return fmt.Errorf("%s does not start: %w %.500s", path, err, why)
	}
	var other app.Version
	own := app.ThisVersion()
	if json.Unmarshal(out, &other) != nil || other.Version != own.Version || other.Arithmetic != own.Arithmetic ||
		other.Protocol != own.Protocol {
		return usererr.Errorf("%s is version %.100q, and this program is %q; install both from the same release, "+
			"or run make build cuda", path, other.Version, own.Version)
	}
	return syscall.Exec(path, append([]string{path}, args...), append(os.Environ(), handedOver+"=1"))
}
