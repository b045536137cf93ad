//go:build cuda

// Command assay-cuda is assay with the CUDA back end linked in. It starts only where NVIDIA's driver
// and a GPU are. Given --cuda, assay hands over to it. make cuda builds it.
package main

import (
	"os"

	_ "github.com/assay/assay/cuda" // registers the GPUs
	"github.com/assay/assay/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
