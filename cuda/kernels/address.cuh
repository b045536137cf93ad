// This file has the types with which kernels address memory. Every count and offset is below 2^31.

#include <cstddef>

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define INLINE __device__ __forceinline__

#ifdef __CUDACC__
#define ENTRY(name, Description, ...)                                                                                \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const __grid_constant__ Description d, u32 first) { \
    name##Block(d, first + blockIdx.x);                                                                              \
  }

// sharedQuads returns the block's dynamic shared memory, whose size the launch sets.
INLINE float4 *sharedQuads() {
  extern __shared__ float4 quads[];
  return quads;
}

// prefetch starts to bring an address into the cache, and does not wait for it.
INLINE void prefetch(const float *at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

INLINE float fromFloat16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
#endif

// KERNEL starts the definition of a kernel. Its body sees the description as d, and the number of its thread block as
// block. A launch may run any range of the blocks, so that long work can be cut into several launches. The last
// arguments are the most threads in a block and, optionally, the fewest blocks that a multiprocessor must hold.
#define KERNEL(name, Description, ...)                      \
  INLINE void name##Block(const Description &d, u32 block); \
  ENTRY(name, Description, __VA_ARGS__)                     \
  INLINE void name##Block(const Description &d, u32 block)

constexpr u32 warpLanes = 32, wholeWarp = 0xffffffff;

// threadNumber returns the thread's index among the threads of all blocks.
INLINE u32 threadNumber(u32 block) { return block * blockDim.x + threadIdx.x; }

// A Divisor divides by a fixed value, using a multiplication and a shift.
struct Divisor {
  u32 value, magic, shift;

  INLINE u32 quotient(u32 n) const { return (__umulhi(n, magic) + n) >> shift; }
  // split divides n by the value. It returns the remainder, and leaves the quotient in n.
  INLINE u32 split(u32 &n) const {
    u32 whole = n;
    n = quotient(n);
    return whole - n * value;
  }
};

// A Walk maps a position to a memory offset, as three nested loops would. The innermost loop comes first.
struct Walk {
  Divisor lengths[2];
  int strides[3];

  INLINE int at(u32 i) const {
    int inner = lengths[0].split(i), middle = lengths[1].split(i);
    return inner * strides[0] + middle * strides[1] + (int)i * strides[2];
  }
};

// An Element is the type in which a frozen tensor is stored. Every other tensor is float32.
enum Element : u32 { float32, float16, bfloat16 };

// widen converts a 16-bit number to float32, which is exact.
INLINE float widen(u16 bits, Element element) {
  return element == bfloat16 ? __int_as_float((u32)bits << 16) : fromFloat16(bits);
}

// loadValue returns value i of a tensor of any element type.
INLINE float loadValue(const float *values, u32 i, Element element) {
  return element == float32 ? values[i] : widen(reinterpret_cast<const u16 *>(values)[i], element);
}

// Axes is the description of a kernel that works along the middle axis of a tensor of shape [outer, length, inner].
struct Axes {
  const float *in[2];
  float *out[3];
  u32 count;  // the number of threads with work to do, or of warps in a kernel that works by warps
  u32 outer, length, inner, picks;
  Element element;  // the type of the values at in[0]
};

// A quad is four neighbouring values on a boundary of 16 bytes, which one instruction moves.
INLINE float4 loadQuad(const float *at) { return *reinterpret_cast<const float4 *>(at); }
INLINE void storeQuad(float *at, float4 quad) { *reinterpret_cast<float4 *>(at) = quad; }
