// The search kernel looks for a proof of work, as internal/wire/identity/pow defines it. Each nonce costs one BLAKE3
// compression.

struct Search {
  u64 first, target;
  u32 seed[8];
  u32 *found;  // starts as the number of nonces to try, and is lowered to the distance from first to a proof
};

INLINE u32 turnRight(u32 x, u32 bits) { return x >> bits | x << (32 - bits); }

INLINE void mix(u32 &a, u32 &b, u32 &c, u32 &d, u32 x, u32 y) {
  a += b + x, d = turnRight(d ^ a, 16), c += d, b = turnRight(b ^ c, 12);
  a += b + y, d = turnRight(d ^ a, 8), c += d, b = turnRight(b ^ c, 7);
}

// digest returns the first 8 bytes of the BLAKE3 hash of the seed and a nonce.
INLINE u64 digest(const u32 *seed, u64 nonce) {
  constexpr u32 length = 40, startEndAndRoot = 1 | 2 | 8;
  u32 m[16] = {seed[0], seed[1], seed[2], seed[3], seed[4], seed[5], seed[6], seed[7], (u32)nonce, (u32)(nonce >> 32)};
  u32 v[16] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
               0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0,          0,          length,     startEndAndRoot};
#pragma unroll
  for (int round = 0; round < 7; round++) {
#pragma unroll
    for (int i = 0; i < 4; i++) mix(v[i], v[4 + i], v[8 + i], v[12 + i], m[2 * i], m[2 * i + 1]);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      mix(v[i], v[4 + (i + 1) % 4], v[8 + (i + 2) % 4], v[12 + (i + 3) % 4], m[8 + 2 * i], m[9 + 2 * i]);
    }
    const u32 next[16] = {m[2], m[6],  m[3],  m[10], m[7], m[0],  m[4],  m[13],
                          m[1], m[11], m[12], m[5],  m[9], m[14], m[15], m[8]};
#pragma unroll
    for (int i = 0; i < 16; i++) m[i] = next[i];
  }
  return (u64)(v[1] ^ v[9]) << 32 | (v[0] ^ v[8]);
}

// search finds the first nonce whose digest is at most the target. A thread stops once a proof is known that comes
// before the thread's next nonce.
KERNEL(search, Search, 1024) {
  for (u32 i = threadNumber(block); i < *(volatile u32 *)d.found; i += gridDim.x * blockDim.x) {
    if (digest(d.seed, d.first + i) <= d.target) atomicMin(d.found, i);
  }
}
