// These kernels compute matrix products. They read their operands through walks, so they also compute convolutions
// without unfolding the images.
//
// A block of 256 threads computes one tile of the result, with its sums in registers. The block stages a few steps of k
// in shared memory, and fetches the next steps while it multiplies. It never pads k with zeros, because adding a zero
// could turn -0 into +0.

constexpr int productThreads = 256;

// A Factor is one operand of the product a * b. Its lanes are the rows of a, or the columns of b. A thread fetches
// four values at a time, along the lanes or along k, whichever lie closer in memory. If the four form a quad, one
// instruction fetches them.
struct Factor {
  const float *values;
  Walk batch, lanes, depth;
  u32 alongLanes, quads, unused;
};

struct Target {
  float *values;
  const float *bias;  // null if the product has no bias
  Walk batch, rows, cols;
  u32 quads, m, n;
};

// A Product is the description of a product kernel. The range of k may be divided into splits that run in parallel.
// Each split then takes one block of k, and writes its own partial result for the fold kernel to add up.
struct Product {
  Factor a, b;
  Target c;
  u32 k, firstK, splitDepth, splitStride, batch, tilesDown, tilesAcross, unused;
};

// A Stage is the shared memory that holds a few steps of one factor. Each row is padded, so that a store along k
// spreads over the memory banks.
template <int Lanes, int Depth> struct alignas(16) Stage {
  static constexpr int quadCount = Lanes * Depth / 4, each = (quadCount + productThreads - 1) / productThreads;
  struct Fetched {
    float4 quads[each];
  };

  float tiles[2][Depth][Lanes + 4];
  int laneOffsets[Lanes], depthOffsets[blockK];

  // eachQuad calls visit for each quad that this thread stages, with the lane and the step of k where the quad
  // starts.
  template <typename F> INLINE static void eachQuad(bool alongLanes, F visit) {
#pragma unroll
    for (int i = 0; i < each; i++) {
      u32 q = i * productThreads + threadIdx.x;
      if (quadCount % productThreads != 0 && q >= quadCount) return;
      visit(i, alongLanes ? q % (Lanes / 4) * 4 : q / (Depth / 4), alongLanes ? q / (Lanes / 4) : q % (Depth / 4) * 4);
    }
  }

  INLINE Fetched fetch(const float *values, bool alongLanes, bool quads, u32 firstStep) const {
    Fetched f;
    eachQuad(alongLanes, [&](int i, u32 lane, u32 step) {
      const int *byLane = laneOffsets + lane, *byStep = depthOffsets + firstStep + step;
      if (quads) {
        f.quads[i] = loadQuad(values + (*byLane + *byStep));
      } else {
        int4 four = *reinterpret_cast<const int4 *>(alongLanes ? byLane : byStep);
        int at = *(alongLanes ? byStep : byLane);
        f.quads[i] = make_float4(values[at + four.x], values[at + four.y], values[at + four.z], values[at + four.w]);
      }
    });
    return f;
  }

  INLINE void put(int turn, bool alongLanes, const Fetched &f) {
    eachQuad(alongLanes, [&](int i, u32 lane, u32 step) {
      float *to = &tiles[turn][step][lane];
      if (alongLanes) {
        storeQuad(to, f.quads[i]);
      } else {
        constexpr int row = Lanes + 4;
        to[0] = f.quads[i].x, to[row] = f.quads[i].y, to[2 * row] = f.quads[i].z, to[3 * row] = f.quads[i].w;
      }
    });
  }
};

// tabulate fills a table with the offsets of a walk, starting at position first. Positions from end on get the offset
// 0, which is always safe to read; the results computed from them are discarded.
INLINE void tabulate(int *table, u32 size, const Walk &walk, u32 first, u32 end, int origin = 0) {
  if (threadIdx.x < size) table[threadIdx.x] = origin + (first + threadIdx.x < end ? walk.at(first + threadIdx.x) : 0);
}

