// These kernels compute attention and its gradients, by the rules in internal/engine/kernel/attention.go.
//
// They work on squares of 64 by 64 values. A thread block takes 64 tokens of one head, and one slab of 64 of the head's
// values for each. Every thread holds 8 by 4 values of a square. Where a square reaches past its tensor, the left
// operand of a product is padded with -0 and the right with +0. Their product is -0, and adding that changes no sum.

constexpr u32 side = attentionBlock, rowThreads = 16, patchRows = side * rowThreads / attentionThreads;

struct Attention {
  const float *q, *k, *v, *ranges;
  const float *grad, *logSums, *overlaps;  // the further operands of the gradients
  float *out[2];
  Divisor slabs, heads, batch;
  u32 queries, keys, keyHeads, width, causal;
  float scale;
  u32 unused;
};

// A Patch is one thread's part of a square. Its rows are rowOf(i). Its columns are columnOf(j) in a square of pairs of
// tokens, and four neighbouring values in a square of tokens by values.
typedef float Patch[patchRows][4];

INLINE u32 rowOf(int i) { return threadIdx.x / rowThreads * patchRows + i; }
INLINE u32 columnOf(int j) { return threadIdx.x % rowThreads + j * rowThreads; }

template <typename F> INLINE void eachOfPatch(F visit) {
#pragma unroll
  for (u32 i = 0; i < patchRows; i++) {
#pragma unroll
    for (int j = 0; j < 4; j++) visit(i, j);
  }
}

// Tokens are the tokens of one head and one sequence, from some token on.
struct Tokens {
  const float *values;
  u32 stride, count;
};

struct Range {
  u32 from, to;

  INLINE bool has(u32 key) const { return key >= from && key < to; }
};

// A Head is the part of the attention that one thread block works on.
struct Head {
  const Attention &d;
  u32 slab, head, sequence, block;

  INLINE Head(const Attention &d, u32 number) : d(d) {
    slab = d.slabs.split(number), head = d.heads.split(number), sequence = d.batch.split(number), block = number;
  }

  // index returns the position of a token in a tensor of the shape [batch, length, query heads].
  INLINE u32 index(u32 length, u32 token) const { return (sequence * length + token) * d.heads.value + head; }

  INLINE Tokens byQuery(const float *values, u32 first) const {
    return {values + index(d.queries, first) * d.width, d.heads.value * d.width, d.queries - first};
  }
  INLINE Tokens byKey(const float *values, u32 first) const {
    u32 keyHead = head / (d.heads.value / d.keyHeads);
    return {values + ((sequence * d.keys + first) * d.keyHeads + keyHead) * d.width, d.keyHeads * d.width,
            d.keys - first};
  }

  INLINE static u32 within(float x, u32 least, u32 most) {
    return x >= (float)most ? most : x > (float)least ? (u32)x : least;
  }

  // visible returns the keys that a query sees. A query past the last sees the same keys as the last.
  INLINE Range visible(u32 query) const {
    query = min(query, d.queries - 1);
    const float *asked = d.ranges + 2 * (sequence * d.queries + query);
    u32 limit = d.causal ? query + 1 + d.keys - d.queries : d.keys, from = within(asked[0], 0, limit - 1);
    return {from, within(asked[1], from + 1, limit)};
  }

  // span returns the keys that the block of queries from first reads. A whole warp must call it.
  INLINE Range span(u32 first) const {
    Range a = visible(first + threadIdx.x % warpLanes), b = visible(first + warpLanes + threadIdx.x % warpLanes);
    Range all = {min(a.from, b.from), max(a.to, b.to)};
#pragma unroll
    for (u32 half = warpLanes / 2; half > 0; half /= 2) {
      all = {min(all.from, __shfl_xor_sync(wholeWarp, all.from, half)),
             max(all.to, __shfl_xor_sync(wholeWarp, all.to, half))};
    }
    return {all.from / side * side, min((all.to + side - 1) / side * side, d.keys)};
  }

