// These kernels pool images that are stored with their channels last. Each thread computes one value of the result.

// A Slide describes the pooling window along one axis of the image.
struct Slide {
  Divisor in, out, stride;
  int kernel, dilation, pad;

  // input returns the input position that a tap of an output reads, or -1 if the tap falls on padding.
  INLINE int input(int output, int tap) const {
    int at = output * (int)stride.value + tap * dilation - pad;
    return at >= 0 && at < (int)in.value ? at : -1;
  }
  // output returns the output position that reads an input through the given tap, or -1 if there is none.
  INLINE int output(int input, int tap) const {
    int start = input + pad - tap * dilation;
    u32 steps = start;
    return start >= 0 && stride.split(steps) == 0 && steps < out.value ? (int)steps : -1;
  }
};

struct Pool {
  const float *x, *y, *dy;
  float *out;
  u32 count, largest;  // largest is 1 for max-pooling, and 0 for sum-pooling
  Divisor channels;
  Slide down, across;
  u32 unused;

  // eachTap calls visit with the position in the plane of each input that an output reads, in the order of the taps.
  // It stops when visit returns true.
  template <typename F> INLINE void eachTap(int row, int col, F visit) const {
    for (int ky = 0; ky < down.kernel; ky++) {
      int inRow = down.input(row, ky);
      for (int kx = 0; inRow >= 0 && kx < across.kernel; kx++) {
        int inCol = across.input(col, kx);
        if (inCol >= 0 && visit(inRow * across.in.value + inCol)) return;
      }
    }
  }
};

KERNEL(pool, Pool, 256) {
  u32 i = threadNumber(block), image = i;
  if (i >= d.count) return;
  u32 channel = d.channels.split(image), col = d.across.out.split(image), row = d.down.out.split(image);
  const float *x = d.x + image * d.down.in.value * d.across.in.value * d.channels.value + channel;
  float result = d.largest ? -infinity() : 0.0f;
  d.eachTap(row, col, [&](u32 place) {
    float v = x[place * d.channels.value];
    result = d.largest ? maximum(result, v) : result + v;
    return false;
  });
  d.out[i] = result;
}

// poolGrad sums the gradient of each input. It visits the outputs that read the input by ascending row, which means
// by descending row of taps, and within a row by ascending column of taps.
KERNEL(poolGrad, Pool, 256) {
  u32 i = threadNumber(block), image = i, channels = d.channels.value;
  if (i >= d.count) return;
  u32 channel = d.channels.split(image), inCol = d.across.in.split(image), inRow = d.down.in.split(image);
  u32 own = inRow * d.across.in.value + inCol;
  float sum = 0;
  for (int ky = d.down.kernel - 1; ky >= 0; ky--) {
    int row = d.down.output(inRow, ky);
    for (int kx = 0; row >= 0 && kx < d.across.kernel; kx++) {
      int col = d.across.output(inCol, kx);
      if (col < 0) continue;
      u32 output = ((image * d.down.out.value + row) * d.across.out.value + col) * channels + channel;
      bool takes = !d.largest || d.x[i] == d.y[output];
      if (takes && d.largest) {
        d.eachTap(row, col, [&](u32 place) {
          takes = place == own;
          return d.x[i + (place - own) * channels] == d.x[i];
        });
      }
      if (takes) sum += d.dy[output];
    }
  }
  d.out[i] = sum;
}
