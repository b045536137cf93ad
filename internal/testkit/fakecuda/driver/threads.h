// This header lets an ordinary C++ compiler build the CUDA kernels. It emulates only the features that they use.
//
// Each thread of a block is a fiber. A warp runs all the way to its next barrier before another warp
// starts, and every other block takes its warps and lanes in reverse, so a missing barrier shows.
// Shared memory is NaN as each block begins.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __shared__ static __attribute__((section("block_shared")))
extern char __start_block_shared[], __stop_block_shared[];

using std::max;
using std::min;

// An Entry describes a kernel to the driver, which finds it under the kernel's name.
struct Entry {
  void (*run)(const void *description, unsigned block);
  size_t descriptionBytes;
  unsigned mostThreads;
};

constexpr unsigned firstBound(unsigned threads, unsigned = 0) { return threads; }

#define ENTRY(name, Description, ...)                                                                    \
  extern "C" const Entry name = {                                                                        \
      [](const void *d, unsigned block) { name##Block(*static_cast<const Description *>(d), block); }, \
      sizeof(Description), firstBound(__VA_ARGS__)};

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) int4 {
  int x, y, z, w;
};
static struct {
  unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

static float4 *dynamicShared;
static float4 *sharedQuads() { return dynamicShared; }

template <typename To, typename From> static To sameBits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

static float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static float __int_as_float(int bits) { return sameBits<float>(bits); }
static int __float_as_int(float value) { return sameBits<int>(value); }
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
static void atomicMin(unsigned *at, unsigned value) { *at = min(*at, value); }
static unsigned atomicInc(unsigned *at, unsigned last) { return std::exchange(*at, *at >= last ? 0 : *at + 1); }
static void __threadfence() {}
static void prefetch(const float *at) { *static_cast<const volatile float *>(at); }
static float fromFloat16(unsigned short bits) { return _cvtsh_ss(bits); }
#define __fmaf_rn __builtin_fmaf
#define __fma_rn __builtin_fma
#define __fsqrt_rn __builtin_sqrtf
#define __ffs __builtin_ffs

// switchStacks saves the caller's stack pointer in *save, and continues on the stack resume.
extern "C" void switchStacks(void **save, void *resume);
asm(R"(
  .pushsection .text
  .hidden switchStacks
switchStacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
  .popsection
)");

namespace block {

constexpr unsigned lanes = 32, maxThreads = 1024, stackBytes = (32 << 10) + 64;
enum State { atBarrier, atExchange, ended };

static struct {
  void *stack;
  State state;
} fibers[maxThreads];
alignas(16) static char stacks[maxThreads][stackBytes];
static void *scheduler;
static const Entry *kernel;
static const void *description;
static unsigned firstBlock;
static unsigned offered[lanes], exchanged[lanes];

static void yield(State state) {
  fibers[threadIdx.x].state = state;
  switchStacks(&fibers[threadIdx.x].stack, scheduler);
}

static void enter() {
  kernel->run(description, firstBlock + blockIdx.x);
  yield(ended);
}

// runWarp runs a warp to its next barrier, and reports whether all its lanes took part in every exchange.
static bool runWarp(unsigned first, bool reversed) {
  for (unsigned count = min(lanes, blockDim.x - first);;) {
    unsigned exchanging = 0;
    for (unsigned i = 0; i < count; i++) {
      threadIdx.x = first + (reversed ? count - 1 - i : i);
      if (fibers[threadIdx.x].state != ended) switchStacks(&scheduler, fibers[threadIdx.x].stack);
      exchanging += fibers[threadIdx.x].state == atExchange;
    }
    if (exchanging != lanes) return exchanging == 0;
    memcpy(exchanged, offered, sizeof offered);
  }
}

// run runs the thread block that blockIdx names, and reports whether all its threads met at every barrier.
static bool run(size_t dynamicBytes) {
  memset(__start_block_shared, 0xff, __stop_block_shared - __start_block_shared);
  memset(dynamicShared, 0xff, dynamicBytes);
  for (unsigned i = 0; i < blockDim.x; i++) {
    void **top = reinterpret_cast<void **>(stacks[i] + stackBytes);
    top[-2] = reinterpret_cast<void *>(enter);
    fibers[i] = {top - 8, atBarrier};
  }
  const bool reversed = blockIdx.x % 2 == 0;
  for (unsigned warps = (blockDim.x + lanes - 1) / lanes;;) {
    for (unsigned i = 0; i < warps; i++) {
      if (!runWarp(lanes * (reversed ? warps - 1 - i : i), reversed)) return false;
    }
    unsigned waiting = std::count_if(fibers, fibers + blockDim.x, [](auto &f) { return f.state == atBarrier; });
    if (waiting != blockDim.x) return waiting == 0;
  }
}

static void exchange(unsigned value) {
  offered[threadIdx.x % lanes] = value;
  yield(atExchange);
}

}  // namespace block

static void __syncthreads() { block::yield(block::atBarrier); }

template <typename T> static T __shfl_sync(unsigned, T value, unsigned lane) {
  block::exchange(sameBits<unsigned>(value));
  return sameBits<T>(block::exchanged[lane % block::lanes]);
}

template <typename T> static T __shfl_xor_sync(unsigned lanes, T value, unsigned mask) {
  return __shfl_sync(lanes, value, threadIdx.x ^ mask);
}

static unsigned __ballot_sync(unsigned, bool vote) {
  block::exchange(vote);
  unsigned votes = 0;
  for (unsigned lane = 0; lane < block::lanes; lane++) votes |= block::exchanged[lane] << lane;
  return votes;
}
