// This file has the types with which kernels address memory. Every count and offset is below 2^31.

typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

constexpr u32 warpLanes = 32, wholeWarp = 0xffffffff;

// blockK is the number of terms in one block of a dot product, and in one block of a sum across rows.
constexpr u32 blockK = 256;

// threadNumber returns the thread's index among all the threads of the launch.
INLINE u32 threadNumber() { return blockIdx.x * blockDim.x + threadIdx.x; }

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

// Axes is the description of a kernel that works along the middle axis of a tensor of shape [outer, length, inner].
struct Axes {
  const float *in[2];
  float *out;
  u32 count;  // the number of threads with work to do, or of warps in a kernel that works by warps
  u32 outer, length, inner, picks, unused;
};

// A quad is four neighbouring values on a boundary of 16 bytes, which one instruction moves.
INLINE float4 loadQuad(const float *at) { return *reinterpret_cast<const float4 *>(at); }
INLINE void storeQuad(float *at, float4 quad) { *reinterpret_cast<float4 *>(at) = quad; }

#ifdef __CUDACC__
// sharedQuads returns the block's dynamic shared memory, whose size the launch sets.
INLINE float4 *sharedQuads() {
  extern __shared__ float4 quads[];
  return quads;
}
#endif
