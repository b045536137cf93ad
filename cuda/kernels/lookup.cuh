// These kernels pick values by indices and by labels, both of which are whole numbers held in floats.

// entryOf returns the table entry that an index selects, or -1 if the index is out of range. A negative index counts
// from the end.
INLINE int entryOf(float index, u32 entries) {
  double entry = index < 0 ? (double)index + entries : (double)index;
  return entry >= 0 && entry < entries ? (int)entry : -1;
}

INLINE int classOf(float label, u32 classes) { return label >= 0 ? entryOf(label, classes) : -1; }

KERNEL gather(const Axes *__restrict__ d) {
  u32 i = threadNumber(), inner = d->inner;
  if (i >= d->count) return;
  int entry = entryOf(d->in[1][i / inner % d->picks], d->length);
  d->out[i] = entry < 0 ? notANumber() : d->in[0][(i / inner / d->picks * d->length + entry) * inner + i % inner];
}

// gatherGrad sums the gradient of each table entry. A warp takes 32 columns of one entry, and scans the indices in
// order, 32 at a time.
KERNEL gatherGrad(const Axes *__restrict__ d) {
  u32 warp = threadNumber() / warpLanes, lane = threadIdx.x % warpLanes, inner = d->inner;
  if (warp >= d->count) return;
  u32 strips = (inner + warpLanes - 1) / warpLanes, row = warp / strips, column = warp % strips * warpLanes + lane;
  const float *grad = d->in[0] + row / d->length * d->picks * inner + min(column, inner - 1);
  float sum = 0;
  for (u32 first = 0; first < d->picks; first += warpLanes) {
    bool picked = first + lane < d->picks && entryOf(d->in[1][first + lane], d->length) == (int)(row % d->length);
    for (u32 hits = __ballot_sync(wholeWarp, picked); hits; hits &= hits - 1) {
      sum += grad[(first + __ffs(hits) - 1) * inner];
    }
  }
  if (column < inner) d->out[row * inner + column] = sum;
}

KERNEL labelLoss(const Axes *__restrict__ d) {
  u32 row = threadNumber();
  if (row >= d->count) return;
  int label = classOf(d->in[1][row], d->length);
  d->out[row] = label < 0 ? 0.0f : -d->in[0][row * d->length + label];
}

KERNEL labelLossGrad(const Axes *__restrict__ d) {
  u32 i = threadNumber(), row = i / d->length;
  if (i >= d->count) return;
  d->out[i] = classOf(d->in[1][row], d->length) == (int)(i % d->length) ? -d->in[0][row] : 0.0f;
}
