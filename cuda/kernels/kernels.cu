// Every kernel of the CUDA back end. Each gives the bits of its portable loop in internal/engine/kernel,
// under the rules of docs/arithmetic.md, and takes one argument: the address of its description,
// whose layout cuda/internal/launch mirrors.
//
// They are compiled without contraction, so a multiply and an add are fused only by __fmaf_rn.
// None may use an approximate instruction, a float atomic or a library function.

#include "address.cuh"
#include "functions.cuh"

#include "fused.cuh"
#include "lookup.cuh"
#include "move.cuh"
#include "pool.cuh"
#include "product.cuh"
#include "proof.cuh"
#include "reduce.cuh"
#include "uniform.cuh"