  // store writes the block's slab of the tokens from first to a tensor of shape [batch, length, query heads, width].
  INLINE void store(float *out, u32 length, u32 first, const Patch &values) const {
    const u32 column = slab * side + threadIdx.x % rowThreads * 4;
    eachOfPatch([&](int i, int j) {
      if (first + rowOf(i) >= length || column + j >= d.width) return;
      out[index(length, first + rowOf(i)) * d.width + column + j] = values[i][j];
    });
  }
};

// Squares is the shared memory that holds the two operands of a product. Its rows are padded against bank conflicts.
struct alignas(16) Squares {
  typedef float Square[side][side + 4];
  Square left, right;

  struct Fetched {
    float4 quads[patchRows];
  };

  // fetch loads the thread's part of one slab of 64 tokens.
  INLINE static Fetched fetch(Tokens t, u32 width, u32 slab, float padding) {
    Fetched f;
    const u32 column = slab * side + threadIdx.x % rowThreads * 4;
    const bool quads = (width | reinterpret_cast<u64>(t.values) / 4) % 4 == 0;
#pragma unroll
    for (u32 i = 0; i < patchRows; i++) {
      f.quads[i] = make_float4(padding, padding, padding, padding);
      if (rowOf(i) >= t.count || column >= width) continue;
      const float *at = t.values + (rowOf(i) * t.stride + column);
      auto value = [=](u32 n) { return column + n < width ? at[n] : padding; };
      f.quads[i] = quads ? loadQuad(at) : make_float4(value(0), value(1), value(2), value(3));
    }
    return f;
  }

  INLINE static void put(Square &square, const Fetched &f) {
#pragma unroll
    for (u32 i = 0; i < patchRows; i++) storeQuad(&square[rowOf(i)][threadIdx.x % rowThreads * 4], f.quads[i]);
  }

  // pairs sets products to the dot product of each of 64 tokens of rows with each of 64 tokens of columns.
  INLINE void pairs(Patch &products, Tokens rows, Tokens columns, u32 width) {
    eachOfPatch([&](int i, int j) { products[i][j] = 0; });
#pragma unroll 1
    for (u32 slab = 0; slab * side < width; slab++) {
      const Fetched first = fetch(rows, width, slab, -0.0f), second = fetch(columns, width, slab, 0.0f);
      __syncthreads();  // the last product has been read
      put(left, first), put(right, second);
      __syncthreads();  // the tokens are staged
      const u32 depth = min(side, width - slab * side);
#pragma unroll 2
      for (u32 k = 0; k < depth; k += 4) {
        float4 a[patchRows], b[4];
        eachOfPatch([&](int i, int j) {
          a[i] = loadQuad(&left[rowOf(i)][k]), b[j] = loadQuad(&right[columnOf(j)][k]);
        });
        eachOfPatch([&](int i, int j) { products[i][j] = __fmaf_rn(a[i].x, b[j].x, products[i][j]); });
        eachOfPatch([&](int i, int j) { products[i][j] = __fmaf_rn(a[i].y, b[j].y, products[i][j]); });
        eachOfPatch([&](int i, int j) { products[i][j] = __fmaf_rn(a[i].z, b[j].z, products[i][j]); });
        eachOfPatch([&](int i, int j) { products[i][j] = __fmaf_rn(a[i].w, b[j].w, products[i][j]); });
      }
    }
  }

  INLINE static void unpack(float (&to)[4], float4 quad) {
    to[0] = quad.x, to[1] = quad.y, to[2] = quad.z, to[3] = quad.w;
  }

  // mix extends each row's chains by one slab of 64 tokens, weighted by the row's factors for those tokens.
  INLINE void mix(Patch &chains, const Patch &factors, Tokens t, u32 width, u32 slab) {
    const Fetched values = fetch(t, width, slab, 0.0f);
    __syncthreads();  // the last product has been read
    eachOfPatch([&](int i, int j) { left[rowOf(i)][columnOf(j)] = columnOf(j) < t.count ? factors[i][j] : -0.0f; });
    put(right, values);
    __syncthreads();  // the factors and the tokens are staged
#pragma unroll 2
    for (u32 k = 0; k < side; k += 4) {
      float a[patchRows][4], b[4][4];
#pragma unroll
      for (u32 i = 0; i < patchRows; i++) unpack(a[i], loadQuad(&left[rowOf(i)][k]));
#pragma unroll
      for (int n = 0; n < 4; n++) unpack(b[n], loadQuad(&right[k + n][threadIdx.x % rowThreads * 4]));
#pragma unroll
      for (int n = 0; n < 4; n++) {
        eachOfPatch([&](int i, int j) { chains[i][j] = __fmaf_rn(a[i][n], b[n][j], chains[i][j]); });
      }
    }
  }
};