// A Tile is the shared memory and the code with which one block computes Rows by Cols results. Each thread computes
// RowQuads by ColQuads squares of 4 by 4 results, spaced so that a warp reads shared memory without bank conflicts.
template <int Rows, int Cols, int Depth, int RowQuads, int ColQuads> struct Tile {
  static constexpr int rowGap = Rows / RowQuads, colGap = Cols / ColQuads, across = colGap / 4;
  static_assert(across * (rowGap / 4) == productThreads && blockK == productThreads, "every thread has one share");
  typedef float Sums[4 * RowQuads][4 * ColQuads];

  Stage<Rows, Depth> a;
  Stage<Cols, Depth> b;
  int rowOffsets[Rows], colOffsets[Cols];
  // These values are the same for all threads. Keeping them in shared memory leaves more registers for the sums.
  u32 biasStart, height, width, first, end;

  // ownRow and ownCol return where the thread's first square starts. A warp covers 4 rows of 8 threads, which reads
  // fewer values than a flatter shape would.
  INLINE static u32 ownRow() { return 4 * (threadIdx.x / (4 * across) * 4 + threadIdx.x / 8 % 4); }
  INLINE static u32 ownCol() { return 4 * (threadIdx.x % (4 * across) / warpLanes * 8 + threadIdx.x % 8); }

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

  // chains runs the fused multiply-add chains of one block of k, whose offsets must already be in the tables.
  INLINE void chains(Sums &sums, const Product *d, u32 depth) {
    const bool aAlong = d->a.alongLanes, aQuads = d->a.quads, bAlong = d->b.alongLanes, bQuads = d->b.quads;
    a.put(0, aAlong, a.fetch(d->a.values, aAlong, aQuads, 0));
    b.put(0, bAlong, b.fetch(d->b.values, bAlong, bQuads, 0));
    __syncthreads();  // the first steps are staged
    u32 done = 0, turn = 0;
    for (; done + Depth < depth; done += Depth, turn ^= 1) {
      // Only one factor is fetched at a time, which saves registers.
      auto nextA = a.fetch(d->a.values, aAlong, aQuads, done + Depth);
#pragma unroll
      for (int k = 0; k < Depth / 2; k++) step(sums, turn, k);
      a.put(turn ^ 1, aAlong, nextA);
      auto nextB = b.fetch(d->b.values, bAlong, bQuads, done + Depth);
#pragma unroll
      for (int k = Depth / 2; k < Depth; k++) step(sums, turn, k);
      b.put(turn ^ 1, bAlong, nextB);
      __syncthreads();  // the next steps are staged
    }
#pragma unroll 1
    for (u32 k = 0; done + k < depth; k++) step(sums, turn, k);
  }

  // store writes the sums of one block of k to the result. If resumed is set, it adds them to the sums of the earlier
  // blocks, which are kept in the result because holding both in registers would halve the tile.
  INLINE void store(const Sums &sums, float *c, const float *bias, bool quads, bool resumed) const {
    const u32 rows = height, cols = width;
#pragma unroll
    for (int i = 0; i < 4 * RowQuads; i++) {
#pragma unroll
      for (int j = 0; j < ColQuads; j++) {
        u32 row = ownRow() + i / 4 * rowGap + i % 4, col = ownCol() + j * colGap;
        if (row >= rows || col >= cols) continue;
        const float *own = &sums[i][4 * j];
        float *line = c + rowOffsets[row];
        if (quads) {
          float4 v = make_float4(own[0], own[1], own[2], own[3]);
          if (resumed) {
            float4 before = loadQuad(line + colOffsets[col]);
            v = make_float4(before.x + v.x, before.y + v.y, before.z + v.z, before.w + v.w);
          }
          if (bias) v = make_float4(v.x + bias[col], v.y + bias[col + 1], v.z + bias[col + 2], v.w + bias[col + 3]);
          storeQuad(line + colOffsets[col], v);
          continue;
        }
#pragma unroll
        for (int n = 0; n < 4; n++) {
          if (col + n >= cols) continue;
          float *to = line + colOffsets[col + n], v = resumed ? *to + own[n] : own[n];
          *to = bias ? v + bias[col + n] : v;
        }
      }
    }
  }

  INLINE void multiply(const Product *d) {
    const u32 tiles = d->tilesDown * d->tilesAcross, tile = blockIdx.x % tiles;
    const u32 row = tile / d->tilesAcross * Rows, col = tile % d->tilesAcross * Cols;
    const u32 matrix = blockIdx.x / tiles % d->batch, split = blockIdx.x / tiles / d->batch;
    if (threadIdx.x == 0) {
      biasStart = matrix * d->c.n + col, height = d->c.m - row, width = d->c.n - col;
      first = d->firstK + split * d->splitDepth, end = min(first + d->splitDepth, d->k);
    }
    tabulate(a.laneOffsets, Rows, d->a.lanes, row, d->c.m, d->a.batch.at(matrix));
    tabulate(b.laneOffsets, Cols, d->b.lanes, col, d->c.n, d->b.batch.at(matrix));
    tabulate(rowOffsets, Rows, d->c.rows, row, d->c.m, split * d->splitStride + d->c.batch.at(matrix));
    tabulate(colOffsets, Cols, d->c.cols, col, d->c.n);
    __syncthreads();  // the tile is described
    for (u32 k = first; k < end; k += blockK) {
      // No thread reads the depth offsets after the last barrier of the previous block, so they can be overwritten.
      tabulate(a.depthOffsets, blockK, d->a.depth, k, end);
      tabulate(b.depthOffsets, blockK, d->b.depth, k, end);
      __syncthreads();  // the tables are written, and the tiles are free
      Sums sums = {};
      chains(sums, d, min(blockK, end - k));
      store(sums, d->c.values, d->c.bias && k + blockK >= end ? d->c.bias + biasStart : nullptr, d->c.quads, k > first);
    }
  }
};

#define PRODUCT(rows, cols, depth, rowQuads, colQuads)                                               \
  KERNEL __launch_bounds__(productThreads, 2) product##rows##x##cols(const Product *__restrict__ d) { \
    __shared__ Tile<rows, cols, depth, rowQuads, colQuads> tile;                                     \
    tile.multiply(d);                                                                                \
  }
PRODUCT(128, 128, 8, 2, 2)
PRODUCT(128, 64, 16, 2, 1)
PRODUCT(256, 32, 8, 2, 1)
PRODUCT(64, 64, 16, 1, 1)
#undef PRODUCT

// Fold is the description of the fold kernel, which adds up, in order, the dense partial sums of blocks that were
// computed in parallel.
struct Fold {
  const float *parts;
  Target c;
  u32 size, partCount, resumed, unused;
};

KERNEL fold(const Fold *__restrict__ d) {
  u32 i = threadNumber(), n = d->c.n;
  if (i >= d->size) return;
  u32 matrix = i / n / d->c.m;
  float *to = d->c.values + (d->c.batch.at(matrix) + d->c.rows.at(i / n % d->c.m) + d->c.cols.at(i % n));
  float sum = d->resumed ? *to + d->parts[i] : d->parts[i];
#pragma unroll 8
  for (u32 part = 1; part < d->partCount; part++) sum += d->parts[part * d->size + i];
  *to = d->c.bias ? sum + d->c.bias[matrix * n + i % n] : sum;
}
