// This file has the scalar functions, which take exactly the same steps as those in internal/engine/kernel.

INLINE float notANumber() { return __int_as_float(0x7fc00000); }
INLINE float infinity() { return __int_as_float(0x7f800000); }

// clamp limits x to the range from least to most. A NaN passes through unchanged.
template <typename T> INLINE T clamp(T x, T least, T most) { return x < least ? least : x > most ? most : x; }

// maximum returns the greater of a and b. The result is NaN if either is NaN, and +0 counts as greater than -0.
INLINE float maximum(float a, float b) {
  if (a == b) return __int_as_float(__float_as_int(a) & __float_as_int(b));
  return a > b || a != a ? a : b;
}

// warpMaximum returns the maximum of x over each group of Lanes neighbouring threads. A whole warp must call it.
template <u32 Lanes = warpLanes> INLINE float warpMaximum(float x) {
#pragma unroll
  for (u32 half = Lanes / 2; half > 0; half /= 2) x = maximum(x, __shfl_xor_sync(wholeWarp, x, half));
  return x;
}

// warpFold adds up x over each group of Lanes neighbouring threads, by adding the upper half of the lanes to the lower
// half until one is left. Addition commutes, so every thread gets the same result. A whole warp must call it.
template <u32 Lanes = warpLanes> INLINE float warpFold(float x) {
#pragma unroll
  for (u32 half = Lanes / 2; half > 0; half /= 2) x += __shfl_xor_sync(wholeWarp, x, half);
  return x;
}

template <int Batch> INLINE void addInBatches(float &sum, const float *&at, u32 stride, u32 &left) {
#pragma unroll 1
  for (; left >= Batch; left -= Batch) {
    float terms[Batch];
#pragma unroll
    for (int i = 0; i < Batch; i++, at += stride) terms[i] = *at;
#pragma unroll
    for (int i = 0; i < Batch; i++) sum += terms[i];
  }
}

// addInOrder adds count values that lie stride apart to sum, one after another. It loads many before it adds the first,
// since the order leaves only the loads to overlap.
INLINE float addInOrder(float sum, const float *at, u32 stride, u32 count) {
  addInBatches<32>(sum, at, stride, count);
  addInBatches<8>(sum, at, stride, count);
  addInBatches<2>(sum, at, stride, count);
  addInBatches<1>(sum, at, stride, count);
  return sum;
}

// polynomial evaluates a polynomial by Horner's rule with fused multiply-adds. The highest power's coefficient is
// first.
INLINE float polynomial(float, float p) { return p; }
template <typename... Rest> INLINE float polynomial(float x, float p, float next, Rest... rest) {
  return polynomial(x, __fmaf_rn(p, x, next), rest...);
}

constexpr float ln2High = 0x1.62e4p-1f, ln2Low = (float)(0.693147180559945309417 - 0x1.62e4p-1);

INLINE float twoTo(int n) { return __int_as_float((n + 127) << 23); }

INLINE float exponential(float x) {
  constexpr float shift = 0x1.8p23f, log2e = 1.44269504088896340736f;
  if (x != x) return x;
  x = clamp(x, -104.0f, 89.0f);
  float n = __fmaf_rn(x, log2e, shift) - shift;
  float r = __fmaf_rn(n, -ln2Low, __fmaf_rn(n, -ln2High, x));
  float p = polynomial(r, 1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f);
  int half = (int)n >> 1;
  return p * twoTo(half) * twoTo((int)n - half);
}

INLINE float logarithm(float x) {
  constexpr int rootHalfBits = 0x3f3504f3;
  if (x == 0) return -infinity();
  if (x < 0) return notANumber();
  if (!(x < infinity())) return x;
  float n = 0;
  if (x < 0x1p-126f) x *= 0x1p23f, n = -23;
  int exponent = (__float_as_int(x) - rootHalfBits) >> 23;
  n += (float)exponent;
  float f = __int_as_float(__float_as_int(x) - exponent * (1 << 23)) - 1;
  float s = f / (2 + f), z = s * s;
  float p = polynomial(z, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3);
  return __fmaf_rn(n, ln2High, f + __fmaf_rn(s, __fmaf_rn(p, z, -f), n * ln2Low));
}

INLINE float hyperbolicTangent(float x) {
  x = clamp(x, -9.1f, 9.1f);
  float above =
      polynomial(x * x, 3.63829765e-11f, 1.10599608e-07f, 4.2173695e-05f, 0.00442207512f, 0.140963048f, 1.0f);
  float below =
      polynomial(x * x, 2.92976088e-09f, 2.59454441e-06f, 0.000500088383f, 0.0291875359f, 0.474296391f, 1.0f);
  return clamp(x * above / below, -1.0f, 1.0f);
}

INLINE float errorFunction(float x) {
  x = clamp(x, -3.95f, 3.95f);
  float above =
      polynomial(x * x, 2.02591082e-06f, 0.000284687907f, 0.00380816055f, 0.0528754443f, 0.19155027f, 1.12837911f);
  float below = polynomial(x * x, 3.783184e-05f, 0.00117072591f, 0.0150550874f, 0.114559606f, 0.503089666f, 1.0f);
  return clamp(x * above / below, -1.0f, 1.0f);
}

// wave returns cos(x - pi * halfTurns). That is the cosine of x for a halfTurns of 0, and the sine for 0.5.
INLINE float wave(float x, double halfTurns) {
  constexpr double pi = 3.14159265358979323846;
  double turned = (double)x / pi - halfTurns;
  double angle = pi * (0.5 - fabs(turned - 2 * rint(turned * 0.5)));
  double square = angle * angle, sum = 1;
#pragma unroll 1
  for (double k = 22; k > 0; k -= 2) sum = 1 - sum * square / (k * (k + 1));
  return (float)clamp(angle * sum, -1.0, 1.0);
}

// exactRemainder returns C's fmod(a, b). It uses a long division in which every subtraction is exact.
INLINE float exactRemainder(float a, float b) {
  float left = fabsf(a), divisor = fabsf(b);
  if (!(left < infinity()) || !(divisor > 0)) return notANumber();
  float multiple = divisor;
#pragma unroll 1
  while (multiple * 2 <= left) multiple *= 2;
#pragma unroll 1
  for (; multiple >= divisor && left >= divisor; multiple *= 0.5f) {
    if (left >= multiple) left -= multiple;
  }
  return __int_as_float(__float_as_int(left) | (__float_as_int(a) & ~0x7fffffff));
}

INLINE float toFloat16(float x) {
  float magnitude = fabsf(x);
  if (!(magnitude < 65520)) return x * infinity();
  int exponent = (__float_as_int(magnitude) >> 23) - 127;
  float power = twoTo((exponent < -14 ? -14 : exponent) + 13);
  return __int_as_float(__float_as_int((magnitude + power) - power) | (__float_as_int(x) & ~0x7fffffff));
}

INLINE float toBfloat16(float x) {
  if (x != x) return x;
  u32 bits = __float_as_int(x);
  return __int_as_float((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000u);
}
