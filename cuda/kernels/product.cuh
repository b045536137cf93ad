// These kernels compute matrix products. They read their operands through walks, so they also compute convolutions
// without unfolding the images.
//
// A thread block computes one tile of the result, with its sums in registers. The block stages a few steps of k in
// shared memory, and fetches the next steps while it multiplies. It never pads k, because adding +0 could turn -0 into
// +0.

// A Factor is one operand of the product a * b. Its lanes are the rows of a, or the columns of b. Neighbouring threads
// fetch neighbouring values: along the lanes or along k, whichever lie closer in memory. If those values form quads,
// each thread fetches a quad with one instruction. Otherwise each fetches four single values in the other direction.
// Only b may have a 16-bit element type, and it must then form quads.
struct Factor {
  const float *values;
  Walk batch, lanes, depth;
  u32 alongLanes, quads;
  Element element;
};

struct Target {
  float *values;
  const float *bias;  // null if the product has no bias
  Walk batch, rows, cols;
  u32 quads, m, n;
};

// A Product is the description of a product kernel, which computes the terms of k from firstK to endK. That range may
// be divided into splits that run in parallel. Each split then takes one block of k, and writes its own partial result
// for the fold kernel to add up.
struct Product {
  Factor a, b;
  Target c;
  u32 firstK, endK, splitDepth, splitStride;
  u32 resumed;  // whether the result already holds the sum of the terms before firstK
  Divisor tilesAcross, tilesDown, batch;
};

INLINE float4 plus(float4 x, float4 y) { return make_float4(x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w); }

// depthTable is the number of offsets along k that a block keeps: those of the current block of k, and of the next.
constexpr u32 depthTable = 2 * blockK;

// A Stage is the shared memory that holds a few steps of one factor. Each row is padded, so that a store along k
// spreads over the memory banks. The threads fill the stage in passes, each of which covers some of the lanes.
template <int Threads, int Lanes, int Depth, bool MayBeNarrow> struct alignas(16) Stage {
  static constexpr int quadCount = Lanes * Depth / 4, passes = (quadCount + Threads - 1) / Threads;
  static constexpr int passLanes = Lanes / passes, row = Lanes + 4;

  float tiles[2][Depth][row];
  int laneOffsets[Lanes], depthOffsets[depthTable];

  // A Share says where a thread's four values start in the first pass.
  struct Share {
    u32 lane, step;
  };
  struct Fetched {
    float4 quads[passes];
  };

  INLINE static bool idle() { return quadCount < Threads && threadIdx.x >= quadCount; }

  INLINE static Share shareOf(const Factor &f) {
    const u32 t = threadIdx.x;
    if (f.alongLanes) {
      return f.quads ? Share{t % (passLanes / 4) * 4, t / (passLanes / 4)} : Share{t % passLanes, t / passLanes * 4};
    }
    return f.quads ? Share{t / (Depth / 4), t % (Depth / 4) * 4} : Share{t / Depth * 4, t % Depth};
  }

  // fetch loads the thread's share of the steps that start at an index of depthOffsets. A quad of 16-bit numbers is
  // left unconverted in the first half of a float4, so that nothing waits for the load yet.
  INLINE Fetched fetch(const Factor &f, Share own, u32 firstStep) const {
    Fetched fetched = {};
    if (idle()) return fetched;
    const int *byLane = laneOffsets + own.lane, *byStep = depthOffsets + firstStep + own.step;
    if (MayBeNarrow && f.element != float32) {
#pragma unroll
      for (int i = 0; i < passes; i++) {
        const u16 *at = reinterpret_cast<const u16 *>(f.values) + (byLane[i * passLanes] + *byStep);
        float2 pairs = *reinterpret_cast<const float2 *>(at);
        fetched.quads[i].x = pairs.x, fetched.quads[i].y = pairs.y;
      }
    } else if (f.quads) {
#pragma unroll
      for (int i = 0; i < passes; i++) fetched.quads[i] = loadQuad(f.values + (byLane[i * passLanes] + *byStep));
    } else {
#pragma unroll
      for (int i = 0; i < passes; i++) {
        int4 four = *reinterpret_cast<const int4 *>(f.alongLanes ? byStep : byLane + i * passLanes);
        auto at = [&, one = *(f.alongLanes ? byLane + i * passLanes : byStep)](int n) { return f.values[one + n]; };
        fetched.quads[i] = make_float4(at(four.x), at(four.y), at(four.z), at(four.w));
      }
    }
    return fetched;
  }

  INLINE static float4 widened(float4 pairs, Element element) {
    u32 low = __float_as_int(pairs.x), high = __float_as_int(pairs.y);
    return make_float4(widen(low, element), widen(low >> 16, element), widen(high, element),
                       widen(high >> 16, element));
  }

  INLINE void put(const Factor &f, Share own, int turn, Fetched fetched) {
    if (idle()) return;
    if (MayBeNarrow && f.element != float32) {
#pragma unroll
      for (int i = 0; i < passes; i++) {
        float4 &quad = fetched.quads[i];
        quad = f.element == bfloat16 ? widened(quad, bfloat16) : widened(quad, float16);
      }
    }
    float *first = &tiles[turn][own.step][own.lane];
    if (f.alongLanes == f.quads) {
#pragma unroll
      for (int i = 0; i < passes; i++) storeQuad(first + i * passLanes, fetched.quads[i]);
    } else {
#pragma unroll
      for (int i = 0; i < passes; i++) {
        float *to = first + i * passLanes;
        const float4 quad = fetched.quads[i];
        to[0] = quad.x, to[row] = quad.y, to[2 * row] = quad.z, to[3 * row] = quad.w;
      }
    }
  }
};