// Dots are dot products over a span of keys, in blocks of blockK. The totals start at -0, to which any value can be
// added unchanged.
struct Dots {
  Patch chains, totals;

  INLINE Dots() {
    eachOfPatch([&](int i, int j) { chains[i][j] = 0, totals[i][j] = -0.0f; });
  }

  // finish adds the chains to the totals if the square of keys from key ends a block.
  INLINE void finish(u32 key, Range span) {
    if ((key + side - span.from) % blockK != 0 && key + side < span.to) return;
    eachOfPatch([&](int i, int j) { totals[i][j] += chains[i][j], chains[i][j] = 0; });
  }
};

// firstQuery returns the first query of a thread block. The last queries see the most keys, so they start first.
INLINE u32 firstQuery(const Head &h) { return ((h.d.queries - 1) / side - h.block) * side; }

// attend finds each query's largest score in one pass over the keys, and mixes the values in a second pass. Its outputs
// are the result and the logarithms of the sums.
KERNEL(attend, Attention, attentionThreads, 2) {
  __shared__ Squares squares;
  __shared__ Range seen[side];
  __shared__ double sums[side];
  const Head h(d, block);
  const u32 first = firstQuery(h);
  const Range span = h.span(first);
  if (threadIdx.x < side) seen[threadIdx.x] = h.visible(first + threadIdx.x), sums[threadIdx.x] = 0;
  float tops[patchRows];
  eachOfPatch([&](int i, int) { tops[i] = -infinity(); });
  Patch scores;
  // The first pass runs backwards, so that the second pass can start with the scores that it ends with.
  for (u32 key = (span.to - 1) / side * side + side; key > span.from;) {
    key -= side;
    squares.pairs(scores, h.byQuery(d.q, first), h.byKey(d.k, key), d.width);
    eachOfPatch([&](int i, int j) {
      float score = scores[i][j] * d.scale;
      if (seen[rowOf(i)].has(key + columnOf(j)) && score > tops[i]) tops[i] = score;
    });
  }
#pragma unroll
  for (u32 i = 0; i < patchRows; i++) tops[i] = warpMaximum<rowThreads>(tops[i]);
  Dots mixed;
  Patch lanes = {};
  for (u32 key = span.from; key < span.to; key += side) {
    if (key > span.from) squares.pairs(scores, h.byQuery(d.q, first), h.byKey(d.k, key), d.width);
    eachOfPatch([&](int i, int j) {
      float power = exponential(scores[i][j] * d.scale - tops[i]);
      scores[i][j] = seen[rowOf(i)].has(key + columnOf(j)) ? power : 0.0f;
      lanes[i][j] += scores[i][j];
    });
    squares.mix(mixed.chains, scores, h.byKey(d.v, key), d.width, h.slab);
    mixed.finish(key, span);
    if ((key + side - span.from) % sumBlock != 0 && key + side < span.to) continue;
#pragma unroll
    for (u32 i = 0; i < patchRows; i++) {
      float sum = warpFold<rowThreads>((lanes[i][0] + lanes[i][2]) + (lanes[i][1] + lanes[i][3]));
      if (threadIdx.x % rowThreads == 0) sums[rowOf(i)] += (double)sum;
      lanes[i][0] = lanes[i][1] = lanes[i][2] = lanes[i][3] = 0;
    }
  }
  __syncthreads();  // the sums are complete
#pragma unroll
  for (u32 i = 0; i < patchRows; i++) {
    const float sum = (float)sums[rowOf(i)];
#pragma unroll
    for (int j = 0; j < 4; j++) mixed.totals[i][j] /= sum;
    if (h.slab > 0 || threadIdx.x % rowThreads > 0 || first + rowOf(i) >= d.queries) continue;
    d.out[1][h.index(d.queries, first + rowOf(i))] = tops[i] + logarithm(sum);
  }
  h.store(d.out[0], d.queries, first, mixed.totals);
}

