// Package cuda is the back end for NVIDIA GPUs. Under the build tag cuda, importing this package registers the GPUs
// with package gpu. The package needs cgo and links libcuda, so only assay-cuda and gpu-check import it.
//
// The kernels give the same bits as the portable loops in internal/engine/kernel. They use only NVIDIA's driver and
// none of its libraries, because those do not promise the order in which they sum.
package cuda
