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

KERNEL(copy, Copy, 256) {
  u32 i = threadNumber(block);
  if (i >= d.count) return;
  int from = 0, to = 0;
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

KERNEL(widenAll, Axes, 256) {
  u32 i = threadNumber(block);
  if (i < d.count) d.out[0][i] = loadValue(d.in[0], i, d.element);
}

struct Clear {
  float *to;
  u32 count, quads;
};

KERNEL(clear, Clear, 256) {
  u32 i = threadNumber(block);
  if (i >= d.count) return;
  if (d.quads) {
    storeQuad(d.to + 4 * i, make_float4(0, 0, 0, 0));
  } else {
    d.to[i] = 0;
  }
}
