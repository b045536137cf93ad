// These kernels work on the softmax of each row of a matrix, whose shape is [outer, length] in an Axes.

// warpSum returns the sum along memory of term(0) to term(length - 1). A whole warp must call it.
template <typename F> INLINE float warpSum(u32 length, F term) {
  auto add = [=](float sum, u32 i) { return sum + term(i); };
  if (length <= sumBlock) return blockSum(0, length, add);  // many cards are slow in float64
  double total = 0;
  for (u32 first = 0; first < length; first += sumBlock) total += (double)blockSum(first, length, add);
  return (float)total;
}

KERNEL(logSoftmax, Axes, 256) {
  u32 row = threadNumber(block) / warpLanes, lane = threadIdx.x % warpLanes, length = d.length;
  if (row >= d.count) return;
  const float *x = d.in[0] + row * length;
  float top = -infinity();
  for (u32 i = lane; i < length; i += warpLanes) top = maximum(top, x[i]);
  top = warpMaximum(top);
  float logSum = logarithm(warpSum(length, [=](u32 i) { return exponential(x[i] - top); }));
  for (u32 i = lane; i < length; i += warpLanes) d.out[0][row * length + i] = x[i] - top - logSum;
}

KERNEL(logSoftmaxGrad, Axes, 256) {
  u32 row = threadNumber(block) / warpLanes, length = d.length;
  if (row >= d.count) return;
  const float *grad = d.in[0] + row * length, *y = d.in[1] + row * length;
  float total = warpSum(length, [=](u32 i) { return grad[i]; });
  for (u32 i = threadIdx.x % warpLanes; i < length; i += warpLanes) {
    d.out[0][row * length + i] = __fmaf_rn(exponential(y[i]), -total, grad[i]);
  }
}

// softmaxLoss takes one row in each thread block, since a vocabulary is long and a chunk has few rows. Its outputs are
// the gradient, the losses and the hits.
KERNEL(softmaxLoss, Axes, 1024) {
  __shared__ float byWarp[warpLanes];
  const u32 length = d.length, warp = threadIdx.x / warpLanes, warps = blockDim.x / warpLanes;
  const float *__restrict__ x = d.in[0] + block * length;
  float *__restrict__ grad = d.out[0] + block * length;
  const int label = classOf(d.in[1][block], length);
  if (label < 0) {
    for (u32 i = threadIdx.x; i < length; i += blockDim.x) grad[i] = 0;
    if (threadIdx.x == 0) d.out[1][block] = d.out[2][block] = 0;
    return;
  }
  float top = -infinity();
#pragma unroll 8
  for (u32 i = threadIdx.x; i < length; i += blockDim.x) top = maximum(top, x[i]);
  byWarp[warp] = warpMaximum(top);
  __syncthreads();  // every warp has its maximum
  for (u32 w = 0; w < warps; w++) top = maximum(top, byWarp[w]);
#pragma unroll 4
  for (u32 i = threadIdx.x; i < length; i += blockDim.x) grad[i] = exponential(x[i] - top);
  double total = 0;
  for (u32 first = 0; first < length; first += warps * sumBlock) {
    __syncthreads();  // the powers are written, and byWarp is free
    byWarp[warp] = blockSum(first + warp * sumBlock, length, [=](float sum, u32 i) { return sum + grad[i]; });
    __syncthreads();  // every warp has summed its block
    for (u32 w = 0; w < warps && first + w * sumBlock < length; w++) total += (double)byWarp[w];
  }
  const float sum = (float)total, factor = 1 / sum;
#pragma unroll 8
  for (u32 i = threadIdx.x; i < length; i += blockDim.x) grad[i] = grad[i] * factor - (i == (u32)label ? 1.0f : 0.0f);
  if (threadIdx.x == 0) {
    float shortfall = x[label] - top;
    d.out[1][block] = logarithm(sum) - shortfall, d.out[2][block] = shortfall == 0 && sum >= 1 ? 1.0f : 0.0f;
  }
}
