// This file includes every kernel of the CUDA back end. Each kernel gives the same bits as its portable loop in
// internal/engine/kernel, under the rules of docs/arithmetic.md. Each takes a description of its work, which is a
// struct that cuda/internal/launch writes in the same layout.
//
// The kernels are compiled without contraction, so a multiply and an add are fused only by __fmaf_rn. No kernel may use
// an approximate instruction, a float atomic or a library function.

#include "address.cuh"
#include "functions.cuh"
#include "generated.cuh"

#include "attention.cuh"
#include "fused.cuh"
#include "lookup.cuh"
#include "move.cuh"
#include "pool.cuh"
#include "product.cuh"
#include "proof.cuh"
#include "reduce.cuh"
#include "softmax.cuh"
#include "uniform.cuh"

#include "encode.cuh"
#include "merged.cuh"

CHECK_LAYOUTS