// A Tile is the shared memory and the code with which one block computes Rows by Cols results. Each thread computes
// RowQuads by ColQuads squares of 4 by 4 results, spaced so that a warp reads shared memory without bank conflicts.
template <int Rows, int Cols, int Depth, int RowQuads, int ColQuads> struct Tile {
  static constexpr int rowGap = Rows / RowQuads, colGap = Cols / ColQuads, across = colGap / 4;
  static constexpr int threads = across * (rowGap / 4);
  // A warp covers 4 rows of 8 threads where it can, which reads fewer values than a flatter shape would.
  static constexpr int warpAcross = across < 8 ? across : 8, warpDown = warpLanes / warpAcross;
  typedef float Sums[4 * RowQuads][4 * ColQuads];
  typedef Stage<threads, Rows, Depth, false> Left;
  typedef Stage<threads, Cols, Depth, true> Right;

  Left a;
  Right b;
  int rowOffsets[Rows], colOffsets[Cols];
  // These values are the same for all threads. Keeping them in shared memory leaves more registers for the sums.
  u32 biasStart, height, width, first, depth;

  // ownRow and ownCol return where the thread's first square starts.
  INLINE static u32 ownRow() {
    return 4 * (threadIdx.x / (warpDown * across) * warpDown + threadIdx.x / warpAcross % warpDown);
  }
  INLINE static u32 ownCol() {
    return 4 * (threadIdx.x % (warpDown * across) / warpLanes * warpAcross + threadIdx.x % warpAcross);
  }

  // tabulate fills a table with the offsets of a walk, starting at position from. Positions from limit on get the
  // offset 0, which is always safe to read; the results computed from them are discarded.
  INLINE static void tabulate(int *table, u32 size, const Walk &walk, u32 from, u32 limit, int origin = 0) {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < size; i += threads) table[i] = origin + (from + i < limit ? walk.at(from + i) : 0);
  }

  template <int Quads> INLINE static void read(float (&values)[4 * Quads], const float *from, int gap) {
#pragma unroll
    for (int i = 0; i < Quads; i++) {
      float4 quad = loadQuad(from + i * gap);
      values[4 * i] = quad.x, values[4 * i + 1] = quad.y, values[4 * i + 2] = quad.z, values[4 * i + 3] = quad.w;
    }
  }

  INLINE void step(Sums &sums, int turn, int k) const {
    float down[4 * RowQuads], along[4 * ColQuads];
    read<RowQuads>(down, &a.tiles[turn][k][ownRow()], rowGap);
    read<ColQuads>(along, &b.tiles[turn][k][ownCol()], colGap);
#pragma unroll
    for (int i = 0; i < 4 * RowQuads; i++) {
#pragma unroll
      for (int j = 0; j < 4 * ColQuads; j++) sums[i][j] = __fmaf_rn(down[i], along[j], sums[i][j]);
    }
  }

  // store writes the sums of one block of k to the result. If resumed is set, it adds them to the sums of the earlier
  // blocks, which are kept in the result because holding both in registers would halve the tile.
  INLINE void store(Sums &sums, const Target &c, bool resumed, bool last) const {
    const u32 rows = height, cols = width;
    const float *bias = last && c.bias ? c.bias + biasStart : nullptr;
#pragma unroll
    for (int j = 0; j < ColQuads; j++) {
      const u32 col = ownCol() + j * colGap;
      if (col >= cols) continue;
      float4 added = {};
      if (bias) {
        auto at = [=](u32 n) { return bias[min(col + n, cols - 1)]; };
        added = make_float4(at(0), at(1), at(2), at(3));
      }
      const int4 offsets = *reinterpret_cast<const int4 *>(colOffsets + col);
#pragma unroll
      for (int i = 0; i < RowQuads; i++) {
        // All four rows of a square are loaded before any is stored, so that the loads overlap.
        const u32 row = ownRow() + i * rowGap;
        float4 square[4];
#pragma unroll
        for (int n = 0; n < 4; n++) {
          const float *own = &sums[4 * i + n][4 * j], *line = c.values + rowOffsets[row + n];
          square[n] = make_float4(own[0], own[1], own[2], own[3]);
          if (!resumed) continue;
          square[n] = plus(c.quads ? loadQuad(line + offsets.x)
                                   : make_float4(line[offsets.x], line[offsets.y], line[offsets.z], line[offsets.w]),
                           square[n]);
        }
#pragma unroll
        for (int n = 0; n < 4; n++) {
          if (row + n >= rows) continue;
          const float4 v = bias ? plus(square[n], added) : square[n];
          float *line = c.values + rowOffsets[row + n];
          if (c.quads) {
            storeQuad(line + offsets.x, v);
            continue;
          }
          line[offsets.x] = v.x;
          if (col + 1 < cols) line[offsets.y] = v.y;
          if (col + 2 < cols) line[offsets.z] = v.z;
          if (col + 3 < cols) line[offsets.w] = v.w;
        }
      }
    }
  }

  // describe fills in the tables and the other facts about the block's tile.
  INLINE void describe(const Product &d, u32 block) {
    const u32 col = d.tilesAcross.split(block) * Cols, row = d.tilesDown.split(block) * Rows;
    const u32 matrix = d.batch.split(block), split = block;
    const u32 from = d.firstK + split * d.splitDepth, limit = min(from + d.splitDepth, d.endK);
    if (threadIdx.x == 0) {
      biasStart = matrix * d.c.n + col, height = d.c.m - row, width = d.c.n - col, first = from;
      depth = limit - from;
    }
    tabulate(a.laneOffsets, Rows, d.a.lanes, row, d.c.m, d.a.batch.at(matrix));
    tabulate(b.laneOffsets, Cols, d.b.lanes, col, d.c.n, d.b.batch.at(matrix));
    tabulate(rowOffsets, Rows, d.c.rows, row, d.c.m, split * d.splitStride + d.c.batch.at(matrix));
    tabulate(colOffsets, Cols, d.c.cols, col, d.c.n);
    const u32 steps = min(limit - from + Depth, depthTable);
    tabulate(a.depthOffsets, steps, d.a.depth, from, limit);
    tabulate(b.depthOffsets, steps, d.b.depth, from, limit);
  }

  INLINE void multiply(const Product &d, u32 block) {
    describe(d, block);
    const typename Left::Share aShare = Left::shareOf(d.a);
    const typename Right::Share bShare = Right::shareOf(d.b);
    __syncthreads();  // the tables are written
    {
      auto firstA = a.fetch(d.a, aShare, 0);
      auto firstB = b.fetch(d.b, bShare, 0);
      a.put(d.a, aShare, 0, firstA), b.put(d.b, bShare, 0, firstB);
    }
    __syncthreads();  // the first steps are staged
    for (u32 done = 0; done < depth;) {
      const u32 stop = min(done + blockK, depth);
      Sums sums = {};
#pragma unroll 1
      for (; done + Depth <= stop; done += Depth) {
        const u32 turn = done / Depth % 2, next = (done + Depth) % depthTable;
        auto nextA = a.fetch(d.a, aShare, next);
        auto nextB = b.fetch(d.b, bShare, next);
#pragma unroll
        for (int k = 0; k < Depth; k++) step(sums, turn, k);
        a.put(d.a, aShare, turn ^ 1, nextA), b.put(d.b, bShare, turn ^ 1, nextB);
        __syncthreads();  // the next steps are staged
      }
#pragma unroll 1
      for (; done < stop; done++) step(sums, done / Depth % 2, done % Depth);
      const u32 start = (done - 1) / blockK * blockK;
      store(sums, d.c, d.resumed || start > 0, done == depth);
      // This block's offsets have all been read, so those of the block after the next can take their place.
      if (start + depthTable < depth) {
        tabulate(a.depthOffsets + start % depthTable, blockK, d.a.depth, first + start + depthTable, first + depth);
        tabulate(b.depthOffsets + start % depthTable, blockK, d.b.depth, first + start + depthTable, first + depth);
      }
    }
  }
};

