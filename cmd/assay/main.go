// Command assay trains neural networks on machines that nobody has to trust. Run
// assay demo to see it work, and assay help for the rest.
package main

import (
	"os"

	"github.com/assay/assay/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