// A Query holds what the gradients need to know about one query.
struct alignas(16) Query {
  Range seen;
  float logSum, overlap;

  INLINE static Query of(const Head &h, u32 query) {
    const u32 at = h.index(h.d.queries, min(query, h.d.queries - 1));
    return {h.visible(query), h.d.logSums[at], h.d.overlaps[at]};
  }

  // weight returns a key's share of the query's softmax, given their dot product.
  INLINE float weight(u32 key, float product, float scale) const {
    float power = exponential(product * scale - logSum);
    return seen.has(key) ? power : 0.0f;
  }

  // slope returns the gradient of that dot product, given the dot product of the key's value with the query's gradient.
  INLINE float slope(u32 key, float weight, float product, float scale) const {
    return seen.has(key) ? weight * (product - overlap) * scale : 0.0f;
  }
};

KERNEL(attendQueryGrad, Attention, attentionThreads, 2) {
  __shared__ Squares squares;
  __shared__ Query queries[side];
  const Head h(d, block);
  const u32 first = firstQuery(h);
  const Range span = h.span(first);
  if (threadIdx.x < side) queries[threadIdx.x] = Query::of(h, first + threadIdx.x);
  Dots grad;
  for (u32 key = span.from; key < span.to; key += side) {
    Patch scores, slopes;
    squares.pairs(scores, h.byQuery(d.q, first), h.byKey(d.k, key), d.width);
    squares.pairs(slopes, h.byQuery(d.grad, first), h.byKey(d.v, key), d.width);
    eachOfPatch([&](int i, int j) {
      const Query query = queries[rowOf(i)];
      const u32 own = key + columnOf(j);
      slopes[i][j] = query.slope(own, query.weight(own, scores[i][j], d.scale), slopes[i][j], d.scale);
    });
    squares.mix(grad.chains, slopes, h.byKey(d.k, key), d.width, h.slab);
    grad.finish(key, span);
  }
  h.store(d.out[0], d.queries, first, grad.totals);
}

// attendKeyGrad takes 64 keys in each thread block, and visits the blocks of queries that read them. The rows of its
// squares are keys. Its outputs are the gradients of the keys and of the values.
KERNEL(attendKeyGrad, Attention, attentionThreads, 2) {
  __shared__ Squares squares;
  __shared__ Query queries[side];
  const Head h(d, block);
  const u32 key = h.block * side, ahead = d.keys - d.queries;
  Patch keyGrad = {}, valueGrad = {};
  auto add = [&](Patch &totals, const Patch &factors, Tokens tokens) {
    Patch chains = {};
    squares.mix(chains, factors, tokens, d.width, h.slab);
    eachOfPatch([&](int i, int j) { totals[i][j] += chains[i][j]; });
  };
  for (u32 first = d.causal && key > ahead ? (key - ahead) / side * side : 0; first < d.queries; first += side) {
    if (!h.span(first).has(key)) continue;
    // No thread has read queries since the barriers of the last mix.
    if (threadIdx.x < side) queries[threadIdx.x] = Query::of(h, first + threadIdx.x);
    Patch weights, slopes;
    squares.pairs(weights, h.byKey(d.k, key), h.byQuery(d.q, first), d.width);
    eachOfPatch([&](int i, int j) {
      weights[i][j] = queries[columnOf(j)].weight(key + rowOf(i), weights[i][j], d.scale);
    });
    add(valueGrad, weights, h.byQuery(d.grad, first));
    squares.pairs(slopes, h.byKey(d.v, key), h.byQuery(d.grad, first), d.width);
    eachOfPatch([&](int i, int j) {
      slopes[i][j] = queries[columnOf(j)].slope(key + rowOf(i), weights[i][j], slopes[i][j], d.scale);
    });
    add(keyGrad, slopes, h.byQuery(d.q, first));
  }
  h.store(d.out[0], d.keys, key, keyGrad);
  h.store(d.out[1], d.keys, key, valueGrad);
}