#define PRODUCT(name, rows, cols, depth, rowQuads, colQuads, resident)        \
  KERNEL(name, Product, rows * cols / (16 * rowQuads * colQuads), resident) { \
    __shared__ Tile<rows, cols, depth, rowQuads, colQuads> tile;              \
    tile.multiply(d, block);                                                  \
  }
EACH_TILE(PRODUCT)
#undef PRODUCT

// Fold is the description of the fold kernel, which adds up, in order, the dense partial sums of blocks that were
// computed in parallel.
struct Fold {
  const float *parts;
  Target c;
  Divisor cols, rows;
  u32 size, partCount, resumed, unused;
};

INLINE void foldValue(const Fold &d, u32 i) {
  u32 matrix = i;
  u32 col = d.cols.split(matrix), row = d.rows.split(matrix);
  float *to = d.c.values + (d.c.batch.at(matrix) + d.c.rows.at(row) + d.c.cols.at(col));
  float sum = addInOrder(d.resumed ? *to : -0.0f, d.parts + i, d.size, d.partCount);  // -0 + x is x, for every x
  *to = d.c.bias ? sum + d.c.bias[matrix * d.c.n + col] : sum;
}

// foldQuad folds the four values from i on. The target must be dense, and its rows must consist of quads.
INLINE void foldQuad(const Fold &d, u32 i) {
  float4 sum = loadQuad(d.parts + i);
  if (d.resumed) sum = plus(loadQuad(d.c.values + i), sum);
#pragma unroll 4
  for (u32 part = 1; part < d.partCount; part++) sum = plus(sum, loadQuad(d.parts + part * d.size + i));
  if (d.c.bias) {
    u32 row = i, col = d.cols.split(row);
    const float *bias = d.c.bias + d.rows.quotient(row) * d.c.n + col;
    sum = plus(sum, make_float4(bias[0], bias[1], bias[2], bias[3]));
  }
  storeQuad(d.c.values + i, sum);
}

KERNEL(fold, Fold, 256) {
  if (u32 i = threadNumber(block); i < d.size) foldValue(d, i);
}
