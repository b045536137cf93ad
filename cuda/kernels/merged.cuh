// The merged kernel does the work of several light launches in one. Its thread blocks are divided into parts, which do
// not depend on each other. A part has a body of pieces of work, which each of its blocks does in turn on its own strip
// of columns. The part may also have a tail of small pieces, which the block that ends last does alone. No block ever
// waits for another, so the blocks need not all run at once.

// A Piece is the work of one launch of another kernel, whose threads or values are seen as a matrix of rows by cols.
struct Piece {
  Kind kind;
  u32 rows, cols;
  u32 shift;    // a strip has 2^shift columns
  u32 arrived;  // in the first piece of a tail, the number of blocks that have ended the body; 0 between launches
  u32 unused;
  union {
    Fused fused;
    Fold fold;
    Copy copy;
    Clear clear;
    Axes axes;
    ShortRows shortRows;
  } description;
};

struct Part {
  u32 blocks, firstPiece, firstOfTail, endPiece;
};

struct Merged {
  Piece *pieces;
  Part parts[maxParts];
};

// A Strip holds the positions of a piece that one block takes, numbered row by row.
struct Strip {
  u32 rows, cols, shift, firstCol;

  INLINE u32 size() const { return rows << shift; }
  INLINE u32 col(u32 n) const { return firstCol + (n & ((1u << shift) - 1)); }
  INLINE bool has(u32 n) const { return n < size() && col(n) < cols; }
  INLINE u32 position(u32 n) const { return (n >> shift) * cols + col(n); }

  // each calls visit with the first position of each run of Values values that falls to the thread.
  template <u32 Values, typename F> INLINE void each(F visit) const {
#pragma unroll 1
    for (u32 n = Values * threadIdx.x; n < size(); n += Values * blockDim.x) {
      if (has(n)) visit(position(n));
    }
  }
};

INLINE void fuseStrip(const Fused &d, const Strip &strip) {
#pragma unroll 1
  for (u32 n = 4 * threadIdx.x; strip.has(n); n += 4 * fusedQuads * blockDim.x) {
    u32 positions[fusedQuads];
#pragma unroll
    for (u32 q = 0; q < fusedQuads; q++) {
      const u32 own = n + 4 * q * blockDim.x;
      positions[q] = strip.position(strip.has(own) ? own : n);  // a spare quad repeats the work of the first
    }
    runProgram(d, positions);
  }
}

// sumStrip sums the strip's columns, in the same order as the kernel sumAcross. The block must have a thread for each
// column and block of rows.
INLINE void sumStrip(const Axes &d, const Strip &strip) {
  __shared__ float sums[mergedThreads];
  const u32 rowBlocks = (strip.rows + blockK - 1) / blockK;
  if (const u32 n = threadIdx.x; n < rowBlocks << strip.shift && strip.col(n) < strip.cols) {
    const u32 first = (n >> strip.shift) * blockK;
    sums[n] = addInOrder(0, d.in[0] + first * strip.cols + strip.col(n), strip.cols, min(blockK, strip.rows - first));
  }
  __syncthreads();  // every block of the strip's rows is summed
  if (threadIdx.x >> strip.shift || !strip.has(threadIdx.x)) return;
  float sum = sums[threadIdx.x];
  for (u32 block = 1; block < rowBlocks; block++) sum += sums[(block << strip.shift) + threadIdx.x];
  d.out[0][strip.col(threadIdx.x)] = sum;
}

INLINE void runPiece(const Piece &piece, const Strip &strip) {
  const auto &d = piece.description;
  switch (piece.kind) {
    case kindFused: return fuseStrip(d.fused, strip);
    case kindSumAcross: return sumStrip(d.axes, strip);
    case kindFold: return strip.each<1>([&](u32 i) { foldValue(d.fold, i); });
    case kindFoldQuads: return strip.each<4>([&](u32 i) { foldQuad(d.fold, i); });
    case kindCopy: return strip.each<1>([&](u32 i) { copyOne(d.copy, i); });
    case kindClear: return strip.each<1>([&](u32 i) { clearOne(d.clear, i); });
    case kindSumShort: return strip.each<1>([&](u32 i) { sumShortRow(d.shortRows, i); });
    case kindSquares: return strip.each<1>([&](u32 i) { sumSquares(d.axes, i); });
  }
}

// Progress is how far a block has come in its part. It is the same for all threads, and keeping it in shared memory
// leaves more registers for the pieces.
struct Progress {
  Part part;
  u32 block;
  Strip strip;
  bool isLast;
};

KERNEL(merged, Merged, mergedThreads, 2) {
  __shared__ u64 staged[sizeof(Piece) / sizeof(u64)];
  __shared__ Progress at;
  u32 number = 0;
  for (; block >= d.parts[number].blocks; number++) block -= d.parts[number].blocks;
  if (threadIdx.x == 0) at.part = d.parts[number], at.block = block;
#pragma unroll 1
  for (u32 n = d.parts[number].firstPiece;; n++) {
    __syncthreads();  // the block has ended the last piece
    if (n == at.part.endPiece) return;
    Piece &piece = d.pieces[n];
    if (n == at.part.firstOfTail) {
      // The first fence publishes this block's results, and the second lets it see those of the other blocks.
      if (threadIdx.x == 0) {
        __threadfence();
        at.isLast = atomicInc(&piece.arrived, at.part.blocks - 1) == at.part.blocks - 1, at.block = 0;
        __threadfence();
      }
      __syncthreads();  // isLast is known
      if (!at.isLast) return;
    }
    if (threadIdx.x == 0) at.strip = {piece.rows, piece.cols, piece.shift, at.block << piece.shift};
#pragma unroll 1
    for (u32 i = threadIdx.x; i < sizeof(Piece) / sizeof(u64); i += blockDim.x) {
      staged[i] = reinterpret_cast<const u64 *>(&piece)[i];
    }
    __syncthreads();  // the piece is in shared memory
    runPiece(*reinterpret_cast<const Piece *>(staged), at.strip);
  }
}
