// These kernels pick values by indices and by labels, both of which are whole numbers held in floats.

// entryOf returns the table entry that an index selects, or -1 if the index is out of range. A negative index counts
// from the end.
INLINE int entryOf(float index, u32 entries) {
  if (index >= 0) return index < 0x1p31f && (u32)index < entries ? (int)index : -1;
  double entry = (double)index + entries;
  return entry >= 0 && entry < entries ? (int)entry : -1;
}

INLINE int classOf(float label, u32 classes) { return label >= 0 ? entryOf(label, classes) : -1; }

KERNEL(gather, Axes, 256) {
  u32 i = threadNumber(block), inner = d.inner;
  if (i >= d.count) return;
  int entry = entryOf(d.in[1][i / inner % d.picks], d.length);
  u32 at = (i / inner / d.picks * d.length + entry) * inner + i % inner;
  d.out[0][i] = entry < 0 ? notANumber() : loadValue(d.in[0], at, d.element);
}

// The gradient of a Gather adds up each entry's picks in order. So that no entry has to scan all the picks, they are
// first sorted in runs of sortRun. A key holds a pick's entry in its upper half, and its position in its lower half.

// sortPicks sorts one run of the picks in each block, with a bitonic network. Keys past the last pick, and those of
// indices out of range, come last.
KERNEL(sortPicks, Axes, sortRun / 2) {
  __shared__ u64 keys[sortRun];
  for (u32 i = threadIdx.x; i < sortRun; i += blockDim.x) {
    u32 pick = block * sortRun + i;
    keys[i] = (u64)(u32)(pick < d.picks ? entryOf(d.in[1][pick], d.length) : -1) << 32 | pick;
  }
  for (u32 sorted = 2; sorted <= sortRun; sorted *= 2) {
    for (u32 gap = sorted / 2; gap > 0; gap /= 2) {
      __syncthreads();  // the last exchanges are done
      u32 low = 2 * threadIdx.x - (threadIdx.x & (gap - 1));
      u64 a = keys[low], b = keys[low + gap];
      if ((a > b) == ((low & sorted) == 0)) keys[low] = b, keys[low + gap] = a;
    }
  }
  __syncthreads();  // the run is sorted
  u64 *out = reinterpret_cast<u64 *>(d.out[0]) + block * sortRun;
  for (u32 i = threadIdx.x; i < sortRun; i += blockDim.x) out[i] = keys[i];
}

// keysBelow returns the number of keys in a sorted run whose entry is below the given one.
INLINE u32 keysBelow(const u64 *run, u32 entry) {
  u32 count = 0;
  for (u32 step = sortRun / 2; step > 0; step /= 2) count += run[count + step - 1] >> 32 < entry ? step : 0;
  return count + (run[count] >> 32 < entry);
}

// gatherGrad sums the gradient of each table entry, given the sorted keys at in[1]. A warp takes 128 columns of one
// entry, and its threads search 32 runs at a time.
KERNEL(gatherGrad, Axes, 256) {
  constexpr u32 each = 4;
  u32 warp = threadNumber(block) / warpLanes, lane = threadIdx.x % warpLanes, inner = d.inner;
  if (warp >= d.count) return;
  u32 strips = (inner + each * warpLanes - 1) / (each * warpLanes), row = warp / strips, entry = row % d.length;
  u32 column = warp % strips * each * warpLanes + lane, runs = (d.picks + sortRun - 1) / sortRun;
  const float *grad = d.in[0] + row / d.length * d.picks * inner;
  const u64 *keys = reinterpret_cast<const u64 *>(d.in[1]);
  float sums[each] = {};
  for (u32 first = 0; first < runs; first += warpLanes) {
    u32 run = min(first + lane, runs - 1) * sortRun;
    u32 from = run + keysBelow(keys + run, entry), to = run + keysBelow(keys + run, entry + 1);
    for (u32 hits = __ballot_sync(wholeWarp, first + lane < runs && from < to); hits; hits &= hits - 1) {
      u32 end = __shfl_sync(wholeWarp, to, __ffs(hits) - 1);
#pragma unroll 4
      for (u32 key = __shfl_sync(wholeWarp, from, __ffs(hits) - 1); key < end; key++) {
        const float *pick = grad + (u32)keys[key] * inner;
#pragma unroll
        for (u32 n = 0; n < each; n++) sums[n] += pick[min(column + n * warpLanes, inner - 1)];
      }
    }
  }
#pragma unroll
  for (u32 n = 0; n < each; n++) {
    if (column + n * warpLanes < inner) d.out[0][row * inner + column + n * warpLanes] = sums[n];
  }
}

KERNEL(labelLoss, Axes, 256) {
  u32 row = threadNumber(block);
  if (row >= d.count) return;
  int label = classOf(d.in[1][row], d.length);
  d.out[0][row] = label < 0 ? 0.0f : -d.in[0][row * d.length + label];
}

KERNEL(labelLossGrad, Axes, 256) {
  u32 i = threadNumber(block), row = i / d.length;
  if (i >= d.count) return;
  d.out[0][i] = classOf(d.in[1][row], d.length) == (int)(i % d.length) ? -d.in[0][row] : 0.0f;
}
