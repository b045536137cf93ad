// Finding values. Every count and offset is below 2^31.

typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

constexpr u32 warpLanes = 32, wholeWarp = 0xffffffff;

// The length of one chain in a dot product, and of one block of a sum across rows.
constexpr u32 blockK = 256;

// The thread's number within the launch.
INLINE u32 threadNumber() { return blockIdx.x * blockDim.x + threadIdx.x; }

// A Divisor divides by a multiplication and a shift.
struct Divisor {
  u32 value, magic, shift;

  INLINE u32 quotient(u32 n) const { return (__umulhi(n, magic) + n) >> shift; }
  // Returns the remainder, and leaves the quotient in n.
  INLINE u32 split(u32 &n) const {
    u32 whole = n;
    n = quotient(n);
    return whole - n * value;
  }
};

// A Walk is three nested loops through memory, the innermost first.
struct Walk {
  Divisor lengths[2];
  int strides[3];

  INLINE int at(u32 i) const {
    int inner = lengths[0].split(i), middle = lengths[1].split(i);
    return inner * strides[0] + middle * strides[1] + (int)i * strides[2];
  }
};

// Axes describes work along the middle axis of a tensor that is outer by length by inner.
struct Axes {
  const float *in[2];
  float *out;
  u32 count;  // of threads, or of warps where a kernel works in those
  u32 outer, length, inner, picks, unused;
};

// A quad is four neighbouring values on a boundary of 16 bytes, which one instruction moves.
INLINE float4 loadQuad(const float *at) { return *reinterpret_cast<const float4 *>(at); }
INLINE void storeQuad(float *at, float4 quad) { *reinterpret_cast<float4 *>(at) = quad; }

#ifdef __CUDACC__
// The shared memory whose size the launch gives.
INLINE float4 *sharedQuads() {
  extern __shared__ float4 quads[];
  return quads;
}
#endif
