// These kernels reduce a tensor along the middle axis that an Axes describes.

// sumAcross sums rows. A thread adds one block of rows for one column. A thread block takes d.picks consecutive blocks
// of rows for some columns, and adds up their sums. That is either all the blocks of rows or a single one, in which
// case the fold kernel adds up the sums.
KERNEL(sumAcross, Axes, 512) {
  __shared__ float sums[512];
  u32 columns = blockDim.x / d.picks, i = block * columns + threadIdx.x % columns, inner = d.inner;
  float sum = 0;
  if (i < d.count) {
    u32 first = (i / inner / d.outer + threadIdx.x / columns) * blockK;
    const float *column = d.in[0] + (i / inner % d.outer * d.length + first) * inner + i % inner;
    sum = addInOrder(sum, column, inner, min(blockK, d.length - first));
  }
  if (d.picks > 1) {
    sums[threadIdx.x] = sum;
    __syncthreads();  // every block of rows is summed
    for (u32 part = 1; threadIdx.x < columns && part < d.picks; part++) sum += sums[part * columns + threadIdx.x];
  }
  if (i < d.count && threadIdx.x < columns) d.out[0][i] = sum;
}

// maxAcross takes the maximum of sumBlock rows for one column in each thread. Longer columns need a second launch.
KERNEL(maxAcross, Axes, 256) {
  u32 i = threadNumber(block), inner = d.inner;
  if (i >= d.count) return;
  u32 first = i / inner / d.outer * sumBlock, rows = min(sumBlock, d.length - first);
  const float *column = d.in[0] + (i / inner % d.outer * d.length + first) * inner + i % inner;
  float best = column[0];
  for (u32 row = 1; row < rows; row++) best = maximum(best, column[row * inner]);
  d.out[0][i] = best;
}

// blockSum returns the sum of one block of a sum along memory, in the order of docs/arithmetic.md. add(sum, i) must
// return the sum with term i added. A whole warp must call blockSum, and each thread holds two of the sum's 64 lanes.
template <typename F> INLINE float blockSum(u32 first, u32 length, F add) {
  u32 end = min(first + sumBlock, length), i = first + threadIdx.x % warpLanes;
  float lower = 0, upper = 0;
#pragma unroll 4
  for (; i + warpLanes < end; i += 2 * warpLanes) lower = add(lower, i), upper = add(upper, i + warpLanes);
  if (i < end) lower = add(lower, i);
  return warpFold(lower + upper);
}

// sumBlocks sums one block of one row in each warp. If a row has several blocks, totalBlocks then adds up their sums.
template <typename F> INLINE void sumBlocks(const Axes &d, u32 thread, F add) {
  u32 warp = thread / warpLanes, blocks = (d.length + sumBlock - 1) / sumBlock;
  if (warp >= d.count) return;
  const float *x = d.in[0] + warp / blocks * d.length;
  float sum = blockSum(warp % blocks * sumBlock, d.length, [=](float sum, u32 i) { return add(sum, x[i]); });
  if (threadIdx.x % warpLanes == 0) d.out[0][warp] = sum;
}

KERNEL(sumAlong, Axes, 256) {
  sumBlocks(d, threadNumber(block), [](float sum, float x) { return sum + x; });
}

INLINE void sumSquares(const Axes &d, u32 thread) {
  sumBlocks(d, thread, [](float sum, float x) { return __fmaf_rn(x, x, sum); });
}

KERNEL(blockSquares, Axes, 256) { sumSquares(d, threadNumber(block)); }

KERNEL(totalBlocks, Axes, 256) {
  u32 row = threadNumber(block);
  if (row >= d.count) return;
  double total = 0;
#pragma unroll 8
  for (u32 i = 0; i < d.length; i++) total += (double)d.in[0][row * d.length + i];
  d.out[0][row] = (float)total;
}

// ShortRows describes sums along rows that have at most one block of values each, and that may lie transposed.
struct ShortRows {
  const float *in;
  float *out;
  u32 rows, length, rowStride, termStride;
};

// sumShortRow does thread i's share of the sums. A row has shortRowThreads threads, each of which holds every eighth of
// the sum's 64 lanes. A whole warp must call sumShortRow.
INLINE void sumShortRow(const ShortRows &d, u32 i) {
  constexpr u32 sumLanes = 64, each = sumLanes / shortRowThreads;
  const u32 row = i / shortRowThreads, own = i % shortRowThreads;
  const float *x = d.in + min(row, d.rows - 1) * d.rowStride;
  float lanes[each] = {};
#pragma unroll 2
  for (u32 first = own; first < d.length; first += sumLanes) {
#pragma unroll
    for (u32 n = 0; n < each; n++) {
      const u32 term = first + n * shortRowThreads;
      if (term < d.length) lanes[n] += x[term * d.termStride];
    }
  }
#pragma unroll
  for (u32 half = each / 2; half > 0; half /= 2) {
#pragma unroll
    for (u32 n = 0; n < half; n++) lanes[n] += lanes[n + half];
  }
  const float sum = warpFold<shortRowThreads>(lanes[0]);
  if (own == 0 && row < d.rows) d.out[row] = sum;
}

KERNEL(sumShort, ShortRows, 256) { sumShortRow(d, threadNumber(block)); }
