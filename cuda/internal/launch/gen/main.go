// Command gen writes the header through which the CUDA kernels share definitions with package launch.
package main

import (
	"log"
	"os"

	"github.com/assay/assay/cuda/internal/launch"
)

func main() {
	if err := os.WriteFile(os.Args[1], []byte(launch.Header()), 0o644); err != nil {
		log.Fatal(err)
	}
}
