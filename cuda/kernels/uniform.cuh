// This file has the generator Philox4x32-10, as in internal/engine/random.

struct RandomBits {
  u32 words[4];
};

// philox returns the four random words that belong to an RNG counter.
INLINE RandomBits philox(RandomBits counter, const u32 (&key)[2]) {
  constexpr u32 m0 = 0xd2511f53, m1 = 0xcd9e8d57;
  u32(&c)[4] = counter.words;
#pragma unroll
  for (u32 round = 0; round < 10; round++) {
    u32 first = __umulhi(m1, c[2]) ^ c[1] ^ (key[0] + round * 0x9e3779b9);
    u32 third = __umulhi(m0, c[0]) ^ c[3] ^ (key[1] + round * 0xbb67ae85);
    c[1] = m1 * c[2], c[3] = m0 * c[0], c[0] = first, c[2] = third;
  }
  return counter;
}

struct Uniform {
  const float *counter;  // the RNG counter, laid out as graph.CounterSize describes
  float *out;
  u32 key[2], purpose, size;
};

// uniform draws four values in each thread.
KERNEL(uniform, Uniform, 256) {
  u32 i = threadNumber(block);
  if (4 * i >= d.size) return;
  RandomBits bits = philox({{i, (u32)d.counter[0] << 16 | (u32)d.counter[1], (u32)d.counter[2], d.purpose}}, d.key);
#pragma unroll
  for (u32 n = 0; n < 4; n++) {
    if (4 * i + n < d.size) d.out[4 * i + n] = (float)((int)bits.words[n] >> 8) * 0x1p-23f;
  }
}
