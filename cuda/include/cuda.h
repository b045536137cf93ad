// CUDA 13 gave five calls more arguments than gorgonia.org/cu passes. This header goes first on the
// include path, and gives that package the old forms. Assay makes none of these calls.
#ifndef ASSAY_CUDA_H
#define ASSAY_CUDA_H

#include_next <cuda.h>

#if CUDA_VERSION >= 13000
#undef cuCtxCreate
#undef cuMemAdvise
#undef cuMemPrefetchAsync
#undef cuGraphAddDependencies
#undef cuGraphGetEdges
#define ASSAY_UNSUPPORTED(name, ...) \
  static inline CUresult name(__VA_ARGS__) { return CUDA_ERROR_NOT_SUPPORTED; }
ASSAY_UNSUPPORTED(cuCtxCreate, CUcontext *context, unsigned int flags, CUdevice device)
ASSAY_UNSUPPORTED(cuMemAdvise, CUdeviceptr at, size_t size, CUmem_advise advice, CUdevice device)
ASSAY_UNSUPPORTED(cuMemPrefetchAsync, CUdeviceptr at, size_t size, CUdevice device, CUstream stream)
ASSAY_UNSUPPORTED(cuGraphAddDependencies, CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count)
ASSAY_UNSUPPORTED(cuGraphGetEdges, CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *count)
#endif

#endif
