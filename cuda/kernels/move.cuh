// These kernels copy values from one strided layout to another, widen them, and clear memory. A thread moves one value,
// or one quad.

struct CopyAxis {
  Divisor length;
  int from, to;
};

struct Copy {
  const float *from;
  float *to;
  u32 count, quads, axisCount, unused;
  CopyAxis axes[32];  // the innermost axis comes first
};

INLINE void copyOne(const Copy &d, u32 i) {
  int from = 0, to = 0;
#pragma unroll 1
  for (u32 n = 0; n < d.axisCount; n++) {
    int index = d.axes[n].length.split(i);
    from += index * d.axes[n].from, to += index * d.axes[n].to;
  }
  if (d.quads) {
    storeQuad(d.to + to, loadQuad(d.from + from));
  } else {
    d.to[to] = d.from[from];
  }
}

KERNEL(copy, Copy, 256) {
  if (u32 i = threadNumber(block); i < d.count) copyOne(d, i);
}

KERNEL(widenAll, Axes, 256) {
  u32 i = threadNumber(block);
  if (i < d.count) d.out[0][i] = loadValue(d.in[0], i, d.element);
}

struct Clear {
  float *to;
  u32 count, quads;
};

INLINE void clearOne(const Clear &d, u32 i) {
  if (d.quads) {
    storeQuad(d.to + 4 * i, make_float4(0, 0, 0, 0));
  } else {
    d.to[i] = 0;
  }
}

KERNEL(clear, Clear, 256) {
  if (u32 i = threadNumber(block); i < d.count) clearOne(d, i);
}
