// Package cuda is the back end for NVIDIA GPUs. With the build tag cuda, importing it registers them with
// package gpu; it needs cgo and links libcuda, so assay itself does not.
//
// The kernels give the bits of the portable loops in internal/engine/kernel. They use nothing of NVIDIA's but
// the driver, since its libraries promise no order of sums.
package cuda
