// These kernels encode a gradient into the same words as internal/engine/codec does for an update.

// An Encode describes size values of a gradient, of which the first has the index first in the whole gradient.
struct Encode {
  const float *values;
  u32 *words;
  u32 *notFinite;        // set to 1 if a value is an infinity or a NaN
  double factor, limit;  // of a fixed-point format
  u32 key[2], round, slot, purpose;
  u32 first, size, unused;

  // value returns value i, or +0 past the end.
  INLINE float value(u32 i) const {
    const float v = i < size ? values[i] : 0.0f;
    if (!(fabsf(v) < infinity())) *notFinite = 1;
    return v;
  }

  // bits returns the 128 random bits that belong to the eight values from i on.
  INLINE RandomBits bits(u32 i) const { return philox({{(first + i) / 8, round, slot, purpose}}, key); }
};

// roundingOffset returns what is added to value n of eight before it is rounded down, in 65,536ths of a step.
INLINE u32 roundingOffset(const RandomBits &bits, u32 n) { return bits.words[n / 2] >> n % 2 * 16 & 0xffff; }

KERNEL(encodeFixedPoint, Encode, 256) {
  const u32 i = threadNumber(block);
  if (i < d.size) d.words[i] = (int)clamp(rint((double)d.value(i) * d.factor), -d.limit, d.limit);
}

// encodeBfloat16 takes eight values in each thread.
KERNEL(encodeBfloat16, Encode, 256) {
  constexpr u32 sign = 1u << 31, largest = 0x7f7fffff;
  const u32 i = 8 * threadNumber(block);
  const RandomBits random = d.bits(i);
  auto half = [&](u32 n) {
    const u32 bits = __float_as_int(d.value(i + n));
    return ((bits & sign) | min((bits & ~sign) + roundingOffset(random, n), largest)) >> 16;
  };
#pragma unroll
  for (u32 n = 0; n < 8; n += 2) {
    if (i + n < d.size) d.words[(i + n) / 2] = half(n) | half(n + 1) << 16;
  }
}

// encodeInt8 takes eight values in each thread, so a warp takes one block of the encoding.
KERNEL(encodeInt8, Encode, 256) {
  constexpr u32 blockValues = 8 * warpLanes, blockWords = 1 + blockValues / 4, steps = 127;
  const u32 i = 8 * threadNumber(block);
  float values[8], largest = 0;
#pragma unroll
  for (u32 n = 0; n < 8; n++) values[n] = d.value(i + n), largest = maximum(largest, fabsf(values[n]));
  largest = warpMaximum(largest);
  if (i >= d.size) return;
  u32 *words = d.words + i / blockValues * blockWords;
  if (i % blockValues == 0) words[0] = __float_as_int(largest);
  const RandomBits random = d.bits(i);
  const double factor = largest > 0 ? (double)(steps << 16) / largest : 0;
  u32 bytes[2] = {};
#pragma unroll
  for (u32 n = 0; n < 8; n++) {
    const int fine = (int)rint((double)values[n] * factor);
    bytes[n / 4] |= ((fine + roundingOffset(random, n)) >> 16 & 0xff) << n % 4 * 8;
  }
  words[1 + i % blockValues / 4] = bytes[0];
  if (i + 4 < d.size) words[2 + i % blockValues / 4] = bytes[1];
}

// encodeOneBit takes one block of the encoding in each thread block, whose threads take four values each.
KERNEL(encodeOneBit, Encode, oneBitValues / 4) {
  constexpr u32 signWords = oneBitValues / 32;
  __shared__ u32 flips[signWords];
  __shared__ float turned[oneBitValues];
  __shared__ double magnitudes[oneBitValues], sums[2];
  const u32 first = block * oneBitValues, t = threadIdx.x;
  u32 *words = d.words + block * (1 + signWords);
  if (t < signWords / 4) {
    const RandomBits random = d.bits(first + 8 * t);
#pragma unroll
    for (u32 n = 0; n < 4; n++) flips[4 * t + n] = random.words[n];
  }
  __syncthreads();  // the flips are drawn
  for (u32 i = t; i < oneBitValues; i += blockDim.x) {
    const u32 flip = first + i < d.size ? flips[i / 32] >> i % 32 << 31 : 0;
    turned[i] = __int_as_float(__float_as_int(d.value(first + i) * (1.0f / oneBitValues)) ^ flip);
  }
  for (u32 gap = 1; gap < oneBitValues; gap *= 4) {  // each pass does two stages of the Hadamard transform
    __syncthreads();                                 // the last pass is done
    float *x = turned + 4 * (t - t % gap) + t % gap;
    const float ab = x[0] + x[gap], aLessB = x[0] - x[gap];
    const float cd = x[2 * gap] + x[3 * gap], cLessD = x[2 * gap] - x[3 * gap];
    x[0] = ab + cd, x[gap] = aLessB + cLessD, x[2 * gap] = ab - cd, x[3 * gap] = aLessB - cLessD;
  }
  __syncthreads();  // the transform is done
  for (u32 i = t; i < oneBitValues; i += blockDim.x) {
    const u32 minus = __ballot_sync(wholeWarp, __float_as_int(turned[i]) < 0);
    if (i % 32 == 0) words[1 + i / 32] = minus;
    magnitudes[i] = fabsf(turned[i]);
  }
  __syncthreads();  // the magnitudes are written
  // The format fixes the order of these sums. Thread 0 adds the magnitudes, and thread 1 their exact squares.
  if (t < 2) {
    double sum = 0;
#pragma unroll 8
    for (u32 i = 0; i < oneBitValues; i++) sum = __fma_rn(magnitudes[i], t ? magnitudes[i] : 1.0, sum);
    sums[t] = sum;
  }
  __syncthreads();  // both sums are known
  if (t == 0) words[0] = __float_as_int(sums[0] > 0 ? (float)(sums[1] / sums[0]) : 0.0f);
}
