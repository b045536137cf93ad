// Matrix products, and through their walks, convolutions with nothing unfolded.
//
// A block of 256 threads makes one tile of the result, with its sums in registers. It stages a few
// steps of k in shared memory, and fetches the next ones while it multiplies. Only real steps are
// taken: a zero for padding could turn -0 into +0.

constexpr int productThreads = 256;

// A factor's lanes are the rows of a, or the columns of b. A thread fetches four values at a time,
// along the lanes or along k, whichever lie closer; if they are a quad, with one instruction.
struct Factor {
  const float *values;
  Walk batch, lanes, depth;
  u32 alongLanes, quads, unused;
};

struct Target {
  float *values;
  const float *bias;  // or null
  Walk batch, rows, cols;
  u32 quads, m, n;
};

// The blocks of k are dealt out to splits. With several, each takes one block, and writes a result
// of its own for fold.
struct Product {
  Factor a, b;
  Target c;
  u32 k, firstK, splitDepth, splitStride, batch, tilesDown, tilesAcross, unused;
};

// One factor's share of shared memory. The rows' padding spreads a store along k over the banks.
template <int Lanes, int Depth> struct alignas(16) Stage {
  static constexpr int quadCount = Lanes * Depth / 4, each = (quadCount + productThreads - 1) / productThreads;
  struct Fetched {
    float4 quads[each];
  };

  float tiles[2][Depth][Lanes + 4];
  int laneOffsets[Lanes], depthOffsets[blockK];

  // Visits the thread's quads, with the lane and the step where each starts.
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

// Past the end a walk gives offset 0, which can always be read. What is made of that is dropped.
INLINE void tabulate(int *table, u32 size, const Walk &walk, u32 first, u32 end, int origin = 0) {
  if (threadIdx.x < size) table[threadIdx.x] = origin + (first + threadIdx.x < end ? walk.at(first + threadIdx.x) : 0);
}

// A thread has RowQuads by ColQuads squares of 4 by 4, spaced so that a warp reads shared memory
// without conflicts.
template <int Rows, int Cols, int Depth, int RowQuads, int ColQuads> struct Tile {
  static constexpr int rowGap = Rows / RowQuads, colGap = Cols / ColQuads, across = colGap / 4;
  static_assert(across * (rowGap / 4) == productThreads && blockK == productThreads, "every thread has one share");
  typedef float Sums[4 * RowQuads][4 * ColQuads];

  Stage<Rows, Depth> a;
  Stage<Cols, Depth> b;
  int rowOffsets[Rows], colOffsets[Cols];
  // What is the same for all threads waits here too, and leaves their registers to the sums.
  u32 biasStart, height, width, first, end;

  // A warp covers 4 rows of 8 threads, which needs fewer values than a flatter shape.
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

  // Runs the chains of one block of k, whose offsets are in the tables.
  INLINE void chains(Sums &sums, const Product *d, u32 depth) {
    const bool aAlong = d->a.alongLanes, aQuads = d->a.quads, bAlong = d->b.alongLanes, bQuads = d->b.quads;
    a.put(0, aAlong, a.fetch(d->a.values, aAlong, aQuads, 0));
    b.put(0, bAlong, b.fetch(d->b.values, bAlong, bQuads, 0));
    __syncthreads();  // the first steps are staged
    u32 done = 0, turn = 0;
    for (; done + Depth < depth; done += Depth, turn ^= 1) {
      // One factor is under way at a time, which spares registers.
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

  // Adds a block's sums to those of the blocks before it, which wait in the result: registers for
  // both would halve the tile.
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
      // No thread reads these after the last barrier of the block before.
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

// Fold adds up dense parts in order: the sums of blocks that were taken side by side.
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
