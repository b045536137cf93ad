// These kernels reduce a tensor along the middle axis that an Axes describes.

constexpr u32 sumBlock = 4096;

// sumAcross sums rows: each thread adds one block of rows for one column. If there are several blocks, the fold
// kernel then adds up their sums.
KERNEL sumAcross(const Axes *__restrict__ d) {
  u32 i = threadNumber(), inner = d->inner;
  if (i >= d->count) return;
  u32 first = i / inner / d->outer * blockK, rows = min(blockK, d->length - first);
  const float *column = d->in[0] + (i / inner % d->outer * d->length + first) * inner + i % inner;
  float sum = 0;
#pragma unroll 8
  for (u32 row = 0; row < rows; row++) sum += column[row * inner];
  d->out[i] = sum;
}

KERNEL maxAcross(const Axes *__restrict__ d) {
  u32 i = threadNumber(), inner = d->inner;
  if (i >= d->count) return;
  const float *column = d->in[0] + i / inner * d->length * inner + i % inner;
  float best = column[0];
  for (u32 row = 1; row < d->length; row++) best = maximum(best, column[row * inner]);
  d->out[i] = best;
}

// warpSum returns the sum of term(0) to term(length - 1), in the order of a sum along memory in docs/arithmetic.md. A
// whole warp must call it. Each thread holds two of the sum's 64 lanes. Every thread gets the same result, because
// addition commutes, so both sides of an exchange compute the same sum.
template <typename F> INLINE float warpSum(u32 length, F term) {
  double total = 0;
  for (u32 first = 0; first < length; first += sumBlock) {
    u32 end = min(first + sumBlock, length);
    float lower = 0, upper = 0;
    for (u32 i = first + threadIdx.x % warpLanes; i < end; i += 2 * warpLanes) {
      lower += term(i);
      if (i + warpLanes < end) upper += term(i + warpLanes);
    }
    float sum = lower + upper;
    for (u32 half = warpLanes / 2; half > 0; half /= 2) sum += __shfl_xor_sync(wholeWarp, sum, half);
    total += (double)sum;
  }
  return (float)total;
}

KERNEL sumAlong(const Axes *__restrict__ d) {
  u32 row = threadNumber() / warpLanes;
  if (row >= d->count) return;
  const float *x = d->in[0] + row * d->length;
  float sum = warpSum(d->length, [=](u32 i) { return x[i]; });
  if (threadIdx.x % warpLanes == 0) d->out[row] = sum;
}

KERNEL logSoftmax(const Axes *__restrict__ d) {
  u32 row = threadNumber() / warpLanes, lane = threadIdx.x % warpLanes, length = d->length;
  if (row >= d->count) return;
  const float *x = d->in[0] + row * length;
  float top = x[0];
  for (u32 i = lane; i < length; i += warpLanes) top = maximum(top, x[i]);
  for (u32 half = warpLanes / 2; half > 0; half /= 2) top = maximum(top, __shfl_xor_sync(wholeWarp, top, half));
  float logSum = logarithm(warpSum(length, [=](u32 i) { return exponential(x[i] - top); }));
  for (u32 i = lane; i < length; i += warpLanes) d->out[row * length + i] = x[i] - top - logSum;
}

KERNEL logSoftmaxGrad(const Axes *__restrict__ d) {
  u32 row = threadNumber() / warpLanes, length = d->length;
  if (row >= d->count) return;
  const float *grad = d->in[0] + row * length, *y = d->in[1] + row * length;
  float total = warpSum(length, [=](u32 i) { return grad[i]; });
  for (u32 i = threadIdx.x % warpLanes; i < length; i += warpLanes) {
    d->out[row * length + i] = __fmaf_rn(exponential(y[i]), -total, grad[i]);
  }
}
